"""Two sets of results, task by task and in total, with the moves that are statistically significant.

Follow-up attempts stop when a task does well, so a rate over all of them would read high. A rate here is
therefore taken from the planned attempts. Only where the gate tells a task's counts, or reports a move, is it
taken from the attempts that showed those, so that the figures agree with the verdict.
"""

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Literal

from hango_eval.gate.pairing import Pair, in_starting_order, outcomes, pair_up, planned_attempts
from hango_eval.gate.sampling import Sampling
from hango_eval.records.results import Acceptance, Attempt, Results, TaskResult
from hango_eval.settings import Rules
from hango_eval.stats.counts import Change, Tally, combined, tally
from hango_eval.stats.total import Estimate, Trend, estimate, trend_of


@dataclass(frozen=True)
class Baseline:
    """The results that a run is compared with, and where they came from, for the report."""

    results: Results
    source: str
    """Completes "compared with …": a branch such as `main`, or `the file base.json`."""
    notes: tuple[str, ...] = ()
    """Plain sentences for the report, such as why a newer artifact was passed over."""
    url: str | None = None
    """The workflow run that made it."""
    recording: bytes | None = field(default=None, repr=False)
    """The file of model calls that came with it, unchecked."""
    fetch_options: tuple[str, ...] | None = None
    """What `hango-eval fetch` needs in order to download it. None if it cannot."""


Presence = Literal["shared", "new", "removed", "unselected"]


@dataclass(slots=True)
class Summary:
    """One task's figures, or a total. Errors count in `attempts` and in nothing else."""

    attempts: int
    scored: int
    passed: int
    rated: Tally
    """The attempts that the pass rate is taken from."""
    pass_rate: Fraction | None
    score: float | None
    turns: float | None
    tokens: float | None
    cost_micro_cents: float | None
    duration_ms: float | None


@dataclass(slots=True)
class Row:
    """One task's figures on both sides. `compare` makes it, and the rules and the reports read it."""

    id: str
    presence: Presence
    base: TaskResult | None
    candidate: TaskResult | None
    before: Summary | None
    """With a history, its counts and pass rate are pooled over the baseline's recent runs."""
    after: Summary | None
    edited: bool
    """Its inputs or checks differ from the baseline's. It is compared all the same."""
    change: Fraction | None
    """The measured move in pass rate, when both sides have one."""
    trend: Trend
    """Worse or better only where that is statistically significant."""
    accepted: Acceptance | None
    gated: bool
    critical: bool
    cleared: bool
    """Replay showed it to be unchanged."""

    @property
    def renamed_from(self) -> str | None:
        return self.base.id if self.base and self.base.id != self.id else None

    @property
    def in_total(self) -> bool:
        return self.change is not None and self.gated and not self.accepted


@dataclass(frozen=True)
class Comparison:
    """A run beside its baseline. `compare` makes it, and the rules and the reports read it."""

    base: Results | None
    candidate: Results
    rules: Rules
    pairs: Sequence[Pair]
    sampling: Sampling
    rows: list[Row]
    """Tasks whose rate is lower come first, lowest first; the others are in order of id."""
    before: Summary | None
    after: Summary
    """Totals over the `compared` tasks; without any, over all of the candidate's."""
    trend: Trend

    @cached_property
    def compared(self) -> list[Row]:
        """The tasks that are scored on both sides, and neither quarantined nor accepted."""
        return [row for row in self.rows if row.in_total]

    @property
    def pass_rates(self) -> tuple[Fraction, Fraction]:
        """Overall, before and after. Only for a comparison in which some task is `compared`."""
        assert self.before and self.before.pass_rate is not None and self.after.pass_rate is not None
        return self.before.pass_rate, self.after.pass_rate

    @cached_property
    def total(self) -> Estimate | None:
        return self.estimate(self.rows)

    def estimate(self, rows: Iterable[Row], among: int = 1) -> Estimate | None:
        """The rates of the compared ones of these tasks. `among` is how many such groups are looked at."""
        even = self.sampling.assessment.counts.even
        live = []
        unchanged = []
        tested = []
        for row in rows:
            if row.in_total and row.before and row.after:
                if row.cleared:
                    unchanged.append(row.before.rated)
                else:
                    live.append(Change(row.before.rated, row.after.rated))
                if change := even.get(row.id):
                    tested.append(change)
        if not live and not unchanged:
            return None
        return estimate(live, among=among, bar=self.sampling.bar, unchanged=unchanged, tested=tested)


def median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _summary(task: TaskResult, rated: Sequence[Attempt], pool: Tally | None = None) -> Summary:
    """Sum up one task. Its pass rate is that of the `rated` attempts, or of `pool` if one is given."""
    scored = task.scored
    counts = pool or tally(outcomes(rated))
    everything = counts if pool or len(rated) == len(scored) else tally(outcomes(scored))
    return Summary(
        attempts=everything.scored + len(task.attempts) - len(scored),
        scored=everything.scored,
        passed=everything.passes,
        rated=counts,
        pass_rate=Fraction(*counts) if counts.scored else None,
        score=_mean([attempt.score for attempt in rated]),
        turns=median([attempt.turns for attempt in scored]),
        tokens=median([attempt.tokens for attempt in scored]),
        cost_micro_cents=median([attempt.cost_micro_cents for attempt in scored]),
        duration_ms=median([attempt.duration_ms for attempt in scored]),
    )


def _total(summaries: Iterable[Summary | None]) -> Summary:
    """Rates and scores are means over tasks, so that a task with more attempts weighs no more."""
    tasks = list(filter(None, summaries))
    rates = Counter(task.rated for task in tasks if task.rated.scored)
    summed = sum((Fraction(*counts) * count for counts, count in rates.items()), Fraction())
    return Summary(
        attempts=sum(task.attempts for task in tasks),
        scored=sum(task.scored for task in tasks),
        passed=sum(task.passed for task in tasks),
        rated=combined(task.rated for task in tasks),
        pass_rate=summed / rates.total() if rates else None,
        score=_mean(task.score for task in tasks),
        turns=median(task.turns for task in tasks),
        tokens=median(task.tokens for task in tasks),
        cost_micro_cents=median(task.cost_micro_cents for task in tasks),
        duration_ms=median(task.duration_ms for task in tasks),
    )


def _row(pair: Pair, unselected: set[str], trend: Trend, tested: Change | None, pools: bool) -> Row:
    """Make a task's row. `tested` has the counts to rate the task by, if not the planned ones."""
    base = pair.base
    task = pair.candidate
    before = None
    after = None
    change = None
    cleared = bool(task and task.cleared)
    if base:
        # An outage may have left the newest run without a score.
        is_pooled = base.history and (pools or not base.scored)
        before = _summary(base, planned_attempts(base), pair.before if is_pooled else None)
        if is_pooled:
            before.rated = tested.before if tested else pair.before_as_planned
            before.pass_rate = Fraction(*before.rated) if before.rated.scored else None
    if task:
        rated = in_starting_order(task)[: tested.after.scored] if tested else planned_attempts(task)
        after = _summary(task, rated)
        if cleared and before and before.rated.scored:
            after = replace(after, rated=before.rated, pass_rate=before.pass_rate)
    presence: Presence = "shared" if base else "new"
    if not task:
        presence = "unselected" if pair.id in unselected else "removed"
    if before and after and before.pass_rate is not None and after.pass_rate is not None:
        change = Fraction(*after.rated) - Fraction(*before.rated)
    newest = task or base
    assert newest
    return Row(
        id=pair.id,
        presence=presence,
        base=base,
        candidate=task,
        before=before,
        after=after,
        edited=pair.edited,
        change=change,
        trend=trend,
        accepted=pair.accepted,
        gated=newest.gate,
        critical=newest.critical,
        cleared=cleared,
    )


def has_collapsed(base: Results | None) -> bool:
    return bool(base and base.history and base.history.drift and base.history.drift.collapse)


def compare(base: Results | None, candidate: Results, rules: Rules) -> Comparison:
    pairs = pair_up(base, candidate)
    sampling = Sampling(pairs, rules)
    assessment = sampling.assessment
    counts = sampling.assessment.counts
    trend = trend_of(list(counts.even.values()), sampling.bar)
    trends: dict[str, Trend] = dict.fromkeys(assessment.worse, "worse")
    trends.update(dict.fromkeys(counts.better(sampling.bar), "better"))

    # A task that the report names is rated by the attempts that the test read, so that the figures agree.
    tested = {}
    if trend != "same" or assessment.total_is_suspect:
        tested = dict(counts.even)
    named = [*trends, *assessment.suspects]
    if rules.confidence and not assessment.fails and not assessment.undecided:
        named += counts.unsettled()
    tested |= {key: counts.whole[key] for key in named}
    for pair in pairs:
        task = pair.candidate
        if task and task.critical and task.passes < len(task.scored):
            tested[pair.id] = Change(pair.before, Tally(task.passes, len(task.scored)))
    # The exact rule compares two runs as they are.
    pools = bool(rules.confidence) or has_collapsed(base)
    unselected = set(candidate.unselected)
    rows = [_row(pair, unselected, trends.get(pair.id, "same"), tested.get(pair.id), pools) for pair in pairs]
    rows.sort(key=lambda row: min(float(row.change or 0), 0))
    compared = [row for row in rows if row.in_total]
    before = _total(row.before for row in compared) if compared else None
    gated = [row for row in rows if row.gated]
    after = _total(row.after for row in compared or gated or rows)
    return Comparison(base, candidate, rules, pairs, sampling, rows, before, after, trend)
