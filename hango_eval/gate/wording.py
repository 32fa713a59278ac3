"""Figures and lists, as the verdict's sentences give them."""

from collections.abc import Sequence
from fractions import Fraction

from hango_eval.gate.comparison import Comparison
from hango_eval.stats.evidence import Counts

_MOST_DECIMALS = 12
_MOST_NAMED = 3


def number(value: Fraction, decimals: int = _MOST_DECIMALS) -> str:
    whole, part = divmod(round(value * 10**decimals), 10**decimals)
    return f"{whole}.{part:0{decimals}d}".rstrip("0").rstrip(".")


def decimals_apart(*values: Fraction, fewest: int) -> int:
    """Enough decimals that different values read differently."""
    distinct = set(values)
    choices = range(fewest, _MOST_DECIMALS)
    enough = (n for n in choices if len({round(value, n) for value in distinct}) == len(distinct))
    return next(enough, _MOST_DECIMALS)


def percents(*rates: Fraction) -> list[str]:
    """Only a perfect rate reads as 100%, and only an empty one as 0%."""
    points = [rate * 100 for rate in rates]
    decimals = decimals_apart(*points, Fraction(0), Fraction(100), fewest=1)
    return [f"{number(value, decimals)}%" for value in points]


def movement(comparison: Comparison) -> str:
    before, after = comparison.pass_rates
    old, new = percents(before, after)
    if before == after:
        return f"pass rate held at {new}"
    return f"pass rate {'fell' if after < before else 'rose'} from {old} to {new}"


def allowed(points: Fraction) -> str:
    return f"(allowed: {number(points)} {'point' if points == 1 else 'points'})"


def named(task_ids: Sequence[str]) -> str:
    names = list(task_ids)
    if len(names) > _MOST_NAMED + 1:
        names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED:,} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def got_worse(task_ids: Sequence[str], counts: Counts) -> str:
    if len(task_ids) > 1:
        return f"tasks {named(task_ids)} got worse"
    before, after = counts.whole[task_ids[0]]
    return f"task {task_ids[0]} went from {before} to {after}"
