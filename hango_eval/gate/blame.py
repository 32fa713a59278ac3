"""Putting an established drop down to some tasks, or to none in particular."""

from hango_eval.gate import wording
from hango_eval.gate.assessment import Assessment, each_evidence
from hango_eval.gate.comparison import Comparison
from hango_eval.gate.counts import Counts
from hango_eval.gate.evidence import group_reaching, total_evidence
from hango_eval.gate.finding import Finding
from hango_eval.gate.rules import flips, regression
from hango_eval.settings import Rules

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
