"""Confirming good news: more attempts at a task that used to fail and now seems to pass.

The gate spends little on a task that has nothing to lose, so a fix would show as one pass, which proves
nothing. Once the verdict needs no more attempts, such a task gets a few of its own. They serve only to name
the fix in the report: `TaskResult.settled_after` marks where they begin, and the verdict never reads them.
"""

from collections.abc import Sequence

from hango_eval.gate.comparison import Comparison
from hango_eval.gate.pairing import Pair, pair_up
from hango_eval.gate.sampling import Sampling
from hango_eval.records.results import Results
from hango_eval.settings import Rules
from hango_eval.stats.counts import Change, Tally
from hango_eval.stats.sequential import Counts

_MOSTLY_FAILED = 0.25
"""The highest baseline pass rate from which a rise is followed up. Above it, lucky passes are common."""

_LEAST_RISE = 0.5
"""By how much the pass rate must look higher. So a task that never passed may fail once, and still go on."""

_LEAST_BASELINE_ATTEMPTS = 3
"""With fewer, nothing shows that the task really used to fail."""

_ENOUGH_TO_ALLOW_A_FAILURE = 10
"""Baseline attempts. With fewer, a task that both passes and fails now may well have done so all along."""

_MOST_ATTEMPTS = 13


def have_begun(run: Results) -> bool:
    """Whether the verdict is settled, so that stopping now loses nothing but good news."""
    return any(task.settled_after is not None for task in run.tasks)


def without_follow_ups(run: Results) -> Results:
    """The run as the verdict reads it."""
    if not have_begun(run):
        return run
    tasks = [
        task
        if task.settled_after is None
        else task.model_copy(update={"attempts": task.attempts[: task.settled_after]})
        for task in run.tasks
    ]
    return run.model_copy(update={"tasks": tasks})


def _looks_fixed(change: Change) -> bool:
    before, after = change
    if before.scored < _LEAST_BASELINE_ATTEMPTS or before.rate > _MOSTLY_FAILED:
        return False
    if before.scored < _ENOUGH_TO_ALLOW_A_FAILURE:
        return after.passes == after.scored
    return after.rate - before.rate >= _LEAST_RISE


def _could_be_shown(change: Change, counts: Counts, bar: float, most: int) -> bool:
    """Whether the rise would be significant if every attempt that is left passed."""
    before, after = change
    at_best = Change(before, Tally(after.passes + most - after.scored, most))
    return counts.prior.evidence(at_best, rise=True) >= bar


def next_round(pairs: Sequence[Pair], rules: Rules, max_attempts: int) -> dict[str, int]:
    """How many more attempts each likely fix should get. It marks those tasks as settled."""
    sampling = Sampling(pairs, rules)
    counts = sampling.assessment.counts
    likely = {key: change for key, change in counts.whole.items() if _looks_fixed(change)}
    confirmed = set(counts.better(sampling.bar)) if likely else set()
    most = min(_MOST_ATTEMPTS, max_attempts)
    wanted = {}
    for pair in pairs:
        task = pair.candidate
        change = likely.get(pair.id)
        # An edited task may only have become easier.
        if not task or not change or pair.id in confirmed or pair.edited:
            continue
        room = most - len(task.attempts)
        if room <= 0 or not _could_be_shown(change, counts, sampling.bar, most):
            continue
        if task.settled_after is None:
            task.settled_after = len(task.attempts)
        # Rounds start small, since most first passes are luck and the next attempt shows that.
        wanted[pair.id] = min(max(1, change.after.scored // 2), room)
    return wanted


def improved(comparison: Comparison, run: Results) -> dict[str, Change]:
    """The tasks that are significantly better, with their counts. `run` has the follow-ups too."""
    counts = comparison.sampling.assessment.counts
    found = {row.id: counts.whole[row.id] for row in comparison.rows if row.trend == "better"}
    if have_begun(run):
        sampling = Sampling(pair_up(comparison.base, run), comparison.rules)
        counts = sampling.assessment.counts
        followed_up = {task.id for task in run.tasks if task.settled_after is not None}
        found |= {key: counts.whole[key] for key in counts.better(sampling.bar) if key in followed_up}
    return found
