"""Putting an established drop down to some tasks, or to none in particular."""

from fractions import Fraction

from hango_eval.gate import wording
from hango_eval.gate.assessment import LEANING, Assessment, needed
from hango_eval.gate.comparison import Comparison
from hango_eval.gate.counts import Counts
from hango_eval.gate.evidence import total_evidence
from hango_eval.gate.finding import Finding
from hango_eval.gate.rules import flips
from hango_eval.settings import Rules

_SUSPICIOUS = 5.0


def _established(evidence: dict[str, float], among: int, bar: float) -> list[str]:
    """The largest group of tasks that reaches the bar together, strongest first."""
    ranked = sorted(evidence, key=evidence.__getitem__, reverse=True)
    sizes = (size for size, task_id in enumerate(ranked, 1) if size * evidence[task_id] / among >= bar)
    return ranked[: max(sizes, default=0)]


def culprits(counts: Counts, assessment: Assessment, confidence: Fraction) -> list[str]:
    """The tasks that an established drop comes from. None, when the others declined as well."""
    worse = {key: value for key, value in assessment.tasks.items() if counts.whole[key].drop > 0}
    if len(worse) == 1:
        return list(worse)
    bar = needed(confidence)
    proven = _established(worse, len(counts.whole), bar)
    suspects = proven or [key for key in worse if worse[key] >= _SUSPICIOUS]
    set_aside = set(suspects)
    rest = total_evidence(change for key, change in counts.even.items() if key not in set_aside)
    return [] if assessment.broad >= bar and rest >= (bar if proven else LEANING / 2) else suspects


def blame(
    comparison: Comparison, counts: Counts, assessment: Assessment, rules: Rules, confidence: Fraction
) -> Finding:
    bar = needed(confidence)
    certainty = f"At {wording.number(confidence * 100)}% confidence, this is not luck."
    if max(assessment.broad, assessment.local) < bar:
        flipped = {key: value for key, value in assessment.tasks.items() if counts.whole[key].flipped}
        finding = flips(_established(flipped, len(counts.whole), bar), counts)
        return Finding("fail", finding.clause, (certainty,), finding.blamed)
    blamed = culprits(counts, assessment, confidence)
    cause = "the decline is broad, with no one task to blame"
    if len(blamed) == 1:
        cause = f"task {wording.went(blamed[0], counts.whole[blamed[0]])}"
    elif blamed:
        cause = f"tasks {wording.named(blamed)} got worse"
    before, after = comparison.pass_rates
    if (before - after) * 100 > rules.max_regression:
        overall = f"{wording.movement(comparison)} {wording.allowed(rules.max_regression)}"
        return Finding("fail", f"{overall}: {cause}", (certainty,), tuple(blamed))
    hidden = f"The {wording.movement(comparison)} only through gains that could be luck."
    if after < before:
        hidden = "The overall pass rate fell by less than is allowed only through gains that could be luck."
    return Finding("fail", cause, (certainty, hidden), tuple(blamed))
