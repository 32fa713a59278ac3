"""Choosing the baseline among a branch's artifacts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from math import inf

from hango_eval.gate import pooling
from hango_eval.gate.baseline import Baseline
from hango_eval.github.api import Api, GitHubError
from hango_eval.github.artifacts import Artifact, DamagedError, list_artifacts, read_artifact
from hango_eval.github.event import BASELINE_EVENTS, Event
from hango_eval.results.model import Results
from hango_eval.text import counted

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
            reason = pooling.unfit_reason(results)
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
