"""Where a change's earlier runs come from: `--reuse`, a CI host, or the label's last run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hango_eval._util.git import git
from hango_eval._util.redaction import brief
from hango_eval.errors import UsageError
from hango_eval.gate.reuse import EarlierRun, EarlierRuns
from hango_eval.records.journal import PREVIOUS
from hango_eval.records.store import read_recording, read_results, results_path
from hango_eval.settings import Settings


@dataclass(frozen=True)
class CiJob:
    """What a CI host knows about the run, and the checkout does not."""

    id: str
    commit: str
    find_earlier_runs: Callable[[], EarlierRuns]


def _read(files: Sequence[Path], settings: Settings) -> EarlierRuns:
    runs = []
    notes = []
    for file in files:
        if not file.exists():
            notes.append(f"Nothing was reused from {file}, which does not exist.")
            continue
        try:
            runs.append(EarlierRun(read_results(file), read_recording(file) if settings.replay else None))
        except UsageError as error:
            notes.append(f"An earlier run could not be reused: {brief(str(error), 300).rstrip('.')}.")
    runs.sort(key=lambda run: run.results.created_at or "", reverse=True)
    return EarlierRuns(runs, notes)


def _is_in_this_branch(commit: str | None) -> bool:
    """Without git there are no branches to tell apart."""
    return not commit or git("merge-base", "--end-of-options", commit, "HEAD") == commit


def find_earlier_runs(settings: Settings, job: CiJob | None, *, has_baseline: bool) -> EarlierRuns:
    # A branch controls what it uploads, and only lucky runs are merged, so a recording reuses nothing.
    if settings.record or settings.live:
        return EarlierRuns()
    if settings.reuse:
        return _read(settings.reuse, settings)
    if not has_baseline:
        return EarlierRuns()
    if job:
        return job.find_earlier_runs()
    last = results_path(settings.results_dir, settings.label)
    if not settings.replay or not last.exists():
        return EarlierRuns()
    found = _read([last], settings)
    # A run that was stopped may not have got as far as taking over the attempts of the one before it.
    before_it = results_path(settings.results_dir / PREVIOUS, settings.label)
    if found.runs and not found.runs[0].results.complete and before_it.exists():
        found = _read([last, before_it], settings)
    # A label outlives a switch of branches. Another branch's attempts may be reused, but not its verdict.
    runs = [replace(run, is_of_this_change=_is_in_this_branch(run.results.git_commit)) for run in found.runs]
    return replace(found, runs=runs)
