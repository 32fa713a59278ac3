"""Where a run's baseline comes from, what happens when there is none, and judging results against it.

A store is whatever keeps the baseline branch's results: a file, or a CI host's artifacts. The rules for
which runs may serve, and for going on without one, are the same for all of them. Judging is the end of every
run and all of `compare`, so nothing here loads the runner.
"""

import glob
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Protocol

from hango_eval._util.log import log
from hango_eval._util.text import counted
from hango_eval.errors import NoVerdictError, UsageError
from hango_eval.gate import health
from hango_eval.gate.comparison import Baseline
from hango_eval.gate.verdict import decide, rules_of
from hango_eval.records.results import Results
from hango_eval.records.store import read_recording, read_results, results_path
from hango_eval.report.commands import tasks_folder
from hango_eval.report.headline import judge_warnings
from hango_eval.report.prose import Context
from hango_eval.report.verdict import Verdict
from hango_eval.report.wording import clause
from hango_eval.settings import Rules, Settings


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


def replaces_its_baseline(settings: Settings) -> bool:
    own = results_path(settings.results_dir, settings.label)
    return settings.baseline is not None and settings.baseline.resolve() == own.resolve()


def _probably_meant(missing: Path, settings: Settings) -> Path | None:
    """A recorded baseline whose path is a slip away. Without one, this may well be a first recording."""
    own = results_path(settings.results_dir, settings.label)
    folder = missing.parent
    candidates = []
    # A run whose own results will be put at that path is a first run, whatever other gates keep beside it.
    if missing.name != own.name:
        candidates += [*_alike(missing.with_suffix(".json")), settings.results_dir / f"{missing.stem}.json"]
    if not folder.exists():
        candidates += [other / missing.name for other in _alike(folder)]
    for candidate in candidates:
        with suppress(UsageError):
            if read_results(candidate).history:
                return candidate
    return None


def _alike(path: Path) -> list[Path]:
    """The files or folders beside `path` that have nearly its name."""
    neighbours = {each.stem: each for each in path.parent.glob(f"*{glob.escape(path.suffix)}")}
    return [neighbours[stem] for stem in get_close_matches(path.stem, neighbours, cutoff=0.75)]


@dataclass(frozen=True)
class FileStore:
    """The store for `--baseline FILE`. The pipeline uses it in place of a CI host's artifacts."""

    path: Path
    settings: Settings

    def fetch(self, task_ids: Set[str]) -> Baseline:
        path = self.path
        settings = self.settings
        if replaces_its_baseline(settings) and (settings.shard or not settings.record):
            raise UsageError(f"{path}: this run would overwrite its own baseline; give it another --label")
        if settings.record and not path.exists():
            if meant := _probably_meant(path, settings):
                raise UsageError(
                    f"{path}: there is no such file. Did you mean {meant}, which has a history? "
                    "To start a new history instead, leave out --baseline once."
                )
            log.warning("%s does not exist, so this run starts a new history", path)
            raise NoBaselineError(f"There is no baseline: {path} does not exist.", "")
        if not path.exists() and path.suffix == ".json":
            raise UsageError(
                f"{path}: cannot be read, as there is no such file. `hango-eval fetch` downloads the "
                "baseline from GitHub, and `hango-eval run --record` makes one."
            )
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
            return None, [f"{error.fact} This run records the first baseline."]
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
    unfit = health.unfit_as_baseline(results)
    return clause(unfit) if unfit else None


def gap_reason(results: Results, task_ids: Set[str]) -> str | None:
    """Why a sound run is second best as the baseline for these tasks."""
    left_out = task_ids & set(results.unselected)
    return f"it left out {counted(len(left_out), 'task')}" if left_out else None


@dataclass(frozen=True)
class Judgement:
    """A verdict with all that is needed to report it and to exit. `judge_results` makes it."""

    verdict: Verdict
    context: Context
    """What a report needs beside the verdict."""
    exit_code: int
    """The verdict's, except that a drop does not fail a run that records the baseline."""


def judge_results(baseline: Baseline | None, results: Results, rules: Rules) -> Judgement:
    base = baseline.results if baseline else None
    verdict = Verdict.of(decide(base, results, rules))
    return Judgement(verdict, Context(baseline, tuple(judge_warnings(results, base))), verdict.exit_code)


def compare_runs(
    base: Results | Path, candidate: Results | Path, rules: Mapping[str, Any], *, trace_url: str | None = None
) -> Judgement:
    """Judge one finished run against another, by the rules that it was gated by except for `rules`."""
    if isinstance(base, Results):
        baseline = Baseline(base, f"the run {base.label}")
    else:
        baseline = Baseline(read_results(base), f"the file {base.name}")
    results = candidate if isinstance(candidate, Results) else read_results(candidate)
    judged = judge_results(baseline, results, rules_of(results, rules))
    settings = None if isinstance(base, Results) else Settings(baseline=base, tasks=tasks_folder(results))
    return replace(judged, context=replace(judged.context, trace_url=trace_url, settings=settings))


def as_recorded(judged: Judgement, results: Results, rules: Rules) -> tuple[int, list[str]]:
    """The exit code of a recording run, and its notices. Only what is wrong with the run itself fails it."""
    exit_code = judged.exit_code and judge_results(None, results, rules).exit_code
    if reason := unfit_reason(results):
        return exit_code, [f"This run will not serve as a baseline: {reason}."]
    if exit_code != judged.exit_code:
        return exit_code, ["This run records the baseline, so the comparison does not fail the job."]
    return exit_code, []
