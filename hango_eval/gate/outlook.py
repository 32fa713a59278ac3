"""What it would take to settle an open question."""

from fractions import Fraction

from hango_eval.gate.assessment import assess
from hango_eval.gate.counts import DEEP, Change, Counts, Tally
from hango_eval.settings import Rules
from hango_eval.text import counted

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
