"""From paired tasks to the numbers that the statistics read. The policy and the verdict share this.

A check may say that it does not apply, and the attempt then passes on its other checks. But a check that
looks for something in the answer may stop applying just because the answer went bad. So a pass without a
check that the baseline's passes had is not trusted: the gate must also hold with such passes as failures.
"""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from hango_eval.gate.health import has_persistent_errors
from hango_eval.gate.pairing import Pair, in_starting_order
from hango_eval.records.results import Attempt
from hango_eval.settings import Rules
from hango_eval.stats.counts import tally
from hango_eval.stats.sequential import Assessment, Counts, Sample, evidence_needed

USUAL_CONFIDENCE = Fraction("0.95")
"""What "significant" means in a report on the exact rule."""


class Skips(NamedTuple):
    """The checks that one task skipped in this run, although they usually applied on the baseline."""

    checks: list[str]
    """The names of those that usually applied on the baseline, and were skipped here."""
    strict: Sample
    """The task's sample, with a pass that lacks one of them as a failure."""
    always_applied: bool
    """Whether one of them was never skipped on the baseline."""
    stopped: bool
    """Whether such a one was skipped in every pass here."""


def _skipped(attempt: Attempt) -> set[str]:
    if attempt.status != "passed":
        return set()
    return {check.title for check in attempt.checks if check.score is None and check.gate}


def _skips_in(pair: Pair) -> Skips | None:
    assert pair.base and pair.candidate
    if all(check.score is not None for attempt in pair.candidate.attempts for check in attempt.checks):
        return None
    skipped = Counter(name for attempt in pair.candidate.attempts for name in _skipped(attempt))
    old = pair.base.scored
    passes = [attempt for attempt in old if attempt.status == "passed"] or old
    applied = Counter(c.title for attempt in passes for c in attempt.checks if c.score is not None)
    usual = {name for name in skipped if 2 * applied[name] > len(passes)}
    if not usual:
        return None

    def is_sound(attempt: Attempt) -> bool:
        return attempt.status == "passed" and not usual & _skipped(attempt)

    always = [name for name in usual if applied[name] == len(passes)]
    strict = pair.sample()._replace(outcomes=list(map(is_sound, in_starting_order(pair.candidate))))
    # The history holds no checks, so it can stand in only where the newest run skipped none.
    if len(always) < len(usual):
        before = tally(list(map(is_sound, old)))
        strict = strict._replace(before=before, before_as_planned=before)
    stopped = any(skipped[name] == pair.candidate.passes for name in always)
    return Skips(sorted(usual), strict, bool(always), stopped)


class Sampling:
    """A run's tasks that are held to the baseline.

    A task that replay cleared is known to be unchanged. It counts in the size of the suite, and so in the
    allowance, but it is not tested.
    """

    def __init__(self, pairs: Sequence[Pair], rules: Rules) -> None:
        measured = [(pair, pair.candidate) for pair in pairs if pair.decides and pair.candidate]
        measured = [(pair, task) for pair, task in measured if task.scored]
        self._live = [pair for pair, task in measured if not task.cleared and not has_persistent_errors(task)]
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
        by_task = {pair.id: _skips_in(pair) for pair in self._live}
        return {task_id: skips for task_id, skips in by_task.items() if skips}

    @cached_property
    def strict(self) -> Assessment | None:
        """The assessment with passes that skipped a check as failures, if there are any."""
        if not self.skips:
            return None
        return self._assessed(Counts(self._samples | {key: each.strict for key, each in self.skips.items()}))
