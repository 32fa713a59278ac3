"""The rules that read the figures as they are, in exact fractions."""

from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache

from hango_eval.gate import wording
from hango_eval.gate.comparison import Comparison
from hango_eval.gate.counts import Counts
from hango_eval.gate.finding import Finding
from hango_eval.results.model import Attempt, TaskResult
from hango_eval.settings import Rules
from hango_eval.units import format_cost


def _mean(values: Sequence[Fraction | int]) -> Fraction:
    return Fraction(sum(values), len(values))


@lru_cache(maxsize=1024)
def _fraction(score: float) -> Fraction:
    """The fraction that a stored float stands for, such as 2/3."""
    return Fraction(score).limit_denominator(10**9)


def _score(attempt: Attempt) -> Fraction:
    return _fraction(attempt.status == "passed" if attempt.score is None else attempt.score)


def regression(comparison: Comparison, rules: Rules) -> Finding:
    before, after = comparison.pass_rates
    clause = wording.movement(comparison)
    if after < before:
        clause += f" {wording.allowed(rules.max_regression)}"
    if (before - after) * 100 <= rules.max_regression:
        return Finding("pass", clause)
    return Finding("fail", clause, blamed=tuple(row.id for row in comparison.rows if (row.change or 0) < 0))


def flips(task_ids: Sequence[str], counts: Counts) -> Finding:
    clause = f"{len(task_ids):,} tasks went from passing to failing: {wording.named(task_ids)}"
    if len(task_ids) == 1:
        clause = f"{wording.got_worse(task_ids, counts)}, from passing to failing"
    return Finding("fail", clause, blamed=tuple(task_ids))


def task_regression(comparison: Comparison, counts: Counts) -> Finding | None:
    flipped = [row.id for row in comparison.compared if counts.whole[row.id].flipped]
    return flips(flipped, counts) if flipped else None


def score_floor(tasks: Sequence[TaskResult], floor: Fraction) -> Finding:
    """Over every task of the run, new ones too."""
    score = _mean([_mean([_score(attempt) for attempt in task.scored]) for task in tasks])
    shown = wording.number(score, wording.decimals_apart(score, floor, Fraction(1), fewest=2))
    if score < floor:
        return Finding("fail", f"mean score {shown} is below the floor of {wording.number(floor)}")
    return Finding("pass", f"mean score {shown} meets the floor of {wording.number(floor)}")


def cost_increase(comparison: Comparison, percent: Fraction) -> Finding | None:
    """A suite's cost is that of one average attempt at each task that both sides have."""
    before = after = Fraction()
    unknown = []
    for row in comparison.compared:
        old, new = (
            [a.cost_micro_cents for a in task.scored] if task else [] for task in (row.base, row.candidate)
        )
        known = [cost for cost in old if cost is not None]
        if not known:
            return Finding(
                "inconclusive", f"the cost limit cannot be checked: the baseline has no cost for {row.id}"
            )
        if None in new:
            unknown.append(row.id)
        before += _mean(known)
        after += _mean([cost or 0 for cost in new])
    if after * 100 > before * (100 + percent):
        costs = (
            f"from {format_cost(float(before))} to {format_cost(float(after))}{' or more' if unknown else ''}"
        )
        if before:
            rise = (after / before - 1) * 100
            costs = f"{wording.number(rise, wording.decimals_apart(rise, percent, fewest=0))}%, {costs}"
        return Finding("fail", f"the suite's cost rose {costs} (allowed: {wording.number(percent)}%)")
    if unknown:
        return Finding(
            "inconclusive", f"the cost limit cannot be checked: no cost for {wording.named(unknown)}"
        )
    return None
