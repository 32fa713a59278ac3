"""Checks that have stopped applying.

A check may say that it does not apply, and the attempt then passes on its other checks. But a check that
looks for something in the answer may stop applying just because the answer went bad. So a pass without a
check that the baseline's passes had is not trusted: the gate must also hold with such passes as failures.
"""

from collections import Counter
from typing import NamedTuple

from hango_eval.gate.pairing import Pair, in_starting_order
from hango_eval.records.results import Attempt
from hango_eval.stats.counts import tally
from hango_eval.stats.sequential import Sample


class Skips(NamedTuple):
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
    return {check.name or check.kind for check in attempt.checks if check.score is None and check.gate}


def skips_in(pair: Pair) -> Skips | None:
    assert pair.base and pair.candidate
    skipped = Counter(name for a in pair.candidate.attempts if a.checks for name in _skipped(a))
    if not skipped:
        return None
    old = pair.base.scored
    passes = [attempt for attempt in old if attempt.status == "passed"] or old
    applied = Counter(c.name or c.kind for attempt in passes for c in attempt.checks if c.score is not None)
    usual = {name for name in skipped if 2 * applied[name] > len(passes)}
    if not usual:
        return None

    def is_sound(attempt: Attempt) -> bool:
        return attempt.status == "passed" and not usual & _skipped(attempt)

    always = [name for name in usual if applied[name] == len(passes)]
    # The history holds no checks, so it can stand in only where the newest run skipped none.
    before = pair.before if len(always) == len(usual) else tally(list(map(is_sound, old)))
    strict = pair.sample()._replace(
        before=before, outcomes=list(map(is_sound, in_starting_order(pair.candidate)))
    )
    stopped = any(skipped[name] == pair.candidate.passes for name in always)
    return Skips(sorted(usual), strict, bool(always), stopped)
