"""The verdict on a comparison."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from hango_eval.gate.comparison import Comparison
from hango_eval.settings import Rules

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
