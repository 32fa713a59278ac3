"""Downloading a run from GitHub to the results folder: a branch's baseline, or a pull request's last run."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice, takewhile
from pathlib import Path

from hango_eval._util import jsonio
from hango_eval._util.git import git
from hango_eval._util.log import log
from hango_eval._util.redaction import short_commit
from hango_eval._util.text import file_digest
from hango_eval.ci.github import checkout
from hango_eval.ci.github.api import GitHubApi, GitHubError
from hango_eval.ci.github.artifacts import Artifact, DamagedError, download, results_in
from hango_eval.ci.github.search import (
    DELETED,
    EXPIRED,
    MAX_CANDIDATES,
    BaselineSearch,
    Download,
    ancestors_on_github,
    pull_request_artifacts,
    workflow_run,
)
from hango_eval.ci.github.workflows import count_gated_workflows, gates_using, is_gone, workflow_of
from hango_eval.errors import NoVerdictError, UsageError
from hango_eval.records.journal import previous_folder
from hango_eval.records.store import recording_path, set_results_aside

_UNAUTHORIZED = 401


@contextmanager
def explaining_failures(api: GitHubApi) -> Iterator[None]:
    """Turns a failed request into a message that says what to do about it."""
    try:
        yield
    except GitHubError as error:
        if error.status == _UNAUTHORIZED:
            raise UsageError(
                f"GitHub refused the token ({error}). Set a valid GITHUB_TOKEN, or run `gh auth login`."
            ) from None
        if error.forbidden:
            raise UsageError(
                f"GitHub did not let the token read {api.repository} ({error}). Check the repository's name, "
                "and that the token may read its actions, contents and pull requests."
            ) from None
        raise NoVerdictError(f"GitHub did not give the run ({error}). Try again later.") from None


def default_branch(api: GitHubApi) -> str:
    return str(api.get("")["default_branch"])


def _ancestors(api: GitHubApi, commit: str) -> Iterator[str]:
    """Git knows them without a request, unpushed ones too. Only a shallow clone lacks the old ones."""
    oldest = commit
    for ancestor in checkout.ancestors(commit):
        oldest = ancestor
        yield ancestor
    if checkout.is_shallow():
        yield from ancestors_on_github(api, oldest)


def _require_one_gate(api: GitHubApi, name: str, artifacts: Iterable[Artifact], event: str) -> None:
    """Refuse a name that several gates share, since a laptop cannot say which of them is meant.

    Each workflow that `event` started, and that uploaded one of the artifacts, has at least one gate.
    """
    root = Path(git("rev-parse", "--show-toplevel"))
    # Each run costs a request, and one is enough if the checkout has only one workflow with a gate.
    most = 1 if count_gated_workflows(root) == 1 else MAX_CANDIDATES
    runs = (workflow_run(api, artifact.run_id) for artifact in islice(artifacts, MAX_CANDIDATES))
    workflows = set(islice((workflow_of(run) for run in runs if run and run["event"] == event), most))
    gates = [
        f"the job {job} in {workflow}" if job else workflow
        for workflow in sorted(workflows)
        if not is_gone(workflow, root)
        for job in gates_using(name, workflow, root) or [""]
    ]
    if len(gates) > 1:
        raise UsageError(
            f"several gates upload an artifact named {name}, so this run may be the wrong one's: "
            f"{', '.join(dict.fromkeys(gates))}. Give each workflow, job or leg of a matrix its own "
            "baseline-artifact, and name it here with --baseline-artifact."
        )


def find_baseline(api: GitHubApi, name: str, branch: str) -> Download:
    """The branch's run at the checkout's merge base or before it, or its newest if git cannot say."""
    search = BaselineSearch(api, name)
    commit = checkout.merge_base(branch)
    candidates: Iterator[Artifact]
    if commit:
        candidates = search.nearest_first(branch, commit, _ancestors(api, commit))
    else:
        log.info("Git cannot say where this checkout left %s, so its newest run is taken.", branch)
        candidates = iter(search.newest_on(branch))
    found = next(filter(None, map(search.read, islice(candidates, MAX_CANDIDATES))), None)
    for note in search.notes():
        log.warning("%s", note)
    if found:
        _require_one_gate(api, name, search.listed_on(branch), "push")
        return found
    missing = f"there is no baseline: {branch} has no usable artifact named {name}"
    if commit and search.newest_on(branch) and not search.notes():
        raise NoVerdictError(
            f"{missing} at {short_commit(commit)}, where this checkout left it, or before that. "
            f"It has others, so bring this checkout up to date with {branch}."
        )
    raise NoVerdictError(
        f"{missing}. To make one, run the workflow on {branch}: push to it, or use Run workflow in the "
        "Actions tab. If the workflow sets baseline-artifact, give that name with --baseline-artifact."
    )


def find_pull_request_run(api: GitHubApi, name: str, number: int) -> Download:
    """The last run, whatever its verdict."""
    try:
        head = api.get(f"/pulls/{number}")["head"]
    except GitHubError as error:
        if error.status != DELETED:
            raise
        raise UsageError(f"{api.repository} has no pull request {number} that this token can read") from None
    repository_id = (head.get("repo") or {}).get("id")
    artifacts = pull_request_artifacts(api, name, number, head["ref"], repository_id, head["sha"])
    for artifact in artifacts:
        try:
            results_file, recording = download(api, artifact)
            results = results_in(results_file)
        except (GitHubError, DamagedError) as error:
            if isinstance(error, GitHubError) and error.status not in (DELETED, EXPIRED):
                raise
            log.warning("The run at %s cannot be read: %s.", short_commit(artifact.commit), error)
            continue
        at_head = takewhile(lambda other: other.commit == head["sha"], artifacts)
        _require_one_gate(api, name, [artifact, *at_head], "pull_request")
        if artifact.commit != head["sha"]:
            log.warning("The pull request has moved on to %s since this run.", short_commit(head["sha"]))
        if artifact.from_fork and recording:
            # Replaying it would let a stranger choose the tool calls that the agent makes on this machine.
            log.info("The pull request is from a fork, so its recording is left out.")
            recording = None
        return Download(artifact, results, results_file, recording)
    raise NoVerdictError(
        f"pull request {number} has no run with an artifact named {name}-candidate. Wait for its job to end, "
        "or run it again. If the workflow sets baseline-artifact, give that name with --baseline-artifact."
    )


def _keep(path: Path) -> None:
    """Copy the results that are about to be replaced, with their recording, to the `previous` folder."""
    set_results_aside(path)
    copy = previous_folder(path.parent) / path.name
    if not copy.exists() or file_digest(copy) != file_digest(path):
        # A run would not keep this file, since it sees no scored attempt in it. It is still the user's.
        copy = copy.with_suffix(f".{file_digest(path)[:8]}.json")
        shutil.copy2(path, copy)
    log.info("The earlier %s is kept as %s.", path.name, copy)


def save(found: Download, path: Path) -> None:
    """Write the results to `path`, and the recording beside them."""
    is_replaced = path.exists() and path.read_bytes() != found.results_file
    if is_replaced:
        _keep(path)
    if found.recording is not None:
        with jsonio.replacing(recording_path(path)) as file:
            file.write(found.recording)
    elif is_replaced:
        recording_path(path).unlink(missing_ok=True)
    with jsonio.replacing(path) as file:
        file.write(found.results_file)
