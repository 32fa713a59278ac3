"""Whether the pass rate of several tasks together fell, and by how much.

The test is paired. If nothing changed, it is an accident which of a task's attempts fell to the baseline
and which to the candidate. Dealing them to the two sides at random shows how far the summed drop strays by
chance. A task that always or never passes adds nothing to that, so the test is sharp on real suites, and it
holds with one attempt a side.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import fsum, log1p, sqrt
from typing import Literal, NamedTuple

from hango_eval.stats.constants import TOTAL_LOSSES
from hango_eval.stats.counts import Z_95, Change, Tally, wilson_interval
from hango_eval.stats.tasks import Prior, capped_exp

Trend = Literal["worse", "better", "same"]


def _moments(change: Change) -> tuple[float, float, float, float]:
    """The baseline's rate, the drop, and the drop's variance and third moment under random dealing."""
    before, after = change
    scored = before.scored + after.scored
    passes = before.passes + after.passes
    pairs = before.scored * after.scored
    variance = passes * (scored - passes) / ((scored - 1) * pairs)
    skew = (2 * passes - scored) * (before.scored - after.scored) / (max(scored - 2, 1) * pairs)
    return before.rate, change.drop, variance, variance * skew


def total_evidence(changes: Iterable[Change], allowance: float = 0, *, rise: bool = False) -> float:
    """The Bayes factor that the drops in these tasks' rates add up to more than `allowance`.

    Against a deep, steady baseline, chance drops come as rare large steps, and a normal curve would take a
    single failure for proof. So the sum is modelled as a Poisson count of steps, whose size matches its
    skew. With no skew that is the normal curve.
    """
    at_stake = 0.0
    excess = 0.0
    variance = 0.0
    third = 0.0
    for change, tasks in Counter(changes).items():
        rate, task_drop, task_variance, task_third = _moments(change.inverse if rise else change)
        at_stake += tasks * rate
        excess += tasks * task_drop
        variance += tasks * task_variance
        third += tasks * task_third
    if at_stake <= allowance or not variance:
        return 0
    excess -= allowance
    step = max(third / variance, 1e-4)
    evidence = 0.0
    for lost, weight in TOTAL_LOSSES.items():
        drop = lost * at_stake
        log_ratio = (log1p(drop * step / variance) * (excess + variance / step) - drop) / step
        evidence += weight * capped_exp(log_ratio)
    return evidence


def trend_of(changes: Sequence[Change], bar: float) -> Trend:
    if total_evidence(changes) >= bar:
        return "worse"
    return "better" if total_evidence(changes, rise=True) >= bar else "same"


class Estimate(NamedTuple):
    """The mean pass rate of some tasks on both sides. Intervals are at 95%, for reruns of the same tasks."""

    before: float
    after: float
    before_interval: tuple[float, float]
    after_interval: tuple[float, float]
    margin: float
    """Half the width of the interval of the difference."""
    trend: Trend


def _mean_and_variance(tallies: Sequence[Tally], prior: Prior, tasks: int) -> tuple[float, float]:
    variance = sum(count * prior.variance(counts) for counts, count in Counter(tallies).items())
    return fsum(counts.rate for counts in tallies) / tasks, variance / tasks**2


def _interval(rate: float, variance: float, attempts: int) -> tuple[float, float]:
    """Wilson's interval, for as many attempts at one task as would give this variance."""
    return wilson_interval(rate, max(attempts, rate * (1 - rate) / variance) if variance else attempts)


def rate_interval(tallies: Sequence[Tally]) -> tuple[float, float]:
    """The 95% interval of the mean pass rate of a run that has no baseline."""
    rate, variance = _mean_and_variance(tallies, Prior(tallies), len(tallies))
    return _interval(rate, variance, len(tallies) * min(counts.scored for counts in tallies))


def estimate(
    changes: Sequence[Change],
    *,
    among: int = 1,
    bar: float = 20,
    unchanged: Sequence[Tally] = (),
    tested: Sequence[Change] | None = None,
) -> Estimate:
    """Estimate the mean pass rate of some tasks, before and after.

    `among` is how many groups are looked at. `unchanged` tasks are known to be as on the baseline. The trend
    comes from `tested`, since a test may read more attempts than an unbiased rate can.
    """
    tasks = len(changes) + len(unchanged)
    prior = Prior([*unchanged, *(side for change in changes for side in change)])
    shared, shared_variance = _mean_and_variance(unchanged, prior, tasks)
    rates = []
    intervals = []
    variance = 0.0
    for side in ([change.before for change in changes], [change.after for change in changes]):
        own, own_variance = _mean_and_variance(side, prior, tasks)
        rate = min(shared + own, 1)
        attempts = tasks * min(counts.scored for counts in (*side, *unchanged))
        rates.append(rate)
        intervals.append(_interval(rate, shared_variance + own_variance, attempts))
        variance += own_variance
    trend = trend_of(changes if tested is None else tested, bar * among)
    return Estimate(rates[0], rates[1], intervals[0], intervals[1], Z_95 * sqrt(variance), trend)
