"""Finding a run's baseline, and what happens when there is none.

Choosing the baseline among a branch's artifacts.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from math import inf

from hango_eval._util.text import counted
from hango_eval.ci.github.api import Api, GitHubError
from hango_eval.ci.github.artifacts import Artifact, DamagedError, list_artifacts, read_artifact
from hango_eval.ci.github.event import BASELINE_EVENTS, Event, Mode
from hango_eval.ci.github.inputs import Inputs
from hango_eval.errors import NoVerdictError
from hango_eval.gate import health, pooling
from hango_eval.gate.comparison import Baseline
from hango_eval.records.results import Results
from hango_eval.report.wording import clause
from hango_eval.settings import Settings

MAX_PAGES = 20
MAX_CANDIDATES = 50
MAX_POOLED_RUNS = 20
_MAX_NOTES = 3
_DELETED, _EXPIRED = 404, 410


@dataclass
class Search:
    """One look through the artifacts of one name. It raises GitHubError when GitHub will not answer."""

    api: Api
    event: Event
    name: str
    base_commit: str | None
    pooled: bool
    made_before: str | None = None
    passed_over: list[str] = field(default_factory=list)
    damaged: bool = False
    cut_short: bool = False
    """After an unreadable artifact, or at a limit, finding none does not prove that there is none."""

    def __post_init__(self) -> None:
        self._pages = list_artifacts(self.api, self.name)
        self._pages_read = 0
        self._listed: dict[int, Artifact] = {}

    def find(self, branch: str) -> Baseline | None:
        candidates = self._preferred(branch)
        for artifact in islice(candidates, MAX_CANDIDATES):
            if results := self._read(artifact):
                notes = self.notes()
                if self.pooled:
                    results = self._pool(artifact, results)
                return Baseline(results, branch, notes, self.event.run_url(artifact.run_id))
        if next(candidates, None) or next(self._pages, None) is not None:
            self.cut_short = True
        return None

    def notes(self) -> tuple[str, ...]:
        more = len(self.passed_over) - _MAX_NOTES
        rest = [f"{counted(more, 'older run')} could not be used either."] if more > 0 else []
        return (*self.passed_over[:_MAX_NOTES], *rest)

    def _preferred(self, branch: str) -> Iterator[Artifact]:
        at_base = self._on(branch, lambda artifact: artifact.commit == self.base_commit, enough=1)
        yield from at_base
        # If the base commit's run is unfit, the one before it is closer than what was merged since.
        base_run = at_base[0].run_id if at_base else inf
        others = self._on(branch, lambda artifact: artifact.commit != self.base_commit)
        yield from sorted(others, key=lambda artifact: artifact.run_id > base_run)

    def _on(self, branch: str, wanted: Callable[[Artifact], bool], enough: float = inf) -> list[Artifact]:
        """Newest run first. Running an old commit again makes a new artifact, but keeps the run's id."""
        while True:
            found = [
                artifact
                for artifact in self._listed.values()
                if artifact.branch == branch
                and artifact.run_id != self.event.run_id
                and (self.made_before is None or artifact.created_at < self.made_before)
                and wanted(artifact)
            ]
            if len(found) >= enough or not self._list_more():
                return sorted(found, key=lambda artifact: (artifact.run_id, artifact.id), reverse=True)

    def _list_more(self) -> bool:
        if self._pages_read == MAX_PAGES or (page := next(self._pages, None)) is None:
            return False
        self._pages_read += 1
        # An upload between two pages makes one artifact appear on both.
        self._listed |= {artifact.id: artifact for artifact in page}
        return True

    def _read(self, artifact: Artifact) -> Results | None:
        reason: str | None
        try:
            if self.api.get(f"/actions/runs/{artifact.run_id}")["event"] not in BASELINE_EVENTS:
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
            reason = clause(unfit) if (unfit := health.unfit_as_baseline(results)) else None
            if reason is None:
                return results.model_copy(update={"git_commit": artifact.commit})
        self.passed_over.append(
            f"The run of {artifact.branch} at {artifact.commit[:7]} was passed over: {reason}."
        )
        return None

    def _pool(self, newest: Artifact, results: Results) -> Results:
        runs = [results]
        older = self._on(newest.branch, lambda other: other.run_id < newest.run_id, MAX_POOLED_RUNS)
        for artifact in older[: MAX_POOLED_RUNS - 1]:
            if pooling.is_deep_enough(runs):
                break
            if earlier := self._read(artifact):
                runs.append(earlier)
        return pooling.pool(runs)


_CHECK_TOKEN = "Set the input github-token to ${{ github.token }}, or to another valid token."


@dataclass
class BaselineFinder:
    api: Api
    event: Event
    mode: Mode
    inputs: Inputs
    settings: Settings
    notices: list[str] = field(default_factory=list)
    """Why the run went on without a baseline."""

    def __call__(self) -> Baseline | None:
        try:
            return self._find()
        except NoVerdictError as error:
            # Nothing may keep the baseline branch from recording a new baseline.
            if not self.mode.recording:
                raise
            self.notices.append(str(error))
            return None

    def _find(self) -> Baseline | None:
        name, pooled = self.inputs.baseline_artifact, self.settings.confidence is not None
        try:
            new_search = partial(Search, self.api, self.event, name, self._base_commit(), pooled)
            search = new_search()
            if self.settings.shard:
                # The split follows the baseline, so all shards must see the same one, whenever they start.
                started = self.api.get(f"/actions/runs/{self.event.run_id}")["created_at"]
                if (baseline := self._first(new_search(started))) or self._first(search):
                    return baseline
            elif baseline := self._first(search):
                return baseline
        except GitHubError as error:
            raise NoVerdictError(
                f"The baseline could not be fetched from GitHub ({error}). {_advice(error, 'actions')}"
            ) from None
        self._allow_none(search)
        return None

    def _base_commit(self) -> str | None:
        """The commit that the change was tested on. A pull request's payload often names an older one."""
        if self.event.test_merge:
            try:
                commit = self.api.get(f"/git/commits/{self.event.test_merge}")
            except GitHubError as error:
                if error.passing:
                    raise
            else:
                parents: list[str] = [parent["sha"] for parent in commit["parents"]]
                if parents[1:] == [self.event.commit]:
                    return parents[0]
        return self.event.base_commit

    def _first(self, search: Search) -> Baseline | None:
        return next(filter(None, map(search.find, self.mode.baseline_branches)), None)

    def _allow_none(self, search: Search) -> None:
        name, branches = self.inputs.baseline_artifact, self.mode.baseline_branches
        fact = f"There is no baseline: {' or '.join(branches)} has no usable artifact named {name}."
        if search.cut_short:
            fact += " The search stopped at its limit: give other branches' artifacts another name."
        fact, sure = " ".join((fact, *search.notes())), not (search.damaged or search.cut_short)
        if self.mode.recording:
            self.notices.extend(search.notes())
        elif sure and self.inputs.missing_baseline == "pass":
            self.notices.append(f"{fact} Nothing was compared, as missing-baseline is 'pass'.")
        elif sure and self._changes_the_workflow():
            self.notices.append(
                f"{fact} This change sets up the workflow, so nothing was compared. "
                f"The first run on {branches[-1]} will record a baseline."
            )
        else:
            raise NoVerdictError(
                f"{fact} To make one, run this workflow on {branches[-1]} (push to it, or use Run workflow "
                "in the Actions tab) with a step that uploads results-file under that name. "
                "Then run this job again."
            )

    def _changes_the_workflow(self) -> bool:
        event = self.event
        try:
            if event.pull_request:
                pages = self.api.pages(f"/pulls/{event.pull_request}/files")
            elif event.base_commit:
                pages = iter(
                    [self.api.get(f"/compare/{event.base_commit}...{event.commit}").get("files", [])]
                )
            else:
                return False
            return any(file["filename"] == event.workflow_file for page in pages for file in page)
        except GitHubError as error:
            raise NoVerdictError(
                "There is no baseline, and GitHub did not say whether this change sets up the workflow "
                f"({error}). {_advice(error, 'pull-requests' if event.pull_request else 'contents')}"
            ) from None


def _advice(error: GitHubError, permission: str) -> str:
    if error.forbidden:
        return f"Add '{permission}: read' to the job's permissions."
    return "Run the job again later." if error.passing else _CHECK_TOKEN
