"""The baseline branch's history, which each recording run copies from its baseline and extends."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean

from hango_eval.gate.pairing import (
    has_accepted_level,
    in_starting_order,
    new_acceptances,
    outcomes,
    pair_up,
    pooled,
    pooled_as_planned,
    spent_acceptances,
)
from hango_eval.records.results import (
    Attempt,
    Drift,
    History,
    Results,
    RunPoint,
    TaskHistory,
    TaskReplay,
    TaskResult,
)
from hango_eval.stats.counts import Tally, tally
from hango_eval.stats.history import Decline, Track, Tracks, advance

MOST_RUNS = 100
"""Points kept for the trend."""


def live_counts(task: TaskResult) -> tuple[Tally, Tally]:
    """Count a task's planned attempts, and its follow-ups. A replayed attempt is no new evidence."""
    live = outcomes(attempt for attempt in in_starting_order(task) if attempt.origin != "replayed")
    planned = task.planned or (0 if task.cleared else len(live))
    return tally(live[:planned]), tally(live[planned:])


def _point(number: int, results: Results) -> RunPoint:
    counts = [pooled_as_planned(task) for task in results.carried if task.gate]
    attempts = 0
    for task in results.tasks:
        if task.gate:
            planned, follow_ups = live_counts(task)
            counts.append(planned if planned.scored else pooled_as_planned(task))
            attempts += planned.scored + follow_ups.scored
    rates = [each.rate for each in counts if each.scored]
    return RunPoint(
        number=number,
        commit=results.git_commit,
        created_at=results.created_at,
        pass_rate=round(fmean(rates), 6) if rates else 0,
        attempts=attempts,
    )


def history_of(results: Results) -> History:
    """A run that was not recorded is a history of one run."""
    return results.history or History(runs=[_point(1, results)])


def _track(history: TaskHistory) -> Track:
    return Track(
        runs={number: Tally(*counts) for number, counts in history.runs.items()},
        follow_ups={number: Tally(*counts) for number, counts in history.follow_ups.items()},
        earlier=Tally(*history.earlier),
        pool=Tally(*history.pool),
        planned_pool=Tally(*history.planned_pool or history.pool),
    )


def _track_of(task: TaskResult, newest: int) -> Track:
    """A task with no history has one run, which is the newest."""
    if task.history:
        return _track(task.history)
    counts = pooled(task)
    return Track({newest: counts}, pool=counts, planned_pool=counts)


def _is_measured_anew(task: TaskResult, base: Results, run: Results) -> bool:
    """Whether another model now judges it, or plays its user."""
    if run.judge_model not in (None, base.judge_model) and base.judge_model and task.judged:
        return True
    return run.user_model not in (None, base.user_model) and any(a.user_tokens for a in task.attempts)


def kept_history(base: Results | None, run: Results) -> dict[str, Track]:
    """What still holds of each task's history. An edit to the agent cuts none: it is what we measure."""
    if base is None or any(acceptance.all for acceptance in new_acceptances(base, run)):
        return {}
    newest = history_of(base).runs[-1].number
    return {
        pair.id: _track_of(pair.base, newest)
        for pair in pair_up(base, run)
        if pair.base and pair.decides and not pair.edited and not _is_measured_anew(pair.base, base, run)
    }


def _without_texts(attempt: Attempt) -> Attempt:
    checks = [replace(check, reason=None) for check in attempt.checks]
    return replace(attempt, reason=None, exception=None, final_text=None, checks=checks)


def carry(base: Results, run: Results, left_out: Mapping[str, bool], *, replay: bool) -> None:
    """Keep the baseline's results for the tasks in `left_out`, which says whether each is private now."""
    accepted = {task_id for acceptance in new_acceptances(base, run) for task_id in acceptance.tasks}
    newest = history_of(base).runs[-1].number
    tracks = {}
    for old in base.known_tasks:
        # The history of these starts again, as it would have if they had been run.
        if old.id not in left_out or old.id in accepted or _is_measured_anew(old, base, run):
            continue
        if old.gate:
            if not pooled(old).scored:
                continue
            tracks[old.id] = _track_of(old, newest)
        task = old.model_copy(update={"replay": None})
        run.carried.append(task)
        if left_out[old.id] and not old.private:
            task.private = True
            task.attempts = list(map(_without_texts, old.attempts))
        elif replay and old.replay:
            task.replay = TaskReplay(recording=old.replay.recording, not_recorded=old.replay.not_recorded)
    _store(tracks, run.carried)


def _decline(drift: Drift, runs: list[RunPoint]) -> Decline:
    """The stored drift, with the number of the run at which its range of commits ends."""
    at_the_end = (run.number for run in runs if run.number >= drift.since and run.commit == drift.first_bad)
    return Decline(drift.before, drift.after, drift.since, drift.since, next(at_the_end, drift.since))


def _drift(decline: Decline, runs: list[RunPoint], earlier: Drift | None) -> Drift:
    commits = {run.number: run.commit for run in runs}
    return Drift(
        before=round(decline.before, 6),
        after=round(decline.after, 6),
        last_good=earlier.last_good if earlier else commits.get(decline.first_step - 1),
        first_bad=commits.get(decline.last_step, earlier.first_bad if earlier else None),
        collapse=decline.is_collapse,
        since=decline.since,
    )


def _store(tracks: Tracks, tasks: list[TaskResult]) -> None:
    for task in tasks:
        task.history = None
        if track := tracks.get(task.id):
            task.history = TaskHistory.model_construct(**track._asdict())
            if track.planned_pool == track.pool:
                task.history.planned_pool = None


def extend(run: Results) -> None:
    """Add a whole run to the history that it carries."""
    runs = run.history.runs if run.history else []
    drift = run.history.drift if run.history else None
    number = runs[-1].number + 1 if runs else 1
    live = {task.id: live_counts(task) for task in run.tasks if task.gate}
    planned = {task_id: counts for task_id, (counts, _) in live.items() if counts.scored}
    follow_ups = {task_id: counts for task_id, (_, counts) in live.items() if counts.scored}
    decline = _decline(drift, runs) if drift else None
    kept = {task.id: _track(task.history) for task in run.known_tasks if task.history}
    tracks, decline = advance(kept, decline, number, planned, follow_ups)
    _store(tracks, run.known_tasks)
    runs = [*runs, _point(number, run)]
    changes = {"runs": runs[-MOST_RUNS:], "drift": _drift(decline, runs, drift) if decline else None}
    run.history = (run.history or History(runs=runs)).model_copy(update=changes)


def _handed_on(base: Results) -> History:
    """The baseline's history, which now also lists the acceptances that the baseline itself has spent."""
    spent = {"spent": sorted(spent_acceptances(base)), "level_accepted": has_accepted_level(base)}
    return history_of(base).model_copy(update=spent)


def record(base: Results | None, run: Results) -> None:
    """Give a run the baseline's history. A shard, or a run that was stopped, only passes it on."""
    _store(kept_history(base, run), run.tasks)
    if base and run.carried and not run.shard:
        run.judge_model = run.judge_model or base.judge_model
        run.user_model = run.user_model or base.user_model
    run.history = _handed_on(base) if base else None
    if run.complete and not run.shard:
        extend(run)
