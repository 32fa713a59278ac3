"""From paired tasks to the numbers that the statistics read. The policy and the verdict share this."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property

from hango_eval.gate.health import keeps_erring
from hango_eval.gate.pairing import Pair
from hango_eval.gate.skipped import Skips, skips_in
from hango_eval.settings import Rules
from hango_eval.stats.sequential import Assessment, Counts, evidence_needed

USUAL_CONFIDENCE = Fraction("0.95")
"""What "significant" means in a report on the exact rule."""


class Sampling:
    """A run's tasks that are held to the baseline.

    A task that replay cleared is known to be unchanged. It counts in the size of the suite, and so in the
    allowance, but it is not tested.
    """

    def __init__(self, pairs: Sequence[Pair], rules: Rules) -> None:
        measured = [(pair, pair.candidate) for pair in pairs if pair.decides and pair.candidate]
        measured = [(pair, task) for pair, task in measured if task.scored]
        self._live = [pair for pair, task in measured if not task.cleared and not keeps_erring(task)]
        self._samples = {pair.id: pair.sample() for pair in self._live}
        self._allowance = float(rules.max_regression * len(measured) / 100)
        self._task_rule = rules.fail_on_task_regression
        self.bar = evidence_needed(rules.confidence or USUAL_CONFIDENCE)

    def _assessed(self, counts: Counts) -> Assessment:
        return Assessment(counts, self.bar, self._allowance, self._task_rule)

    @cached_property
    def assessment(self) -> Assessment:
        return self._assessed(Counts(self._samples))

    @cached_property
    def skips(self) -> dict[str, Skips]:
        return {pair.id: skips for pair in self._live if (skips := skips_in(pair))}

    @cached_property
    def strict(self) -> Assessment | None:
        """The assessment with passes that skipped a check as failures, if there are any."""
        if not self.skips:
            return None
        return self._assessed(Counts(self._samples | {key: each.strict for key, each in self.skips.items()}))
