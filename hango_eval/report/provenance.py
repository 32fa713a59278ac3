"""What was compared with what, and what the run cost."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from hango_eval.report import links
from hango_eval.report.context import Context
from hango_eval.report.figures import format_count
from hango_eval.report.prose import Line, brief, code, joined
from hango_eval.results.model import Results
from hango_eval.text import counted
from hango_eval.units import format_cost


class Spending(NamedTuple):
    """Sums over every attempt, errors included. The judge's tokens are not among the agent's."""

    attempts: int
    tokens: int | None
    cost_micro_cents: int | None
    attempts_without_cost: int
    judge_tokens: int | None


def _sum(values: Iterable[int | None]) -> int | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def spending(results: Results) -> Spending:
    attempts = list(results.attempts())
    return Spending(
        attempts=len(attempts),
        tokens=_sum(attempt.tokens for attempt in attempts),
        cost_micro_cents=_sum(attempt.cost_micro_cents for attempt in attempts),
        attempts_without_cost=sum(attempt.cost_micro_cents is None for attempt in attempts),
        judge_tokens=_sum(attempt.judge_tokens for attempt in attempts),
    )


def _at_commit(results: Results) -> Line:
    commit = brief(results.git_commit or "", 64)
    return [" at ", code(re.sub("(?<=^[0-9a-f]{7})[0-9a-f]+", "", commit))] if commit else []


def provenance(base: Results | None, candidate: Results, context: Context) -> tuple[Line, list[Line]]:
    """A line of facts, and the links that go with it."""
    subject = [code(candidate.label), *_at_commit(candidate)]
    if base:
        source = brief(context.baseline.source, 200) if context.baseline else code(base.label)
        subject += [" against ", source, *_at_commit(base)]
    spent = spending(candidate)
    facts = [counted(spent.attempts, "attempt")]
    if spent.tokens is not None:
        facts.append(f"{format_count(spent.tokens)} agent tokens")
    if spent.cost_micro_cents is not None:
        facts.append(
            ("at least " if spent.attempts_without_cost else "") + format_cost(spent.cost_micro_cents)
        )
    if spent.judge_tokens:
        facts.append(f"{format_count(spent.judge_tokens)} judge tokens")
    return joined([subject, *([fact] for fact in facts)], " · "), context_links(context)


def context_links(context: Context) -> list[Line]:
    pairs = [*context.links, ("Baseline run", context.baseline.url if context.baseline else None)]
    return [line for title, url in pairs if (line := links.link(title, url))]
