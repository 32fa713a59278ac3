"""Explanations for the mistakes that only happen inside a workflow.

What started the workflow, and what the action should do about it. Nothing here does I/O.
"""

import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlsplit

BASELINE_EVENTS = ("push", "schedule", "workflow_dispatch")
"""Other events can look like the baseline branch and yet run a stranger's code."""


@dataclass(frozen=True)
class Event:
    name: str
    repository: str
    run_id: int
    server_url: str
    workflow_file: str
    commit: str
    """For a pull request its head, which people know, and not the test merge."""
    test_merge: str | None
    """What a pull request's job checks out: its head merged into the tip of its base."""
    branch: str | None
    default_branch: str | None
    pull_request: int | None
    base_branch: str | None
    base_commit: str | None
    outsider: str | None
    """Who the run belongs to, if GitHub withholds secrets from them."""

    @classmethod
    def parse(cls, variables: Mapping[str, str], payload: Mapping[str, Any]) -> Self:
        name, repository = variables["GITHUB_EVENT_NAME"], variables["GITHUB_REPOSITORY"]
        pull, group = payload.get("pull_request") or {}, payload.get("merge_group") or {}
        head, base = pull.get("head", {}), pull.get("base", {})
        branch = _branch(variables.get("GITHUB_REF", ""))
        workflow = variables.get("GITHUB_WORKFLOW_REF", "").partition("@refs/")[0]
        return cls(
            name=name,
            repository=repository,
            run_id=int(variables["GITHUB_RUN_ID"]),
            server_url=variables["GITHUB_SERVER_URL"],
            workflow_file=workflow.removeprefix(f"{repository}/"),
            commit=head.get("sha") or variables["GITHUB_SHA"],
            test_merge=variables["GITHUB_SHA"] if pull else None,
            branch=branch,
            # A schedule always runs on the default branch, and its payload may not name the repository.
            default_branch=branch if name == "schedule" else payload["repository"]["default_branch"],
            pull_request=pull.get("number"),
            base_branch=base.get("ref") or _branch(group.get("base_ref", "")),
            base_commit=base.get("sha") or group.get("base_sha"),
            outsider=_outsider(variables, head, base),
        )

    def run_url(self, run_id: int | None = None) -> str:
        return f"{self.server_url}/{self.repository}/actions/runs/{run_id or self.run_id}"


@dataclass(frozen=True)
class Mode:
    recording: bool
    """This run makes the baseline, so a drop is reported and does not fail the job."""
    baseline_branches: tuple[str, ...]
    """Where to look for a baseline, in order."""
    subject: str
    """What is being evaluated, such as `pr-12` or `main`."""


def mode(event: Event, baseline_branch: str | None) -> Mode:
    home = baseline_branch or event.default_branch
    branches = [home] if baseline_branch else [event.base_branch, home]
    if event.pull_request:
        subject = f"pr-{event.pull_request}"
    elif event.name == "merge_group":
        subject = f"queue-{event.commit[:7]}"
    else:
        subject = event.branch or event.name
    return Mode(
        recording=event.name in BASELINE_EVENTS and event.branch == home,
        baseline_branches=tuple(dict.fromkeys(branch for branch in branches if branch)),
        subject=subject,
    )


def _branch(ref: str) -> str | None:
    return ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else None


def _outsider(variables: Mapping[str, str], head: Mapping[str, Any], base: Mapping[str, Any]) -> str | None:
    if variables.get("GITHUB_ACTOR") == "dependabot[bot]":
        return "Dependabot"
    # The head's repository is null once a fork has been deleted.
    head_repository, base_repository = ((side.get("repo") or {}).get("id") for side in (head, base))
    return "a fork" if head_repository != base_repository else None


_OWN_HOST = re.compile(r"localhost|127(\.\d+){3}|0\.0\.0\.0|::1|host\.docker\.internal")

WRONG_EVENT = (
    "pull_request_target checks out the default branch, so its verdict would not be about this "
    "pull request, and it hands secrets to forks. Use pull_request."
)


def no_secrets(outsider: str) -> str:
    ways = "Add the same secrets under Settings > Secrets and variables > Dependabot"
    if outsider != "Dependabot":
        ways = "A maintainer can review the change and push it to a branch of this repository"
    return (
        f"GitHub gives no secrets to a pull request from {outsider}, so the agent was not evaluated. "
        f"{ways}, or skip this job for such pull requests and gate them in the merge queue."
    )


def wrong_host(base_url: str | None) -> str | None:
    """Why the server is out of reach, if its address only works on the runner itself."""
    url = urlsplit(base_url or "")
    if not _OWN_HOST.fullmatch(url.hostname or ""):
        return None
    port = url.port or (443 if url.scheme == "https" else 80)
    try:
        socket.create_connection((url.hostname, port), timeout=1).close()
    except OSError:
        return (
            f"The action runs in a container of its own, where {url.hostname} is not the runner. "
            "Reach a service container by its name under 'services:'. A server that an earlier step started "
            "must listen on the Docker bridge, 172.17.0.1 in a job without services: use that in base-url."
        )
    return None
