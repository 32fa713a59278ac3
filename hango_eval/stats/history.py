"""A branch's runs over time: the baseline that they add up to, and whether the branch has drifted down.

The baseline has to follow the branch, or a drop that was merged would be blamed on every later change. So
each task pools only its newest runs, back to the likeliest change in its behaviour. But a gate that only
compares with the recent past lets a branch sink in steps too small to see. So the earlier level is kept as
well, and drift is a significant fall below it. The level rises with the branch and never falls with it.

A run's follow-ups go to tasks that were chosen by their outcomes, so a sum over tasks would be biased by
them. They count towards one task's pool and cuts, and never towards the suite's.
"""

from collections.abc import Callable, Mapping, Sequence
from math import fsum
from typing import NamedTuple

from hango_eval.stats import constants as c
from hango_eval.stats.counts import Z_95, Change, Tally, combined
from hango_eval.stats.tasks import Prior
from hango_eval.stats.total import estimate, total_evidence

NOTHING = Tally(0, 0)

_FURTHER_FALL = 1.8
"""Standard errors by which a drop widens a drift's range of commits. Too short a range would mislead."""


class Track(NamedTuple):
    """One task's counts in the branch's runs. `gate/history.py` stores it, and `advance` extends it."""

    runs: Mapping[int, Tally]
    """Planned attempts by the run's number, oldest first. A run that planned none is not here."""
    follow_ups: Mapping[int, Tally] = {}
    """By the number of the run that they add to."""
    earlier: Tally = NOTHING
    """The sum of the runs that are too old to keep apart."""
    pool: Tally = NOTHING
    """The baseline for the next change."""
    planned_pool: Tally = NOTHING
    """The same without follow-ups."""

    def with_follow_ups(self, runs: Mapping[int, Tally]) -> dict[int, Tally]:
        return {run: combined((counts, self.follow_ups.get(run, NOTHING))) for run, counts in runs.items()}


Tracks = Mapping[str, Track]


class Decline(NamedTuple):
    """The branch's mean pass rate, at its earlier level and now, and the runs between which it fell."""

    before: float
    after: float
    since: int
    """The first run that may be below the level."""
    first_step: int
    last_step: int
    """All of the fall happened at these two runs and those between them."""

    @property
    def is_collapse(self) -> bool:
        return self.after < c.COLLAPSE * self.before


def recorded_attempts(suite_size: int) -> int:
    return c.RECORDED if suite_size <= c.LARGE_SUITE else c.RECORDED_IN_LARGE_SUITE


def needs_depth(pool: Tally) -> bool:
    """Whether a task's baseline is too shallow to show a halving, and passes enough to be worth deepening."""
    return 0 < pool.scored < c.DEEP and pool.rate >= c.MOSTLY_PASSES


def _between(track: Track, start: int, stop: float = float("inf")) -> Tally:
    """Sum the task's runs from number `start` up to, but not including, number `stop`."""
    return combined(counts for run, counts in track.runs.items() if start <= run < stop)


def _level(track: Track, stop: int) -> Tally:
    """Sum all of the task's runs before number `stop`."""
    return combined((track.earlier, _between(track, 0, stop)))


def _paired(tracks: Tracks, sides: Callable[[Track], tuple[Tally, Tally]]) -> list[Change]:
    """Compare two stretches of each task's history, where the task has attempts in both."""
    return [Change(old, new) for old, new in map(sides, tracks.values()) if old.scored and new.scored]


def _run_numbers(tracks: Tracks) -> list[int]:
    return sorted({run for track in tracks.values() for run in track.runs})[-c.RUNS_KEPT :]


def _splits(tracks: Tracks) -> dict[int, list[Change]]:
    """For each recent run, every task's counts before it and from it on."""
    splits: dict[int, list[Change]] = {run: [] for run in _run_numbers(tracks)}
    if not splits:
        return {}
    first = next(iter(splits))
    for track in tracks.values():
        old = _level(track, first)
        new = _between(track, first)
        for run, changes in splits.items():
            if old.scored and new.scored:
                changes.append(Change(old, new))
            # For the next split, this run moves from the newer side to the older.
            passes, scored = track.runs.get(run, NOTHING)
            old = Tally(old.passes + passes, old.scored + scored)
            new = Tally(new.passes - passes, new.scored - scored)
    return {run: changes for run, changes in splits.items() if changes}


def _newest(runs: Mapping[int, Tally], attempts: int, start: int = 0) -> dict[int, Tally]:
    """The fewest runs from `start` on that hold this many attempts, newest first; at least the newest."""
    taken: dict[int, Tally] = {}
    for run in reversed(list(runs)):
        if attempts <= 0 or (taken and run < start):
            break
        taken[run] = runs[run]
        attempts -= runs[run].scored
    return taken


def _task_cut(window: Mapping[int, Tally], prior: Prior) -> int:
    """Find the change point: the run at which the task's behaviour most likely changed. 0 if it did not."""
    everything = combined(window.values())
    if not everything.flaky:
        return 0
    newer = NOTHING
    cuts = [(1.0, 0)]  # A cut is made only if its evidence reaches its threshold, which is a ratio of 1.
    for run in list(window)[:-1]:
        newer = combined((newer, window[run]))
        older = Tally(everything.passes - newer.passes, everything.scored - newer.scored)
        change = Change(older, newer)
        rose = change.drop < 0
        threshold = c.CUT_ON_RISE if rose else c.CUT_ON_DROP
        cuts.append((prior.evidence(change, rise=rose) / threshold, run))
    return max(cuts)[1]


def _suite_cut(windows: Tracks) -> int:
    """Find the suite's change point, for a change too slight to see in any one task. 0 if none."""
    cuts = [(1.0, 0)]
    for run, changes in _splits(windows).items():
        fell = total_evidence(changes)
        rose = total_evidence(changes, rise=True)
        cuts.append((max(fell / c.CUT_ON_DROP, rose / c.CUT_ON_RISE), run))
    return max(cuts)[1]


def _pooled_runs(tracks: Tracks, start: int) -> dict[str, dict[int, Tally]]:
    """The runs of each task's pool. Cuts are worked out afresh for each run, so that a needless one heals."""
    windows = {key: _newest(track.runs, 2 * c.DEEP, start) for key, track in tracks.items()}
    prior = Prior(combined(tracks[key].with_follow_ups(window).values()) for key, window in windows.items())
    for key, window in windows.items():
        while cut := _task_cut(tracks[key].with_follow_ups(window), prior):
            window = {run: counts for run, counts in window.items() if run >= cut}
        windows[key] = window
    start = _suite_cut({key: Track(window) for key, window in windows.items()})
    oldest_first = {key: dict(reversed(window.items())) for key, window in windows.items()}
    return {key: _newest(runs, c.DEEP, start) for key, runs in oldest_first.items()}


def _without(tracks: Tracks, start: int, stop: int) -> Tracks:
    """Leave out the runs from `start` up to `stop`, but never a task's newest run.

    A `start` of 0 also leaves out the sum of the runs that are too old to keep apart.
    """
    trimmed = {}
    for key, track in tracks.items():
        end = min(stop, max(track.runs, default=stop))
        runs = {run: counts for run, counts in track.runs.items() if not start <= run < end}
        trimmed[key] = track._replace(runs=runs, earlier=track.earlier if start else NOTHING)
    return trimmed


def _further_falls(tracks: Tracks) -> list[int]:
    """The runs at which the branch may have fallen by one more step, oldest first."""
    sizes = {}
    for run, changes in _splits(tracks).items():
        rates = estimate(changes, tested=())
        sizes[run] = Z_95 * (rates.before - rates.after) / rates.margin
    least = max(_FURTHER_FALL, max(sizes.values(), default=0) - 1)
    return [run for run, size in sizes.items() if size >= least]


def _whole_fall(tracks: Tracks, first: int, last: int) -> tuple[int, int]:
    """Widen a range of runs until the branch is steady on both sides of it.

    A drift is told from the earlier level down to today's, so its range of commits has to hold every step.
    """
    while falls := [run for run in _further_falls(_without(tracks, 0, last)) if run > last]:
        last = falls[-1]
    while falls := _further_falls(_before(tracks, first)):
        first = falls[0]
    return first, last


def _rate_since(tracks: Tracks, start: int) -> float:
    """The branch's present pass rate. The tasks' pools would read low, since each is cut at its own drops."""
    start = max(start, _suite_cut(_without(tracks, 0, start)))
    rates = [combined(_newest(track.runs, c.DEEP, start).values()).rate for track in tracks.values()]
    return fsum(rates) / len(rates)


def _before(tracks: Tracks, stop: int) -> Tracks:
    """Keep only the runs before number `stop`."""
    return {
        key: track._replace(runs={run: counts for run, counts in track.runs.items() if run < stop})
        for key, track in tracks.items()
    }


def _shift(splits: Mapping[int, Sequence[Change]], *, rise: bool) -> tuple[int, int] | None:
    """The first and last run at which a significant shift may have begun. All are equally likely a priori."""
    evidence = {run: total_evidence(changes, rise=rise) for run, changes in splits.items()}
    if not evidence or fsum(evidence.values()) / len(evidence) < c.DRIFT:
        return None
    plausible = [run for run in evidence if evidence[run] * c.PLAUSIBLE >= max(evidence.values())]
    return plausible[0], plausible[-1]


def _recovery(tracks: Tracks, since: int) -> int | None:
    """The run from which the branch is back at its level."""

    def is_back(start: int) -> bool:
        changes = _paired(tracks, lambda track: (_level(track, since), _between(track, start)))
        return total_evidence(changes) < c.RECOVERED

    def rise(start: int) -> float:
        changes = _paired(tracks, lambda track: (_between(track, since, start), _between(track, start)))
        return total_evidence(changes, rise=True)

    rises = [(rise(run), run) for run in _run_numbers(tracks) if run > since and is_back(run)]
    if rises and max(rises)[0] >= c.SUSPICIOUS:
        return max(rises)[1]
    return since if is_back(since) else None


def _aged(track: Track, decline: Decline | None) -> Track:
    """Keep the newest runs apart. Older ones join the level, unless they are below it."""
    if len(track.runs) <= c.RUNS_KEPT:
        return track
    (oldest, counts), *kept = track.runs.items()
    is_low = decline and oldest >= decline.since
    earlier = track.earlier if is_low else combined((track.earlier, counts))
    return track._replace(runs=dict(kept), earlier=earlier)


def _with_pool(track: Track, pooled: Mapping[int, Tally]) -> Track:
    return track._replace(
        follow_ups={run: counts for run, counts in track.follow_ups.items() if run in track.runs},
        pool=combined(track.with_follow_ups(pooled).values()),
        planned_pool=combined(pooled.values()),
    )


def advance(
    tracks: Tracks,
    decline: Decline | None,
    run: int,
    counts: Mapping[str, Tally],
    follow_ups: Mapping[str, Tally],
) -> tuple[Tracks, Decline | None]:
    """The history after one more run, and the decline that it shows. A task in neither mapping is gone."""
    grown = dict(tracks)
    for key, new in counts.items():
        track = tracks.get(key) or Track({})
        grown[key] = _aged(track._replace(runs={**track.runs, run: new}), decline)
    for key in follow_ups.keys() & grown.keys():
        # A task with no planned attempt was cleared by replay, so it behaves as it did in its newest run.
        track = grown[key]
        newest = max(track.runs)
        added = combined((track.follow_ups.get(newest, NOTHING), follow_ups[key]))
        grown[key] = track._replace(follow_ups={**track.follow_ups, newest: added})
    tracks = grown

    if decline and (back := _recovery(tracks, decline.since)) is not None:
        tracks = _without(tracks, decline.since, back)
        decline = None
    elif not decline and counts:
        splits = _splits(tracks)
        if fall := _shift(splits, rise=False):
            decline = Decline(0, 0, fall[0], *fall)
        elif rise := _shift(splits, rise=True):
            tracks = _without(tracks, 0, rise[0])

    pooled = _pooled_runs(tracks, decline.since if decline else 0)
    tracks = {key: _with_pool(track, pooled[key]) for key, track in tracks.items()}
    if decline:
        levels = {key: _level(track, decline.since) for key, track in tracks.items()}
        levels = {key: level for key, level in levels.items() if level.scored}
        before = fsum(level.rate for level in levels.values()) / len(levels)
        first_step, last_step = _whole_fall(tracks, decline.first_step, decline.last_step)
        after = _rate_since({key: tracks[key] for key in levels}, last_step)
        decline = Decline(before, after, decline.since, first_step, last_step)
        if decline.is_collapse:
            # An outage must not become the standard that changes are held to.
            tracks |= {
                key: tracks[key]._replace(pool=level, planned_pool=level) for key, level in levels.items()
            }
    return tracks, decline
