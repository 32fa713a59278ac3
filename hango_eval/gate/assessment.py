"""What the counts establish, and what they leave open. The policy and the verdict both read this.

Nothing here depends on the confidence level, which only sets how much evidence is enough. So a higher
level never fails what a lower one passes.
"""

from collections.abc import Collection
from dataclasses import dataclass
from fractions import Fraction

from hango_eval.gate.counts import Change, Counts
from hango_eval.gate.evidence import strongest_group, task_evidence, total_evidence
from hango_eval.settings import Rules

LEANING = 2.0
"""Evidence from which an undecided run is not green."""

_TASK_CLEARANCE = 0.033
_TOTAL_CLEARANCE = 0.1
_MOST_CLEARANCE = 1.5
_EVIDENT_RISE = 5.0
_LOWEST_RATE_FOLLOWED = 0.25
_BROKEN_SHARE = 0.2


@dataclass(frozen=True)
class Assessment:
    tasks: dict[str, float]
    """Each task's own evidence of a drop."""
    broad: float
    """That the overall pass rate fell by more than is allowed."""
    local: float
    """That a few tasks alone took it that far."""
    flip: float
    """With `fail_on_task_regression`: that a task which went from passing to failing really fell."""
    open_tasks: list[str]
    """Where more attempts could change the verdict."""
    broad_is_open: bool
    broken: list[str]
    """Open tasks that passed on the baseline and now hardly ever do."""

    @property
    def evidence(self) -> float:
        return max(self.broad, self.local, self.flip)

    @property
    def is_open(self) -> bool:
        return self.broad_is_open or bool(self.open_tasks)

    @property
    def leans_to_a_drop(self) -> bool:
        return self.evidence >= LEANING or bool(self.broken)

    def establishes(self, confidence: Fraction) -> bool:
        return self.evidence >= needed(confidence)


def needed(confidence: Fraction) -> float:
    return float(1 / (1 - confidence))


def _clears(evidence: float, attempts: int, clearance: float) -> bool:
    """The bar eases with every attempt, so that a shaky task is not chased for ever."""
    return evidence <= min(attempts * clearance, _MOST_CLEARANCE)


def is_in_doubt(change: Change) -> bool:
    if change.before.rate < _LOWEST_RATE_FOLLOWED:
        return task_evidence(change) >= _EVIDENT_RISE**2
    return not _clears(task_evidence(change), change.after.scored, _TASK_CLEARANCE)


def _looks_broken(change: Change) -> bool:
    return change.before.passing and change.after.rate <= _BROKEN_SHARE * change.before.rate


def _risen(counts: Counts, fallen: Collection[str]) -> list[str]:
    """Tasks whose gains are evident, and so may make up for the fallen ones."""
    rest = [task_id for task_id in counts.whole if task_id not in fallen]
    risen = [
        task_id
        for task_id in rest
        if (change := counts.whole[task_id]).drop < 0
        and task_evidence(change.inverse) >= _EVIDENT_RISE * len(counts.whole)
    ]
    others = set(rest).difference(risen)
    together = total_evidence(counts.even[task_id].inverse for task_id in rest if task_id in others)
    return rest if together >= _EVIDENT_RISE**2 else risen


def _local(counts: Counts, evidence: dict[str, float], allowance: float) -> tuple[float, set[str], set[str]]:
    """The evidence that a few tasks used up the allowance; the tasks to go on with; the broken ones."""
    changes = counts.whole
    doubted = {task_id for task_id, change in changes.items() if is_in_doubt(change)}
    strength, group = strongest_group({key: evidence[key] for key in changes if key in doubted}, len(changes))
    fallen = {key for key in doubted if evidence[key] >= len(changes)}.union(group if strength >= 1 else ())
    risen = _risen(counts, fallen) if doubted else []
    broken = {task_id for task_id in doubted if _looks_broken(changes[task_id])}
    if sum(changes[task_id].drop for task_id in sorted(broken)) <= allowance + len(risen):
        broken = set()
    if not allowance and not risen:
        return strength, doubted, broken
    gain = -sum(changes[task_id].drop for task_id in risen)
    if sum(changes[task_id].before.rate for task_id in sorted(doubted)) <= allowance + gain:
        return 0, set(), set()
    if not fallen:
        return 0, doubted, broken
    moved = sorted(fallen.union(risen))
    size = total_evidence((changes[task_id] for task_id in moved), allowance, known_to_differ=True)
    settled = _clears(size, min(changes[task_id].after.scored for task_id in moved), _TOTAL_CLEARANCE)
    return min(strength, size), (doubted - fallen) | broken if settled else doubted.union(moved), broken


def assess(counts: Counts, rules: Rules) -> Assessment:
    changes = counts.whole
    allowance = float(rules.max_regression * len(changes) / 100)
    evidence = {task_id: task_evidence(change) for task_id, change in changes.items()}
    local, open_tasks, broken = _local(counts, evidence, allowance)
    flip = 0.0
    if rules.fail_on_task_regression:
        watched = [key for key, change in changes.items() if change.before.passing and is_in_doubt(change)]
        flip, _ = strongest_group(
            {key: evidence[key] for key in watched if changes[key].flipped}, len(changes)
        )
        open_tasks.update(watched)
        broken.update(task_id for task_id in watched if _looks_broken(changes[task_id]))
    broad = total_evidence(counts.even.values(), allowance)
    # Rounding keeps drops that cancel out from adding up to a hair above zero.
    drop = round(sum(change.drop for change in counts.even.values()), 9)
    broad_is_open = drop > allowance / 2 and not _clears(broad, counts.depth, _TOTAL_CLEARANCE)
    return Assessment(evidence, broad, local, flip, sorted(open_tasks), broad_is_open, sorted(broken))
