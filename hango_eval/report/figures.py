"""The table's columns and how their numbers read; what was compared, and what the run cost."""

from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from hango_eval._util.redaction import brief, short_commit
from hango_eval._util.text import counted
from hango_eval._util.units import format_cost, format_duration
from hango_eval.gate.comparison import Summary
from hango_eval.records.results import Attempt, CheckResult, OtherCalls, Results, TaskResult
from hango_eval.report.prose import UNKNOWN, Context, Line, code, joined, link
from hango_eval.report.wording import percents
from hango_eval.stats.total import Estimate


# Exact rounding is slow, and a large suite's tasks share a few rates.
@lru_cache(maxsize=1024)
def format_rate(rate: float) -> str:
    return percents(Fraction(rate))[0]


def format_count(count: float) -> str:
    if count >= 999_950:
        return f"{count / 1e6:,.1f}M"
    return f"{count / 1000:.1f}k" if count >= 1000 else f"{round(count, 1):g}"


def _points(change: float) -> str:
    return format_rate(change).removesuffix("%")


class Column(NamedTuple):
    """A column of the table: which field of a `Summary` it shows, and how."""

    title: str
    field: str
    format: Callable[[float], str]
    format_change: Callable[[float], str] | None = None
    """Without one, a change is given as a share of the baseline's value."""

    def value(self, summary: Summary | None) -> float | None:
        value: float | Fraction | None = getattr(summary, self.field, None)
        return None if value is None else float(value)

    def show(self, value: float | None) -> str:
        return UNKNOWN if value is None else self.format(value)


PASS_RATE = Column("Pass rate", "pass_rate", format_rate, _points)
SCORE = Column("Score", "score", "{:.2f}".format, "{:.2f}".format)
TURNS = Column("Turns", "turns", format_count, format_count)
TOKENS = Column("Tokens", "tokens", format_count)
COST = Column("Cost", "cost_micro_cents", format_cost)
DURATION = Column("Duration", "duration_ms", format_duration)
COLUMNS = (PASS_RATE, SCORE, TURNS, TOKENS, COST, DURATION)


class Cell(NamedTuple):
    """A figure on both sides, as text. It prints as `60% → 80% (+20)`."""

    before: str | None
    """None when there is nothing to compare with."""
    after: str
    change: str = ""

    @property
    def values(self) -> str:
        return self.after if self.before is None else f"{self.before} → {self.after}"

    def __str__(self) -> str:
        return f"{self.values} ({self.change})" if self.change else self.values


def _size_of_change(column: Column, old: float, new: float) -> str:
    if column.format_change:
        return column.format_change(abs(new - old))
    return f"{abs(new - old) / old:,.0%}" if old else column.format(new)


def cell(column: Column, before: Summary | None, after: Summary | None) -> Cell:
    old = column.value(before)
    new = column.value(after)
    if before is None or (old is None and new is None):
        count = str(after.rated) if column is PASS_RATE and after and after.scored else ""
        return Cell(None, column.show(new), count)
    return _move(column, old, new)


def _move(column: Column, old: float | None, new: float | None) -> Cell:
    texts = column.show(old), column.show(new)
    if old is None or new is None or old == new or (texts[0] == texts[1] and column is not PASS_RATE):
        return Cell(*texts)
    size = _size_of_change(column, old, new)
    if size in ("0%", "0.00"):
        return Cell(*texts)
    return Cell(*texts, f"+{size}" if new > old else f"−{size}")


def cells(before: Summary | None, after: Summary | None) -> list[Cell]:
    return [cell(column, before, after) for column in COLUMNS]


def rate_cell(estimate: Estimate, outage: bool) -> Cell:
    """A table cell with the pass rates, the move in points, and the move's 95% margin.

    The margin means nothing if attempts were lost to an outage.
    """
    move = 100 * (estimate.after - estimate.before)
    margin = 100 * estimate.margin
    decimals = 0 if margin >= 2 else 1
    size = f"{abs(move):.{decimals}f}"
    if float(size):
        size = f"+{size}" if move > 0 else f"−{size}"
    change = f"{size} ± {margin:.{decimals}f}" if margin and not outage else ""
    return Cell(format_rate(round(estimate.before, 9)), format_rate(round(estimate.after, 9)), change)


def folders_of(task: TaskResult) -> list[str]:
    """The folders that a task counts in: its own, and each one above it."""
    parts = task.folder.split("/") if task.folder else []
    return ["/".join(parts[: depth + 1]) for depth in range(len(parts))]


def format_interval(interval: tuple[float, float]) -> str:
    return f"{100 * interval[0]:.0f}–{interval[1]:.0%}"


def check_sign(check: CheckResult) -> str:
    """A tick or a cross. A partial score is shown too, since the sign alone would hide it."""
    if check.score is None:
        return UNKNOWN
    sign = "✓" if check.score >= check.min_score else "✗"
    notes = []
    if 0 < check.score < 1:
        notes.append(f"{check.score:.2f}")
    if not check.gate:
        notes.append("not gated")
    return f"{sign} ({', '.join(notes)})" if notes else sign


def attempt_facts(attempt: Attempt) -> str:
    """The attempt's turns, tokens, cost and duration, where known, as text to follow its status."""
    facts = (
        attempt.turns is not None and counted(attempt.turns, "turn"),
        attempt.tokens is not None and counted(attempt.tokens, "token"),
        attempt.cost_micro_cents is not None and format_cost(attempt.cost_micro_cents),
        attempt.duration_ms is not None and format_duration(attempt.duration_ms),
        attempt.judge_tokens is not None and counted(attempt.judge_tokens, "judge token"),
        attempt.user_tokens is not None and counted(attempt.user_tokens, "simulated user token"),
    )
    return "".join(f" · {fact}" for fact in facts if fact)


class Spending(NamedTuple):
    """Sums over every live attempt, errors included. Only `tokens` and the cost are the agent's.

    Those two include the model calls that were made outside any attempt, which `other_calls` counts.
    """

    attempts: int
    tokens: int | None
    cost_micro_cents: int | None
    attempts_without_cost: int
    judge_tokens: int | None
    user_tokens: int | None
    other_calls: int


def _sum(values: Iterable[int | None]) -> int | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def spending(results: Results) -> Spending:
    attempts = [attempt for attempt in results.attempts() if attempt.origin == "live"]
    other = results.other_calls
    paid: list[Attempt | OtherCalls] = [*attempts, other] if other else [*attempts]
    return Spending(
        attempts=len(attempts),
        tokens=_sum(each.tokens for each in paid),
        cost_micro_cents=_sum(each.cost_micro_cents for each in paid),
        attempts_without_cost=sum(attempt.cost_micro_cents is None for attempt in attempts),
        judge_tokens=_sum(attempt.judge_tokens for attempt in attempts),
        user_tokens=_sum(attempt.user_tokens for attempt in attempts),
        other_calls=other.count if other else 0,
    )


def _at_commit(results: Results) -> Line:
    return [" at ", code(short_commit(results.git_commit))] if results.git_commit else []


def provenance(base: Results | None, candidate: Results, context: Context) -> tuple[Line, list[Line]]:
    """Every report's last line of facts, and the links that go with it."""
    subject = [code(candidate.label), *_at_commit(candidate)]
    if base:
        source = brief(context.baseline.source, 200) if context.baseline else code(base.label)
        subject += [" against ", source, *_at_commit(base)]
    spent = spending(candidate)
    facts = [counted(spent.attempts, "attempt")] if spent.attempts else []
    if spent.other_calls:
        facts.append(f"{counted(spent.other_calls, 'model call')} outside attempts")
    facts = facts or ["Cost: nothing"]
    if spent.tokens is not None:
        facts.append(f"{format_count(spent.tokens)} agent tokens")
    if spent.cost_micro_cents is not None:
        other = candidate.other_calls
        is_partial = spent.attempts_without_cost or (other and other.cost_micro_cents is None)
        facts.append(("at least " if is_partial else "") + format_cost(spent.cost_micro_cents))
    if spent.judge_tokens:
        facts.append(f"{format_count(spent.judge_tokens)} judge tokens")
    if spent.user_tokens:
        facts.append(f"{format_count(spent.user_tokens)} simulated user tokens")
    return joined([subject, *([fact] for fact in facts)], " · "), context_links(context)


def context_links(context: Context) -> list[Line]:
    pairs = [*context.links, ("Baseline run", context.baseline.url if context.baseline else None)]
    lines = [link(title, url) for title, url in pairs]
    return [line for line in lines if line]
