"""Whether a drop is luck: the verdict with `confidence`, and a remark without it."""

from dataclasses import replace
from fractions import Fraction

from hango_eval.gate import wording
from hango_eval.gate.assessment import Assessment, assess, needed
from hango_eval.gate.blame import blame, proven_worse
from hango_eval.gate.comparison import Comparison
from hango_eval.gate.counts import DEEP, Counts
from hango_eval.gate.evidence import task_evidence, total_evidence
from hango_eval.gate.finding import Finding
from hango_eval.gate.outlook import way_to_settle
from hango_eval.gate.rules import regression
from hango_eval.settings import Rules
from hango_eval.text import counted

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
