"""From a comparison to a verdict: which rules apply, and which of them speaks first.

Whether a drop is luck: the verdict with `confidence`, and a remark without it.

What it would take to settle an open question.

Putting an established drop down to some tasks, or to none in particular.

The rules that read the figures as they are, in exact fractions.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

from hango_eval._util.text import counted, format_cost
from hango_eval.gate import health, wording
from hango_eval.gate.comparison import Comparison
from hango_eval.gate.verdict import Finding, Verdict, standings
from hango_eval.records.results import Attempt, Results, TaskResult
from hango_eval.settings import Rules
from hango_eval.stats.assessment import Assessment, assess, each_evidence, needed
from hango_eval.stats.evidence import (
    DEEP,
    Change,
    Counts,
    Tally,
    count,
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


def blame(
    comparison: Comparison, counts: Counts, assessment: Assessment, rules: Rules, bar: float
) -> Finding:
    if max(assessment.broad.evidence, assessment.local.evidence) < bar:
        flipped = {key: change for key, change in counts.whole.items() if change.flipped}
        return flips(group_reaching(bar, each_evidence(flipped), len(counts.whole)), counts)
    blamed, notes = _culprits(counts, bar), []
    cause = wording.got_worse(blamed, counts) if blamed else "the decline is broad, across many tasks"
    if not blamed and (proven := proven_worse(counts, bar)):
        notes.append(f"It is clearest in {wording.named(proven)}.")
    overall = regression(comparison, rules)
    if overall.outcome == "fail":
        cause = f"{overall.clause}: {cause}"
    else:
        notes.append(f"Overall, the {overall.clause}, but the gains that hide the drop could be luck.")
    return Finding("fail", cause, tuple(notes), tuple(blamed))


_ROUND_NUMBERS = (1, 2, 3, 5, 10, 20, 30, 50, 100, 300, 1000, 3000, 10_000)


def _extended(counts: Counts, extra: int) -> Counts:
    """The counts after `extra` more attempts at each task, if its rate holds."""
    longer = {}
    for change in set(counts.whole.values()):
        scored = change.after.scored + extra
        longer[change] = Change(change.before, Tally(round(change.after.rate * scored), scored))
    changes = {task_id: longer[change] for task_id, change in counts.whole.items()}
    return Counts(changes, changes, counts.depth + extra)


def way_to_settle(counts: Counts, rules: Rules, confidence: Fraction) -> str:
    worse = counts.worse or counts.whole
    useful = max(change.useful_attempts for change in worse.values())
    for extra in sorted({min(extra, useful) for extra in _ROUND_NUMBERS if useful > 0}):
        assessment = assess(_extended(counts, extra), rules)
        if assessment.establishes(confidence) or not assessment.is_open:
            return f"If these rates hold, about {counted(extra, 'more attempt')} per task would settle it."
    depth = max(DEEP, 2 * min(change.before.scored for change in worse.values()))
    return (
        "If these rates hold, no number of more attempts would settle it: the baseline is too shallow. "
        f"Give it {depth:,} attempts per task."
    )


_USUAL_CONFIDENCE = Fraction(95, 100)


def _level(confidence: Fraction) -> str:
    return f"{wording.number(confidence * 100)}% confidence"


def remarks(comparison: Comparison, counts: Counts) -> tuple[str, ...]:
    if not counts.worse:
        return ()
    bar = needed(_USUAL_CONFIDENCE)
    proven = proven_worse(counts, bar)
    before, after = comparison.pass_rates
    if proven:
        return (f"The drop in {wording.named(proven)} is not luck, at {_level(_USUAL_CONFIDENCE)}.",)
    if total_evidence(counts.even.values()) >= bar:
        return (f"The drop is not luck, at {_level(_USUAL_CONFIDENCE)}.",)
    where = "" if after < before else f" in {wording.named(list(counts.worse))}"
    return (f"The drop{where} could be luck. Set confidence to 0.95 and the gate adds attempts to find out.",)


def _suspicion(comparison: Comparison, counts: Counts, assessment: Assessment) -> str:
    worse = [task_id for task_id in assessment.open_tasks if task_id in counts.worse]
    suspects = sorted(assessment.broken or worse, key=lambda key: -task_evidence(counts.whole[key]))
    if assessment.broken:
        return wording.got_worse(suspects, counts)
    if suspects and assessment.broad.evidence < assessment.evidence:
        return wording.got_worse(suspects[:1], counts)
    return wording.movement(comparison)


def _caveats(counts: Counts, assessment: Assessment, confidence: Fraction) -> tuple[str, ...]:
    """What a green verdict leaves unsaid."""
    notes = []
    if proven := proven_worse(counts, needed(confidence)):
        notes.append(f"The drop in {wording.named(proven)} is not luck, but no rule fails on it.")
    if assessment.is_open:
        where = "overall" if assessment.broad.open_tasks else f"in {wording.named(assessment.open_tasks)}"
        notes.append(f"Undecided: a drop {where} is not ruled out, but the evidence does not lean to one.")
    if shallow := sum(change.before.scored < DEEP for change in counts.whole.values()):
        tasks = counted(shallow, "task")
        notes.append(
            f"The baseline has under {DEEP} attempts at {tasks}, where a partial drop can be missed."
        )
    return tuple(notes)


def judge(
    comparison: Comparison, counts: Counts, rules: Rules, confidence: Fraction, sequential: bool
) -> Finding:
    assessment = assess(counts, rules)
    if assessment.establishes(confidence):
        finding = blame(comparison, counts, assessment, rules, needed(confidence))
        return replace(finding, notes=(f"The drop is not luck, at {_level(confidence)}.", *finding.notes))
    plain = regression(comparison, rules)
    flipped = rules.fail_on_task_regression and any(change.flipped for change in counts.whole.values())
    # Where nothing could be rerun, a drop that the plain rules fail on has to be cleared to pass.
    untested = not sequential and (plain.outcome == "fail" or flipped)
    if assessment.is_open and (assessment.leans_to_a_drop or untested):
        suspicion = _suspicion(comparison, counts, assessment)
        clause = f"{suspicion}, which is neither confirmed nor cleared at {_level(confidence)}"
        return Finding("inconclusive", clause, (way_to_settle(counts, rules, confidence),))
    clause = plain.clause
    if plain.outcome == "fail" and rules.max_regression:
        clause += ", but the excess could be luck"
    elif plain.outcome == "fail":
        clause = f"{wording.movement(comparison)}, which could be luck"
    return Finding("pass", clause, _caveats(counts, assessment, confidence))


_PRECEDENCE = ("fail", "inconclusive", "pass", "no-baseline")


def _against_baseline(
    comparison: Comparison, base: Results, rules: Rules, sequential: bool
) -> Iterator[Finding | None]:
    if shard := comparison.candidate.shard:
        yield Finding("inconclusive", f"this is only shard {shard.index} of {shard.count}: merge them first")
        return
    if trouble := health.baseline_trouble(base, comparison.candidate.tasks):
        yield Finding("inconclusive", trouble)
        return
    counts = count(base.tasks, comparison.candidate.tasks)
    if rules.confidence is not None:
        yield judge(comparison, counts, rules, rules.confidence, sequential)
    else:
        yield replace(regression(comparison, rules), notes=remarks(comparison, counts))
        if rules.fail_on_task_regression:
            yield task_regression(comparison, counts)
    if rules.max_cost_increase is not None:
        yield cost_increase(comparison, rules.max_cost_increase)


def _findings(comparison: Comparison, rules: Rules, sequential: bool) -> Iterator[Finding | None]:
    candidate = comparison.candidate
    if trouble := health.run_trouble(candidate):
        yield Finding("inconclusive", trouble)
        return
    if comparison.base is not None:
        yield from _against_baseline(comparison, comparison.base, rules, sequential)
    elif (rate := comparison.after.pass_rate) is not None:
        yield Finding(
            "no-baseline", f"pass rate is {wording.percents(rate)[0]}, with no baseline to compare with"
        )
    else:
        yield Finding("no-baseline", "this shard has no tasks")
    if rules.fail_under is not None and candidate.tasks:
        yield score_floor(candidate.tasks, rules.fail_under)


def decide(comparison: Comparison, rules: Rules, *, sequential: bool = False) -> Verdict:
    """`sequential` says that the policy chose the attempts, so that no more are to be had."""
    findings = list(filter(None, _findings(comparison, rules, sequential)))
    first, *others = sorted(findings, key=lambda finding: _PRECEDENCE.index(finding.outcome))
    notes = [*first.notes]
    for finding in others:
        notes += [finding.sentence, *finding.notes]
    errors = health.describe_errors(comparison.candidate.tasks)
    if errors and errors not in first.clause:
        notes.append(f"{errors}. Errors are left out of every rate.")
    base = comparison.base
    return Verdict(
        first.outcome,
        first.clause,
        comparison,
        rules,
        notes=tuple(notes),
        blamed=tuple(dict.fromkeys(task_id for finding in findings for task_id in finding.blamed)),
        standings=standings(base, depth_matters=rules.confidence is not None) if base else {},
    )
