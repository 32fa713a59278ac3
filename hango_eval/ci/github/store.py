"""A branch's artifacts as the store of baselines.

The baseline is the run at the commit that the change was built on, else at its nearest ancestor. A later
commit never serves: it may have broken the same task, and would hide that this change does.
"""

import re
from collections.abc import Iterator, Set
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

from hango_eval._util.text import counted
from hango_eval.baselines import NoBaselineError, StoreDownError, gap_reason, unfit_reason
from hango_eval.ci.github.api import Api, GitHubError
from hango_eval.ci.github.artifacts import Artifact, DamagedError, list_artifacts, read_artifact
from hango_eval.ci.github.event import BASELINE_EVENTS, Event
from hango_eval.errors import NoVerdictError
from hango_eval.gate.comparison import Baseline
from hango_eval.records.results import Results
from hango_eval.settings import Settings

MAX_PAGES = 20
"""Of artifacts, and of ancestors."""
MAX_CANDIDATES = 50
_MAX_NOTES = 3
_DELETED, _EXPIRED = 404, 410

_USES_THE_GATE = re.compile(
    r"^([+-])[^#\n]*(?:\buses:\W*(?:\S*hango[-_]eval|\./(?:host/?)?['\"]?(?:\s|$))|\bhango[-_]eval\S* ci\b)",
    re.MULTILINE | re.IGNORECASE,
)


@dataclass
class ArtifactStore:
    api: Api
    event: Event
    name: str
    settings: Settings
    _has_recorded: bool = False

    def fetch(self, task_ids: Set[str]) -> Baseline | None:
        try:
            search = _Search(self.api, self.event, self.name, self._base_commit(), task_ids)
            if self.settings.shard:
                # The split follows the baseline, so all shards must see the same one, whenever they start.
                started = self.api.get(f"/actions/runs/{self.event.run_id}")["created_at"]
                if (baseline := replace(search, made_before=started, passed_over=[]).find()) or search.find():
                    return baseline
            elif baseline := search.find():
                return baseline
        except GitHubError as error:
            raise _failure("The baseline could not be fetched from GitHub", error, "actions") from None

        self._has_recorded, branches = search.has_recorded, self.event.baseline_branches
        fact = f"There is no baseline: {' or '.join(branches)} has no usable artifact named {self.name}"
        fact += f" at {search.base_commit[:7]} or before it." if search.has_recorded else "."
        if search.cut_short:
            fact += " The search stopped at its limit: give other branches' artifacts another name."
        fact = " ".join((fact, *search.notes()))
        remedy = (
            f"To make one, run this workflow on {branches[-1]} (push to it, or use Run workflow in the "
            "Actions tab), and have it upload its results under that name. Then run this job again, or bring "
            "this branch up to date."
        )
        if search.damaged or search.cut_short:
            raise NoVerdictError(f"{fact} {remedy}")
        raise NoBaselineError(fact, remedy)

    def change_adds_the_gate(self) -> bool:
        """It adds a step that runs the gate and takes none away, and no run has been recorded."""
        if self._has_recorded:
            return False
        try:
            files = [file for file in self._changed_files() if file["filename"].startswith(".github/")]
        except GitHubError as error:
            raise _failure(
                "There is no baseline, and GitHub did not say whether this change sets up the workflow",
                error,
                "pull-requests" if self.event.pull_request else "contents",
            ) from None
        signs = {sign for file in files for sign in _USES_THE_GATE.findall(file.get("patch", ""))}
        is_new = any(
            (file["filename"], file["status"]) == (self.event.workflow_file, "added") for file in files
        )
        return "-" not in signs and (is_new or "+" in signs)

    def _changed_files(self) -> list[dict[str, Any]]:
        event = self.event
        if event.pull_request:
            return list(chain.from_iterable(self.api.pages(f"/pulls/{event.pull_request}/files")))
        if event.base_commit:
            return list(self.api.get(f"/compare/{event.base_commit}...{event.commit}").get("files", []))
        return []

    def _base_commit(self) -> str:
        """The commit that the change was tested on. A pull request's payload often names an older one."""
        if self.event.test_merge:
            try:
                commit = self.api.get(f"/git/commits/{self.event.test_merge}")
            except GitHubError as error:
                if error.transient:
                    raise
            else:
                parents: list[str] = [parent["sha"] for parent in commit["parents"]]
                if parents[1:] == [self.event.commit]:
                    return parents[0]
        return self.event.base_commit or self.event.commit


def _failure(what: str, error: GitHubError, permission: str) -> NoVerdictError:
    if error.transient:
        return StoreDownError(f"{what} ({error}). Run the job again later.")
    if error.forbidden:
        return NoVerdictError(f"{what} ({error}). Add '{permission}: read' to the job's permissions.")
    return NoVerdictError(
        f"{what} ({error}). Set the input github-token, or GITHUB_TOKEN, to ${{{{ github.token }}}}."
    )


@dataclass
class _Search:
    """One look through the artifacts of one name. It raises GitHubError when GitHub will not answer."""

    api: Api
    event: Event
    name: str
    base_commit: str
    task_ids: Set[str]
    made_before: str | None = None
    passed_over: list[str] = field(default_factory=list)
    has_recorded: bool = False
    """The branch has an artifact of this name, if only an expired one."""
    damaged: bool = False
    cut_short: bool = False
    """After an unreadable artifact, or at a limit, finding none does not prove that there is none."""

    def __post_init__(self) -> None:
        self._pages = list_artifacts(self.api, self.name)
        self._pages_read = 0
        self._listed: dict[int, Artifact] = {}
        self._runs: dict[int, Any] = {}

    def find(self) -> Baseline | None:
        return next(filter(None, map(self._find_on, self.event.baseline_branches)), None)

    def notes(self) -> tuple[str, ...]:
        more = len(self.passed_over) - _MAX_NOTES
        rest = [f"{counted(more, 'older run')} could not be used either."] if more > 0 else []
        return (*self.passed_over[:_MAX_NOTES], *rest)

    def _find_on(self, branch: str) -> Baseline | None:
        candidates, second_best = self._nearest_first(branch), None
        for artifact in islice(candidates, MAX_CANDIDATES):
            if not (results := self._read(artifact)):
                continue
            if not (gap := gap_reason(results, self.task_ids)):
                return self._baseline(artifact, results)
            # As when a change brings one more task into the workflow's selection.
            if not second_best and 2 * len(self.task_ids & set(results.unselected)) < len(self.task_ids):
                second_best = self._baseline(artifact, results)
            self._pass_over(artifact, gap)
        if next(candidates, None) or next(self._pages, None) is not None:
            self.cut_short = True
        return second_best

    def _baseline(self, artifact: Artifact, results: Results) -> Baseline:
        notes = self.notes()
        if artifact.commit != self.base_commit and self.base_commit != self.event.commit:
            notes += (
                f"The base commit {self.base_commit[:7]} has no usable run, so the baseline is that of its "
                f"nearest ancestor with one, {artifact.commit[:7]}. What was merged between them counts too.",
            )
        return Baseline(results, artifact.branch, notes, self.event.run_url(artifact.run_id))

    def _nearest_first(self, branch: str) -> Iterator[Artifact]:
        while self.base_commit not in self._by_commit(branch) and self._list_more():
            pass
        yield from self._in_order(self._by_commit(branch).get(self.base_commit, []))
        while self._list_more():
            pass
        others = self._by_commit(branch)
        others.pop(self.base_commit, None)
        ancestors = self._ancestors()
        while others and (commit := next(ancestors, None)):
            yield from self._in_order(others.pop(commit, []))
        if self.event.change.recording:
            # After a force push no run is at an ancestor, and the branch's history is still worth keeping.
            earlier = (
                artifact for artifact in chain(*others.values()) if artifact.run_id < self.event.run_id
            )
            yield from sorted(earlier, key=_age, reverse=True)

    def _ancestors(self) -> Iterator[str]:
        try:
            for page in islice(self.api.pages("/commits", sha=self.base_commit), MAX_PAGES):
                yield from (commit["sha"] for commit in page)
        except GitHubError as error:
            raise _failure("GitHub did not list the base commit's ancestors", error, "contents") from None

    def _in_order(self, at_one_commit: list[Artifact]) -> Iterator[Artifact]:
        """Newest first, but for what another workflow recorded on a push: that may be another gate's."""
        foreign = []
        for artifact in sorted(at_one_commit, key=_age, reverse=True):
            run = self._run(artifact)
            if run and run["event"] == "push" and run.get("path") != self.event.workflow_file:
                foreign.append(artifact)
            else:
                yield artifact
        yield from foreign

    def _by_commit(self, branch: str) -> dict[str, list[Artifact]]:
        found: dict[str, list[Artifact]] = {}
        for artifact in self._listed.values():
            if artifact.branch == branch and artifact.run_id != self.event.run_id:
                self.has_recorded = True
                if not artifact.expired and (
                    self.made_before is None or artifact.created_at < self.made_before
                ):
                    found.setdefault(artifact.commit, []).append(artifact)
        return found

    def _list_more(self) -> bool:
        if self._pages_read == MAX_PAGES or (page := next(self._pages, None)) is None:
            return False
        self._pages_read += 1
        # An upload between two pages makes one artifact appear on both.
        self._listed |= {artifact.id: artifact for artifact in page}
        return True

    def _run(self, artifact: Artifact) -> Any:
        """The workflow run that made it, or None if that was deleted."""
        if artifact.run_id not in self._runs:
            try:
                self._runs[artifact.run_id] = self.api.get(f"/actions/runs/{artifact.run_id}")
            except GitHubError as error:
                if error.status != _DELETED:
                    raise
                self._runs[artifact.run_id] = None
        return self._runs[artifact.run_id]

    def _read(self, artifact: Artifact) -> Results | None:
        reason: str | None
        try:
            if not (run := self._run(artifact)):
                raise DamagedError("its run is not there")
            if run["event"] not in BASELINE_EVENTS:
                return None
            results = read_artifact(self.api, artifact)
        except GitHubError as error:
            if error.status == _EXPIRED:
                return None
            if error.status != _DELETED:
                raise
            self.damaged, reason = True, "its artifact is listed but not there"
        except DamagedError as error:
            self.damaged, reason = True, f"its artifact cannot be read: {error}"
        else:
            if (reason := unfit_reason(results)) is None:
                return results.model_copy(update={"git_commit": artifact.commit})
        self._pass_over(artifact, reason)
        return None

    def _pass_over(self, artifact: Artifact, reason: str) -> None:
        self.passed_over.append(
            f"The run of {artifact.branch} at {artifact.commit[:7]} was passed over: {reason}."
        )


def _age(artifact: Artifact) -> tuple[int, str]:
    """Running a job again keeps the run's id. The new artifact is later, but its id may be lower."""
    return artifact.run_id, artifact.created_at
