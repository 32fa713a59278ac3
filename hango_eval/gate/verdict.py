"""What the baseline says about each task.

What one rule has to say.

The verdict on a comparison.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from math import sqrt
from typing import Literal

from hango_eval.gate.comparison import Comparison
from hango_eval.records.results import Results
from hango_eval.settings import Rules
from hango_eval.stats.evidence import DEEP, Tally, outcomes, tally

Outcome = Literal["pass", "fail", "inconclusive", "no-baseline"]

EXIT_CODES: dict[Outcome, int] = {"pass": 0, "no-baseline": 0, "fail": 1, "inconclusive": 3}


@dataclass(frozen=True)
class TaskStanding:
    """What the baseline says about one task."""

    flaky: bool
    """It both passes and fails on the baseline."""
    interval: tuple[float, float]
    """The 95% interval of its pass rate there."""
    shallow: bool
    """With confidence: the baseline has too few attempts to confirm a partial drop."""


@dataclass(frozen=True)
class Verdict:
    """Sentences here are plain text that may hold task ids and server text: renderers escape them."""

    outcome: Outcome
    headline: str
    """The deciding fact as a lower-case clause, such as `pass rate fell from 100% to 90%`."""
    comparison: Comparison
    rules: Rules
    notes: tuple[str, ...] = ()
    """Further sentences, most important first: other broken rules, whether a drop could be luck."""
    blamed: tuple[str, ...] = ()
    """Ids of the tasks that the gate failed on. Empty for a broad decline."""
    standings: Mapping[str, TaskStanding] = field(default_factory=dict)

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.outcome]


@dataclass(frozen=True)
class Finding:
    outcome: Outcome
    clause: str
    """Lower case with no full stop, and never opening with a task id, so that it can start a sentence."""
    notes: tuple[str, ...] = ()
    blamed: tuple[str, ...] = ()

    @property
    def sentence(self) -> str:
        return f"{self.clause[0].upper()}{self.clause[1:]}."


_Z_95 = 1.959964


def _wilson_lower(counts: Tally) -> float:
    if not counts.passes:
        return 0
    spread = _Z_95 * sqrt(counts.passes * (1 - counts.rate) + _Z_95**2 / 4)
    return (counts.passes + _Z_95**2 / 2 - spread) / (counts.scored + _Z_95**2)


@lru_cache(maxsize=1024)
def _standing(counts: Tally, depth_matters: bool) -> TaskStanding:
    return TaskStanding(
        flaky=0 < counts.passes < counts.scored,
        interval=(_wilson_lower(counts), 1 - _wilson_lower(counts.inverse)),
        shallow=depth_matters and counts.scored < DEEP,
    )


def standings(base: Results, *, depth_matters: bool) -> dict[str, TaskStanding]:
    scored = ((task.id, outcomes(task)) for task in base.tasks)
    return {task_id: _standing(tally(passed), depth_matters) for task_id, passed in scored if passed}
