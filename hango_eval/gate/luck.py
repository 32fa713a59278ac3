"""Whether a drop is luck: the verdict with `confidence`, and a remark without it."""

from fractions import Fraction

from hango_eval.gate import wording
from hango_eval.gate.assessment import Assessment, assess
from hango_eval.gate.blame import blame
from hango_eval.gate.comparison import Comparison
from hango_eval.gate.counts import DEEP, Change, Counts, Tally
from hango_eval.gate.finding import Finding
from hango_eval.gate.rules import regression, task_regression
from hango_eval.settings import Rules
from hango_eval.text import counted

_USUAL_CONFIDENCE = Fraction(95, 100)
_EXTRA_ATTEMPTS = (1, 2, 3, 5, 8, 12, 20, 30, 50, 100, 300)


def remark(counts: Counts) -> str | None:
    if all(change.drop <= 0 for change in counts.whole.values()):
        return None
    if assess(counts, Rules(fail_on_task_regression=True)).establishes(_USUAL_CONFIDENCE):
        return "The drop is unlikely to be luck (95% confidence)."
    return (
        "The drop could be luck: these attempts do not establish it. With confidence set, the gate finds out."
    )


def _extended(counts: Counts, extra: int) -> Counts:
    """The counts after `extra` more attempts at each task, if its rate holds."""
    longer = {
        change: Change(change.before, Tally(round(change.after.rate * scored), scored))
        for change in set(counts.whole.values())
        for scored in [change.after.scored + extra]
    }
    changes = {task_id: longer[change] for task_id, change in counts.whole.items()}
    return Counts(changes, changes, counts.depth + extra)


def _way_to_settle(counts: Counts, rules: Rules, confidence: Fraction) -> str:
    def settles(extra: int) -> bool:
        assessment = assess(_extended(counts, extra), rules)
        return assessment.establishes(confidence) or not assessment.is_open

    extra = next(filter(settles, _EXTRA_ATTEMPTS), None)
    if extra:
        return f"If these rates hold, about {counted(extra, 'more attempt')} per task would settle it."
    depth = max(DEEP, 2 * min(change.before.scored for change in counts.whole.values()))
    return (
        "If these rates hold, no number of more attempts would settle it: the baseline is too shallow. "
        f"Give it {depth:,} attempts per task."
    )


def _suspicion(comparison: Comparison, counts: Counts, assessment: Assessment) -> str:
    worse = [task_id for task_id in assessment.open_tasks if counts.whole[task_id].drop > 0]
    suspect = max(assessment.broken or worse, key=assessment.tasks.__getitem__, default=None)
    if suspect and (assessment.broken or assessment.broad < assessment.evidence):
        return f"task {wording.went(suspect, counts.whole[suspect])}"
    return wording.movement(comparison)


def judge(
    comparison: Comparison, counts: Counts, rules: Rules, confidence: Fraction, sequential: bool
) -> Finding:
    assessment = assess(counts, rules)
    if assessment.establishes(confidence):
        return blame(comparison, counts, assessment, rules, confidence)
    plain = regression(comparison, rules)
    level = f"{wording.number(confidence * 100)}% confidence"
    clause = (
        f"{wording.movement(comparison)}, which could be luck" if plain.outcome == "fail" else plain.clause
    )
    if not assessment.is_open:
        return Finding("pass", clause, (f"No drop that fails the gate was established at {level}.",))
    # Where nothing can be rerun, a drop that the plain rules would fail on has to be cleared to pass.
    shows_a_drop = plain.outcome == "fail" or (
        rules.fail_on_task_regression and task_regression(comparison, counts)
    )
    if assessment.leans_to_a_drop or (shows_a_drop and not sequential):
        return Finding(
            "inconclusive",
            f"{_suspicion(comparison, counts, assessment)}, which is neither confirmed nor cleared at {level}",
            (_way_to_settle(counts, rules, confidence),),
        )
    where = "overall" if assessment.broad_is_open else f"in {wording.named(assessment.open_tasks)}"
    undecided = (
        f"Undecided: these attempts do not rule out a drop {where}, but the evidence does not lean to one."
    )
    return Finding("pass", clause, (undecided,))
