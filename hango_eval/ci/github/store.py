"""A branch's artifacts as the store of baselines.

The baseline is the run at the commit that the change was built on, else at its nearest ancestor. A later
commit never serves: it may have broken the same task, and would hide that this change does.
"""

import re
from collections.abc import Iterator, Set
from functools import cached_property
from itertools import chain, islice
from typing import Any

from hango_eval._util.text import counted
from hango_eval.baselines import NoBaselineError, StoreDownError, gap_reason, unfit_reason
from hango_eval.ci.github.api import GitHubApi, GitHubError
from hango_eval.ci.github.artifacts import Artifact, DamagedError, list_artifacts, read_artifact
from hango_eval.ci.github.event import BASELINE_EVENTS, Event
from hango_eval.errors import NoVerdictError
from hango_eval.gate.comparison import Baseline
from hango_eval.settings import Settings

MAX_PAGES = 20
"""Of artifacts, and of ancestors."""
MAX_CANDIDATES = 50
_MAX_NOTES = 3
_DELETED, _EXPIRED = 404, 410

_GATE_IN_A_PATCH = re.compile(
    r"^([+-])[^#\n]*(?:\buses:\W*(?:\S*hango[-_]eval|\./(?:host/?)?['\"]?(?:\s|$))|\bhango[-_]eval\S* ci\b)",
    re.MULTILINE | re.IGNORECASE,
)
"""A line that is added or taken away, and that runs either action or `hango-eval ci`."""


class ArtifactStore:
    def __init__(self, api: GitHubApi, event: Event, name: str, settings: Settings) -> None:
        self._api, self._event, self._name, self._settings = api, event, name, settings
        self._pages, self._pages_read = list_artifacts(api, name), 0
        self._listed: dict[int, Artifact] = {}
        self._runs: dict[int, Any] = {}
        self._passed_over: dict[int, str] = {}
        # After an unreadable artifact, or at a limit, finding none does not prove that there is none.
        self._damaged = self._cut_short = False

    def fetch(self, task_ids: Set[str]) -> Baseline | None:
        try:
            if self._settings.shard:
                # The split follows the baseline, so all shards must see the same one, whenever they start.
                started = self._api.get(f"/actions/runs/{self._event.run_id}")["created_at"]
                if (baseline := self._find(task_ids, made_before=started)) or self._find(task_ids):
                    return baseline
            elif baseline := self._find(task_ids):
                return baseline
        except GitHubError as error:
            raise _failure("The baseline could not be fetched from GitHub", error, "actions") from None

        branches = self._event.baseline_branches
        fact = f"There is no baseline: {' or '.join(branches)} has no usable artifact named {self._name}"
        fact += f" at {self._base_commit[:7]} or before it." if self._has_recorded else "."
        if self._cut_short:
            fact += " The search stopped at its limit: give other branches' artifacts another name."
        fact = " ".join((fact, *self._notes()))
        remedy = (
            f"To make one, run this workflow on {branches[-1]} (push to it, or use Run workflow in the "
            "Actions tab), and have it upload its results under that name. Then run this job again, or bring "
            "this branch up to date."
        )
        if self._damaged or self._cut_short:
            raise NoVerdictError(f"{fact} {remedy}")
        raise NoBaselineError(fact, remedy)

    def change_adds_the_gate(self) -> bool:
        """It adds this workflow or a step that runs the gate, and takes no such step away."""
        event = self._event
        if self._has_recorded or not event.base_commit:
            return False
        try:
            if event.pull_request:
                files = list(chain.from_iterable(self._api.pages(f"/pulls/{event.pull_request}/files")))
            else:
                files = self._api.get(f"/compare/{event.base_commit}...{event.commit}").get("files", [])
        except GitHubError as error:
            raise _failure(
                "There is no baseline, and GitHub did not say whether this change sets up the workflow",
                error,
                "pull-requests" if event.pull_request else "contents",
            ) from None
        patches = (
            file.get("patch", "") for file in files if file["filename"].startswith(".github/workflows/")
        )
        signs = set(_GATE_IN_A_PATCH.findall("\n".join(patches)))
        is_new = any(file["filename"] == event.workflow_file and file["status"] == "added" for file in files)
        return "-" not in signs and (is_new or "+" in signs)

    def _find(self, task_ids: Set[str], made_before: str | None = None) -> Baseline | None:
        for branch in self._event.baseline_branches:
            candidates, second_best = self._nearest_first(branch, made_before), None
            for artifact in islice(candidates, MAX_CANDIDATES):
                if not (baseline := self._read(artifact)):
                    continue
                if not (gap := gap_reason(baseline.results, task_ids)):
                    return baseline
                # As when a change brings one more task into the workflow's selection.
                if 2 * len(task_ids & set(baseline.results.unselected)) < len(task_ids):
                    second_best = second_best or baseline
                self._pass_over(artifact, gap)
            if second_best:
                return second_best
            if next(candidates, None) or next(self._pages, None) is not None:
                self._cut_short = True
        return None

    @cached_property
    def _base_commit(self) -> str:
        """The commit that the change was tested on. A pull request's payload often names an older one."""
        if self._event.test_merge:
            try:
                commit = self._api.get(f"/git/commits/{self._event.test_merge}")
            except GitHubError as error:
                if error.transient:
                    raise
            else:
                parents: list[str] = [parent["sha"] for parent in commit["parents"]]
                if parents[1:] == [self._event.commit]:
                    return parents[0]
        return self._event.base_commit or self._event.commit

    def _nearest_first(self, branch: str, made_before: str | None) -> Iterator[Artifact]:
        def by_commit() -> dict[str, list[Artifact]]:
            found: dict[str, list[Artifact]] = {}
            for artifact in self._listed.values():
                in_time = made_before is None or artifact.created_at < made_before
                if artifact.branch == branch and in_time and not artifact.expired:
                    found.setdefault(artifact.commit, []).append(artifact)
            return found

        while self._base_commit not in by_commit() and self._list_more():
            pass
        yield from self._in_order(by_commit().get(self._base_commit, []))
        while self._list_more():
            pass
        others, ancestors = by_commit(), self._ancestors()
        others.pop(self._base_commit, None)
        while others and (commit := next(ancestors, None)):
            yield from self._in_order(others.pop(commit, []))
        if self._settings.record:
            # After a force push no run is at an ancestor, and the branch's history is still worth keeping.
            earlier = (each for each in chain(*others.values()) if each.run_id < self._event.run_id)
            yield from sorted(earlier, key=_recency, reverse=True)

    def _ancestors(self) -> Iterator[str]:
        try:
            for page in islice(self._api.pages("/commits", sha=self._base_commit), MAX_PAGES):
                yield from (commit["sha"] for commit in page)
        except GitHubError as error:
            raise _failure("GitHub did not list the base commit's ancestors", error, "contents") from None

    def _in_order(self, at_one_commit: list[Artifact]) -> Iterator[Artifact]:
        """Newest first, but for what another workflow recorded on a push: that may be another gate's."""
        foreign = []
        for artifact in sorted(at_one_commit, key=_recency, reverse=True):
            run = self._run(artifact)
            if run and run["event"] == "push" and run.get("path") != self._event.workflow_file:
                foreign.append(artifact)
            else:
                yield artifact
        yield from foreign

    def _list_more(self) -> bool:
        if self._pages_read == MAX_PAGES or (page := next(self._pages, None)) is None:
            return False
        self._pages_read += 1
        # An upload between two pages makes one artifact appear on both.
        self._listed |= {artifact.id: artifact for artifact in page if artifact.run_id != self._event.run_id}
        return True

    @property
    def _has_recorded(self) -> bool:
        """If only in an artifact that has expired."""
        return any(artifact.branch in self._event.baseline_branches for artifact in self._listed.values())

    def _run(self, artifact: Artifact) -> Any:
        """The workflow run that made it, or None if that was deleted."""
        if artifact.run_id not in self._runs:
            try:
                self._runs[artifact.run_id] = self._api.get(f"/actions/runs/{artifact.run_id}")
            except GitHubError as error:
                if error.status != _DELETED:
                    raise
                self._runs[artifact.run_id] = None
        return self._runs[artifact.run_id]

    def _read(self, artifact: Artifact) -> Baseline | None:
        try:
            if not (run := self._run(artifact)):
                raise DamagedError("its run is not there")
            if run["event"] not in BASELINE_EVENTS:
                return None
            results, recording = read_artifact(self._api, artifact)
        except (GitHubError, DamagedError) as error:
            if isinstance(error, GitHubError) and error.status != _DELETED:
                if error.status == _EXPIRED:
                    return None
                raise
            self._damaged = True
            self._pass_over(artifact, f"its artifact cannot be read: {error}")
            return None
        if reason := unfit_reason(results):
            self._pass_over(artifact, reason)
            return None
        notes = self._notes()
        if self._base_commit not in (artifact.commit, self._event.commit):
            notes += (
                f"The base commit {self._base_commit[:7]} has no usable run, so the baseline is that of its "
                f"nearest ancestor with one, {artifact.commit[:7]}. What was merged between them counts too.",
            )
        results.git_commit = artifact.commit
        return Baseline(results, artifact.branch, notes, self._event.run_url(artifact.run_id), recording)

    def _pass_over(self, artifact: Artifact, reason: str) -> None:
        self._passed_over[artifact.id] = (
            f"The run of {artifact.branch} at {artifact.commit[:7]} was passed over: {reason}."
        )

    def _notes(self) -> tuple[str, ...]:
        more = len(self._passed_over) - _MAX_NOTES
        rest = [f"{counted(more, 'older run')} could not be used either."] if more > 0 else []
        return (*islice(self._passed_over.values(), _MAX_NOTES), *rest)


def _recency(artifact: Artifact) -> tuple[int, str]:
    """Running a job again keeps the run's id. The new artifact is later, but its id may be lower."""
    return artifact.run_id, artifact.created_at


def _failure(what: str, error: GitHubError, permission: str) -> NoVerdictError:
    if error.transient:
        return StoreDownError(f"{what} ({error}). Run the job again later.")
    if error.forbidden:
        return NoVerdictError(f"{what} ({error}). Add '{permission}: read' to the job's permissions.")
    return NoVerdictError(
        f"{what} ({error}). Set the input github-token, or GITHUB_TOKEN, to ${{{{ github.token }}}}."
    )
