"""A branch's artifacts as the store of baselines.

The baseline is the run at the commit that the change was built on, else at its nearest ancestor. A later
commit never serves: it may have broken the same task, and would hide that this change does. Nor does
a run of another workflow's gate that uses the same artifact name.
"""

import re
from collections.abc import Iterable, Iterator, Set
from functools import cached_property
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any

from hango_eval._util.redaction import short_commit
from hango_eval._util.text import counted
from hango_eval.baselines import NoBaselineError, StoreDownError, gap_reason, unfit_reason
from hango_eval.ci.github.api import GitHubApi, GitHubError
from hango_eval.ci.github.artifacts import Artifact, DamagedError, list_artifacts, read_artifact
from hango_eval.ci.github.event import BASELINE_EVENTS, Event
from hango_eval.ci.github.workflows import is_gone, workflow_of, workflows_in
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
    def __init__(self, api: GitHubApi, event: Event, name: str, settings: Settings, checkout: Path) -> None:
        self._checkout = checkout
        self._api, self._event, self._name, self._settings = api, event, name, settings
        self._pages, self._pages_read = list_artifacts(api, name), 0
        self._listed: dict[int, Artifact] = {}
        self._runs: dict[int, Any] = {}
        self._passed_over: dict[int, str] = {}
        self._other_gates: set[int] = set()
        """The artifacts that were found to be theirs."""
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
        fact += f" at {short_commit(self._base_commit)} or before it." if self._has_recorded else "."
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
        try:
            return not self._has_recorded and bool(self._gaining_a_gate)
        except GitHubError as error:
            raise _failure(
                "There is no baseline, and GitHub did not say whether this change sets up the workflow",
                error,
                "pull-requests" if self._event.pull_request else "contents",
            ) from None

    @cached_property
    def _gaining_a_gate(self) -> set[str]:
        """This workflow if it is new, and any that gets the gate's step. None if a step is taken away."""
        event = self._event
        if not event.base_commit:
            return set()
        if event.pull_request:
            files = list(chain.from_iterable(self._api.pages(f"/pulls/{event.pull_request}/files")))
        else:
            files = self._api.get(f"/compare/{event.base_commit}...{event.commit}").get("files", [])
        gaining = set()
        for file in files:
            if (name := file["filename"]).startswith(".github/workflows/"):
                if "-" in (signs := _GATE_IN_A_PATCH.findall(file.get("patch", ""))):
                    return set()
                if signs or (name, file["status"]) == (event.workflow_file, "added"):
                    gaining.add(name)
        return gaining

    @cached_property
    def _has_several_gates(self) -> bool:
        """Each workflow that records on a push is a gate. Where there is one, any other is a part of it."""
        event = self._event
        runs = (self._run(each.run_id) for each in islice(self._on_baseline_branches(), MAX_CANDIDATES))
        oldest_first = [workflow_of(run) for run in runs if run and run["event"] == "push"][::-1]
        # One that is gone, and has not recorded since this one began to, was this one's earlier name.
        since = dropwhile(lambda workflow: workflow != event.workflow_file, oldest_first)
        gates = {*since, *(each for each in set(oldest_first) if not is_gone(each, self._checkout))}
        return len(gates) > 1 or (bool(gates - {event.workflow_file}) and self._starts_a_gate())

    def _starts_a_gate(self) -> bool:
        if self._settings.record:
            return self._event.name == "push"
        try:
            return self._event.workflow_file in self._gaining_a_gate
        except GitHubError as error:
            if error.transient:
                raise
            return False

    def _is_another_workflows(self, run: Any) -> bool:
        """Whether it is another gate's. A workflow and one that it calls are one gate."""
        event = self._event
        if event.workflow_file in workflows_in(run, event.repository) or not self._has_several_gates:
            return False
        called = workflows_in(self._run(event.run_id) or {}, event.repository) - {event.workflow_file}
        return workflow_of(run) not in called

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
        yield from _newest_first(by_commit().get(self._base_commit, []))
        while self._list_more():
            pass
        others, ancestors = by_commit(), self._ancestors()
        others.pop(self._base_commit, None)
        while others and (commit := next(ancestors, None)):
            yield from _newest_first(others.pop(commit, []))
        if self._settings.record:
            # After a force push no run is at an ancestor, and the branch's history is still worth keeping.
            earlier = (each for each in chain(*others.values()) if each.run_id < self._event.run_id)
            yield from _newest_first(earlier)

    def _ancestors(self) -> Iterator[str]:
        try:
            for page in islice(self._api.pages("/commits", sha=self._base_commit), MAX_PAGES):
                yield from (commit["sha"] for commit in page)
        except GitHubError as error:
            raise _failure("GitHub did not list the base commit's ancestors", error, "contents") from None

    def _list_more(self) -> bool:
        if self._pages_read == MAX_PAGES or (page := next(self._pages, None)) is None:
            return False
        self._pages_read += 1
        # An upload between two pages makes one artifact appear on both.
        self._listed |= {artifact.id: artifact for artifact in page if artifact.run_id != self._event.run_id}
        return True

    def _on_baseline_branches(self) -> list[Artifact]:
        return _newest_first(a for a in self._listed.values() if a.branch in self._event.baseline_branches)

    @property
    def _has_recorded(self) -> bool:
        """If only in an artifact that has expired."""
        return any(artifact.id not in self._other_gates for artifact in self._on_baseline_branches())

    def _run(self, run_id: int) -> Any:
        """The workflow run, or None if it was deleted."""
        if run_id not in self._runs:
            try:
                self._runs[run_id] = self._api.get(f"/actions/runs/{run_id}")
            except GitHubError as error:
                if error.status != _DELETED:
                    raise
                self._runs[run_id] = None
        return self._runs[run_id]

    def _read(self, artifact: Artifact) -> Baseline | None:
        try:
            if not (run := self._run(artifact.run_id)):
                raise DamagedError("its run is not there")
            if run["event"] not in BASELINE_EVENTS:
                return None
            if self._is_another_workflows(run):
                self._leave_to(workflow_of(run), artifact)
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
            wanted, found = short_commit(self._base_commit), short_commit(artifact.commit)
            notes += (
                f"The base commit {wanted} has no usable run, so the baseline is that of its "
                f"nearest ancestor with one, {found}. What was merged between them counts too.",
            )
        results.git_commit = artifact.commit
        return Baseline(results, artifact.branch, notes, self._event.run_url(artifact.run_id), recording)

    def _leave_to(self, gate: str, artifact: Artifact) -> None:
        if not self._other_gates:
            self._pass_over(artifact, f"it is another gate's, {gate}. Give each its own baseline-artifact")
        self._other_gates.add(artifact.id)

    def _pass_over(self, artifact: Artifact, reason: str) -> None:
        self._passed_over[artifact.id] = (
            f"The run of {artifact.branch} at {short_commit(artifact.commit)} was passed over: {reason}."
        )

    def _notes(self) -> tuple[str, ...]:
        more = len(self._passed_over) - _MAX_NOTES
        rest = [f"{counted(more, 'older run')} could not be used either."] if more > 0 else []
        return (*islice(self._passed_over.values(), _MAX_NOTES), *rest)


def _newest_first(artifacts: Iterable[Artifact]) -> list[Artifact]:
    """Running a job again keeps the run's id. The new artifact is later, but its id may be lower."""
    return sorted(artifacts, key=lambda each: (each.run_id, each.created_at), reverse=True)


def _failure(what: str, error: GitHubError, permission: str) -> NoVerdictError:
    if error.transient:
        return StoreDownError(f"{what} ({error}). Run the job again later.")
    if error.forbidden:
        return NoVerdictError(f"{what} ({error}). Add '{permission}: read' to the job's permissions.")
    return NoVerdictError(
        f"{what} ({error}). Set the input github-token, or GITHUB_TOKEN, to ${{{{ github.token }}}}."
    )
