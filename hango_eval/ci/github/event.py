"""What started the workflow, and what the job should do about it. Nothing here does I/O."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from hango_eval._util.redaction import short_commit
from hango_eval.ci.inputs import Revision

BASELINE_EVENTS = ("push", "schedule", "workflow_dispatch")
"""Other events can look like the baseline branch and yet run a stranger's code."""


@dataclass(frozen=True)
class Event:
    """What started the workflow run, and where this job stands in it. `parse` reads it from GitHub."""

    name: str
    repository: str
    server_url: str
    run_id: int
    run_attempt: str
    workflow_file: str
    job: str
    step: str
    """The job's id in its workflow, and the step's in its job."""
    commit: str
    """For a pull request its head, which people know, and not the test merge."""
    test_merge: str | None
    """What a pull request's job checks out: its head merged into the tip of its base."""
    branch: str | None
    change_branch: str | None
    """The branch that holds the change: a pull request's head, or else `branch`."""
    default_branch: str | None
    baseline_branch: str | None
    """The branch whose runs are recorded."""
    baseline_branches: tuple[str, ...]
    """Where to look for a baseline, in order."""
    pull_request: int | None
    queued_pull_request: int | None
    """The pull request that a merge queue is testing."""
    is_from_fork: bool
    base_commit: str | None
    outsider: str | None
    """Who the run belongs to, if GitHub withholds secrets from them."""

    @classmethod
    def parse(
        cls, variables: Mapping[str, str], payload: Mapping[str, Any], chosen_branch: str | None
    ) -> Self:
        name = variables["GITHUB_EVENT_NAME"]
        repository = variables["GITHUB_REPOSITORY"]
        pull = payload.get("pull_request") or {}
        group = payload.get("merge_group") or {}
        head = pull.get("head", {})
        base = pull.get("base", {})
        branch = _branch(variables.get("GITHUB_REF", ""))
        # A schedule always runs on the default branch, and its payload may not name the repository.
        default = branch if name == "schedule" else payload.get("repository", {}).get("default_branch")
        home = chosen_branch or default
        target = chosen_branch or base.get("ref") or _branch(group.get("base_ref", ""))
        workflow = variables.get("GITHUB_WORKFLOW_REF", "").partition("@refs/")[0]
        queued = re.fullmatch(r"gh-readonly-queue/.+/pr-(\d+)-\w+", branch or "")
        # The head's repository is null once a fork has been deleted.
        is_from_fork = (head.get("repo") or {}).get("id") != (base.get("repo") or {}).get("id")
        return cls(
            name=name,
            repository=repository,
            server_url=variables["GITHUB_SERVER_URL"],
            run_id=int(variables["GITHUB_RUN_ID"]),
            run_attempt=variables.get("GITHUB_RUN_ATTEMPT", ""),
            workflow_file=workflow.removeprefix(f"{repository}/"),
            job=variables.get("GITHUB_JOB", ""),
            step=f"{variables.get('GITHUB_JOB', '')} {variables.get('GITHUB_ACTION', '')}",
            commit=head.get("sha") or variables["GITHUB_SHA"],
            test_merge=variables["GITHUB_SHA"] if pull else None,
            branch=branch,
            change_branch=head.get("ref") or branch,
            default_branch=default,
            baseline_branch=home,
            baseline_branches=tuple(dict.fromkeys(filter(None, (target, home)))),
            pull_request=pull.get("number"),
            queued_pull_request=int(queued[1]) if queued else None,
            is_from_fork=is_from_fork,
            base_commit=base.get("sha") or group.get("base_sha"),
            outsider=_outsider(variables, is_from_fork),
        )

    def run_url(self, run_id: int | None = None) -> str:
        return f"{self.server_url}/{self.repository}/actions/runs/{run_id or self.run_id}"

    @property
    def change(self) -> Revision:
        if self.pull_request:
            subject = f"pr-{self.pull_request}"
        elif self.name == "merge_group":
            subject = f"queue-{short_commit(self.commit)}"
        else:
            subject = self.branch or self.name
        recording = self.name in BASELINE_EVENTS and self.branch == self.baseline_branch
        return Revision(
            commit=self.commit,
            subject=subject,
            recording=recording,
            scheduled=self.name == "schedule",
            run_url=self.run_url(),
            job=self.job,
            is_rerun=self.run_attempt not in ("", "1"),
        )


def _branch(ref: str) -> str | None:
    return ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else None


def _outsider(variables: Mapping[str, str], is_from_fork: bool) -> str | None:
    if variables.get("GITHUB_ACTOR") == "dependabot[bot]":
        return "Dependabot"
    return "a fork" if is_from_fork else None
