"""Pass counts, which are all that the statistics read."""

from collections.abc import Iterable, Sequence
from math import sqrt
from typing import NamedTuple

Z_95 = 1.959964


class Tally(NamedTuple):
    """How many of some attempts passed. Errors are not scored, so they are in neither count."""

    passes: int
    scored: int

    @property
    def rate(self) -> float:
        return self.passes / self.scored

    @property
    def passing(self) -> bool:
        return 2 * self.passes > self.scored

    @property
    def flaky(self) -> bool:
        return 0 < self.passes < self.scored

    @property
    def inverse(self) -> "Tally":
        return Tally(self.scored - self.passes, self.scored)

    @property
    def interval(self) -> tuple[float, float]:
        return wilson_interval(self.rate, self.scored)

    def __str__(self) -> str:
        return f"{self.passes}/{self.scored}"


class Change(NamedTuple):
    """One task's counts on the baseline and on the candidate."""

    before: Tally
    after: Tally

    @property
    def drop(self) -> float:
        return self.before.rate - self.after.rate

    @property
    def flipped(self) -> bool:
        return self.before.passing and not self.after.passing

    @property
    def inverse(self) -> "Change":
        """Passes and failures swapped, so that a test for a drop finds a rise."""
        return Change(self.before.inverse, self.after.inverse)


def tally(outcomes: Sequence[bool]) -> Tally:
    return Tally(sum(outcomes), len(outcomes))


def combined(tallies: Iterable[Tally]) -> Tally:
    passes = 0
    scored = 0
    for counts in tallies:
        passes += counts.passes
        scored += counts.scored
    return Tally(passes, scored)


def wilson_interval(rate: float, attempts: float) -> tuple[float, float]:
    """The 95% interval of a rate. Unlike rate ± margin, it is right near 0 and 1."""
    spread = Z_95 * sqrt(attempts * rate * (1 - rate) + Z_95**2 / 4)
    centre = attempts * rate + Z_95**2 / 2
    scale = attempts + Z_95**2
    low = (centre - spread) / scale if rate > 0 else 0
    high = (centre + spread) / scale if rate < 1 else 1
    return low, high
