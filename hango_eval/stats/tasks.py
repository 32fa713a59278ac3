"""Whether one task's pass rate fell: a Bayes factor, under a prior that is learned from the suite.

A task that passed once on the baseline and now fails six times may have broken, or may always have been
a poor one. Which is likelier depends on the kind of suite. If the other tasks all pass steadily,
poor tasks are rare and this is strong evidence; if many are flaky, it is weak. So true pass rates are
taken to come from one of 25 beta distributions, each weighed by how well it explains the suite's counts.

The Bayes factor is how many times likelier a task's counts are if it lost a share of its rate than if it
lost nothing. Unlike a p-value, it may be looked at after every attempt: with the right prior, chance takes
it to 20 at most one time in 20.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import product
from math import exp, lgamma, log
from operator import mul

from hango_eval.stats.constants import CEILING, CEILING_POWER, PRIOR_SHAPES, TASK_LOSSES
from hango_eval.stats.counts import Change, Tally, combined

_BETAS = tuple(product(PRIOR_SHAPES, repeat=2))
_LARGEST_LOG = 200.0
_CACHED = 16_384


def capped_exp(power: float) -> float:
    return exp(min(power, _LARGEST_LOG))


def _log_beta(a: float, b: float) -> float:
    return lgamma(a) + lgamma(b) - lgamma(a + b)


@lru_cache(maxsize=_CACHED)
def _log_likelihoods(passes: int, scored: int) -> tuple[float, ...]:
    return tuple(_log_beta(a + passes, b + scored - passes) - _log_beta(a, b) for a, b in _BETAS)


def _factor(change: Change, a: float, b: float, lost: float) -> float:
    """Compute the Bayes factor for one prior and one size of loss, averaged over the true rate p.

    After the loss a failure has chance (1 − p) + lost × p. Expanding its power leaves a sum of beta
    functions, each a simple multiple of the one before; the first is the chance of the counts with no loss.
    """
    before, after = change
    failures = after.scored - after.passes
    a += before.passes + after.passes
    b += before.scored - before.passes + failures
    term = after.passes * log(1 - lost)
    total = exp(term)
    for j in range(failures):
        term += log(lost * (failures - j) / (j + 1) * (a + j) / (b - j - 1))
        total += capped_exp(term)
    return total


@lru_cache(maxsize=_CACHED)
def _factors(change: Change, rise: bool) -> tuple[float, ...]:
    """The Bayes factor under each prior. A rise is a drop with passes and failures swapped."""
    betas = list(_BETAS)
    if rise:
        change = change.inverse
        betas = [(b, a) for a, b in _BETAS]
    return tuple(
        sum(weight * _factor(change, a, b, lost) for lost, weight in TASK_LOSSES.items()) for a, b in betas
    )


def _ceiling(change: Change) -> float:
    """Cap a task's evidence by the likelihood ratio of two rates against one, which needs no prior."""

    def fit(counts: Tally) -> float:
        return sum(n * log(n / counts.scored) for n in (counts.passes, counts.inverse.passes) if n)

    log_ratio = fit(change.before) + fit(change.after) - fit(combined(change))
    return CEILING * capped_exp(CEILING_POWER * log_ratio)


def _variances(counts: Tally) -> tuple[float, ...]:
    """The mean of p × (1 − p) under each prior, given these counts."""
    passes, scored = counts
    return tuple(
        (a + passes) * (b + scored - passes) / ((a + b + scored) * (a + b + scored + 1)) for a, b in _BETAS
    )


class Prior:
    """What a suite's counts say about how its tasks' true pass rates are spread.

    It is fitted as if nothing had changed, to all tasks, the one under test included. That is not double
    counting: averaging the Bayes factors by these weights equals the factor under a prior that is fitted to
    the other tasks alone.
    """

    def __init__(self, tallies: Iterable[Tally]) -> None:
        distinct = Counter(tallies)
        rows = [_log_likelihoods(*counts) for counts in distinct] or [_log_likelihoods(0, 0)]
        fits = [sum(map(mul, column, distinct.values())) for column in zip(*rows, strict=True)]
        best = max(fits)
        weights = [exp(fit - best) for fit in fits]
        scale = sum(weights)
        self._weights = [weight / scale for weight in weights]
        self._known: dict[tuple[Change, bool], float] = {}

    @classmethod
    def of(cls, changes: Iterable[Change]) -> "Prior":
        return cls(Tally(old.passes + new.passes, old.scored + new.scored) for old, new in changes)

    def evidence(self, change: Change, *, rise: bool = False) -> float:
        """The Bayes factor for a drop in this task, or for a rise."""
        if (change, rise) not in self._known:
            factor = sum(map(mul, self._weights, _factors(change, rise)))
            self._known[change, rise] = min(factor, _ceiling(change))
        return self._known[change, rise]

    def variance(self, counts: Tally) -> float:
        """The variance of a measured rate. The prior gives one even for one attempt, or for 20 of 20."""
        total: float = sum(map(mul, self._weights, _variances(counts)))
        return total / counts.scored


def significant(evidence: Mapping[str, float], among: int, bar: float) -> list[str]:
    """The tasks whose evidence reaches the bar, allowing for how many were looked at; strongest first.

    Among many tasks, some look bad by chance. So one task of N needs N times the bar, and each of k tasks
    needs N/k times it. This is Benjamini and Hochberg's rule in its form for Bayes factors (e-BH).
    """
    ranked = sorted((key for key in evidence if evidence[key] >= bar), key=lambda key: -evidence[key])
    sizes = (size for size, key in enumerate(ranked, 1) if size * evidence[key] >= bar * among)
    return ranked[: max(sizes, default=0)]
