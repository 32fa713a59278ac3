"""Whether a measure of one task, such as its cost, has really moved.

It is a t-test. A few attempts can agree by accident, so a task's variance is taken to be at least that of
the suite's typical task. The bar rises with the number of tests made (Bonferroni's correction), so that a
large suite names a false move no more often than a small one.
"""

from collections.abc import Iterable, Sequence
from math import fsum, log1p, sqrt
from statistics import NormalDist, fmean

_ERROR_RATE = 0.05
_MOST_BORROWED_FREEDOM = 6
"""Tasks differ in how much they vary, so the suite says only so much about any one of them."""

Samples = tuple[Sequence[float], Sequence[float]]
"""One task's values on the baseline and on the candidate."""


def _spread(samples: Iterable[Sequence[float]]) -> tuple[float, int]:
    """The variance within the samples, and its degrees of freedom."""
    squares = 0.0
    freedom = 0
    for values in samples:
        if len(values) > 1:
            mean = fmean(values)
            squares += fsum((value - mean) ** 2 for value in values)
            freedom += len(values) - 1
    return squares / max(freedom, 1), freedom


class ShiftTest:
    """Holds the typical variance of one measure in a suite, and tests each task's samples against it."""

    def __init__(self, suite: Iterable[Samples], tests: int, least_deviation: float) -> None:
        variance, self._freedom = _spread(values for samples in suite for values in samples)
        self._least_variance = max(variance, least_deviation**2)
        self._bar = NormalDist().inv_cdf(1 - _ERROR_RATE / 2 / tests)

    def is_significant(self, samples: Samples) -> bool:
        before, after = samples
        if min(len(before), len(after)) < 2:
            return False
        variance, freedom = _spread(samples)
        variance = max(variance, self._least_variance) * (1 / len(before) + 1 / len(after))
        # A large suite is only sampled, and this task may be the only one with more than one attempt.
        freedom = max(freedom, min(freedom + _MOST_BORROWED_FREEDOM, self._freedom))
        t_squared = (fmean(after) - fmean(before)) ** 2 / variance
        # Wallace's approximation turns t into a normal deviate.
        return sqrt((freedom - 0.5) * log1p(t_squared / freedom)) >= self._bar
