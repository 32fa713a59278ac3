"""The table's columns, and how their numbers read."""

from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Literal, NamedTuple

from hango_eval.gate.comparison import Summary
from hango_eval.gate.wording import percents
from hango_eval.results.model import Attempt, CheckResult
from hango_eval.text import counted
from hango_eval.units import format_cost, format_duration

UNKNOWN = "–"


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
    before: str | None
    """None when there is nothing to compare with."""
    after: str
    change: str = ""
    direction: Literal[-1, 0, 1] = 0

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
    old, new = column.value(before), column.value(after)
    if before is None or (old is None and new is None):
        count = f"{after.passed}/{after.scored}" if column is PASS_RATE and after and after.scored else ""
        return Cell(None, column.show(new), count)
    texts = column.show(old), column.show(new)
    if old is None or new is None or old == new or (texts[0] == texts[1] and column is not PASS_RATE):
        return Cell(*texts)
    size = _size_of_change(column, old, new)
    if size in ("0%", "0.00"):
        return Cell(*texts)
    return Cell(*texts, f"+{size}", 1) if new > old else Cell(*texts, f"−{size}", -1)


def cells(before: Summary | None, after: Summary | None) -> list[Cell]:
    return [cell(column, before, after) for column in COLUMNS]


def check_sign(check: CheckResult) -> str:
    """A partial score is shown, since the sign alone would hide it."""
    if check.score is None:
        return UNKNOWN
    return "✓" if check.score == 1 else f"✗ ({check.score:.2f})" if check.score else "✗"


def attempt_facts(attempt: Attempt) -> str:
    """What is known of its size, to follow its status."""
    facts = (
        attempt.turns is not None and counted(attempt.turns, "turn"),
        attempt.tokens is not None and counted(attempt.tokens, "token"),
        attempt.cost_micro_cents is not None and format_cost(attempt.cost_micro_cents),
        attempt.duration_ms is not None and format_duration(attempt.duration_ms),
        attempt.judge_tokens is not None and counted(attempt.judge_tokens, "judge token"),
    )
    return "".join(f" · {fact}" for fact in facts if fact)
