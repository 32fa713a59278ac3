"""When evidence of a drop is slight enough to stop looking.

The bar eases with every attempt, so that nothing is chased for ever. The rates below trade attempts
against missed drops, and were chosen with benchmarks/gate_simulation.py.
"""

from functools import lru_cache

from hango_eval.gate.counts import Change
from hango_eval.gate.evidence import task_evidence

LEANING = 2.0
"""Evidence that is never cleared, and from which an undecided run is not green."""

_STEADY_TASK = 0.023
_SHAKY_TASK = 0.7

# For a total: the easing per attempt, and the height at which it ends.
_TOTAL = (0.1, 0.75)
_TOTAL_OVER_ALLOWANCE = (0.03, 0.25)

_LOW_RATE = 0.25
_LOW_RATE_EVIDENCE = 25


@lru_cache(maxsize=65_536)
def is_in_doubt(change: Change) -> bool:
    if change.before.rate < _LOW_RATE:
        # It fails most attempts either way, so that failures would never clear it.
        return task_evidence(change) >= _LOW_RATE_EVIDENCE
    # An attempt at a shaky task says little, so such a task is let go sooner.
    easing = _STEADY_TASK + _SHAKY_TASK * (1 - change.before.rate)
    return task_evidence(change) >= min(change.after.scored * easing, LEANING)


def total_is_in_doubt(evidence: float, attempts: int, *, looks_over: bool = False) -> bool:
    """`looks_over` says that the drop, as measured so far, exceeds an allowance above zero."""
    easing, highest = _TOTAL_OVER_ALLOWANCE if looks_over else _TOTAL
    return evidence >= min(attempts * easing, highest)
