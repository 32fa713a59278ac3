"""Where a run's baseline comes from, and what happens when there is none.

A store is whatever keeps the baseline branch's results: a file, or a CI host's artifacts. The rules for
which runs may serve, and for going on without one, are the same for all of them.
"""

from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from hango_eval.errors import NoVerdictError, UsageError
from hango_eval.gate import findings, health
from hango_eval.gate.comparison import Baseline
from hango_eval.records.results import Results
from hango_eval.records.store import read_recording, read_results, results_path
from hango_eval.report.wording import clause
from hango_eval.settings import Settings


class NoBaselineError(NoVerdictError):
    """The store was searched to its end, and holds no baseline."""

    def __init__(self, fact: str, remedy: str) -> None:
        super().__init__(f"{fact} {remedy}")
        self.fact = fact


class StoreDownError(NoVerdictError):
    """The store may well hold a baseline, and would give it at another time."""


class BaselineStore(Protocol):
    def fetch(self, task_ids: Set[str]) -> Baseline | None:
        """The baseline for a run of these tasks, or None if the run needs none. Raises NoVerdictError."""

    def change_adds_the_gate(self) -> bool:
        """Whether the change under test is the one that sets the gate up, so that no baseline can exist."""


@dataclass(frozen=True)
class FileStore:
    path: Path
    settings: Settings

    def fetch(self, task_ids: Set[str]) -> Baseline:
        path, settings = self.path, self.settings
        if path.resolve() == results_path(settings.results_dir, settings.label).resolve():
            raise UsageError(f"{path}: this run would overwrite its own baseline; give it another --label")
        if settings.record and not path.exists():
            raise NoBaselineError(f"There is no baseline: {path} does not exist.", "")
        results = read_results(path)
        # A recording run that was stopped still has the branch's history, which the next one goes on from.
        if not results.complete and not (settings.record and results.history):
            raise NoVerdictError(f"{path}: the baseline is incomplete; finish it with --resume")
        return Baseline(
            results, f"the file {path}", recording=read_recording(path) if settings.replay else None
        )

    def change_adds_the_gate(self) -> bool:
        return False


def find_baseline(
    store: BaselineStore, task_ids: Set[str], *, recording: bool, required: bool
) -> tuple[Baseline | None, list[str]]:
    """The baseline, or the reason to go on without one. Raises if the run must not start."""
    try:
        return store.fetch(task_ids), []
    except NoBaselineError as error:
        if recording:
            return None, [f"{error.fact} This run records the first."]
        if not required:
            return None, [f"{error.fact} Nothing was compared, as missing-baseline is 'pass'."]
        if store.change_adds_the_gate():
            return None, [
                f"{error.fact} This change sets up the workflow, so nothing was compared. "
                "The first run after it is merged will record a baseline."
            ]
        raise
    except NoVerdictError as error:
        # A lasting fault must not keep the branch from recording. An outage must not cost it its history.
        if recording and not isinstance(error, StoreDownError):
            return None, [str(error)]
        raise


def unfit_reason(results: Results) -> str | None:
    """Why a run cannot serve as a baseline."""
    return clause(unfit) if (unfit := health.unfit_as_baseline(results)) else None


def gap_reason(results: Results, task_ids: Set[str]) -> str | None:
    """Why a sound run is second best as the baseline for these tasks."""
    left_out = task_ids & set(results.unselected)
    return clause(findings.PartOfSuite(len(left_out))) if left_out else None
