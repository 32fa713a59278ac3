"""From a comparison to a verdict: which rules apply, what each finds, and which finding decides."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

from hango_eval.gate import findings, health
from hango_eval.gate.comparison import Comparison, count
from hango_eval.gate.findings import Finding
from hango_eval.gate.verdict import Verdict, standings
from hango_eval.records.results import Attempt, Results, TaskResult
from hango_eval.settings import Rules
from hango_eval.stats.assessment import Assessment, assess, each_evidence, needed
from hango_eval.stats.evidence import (
    DEEP,
    Change,
    Counts,
    Tally,
    group_reaching,
    task_evidence,
    total_evidence,
)


def _mean(values: Sequence[Fraction | int]) -> Fraction:
    return Fraction(sum(values), len(values))


@lru_cache(maxsize=1024)
def _fraction(score: float) -> Fraction:
    """The fraction that a stored float stands for, such as 2/3."""
    return Fraction(score).limit_denominator(10**9)


def _score(attempt: Attempt) -> Fraction:
    return _fraction(attempt.status == "passed" if attempt.score is None else attempt.score)


def _changes(task_ids: Iterable[str], counts: Counts) -> findings.TaskChanges:
    return {task_id: counts.whole[task_id] for task_id in task_ids}


def _overall(comparison: Comparison, rules: Rules) -> findings.PassRate:
    return findings.PassRate(*comparison.pass_rates, rules.max_regression)


def _exact_rule(comparison: Comparison, rules: Rules) -> Finding:
    overall = _overall(comparison, rules)
    if not overall.exceeds_allowance:
        return replace(overall, outcome="pass")
    fallen = tuple(row.id for row in comparison.rows if (row.change or 0) < 0)
    return replace(overall, outcome="fail", blamed=fallen)


def _now_failing(task_ids: Sequence[str], counts: Counts) -> Finding:
    return findings.TasksNowFailing(_changes(task_ids, counts), outcome="fail", blamed=tuple(task_ids))


def score_floor(tasks: Sequence[TaskResult], floor: Fraction) -> Finding:
    """Over every task of the run, new ones too."""
    score = _mean([_mean([_score(attempt) for attempt in task.scored]) for task in tasks])
    return findings.ScoreFloor(score, floor, outcome="fail" if score < floor else "pass")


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
            return findings.CostUnknown((row.id,), in_baseline=True, outcome="inconclusive")
        if None in new:
            unknown.append(row.id)
        before += _mean(known)
        after += _mean([cost or 0 for cost in new])
    if after * 100 > before * (100 + percent):
        return findings.CostRise(before, after, percent, is_lower_bound=bool(unknown), outcome="fail")
    return findings.CostUnknown(tuple(unknown), outcome="inconclusive") if unknown else None


_SUSPICIOUS = 5
_FEW = 3


def proven_worse(counts: Counts, bar: float) -> list[str]:
    """The tasks whose own drop is established, strongest first."""
    return group_reaching(bar, each_evidence(counts.worse), len(counts.whole))


def _culprits(counts: Counts, bar: float) -> list[str]:
    """The tasks that an established drop comes from. None, when the others declined as well."""
    if len(counts.worse) == 1:
        return list(counts.worse)
    proven = proven_worse(counts, bar)
    suspects = proven or [key for key, value in each_evidence(counts.worse).items() if value >= _SUSPICIOUS]
    if len(suspects) > max(_FEW, len(counts.whole) / 2):
        return []
    others = counts.even.keys() - suspects
    rest = total_evidence(change for key, change in counts.even.items() if key in others)
    return suspects if rest < (bar if proven else 1) else []


def _established(
    overall: findings.PassRate, counts: Counts, assessment: Assessment, confidence: Fraction
) -> list[Finding]:
    bar, significance = needed(confidence), findings.Significance(True, confidence)
    if max(assessment.broad.evidence, assessment.local.evidence) < bar:
        flipped = {key: change for key, change in counts.whole.items() if change.flipped}
        proven = group_reaching(bar, each_evidence(flipped), len(counts.whole))
        return [_now_failing(proven, counts), significance]
    blamed = tuple(_culprits(counts, bar))
    found = [
        findings.Regression(overall, _changes(blamed, counts), outcome="fail", blamed=blamed),
        significance,
    ]
    if not blamed and (proven := proven_worse(counts, bar)):
        found.append(findings.ClearestTasks(tuple(proven)))
    if not overall.exceeds_allowance:
        found.append(findings.MaskedByGains(overall))
    return found


_ROUND_NUMBERS = (1, 2, 3, 5, 10, 20, 30, 50, 100, 300, 1000, 3000, 10_000)


def _extended(counts: Counts, extra: int) -> Counts:
    """The counts after `extra` more attempts at each task, if its rate holds."""
    longer = {}
    for change in set(counts.whole.values()):
        scored = change.after.scored + extra
        longer[change] = Change(change.before, Tally(round(change.after.rate * scored), scored))
    changes = {task_id: longer[change] for task_id, change in counts.whole.items()}
    return Counts(changes, changes, counts.depth + extra)


def way_to_settle(counts: Counts, rules: Rules, confidence: Fraction) -> Finding:
    worse = counts.worse or counts.whole
    useful = max(change.useful_attempts for change in worse.values())
    for extra in sorted({min(extra, useful) for extra in _ROUND_NUMBERS if useful > 0}):
        assessment = assess(_extended(counts, extra), rules.max_regression, rules.fail_on_task_regression)
        if assessment.establishes(confidence) or not assessment.is_open:
            return findings.MoreAttemptsNeeded(extra)
    depth = max(DEEP, 2 * min(change.before.scored for change in worse.values()))
    return findings.MoreAttemptsNeeded(depth, in_baseline=True)


_USUAL_CONFIDENCE = Fraction(95, 100)


def _significance(comparison: Comparison, counts: Counts) -> Finding:
    """The exact rule does not test a drop, so the report says what a test would."""
    bar = needed(_USUAL_CONFIDENCE)
    proven = proven_worse(counts, bar)
    if proven or total_evidence(counts.even.values()) >= bar:
        return findings.Significance(True, _USUAL_CONFIDENCE, tuple(proven))
    before, after = comparison.pass_rates
    return findings.Significance(False, _USUAL_CONFIDENCE, () if after < before else tuple(counts.worse))


def _suspects(counts: Counts, assessment: Assessment) -> list[str]:
    worse = [task_id for task_id in assessment.open_tasks if task_id in counts.worse]
    suspects = sorted(assessment.broken or worse, key=lambda key: -task_evidence(counts.whole[key]))
    if assessment.broken:
        return suspects
    return suspects[:1] if assessment.broad.evidence < assessment.evidence else []


def _tested(
    comparison: Comparison, counts: Counts, rules: Rules, confidence: Fraction, sequential: bool
) -> list[Finding]:
    overall = _overall(comparison, rules)
    assessment = assess(counts, rules.max_regression, rules.fail_on_task_regression)
    if assessment.establishes(confidence):
        return _established(overall, counts, assessment, confidence)
    flipped = rules.fail_on_task_regression and any(change.flipped for change in counts.whole.values())
    # Where nothing could be rerun, a drop that the plain rules fail on has to be cleared to pass.
    untested = not sequential and (overall.exceeds_allowance or flipped)
    if assessment.is_open and (assessment.leans_to_a_drop or untested):
        suspects = _changes(_suspects(counts, assessment), counts)
        undecided = findings.Undecided(overall, suspects, confidence, outcome="inconclusive")
        return [undecided, way_to_settle(counts, rules, confidence)]
    found: list[Finding] = [replace(overall, outcome="pass")]
    if proven := proven_worse(counts, needed(confidence)):
        found.append(findings.ToleratedDrop(_changes(proven, counts)))
    if assessment.is_open:
        open_tasks = [] if assessment.broad.open_tasks else assessment.open_tasks
        found.append(findings.Undecided(overall, _changes(open_tasks, counts), confidence))
    if shallow := sum(change.before.scored < DEEP for change in counts.whole.values()):
        found.append(findings.ShallowBaseline(shallow, DEEP))
    return found


def _against_baseline(
    comparison: Comparison, base: Results, rules: Rules, sequential: bool
) -> Iterator[list[Finding]]:
    if shard := comparison.candidate.shard:
        yield [findings.OneShard(shard.index, shard.count)]
        return
    if trouble := health.baseline_trouble(base, comparison.candidate.tasks):
        yield [trouble]
        return
    counts = count(base.tasks, comparison.candidate.tasks)
    if rules.confidence is not None:
        yield _tested(comparison, counts, rules, rules.confidence, sequential)
    else:
        yield [_exact_rule(comparison, rules), *([_significance(comparison, counts)] if counts.worse else [])]
        flipped = [row.id for row in comparison.compared if counts.whole[row.id].flipped]
        if rules.fail_on_task_regression and flipped:
            yield [_now_failing(flipped, counts)]
    if rules.max_cost_increase is not None and (cost := cost_increase(comparison, rules.max_cost_increase)):
        yield [cost]


def _by_rule(comparison: Comparison, rules: Rules, sequential: bool) -> Iterator[list[Finding]]:
    """For each rule, the finding with its outcome and then those that qualify it."""
    candidate = comparison.candidate
    if trouble := health.run_trouble(candidate):
        yield [trouble]
        return
    if comparison.base is not None:
        yield from _against_baseline(comparison, comparison.base, rules, sequential)
    else:
        yield [findings.NoBaseline(comparison.after.pass_rate, outcome="no-baseline")]
    if rules.fail_under is not None and candidate.tasks:
        yield [score_floor(candidate.tasks, rules.fail_under)]


_PRECEDENCE = ("fail", "inconclusive", "pass", "no-baseline")


def decide(comparison: Comparison, rules: Rules, *, sequential: bool = False) -> Verdict:
    """`sequential` says that the policy chose the attempts, so that no more are to be had."""
    by_rule = sorted(
        _by_rule(comparison, rules, sequential), key=lambda rule: _PRECEDENCE.index(rule[0].outcome)
    )
    found = [finding for rule in by_rule for finding in rule]
    errors = health.errors_in(comparison.candidate.tasks)
    if errors and errors != getattr(found[0], "errors", None):
        found.append(errors)
    base = comparison.base
    known = standings(base, depth_matters=rules.confidence is not None) if base else {}
    return Verdict(tuple(found), comparison, rules, known)
