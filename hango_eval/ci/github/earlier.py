"""A change's earlier runs, from the artifacts that they uploaded."""

from collections.abc import Iterator
from itertools import chain, islice

from hango_eval._util.redaction import short_commit
from hango_eval.ci.github.api import GitHubApi, GitHubError
from hango_eval.ci.github.artifacts import Artifact, DamagedError, list_artifacts, read_artifact
from hango_eval.ci.github.event import Event
from hango_eval.ci.github.search import newest_first, workflow_run
from hango_eval.ci.github.workflows import workflows_in
from hango_eval.gate.reuse import EarlierRun, EarlierRuns
from hango_eval.settings import Settings

_MOST_RUNS = 3
"""Each one may cost a round of replays."""
_MOST_TRIED = 6
_MOST_PAGES = 10


def _listed(api: GitHubApi, name: str) -> Iterator[Artifact]:
    """A fork controls what it uploads, so its artifacts are never read."""
    pages = islice(list_artifacts(api, f"{name}-candidate"), _MOST_PAGES)
    unique = {artifact.id: artifact for artifact in chain.from_iterable(pages)}
    return (artifact for artifact in newest_first(unique.values()) if not artifact.from_fork)


def _candidates(api: GitHubApi, event: Event, name: str, *, replay: bool) -> list[Artifact]:
    """Those of this commit come first. Without replay, no other commit's attempts can be carried."""
    if event.name == "merge_group":
        if not replay or not event.queued_pull_request:
            return []
        head = api.get(f"/pulls/{event.queued_pull_request}")["head"]["sha"]
        return [artifact for artifact in _listed(api, name) if artifact.commit == head]
    if event.is_from_fork:
        return []
    on_branch = [artifact for artifact in _listed(api, name) if artifact.branch == event.change_branch]
    at_commit = [artifact for artifact in on_branch if artifact.commit == event.commit]
    return list(dict.fromkeys(at_commit + on_branch)) if replay else at_commit


def _is_this_changes(api: GitHubApi, event: Event, artifact: Artifact) -> bool:
    run = workflow_run(api, artifact.run_id)
    wanted_event = "pull_request" if event.name == "merge_group" else event.name
    if not run or run["event"] != wanted_event:
        return False
    # A branch's name may have served an older pull request.
    numbers = [pull["number"] for pull in run.get("pull_requests") or ()]
    if event.pull_request and numbers and event.pull_request not in numbers:
        return False
    return event.name == "merge_group" or event.workflow_file in workflows_in(run, event.repository)


def earlier_runs(api: GitHubApi, event: Event, name: str, settings: Settings) -> EarlierRuns:
    """Never raises: a run that cannot be read only means live attempts, and a note."""
    runs: list[EarlierRun] = []
    notes = []
    try:
        candidates = _candidates(api, event, name, replay=settings.replay)
    except GitHubError as error:
        return EarlierRuns(notes=[f"The change's earlier runs could not be listed ({error})."])
    for artifact in candidates[:_MOST_TRIED]:
        try:
            if len(runs) == _MOST_RUNS or not _is_this_changes(api, event, artifact):
                continue
            if artifact.expired:
                raise DamagedError("its artifact has expired")
            results, recording = read_artifact(api, artifact)
        except (GitHubError, DamagedError) as error:
            notes.append(f"The earlier run at {short_commit(artifact.commit)} could not be reused: {error}.")
            continue
        # Shards go on from the job that merged them, and a merge queue may have a job of its own.
        is_ours = results.ci_job in (None, event.job) or settings.shard or event.name == "merge_group"
        if is_ours and (any(results.attempts()) or artifact.commit == event.commit):
            runs.append(EarlierRun(results, recording))
    return EarlierRuns(runs, notes[:1])
