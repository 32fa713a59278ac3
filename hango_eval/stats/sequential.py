"""What the attempts so far establish, and where more of them could change the answer.

A run opens with a few attempts at each task. After that, only a task that may have fallen gets more, and
the whole suite only while its total may have. The policy and the verdict read the same assessment.

Follow-ups go to tasks that began badly and stop when they do well, so counting them would bias a total.
Each task's own test may read them all. The total reads only the attempts that every task was given.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, lru_cache
from math import fsum, sqrt
from statistics import median_high
from typing import NamedTuple

from hango_eval.stats import constants as c
from hango_eval.stats.counts import Change, Tally, tally
from hango_eval.stats.tasks import Prior, capped_exp, significant
from hango_eval.stats.total import total_evidence

_ROUND_NUMBERS = (1, 2, 3, 5, 10, 20, 30, 50, 100, 300, 1000)


def evidence_needed(confidence: Fraction) -> float:
    return float(1 / (1 - confidence))


def opening(before: Tally | None, suite_size: int) -> int:
    """How many attempts a task gets before anything is known of the change."""
    if suite_size > c.LARGE_SUITE or (before and before.rate < c.LOW_RATE):
        return 1
    steady = before and before.scored >= c.RECORDED and before.rate >= c.STEADY_RATE
    return c.STEADY_OPENING if steady and suite_size <= c.SMALL_SUITE else c.OPENING


class Sample(NamedTuple):
    """One task's baseline, and its scored attempts in the order in which they began."""

    before: Tally
    outcomes: Sequence[bool]
    planned: int
    """How many of them were decided on before any was seen."""
    before_as_planned: Tally
    """The baseline without its own follow-ups."""


class Counts:
    """A suite's counts, and which tasks they show to have moved. `Assessment` applies the rules to it.

    `whole` has all of each task's attempts, for that task's own test. `even` has only those that every task
    was given, for the test of the total.
    """

    def __init__(self, samples: Mapping[str, Sample]) -> None:
        self.whole = {key: Change(sample.before, tally(sample.outcomes)) for key, sample in samples.items()}
        self.depth = min((len(sample.outcomes) for sample in samples.values()), default=0)
        self.even = {
            key: Change(sample.before_as_planned, tally(sample.outcomes[: max(sample.planned, self.depth)]))
            for key, sample in samples.items()
        }
        """Without the follow-ups that only some tasks got, on either side."""
        self.prior = Prior.of(self.whole.values())
        tested = {key: change for key, change in self.whole.items() if change.before.rate >= c.LOW_RATE}
        self._tested = len(tested)
        self.drops = {key: self._drop_evidence(change) for key, change in tested.items() if change.drop > 0}
        """The evidence for each task that looks worse."""

    def _drop_evidence(self, change: Change) -> float:
        stays_shallow = change.before.scored < c.DEEP and change.before.rate < c.MOSTLY_PASSES
        return self.prior.evidence(change) / (c.SHALLOW_DISCOUNT if stays_shallow else 1)

    @cached_property
    def rises(self) -> dict[str, float]:
        changes = self.whole.items()
        return {key: self.prior.evidence(change, rise=True) for key, change in changes if change.drop < 0}

    def worse(self, bar: float) -> list[str]:
        return significant(self.drops, self._tested, bar)

    def better(self, bar: float) -> list[str]:
        tried = {
            key: e for key, e in self.rises.items() if self.whole[key].after.scored >= c.LEAST_FOR_A_GAIN
        }
        among = sum(change.before.passes < change.before.scored for change in self.whole.values())
        return significant(tried, among, bar)

    def suspects(self, bar: float) -> list[str]:
        """The tasks that look too bad for a green verdict, those with a significant drop among them."""
        lost = {key: self.whole[key].drop / self.whole[key].before.rate for key in self.drops}
        broken = [key for key in self.worse(min(bar, c.SUSPICIOUS)) if lost[key] >= c.NEARLY_ALL]
        vanished = [key for key in self.drops if _has_vanished(self.whole[key])]
        return list(dict.fromkeys(self.worse(min(bar, c.SUSPICIOUS_IF_PARTIAL)) + broken + vanished))

    def possible_offsets(self) -> list[str]:
        """The tasks that may have gained enough to make up for one that broke."""
        return [
            key for key, rise in self.rises.items() if rise >= 1 and -self.whole[key].drop >= c.LARGE_GAIN
        ]

    def in_doubt(self) -> list[str]:
        """The tasks that are above the futility bound."""
        return [key for key, evidence in self.drops.items() if evidence > _futility_bound(self.whole[key])]

    def likely_worse(self) -> list[str]:
        """The tasks that would be suspect if each were the only one."""
        return [key for key, evidence in self.drops.items() if evidence >= c.SUSPICIOUS]

    def unsettled(self) -> list[str]:
        """The tasks that are likely worse, and those still in doubt after all of their follow-ups."""
        followed_up = [key for key in self.in_doubt() if self.whole[key].after != self.even[key].after]
        return self.likely_worse() + followed_up


def _has_vanished(change: Change) -> bool:
    return change.before.rate == 1 and not change.after.passes and change.after.scored >= c.NEVER_PASSES


def _futility_bound(change: Change) -> float:
    per_attempt = c.DOUBT_PER_ATTEMPT + c.DOUBT_PER_FLAKINESS * (1 - change.before.rate) ** 2
    return min(per_attempt * change.after.scored, c.MOST_DOUBT)


class _NetDrop(NamedTuple):
    """What some tasks lost, less what others gained, against the allowance."""

    exceeds: bool
    may_exceed: bool


@dataclass(frozen=True)
class Assessment:
    """The counts, read against the rules.

    The policy asks it which tasks need more attempts (`wanted`), and the verdict asks it whether the gate
    `fails` or is `undecided`.
    """

    counts: Counts
    bar: float
    """The evidence that establishes a drop."""
    allowance: float = 0
    """In tasks: by how much the sum of the pass rates may fall."""
    task_rule: bool = False
    """Whether a task that goes from passing to failing fails the gate, whatever the others do."""

    @cached_property
    def total(self) -> float:
        """The evidence that the suite fell. The baseline's follow-ups can lower it, and never raise it.

        They are biased, since they went to tasks that began well. But they do show when that was luck.
        """
        whole = self.counts.whole
        even = self.counts.even
        evidence = total_evidence(even.values(), self.allowance)
        if all(whole[key].before == change.before for key, change in even.items()):
            return evidence
        deeper = (Change(whole[key].before, change.after) for key, change in even.items())
        return min(evidence, c.FOLLOW_UP_BIAS * total_evidence(deeper, self.allowance))

    @cached_property
    def worse(self) -> list[str]:
        return self.counts.worse(self.bar)

    @cached_property
    def _better(self) -> list[str]:
        return self.counts.better(c.GAIN)

    @cached_property
    def _rest(self) -> list[Change]:
        """The counts of the tasks that are neither suspect nor significantly better."""
        moved = {*self.counts.suspects(self.bar), *self._better}
        return [change for key, change in self.counts.even.items() if key not in moved]

    @cached_property
    def _rest_rose(self) -> float:
        return total_evidence(self._rest, rise=True)

    def _net_drop(self, fallen: list[str]) -> _NetDrop:
        """Only significant gains make up for a loss. Otherwise a large suite's noise would hide any task."""
        if not fallen:
            return _NetDrop(False, False)
        moved = [self.counts.whole[key] for key in (*fallen, *self._better)]
        if self._rest_rose >= c.GAIN:
            moved += self._rest
        if not self.allowance and len(moved) == len(fallen):
            return _NetDrop(True, True)
        excess = fsum(change.drop for change in moved) - self.allowance
        error = sqrt(fsum(self.counts.prior.variance(side) for change in moved for side in change))
        exceeds = excess > 0 and capped_exp((excess / error) ** 2 / 2) >= self.bar
        return _NetDrop(exceeds, exceeds or excess > c.CLOSE_ENOUGH)

    def _flipped(self, fallen: list[str]) -> list[str]:
        return [key for key in fallen if self.task_rule and self.counts.whole[key].flipped]

    @cached_property
    def at_fault(self) -> list[str]:
        """The tasks whose significant drops break a rule."""
        return self.worse if self._net_drop(self.worse).exceeds else self._flipped(self.worse)

    @property
    def fails(self) -> bool:
        return self.total >= self.bar or bool(self.at_fault)

    @cached_property
    def suspects(self) -> list[str]:
        """The tasks that may well break a rule, though that is not established."""
        suspects = self.counts.suspects(self.bar)
        return suspects if self._net_drop(suspects).may_exceed else self._flipped(suspects)

    @property
    def total_is_suspect(self) -> bool:
        return self.total >= min(self.bar, c.SUSPICIOUS)

    @property
    def undecided(self) -> bool:
        return not self.fails and (self.total_is_suspect or bool(self.suspects))

    def culprits(self) -> list[str]:
        """The tasks that a failure comes from. None, when the others declined as well."""
        fallen = [key for key, change in self.counts.whole.items() if change.drop > 0]
        if self.total < self.bar or len(fallen) == 1:
            return self.at_fault or fallen
        named = set(self.worse)
        rest = total_evidence(change for key, change in self.counts.even.items() if key not in named)
        is_most = len(named) > max(c.FEW_SUSPECTS, len(self.counts.whole) / 2)
        return [] if is_most or rest >= self.bar else self.worse

    def attempts_to_settle(self) -> int | None:
        """About how many more attempts at each task would decide the run, if the rates hold.

        None when no number would, since the doubt that is left is the baseline's.
        """
        whole = self.counts.whole
        useful = max(
            _useful(whole[key].before.scored, *c.USEFUL_FOR_TASK) - whole[key].after.scored
            for key in self.suspects or whole
        )
        for extra in (extra for extra in _ROUND_NUMBERS if extra <= useful):
            longer = {key: _extended(whole[key], self.counts.even[key].before, extra) for key in whole}
            if not replace(self, counts=Counts(longer)).undecided:
                return extra
        return None

    @property
    def _is_final(self) -> bool:
        """Whether the gate fails, whatever gains may still turn up."""
        return self.total >= self.bar or bool(self._flipped(self.worse))

    def _open_tasks(self) -> list[str]:
        """The tasks at which more attempts could change the verdict, or whom it names."""
        counts = self.counts
        settled = {*self.worse, *self._better}
        gains = [key for key, rise in counts.rises.items() if rise >= c.GAIN and key not in settled]
        if self.fails:
            likely = [key for key in counts.likely_worse() if key not in settled]
            open_tasks = likely if len(likely) <= c.FEW_SUSPECTS else []
            if not self._is_final:
                open_tasks += [key for key in counts.possible_offsets() if key not in settled]
            return open_tasks
        doubted = [key for key in counts.in_doubt() if key not in settled]
        # The size of a drop matters too, when there is an allowance or a gain to set against it.
        return [*doubted, *gains, *self.suspects, *(self._better if self.suspects else ())]

    def _next_depth(self) -> int:
        """How many attempts every task should have, or 0 if the total is settled."""
        if self.fails:
            is_open = not self._is_final and c.POSSIBLE_TOTAL_GAIN <= self._rest_rose < c.GAIN
        else:
            looks_over = 0 < self.allowance < fsum(change.drop for change in self.counts.even.values())
            is_open = self.total > (c.DOUBT_OVER_ALLOWANCE if looks_over else c.TOTAL_DOUBT)
        if not is_open:
            return 0
        changes = self.counts.even.values()
        before = median_high(change.before.scored for change in changes)
        after = median_high(change.after.scored for change in changes)
        return min(_grown(after), _useful(before, *c.USEFUL_FOR_SUITE))

    def wanted(self, shards: int = 1) -> dict[str, int]:
        """For each task that needs more, how many scored attempts it should have after the next round.

        A shard cannot see the total, and seeks the evidence that a task needs in the whole suite.
        """
        whole = self.counts.whole
        stricter = replace(self, bar=self.bar * c.CONFIRMATION * shards)
        wanted = dict.fromkeys(whole, stricter._next_depth() if shards == 1 else 0)
        for key in stricter._open_tasks():
            before, after = whole[key]
            most = _useful(before.scored, *c.USEFUL_FOR_TASK)
            wanted[key] = max(wanted[key], min(_grown(after.scored), most))
        return {key: depth for key, depth in wanted.items() if depth > whole[key].after.scored}


@lru_cache(maxsize=1024)
def _extended(change: Change, before_as_planned: Tally, extra: int) -> Sample:
    """The sample that a task would have after `extra` more attempts at its present pass rate."""
    scored = change.after.scored + extra
    passes = round(change.after.rate * scored)
    return Sample(change.before, [True] * passes + [False] * (scored - passes), scored, before_as_planned)


def _grown(attempts: int) -> int:
    """How many attempts there should be after one more round."""
    return attempts + max(1, int(attempts * c.GROWTH))


def _useful(baseline_attempts: int, least: int, times: int) -> int:
    """The number of attempts past which the remaining doubt is the baseline's."""
    return max(least, times * baseline_attempts)
