"""What the gate found, as data. `report/wording.py` has the sentence for each class here."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from typing import ClassVar, Literal, Self, dataclass_transform

from hango_eval.records.results import Drift
from hango_eval.stats.counts import Change, Tally
from hango_eval.stats.total import Trend

Outcome = Literal["pass", "fail", "inconclusive", "no-baseline"]

TaskChanges = Mapping[str, Change]
"""Pass counts before and after, by task id, with the clearest change first."""


@dataclass_transform()
class _Data:
    """Each subclass becomes a dataclass when it is first used. A run uses few, and all would take 30 ms."""

    def __new__(cls, *_: object, **__: object) -> Self:
        for each in reversed(cls.__mro__[: cls.__mro__.index(_Data)]):
            if "__dataclass_fields__" not in vars(each):
                dataclass(eq=False, repr=False)(each)
        return super().__new__(cls)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"


class Finding(_Data):
    _: KW_ONLY
    outcome: Outcome | None = None
    """What this finding alone would make the verdict. None for one that only informs."""
    blamed: tuple[str, ...] = ()
    """Ids of the tasks that it fails the gate on."""
    in_headline: ClassVar[bool] = False
    """Whether the first line of a report would mislead without it."""


class Errors(Finding):
    """Attempts that could not be scored."""

    count: int
    attempts: int
    commonest_reason: str | None


# Why a run cannot be judged, or serve as a baseline.


class Unfit(Finding):
    _: KW_ONLY
    outcome: Outcome | None = "inconclusive"
    in_baseline: bool = False


class Incomplete(Unfit):
    stop_reason: str | None


class NoTasks(Unfit):
    pass


class Unscored(Unfit):
    """Tasks with no scored attempt. Without `errors`, they never ran."""

    task_ids: tuple[str, ...]
    errors: Errors | None


class TooManyErrors(Unfit):
    errors: Errors


class KeepsErring(Unfit):
    task_ids: tuple[str, ...]
    errors: Errors


class AlwaysCrashes(Unfit):
    cause: str | None


class ChecksSkipped(Unfit):
    """Attempts pass only because checks that applied on the baseline no longer do."""

    checks: Mapping[str, tuple[str, ...]]
    """Their names, by task id."""


class Collapsed(Unfit):
    """The baseline branch has collapsed, so a run that is as bad says nothing about the change."""

    drift: Drift


class LowBaseline(Unfit):
    """Nothing says whether the baseline's pass rate is the suite's level or an outage's."""

    pass_rate: float


class NothingPassed(Unfit):
    pass


class NothingShared(Unfit):
    pass


class OneShard(Unfit):
    index: int
    count: int


class PartOfSuite(Unfit):
    left_out: int


# The rules that read the figures as they are.


class NoBaseline(Finding):
    pass_rate: Fraction | None
    """None for a shard with no tasks."""


class PassRate(Finding):
    """The overall rate on both sides, against the points by which it may fall."""

    before: Fraction
    after: Fraction
    allowance: Fraction
    trend: Trend

    @property
    def exceeds_allowance(self) -> bool:
        return (self.before - self.after) * 100 > self.allowance


class TasksNowFailing(Finding):
    tasks: TaskChanges


class NothingToCompare(Finding):
    """Every task that both sides have is accepted or quarantined."""


class AllReplayed(Finding):
    tasks: int


class CriticalFailure(Finding):
    tasks: Mapping[str, Tally]


class NeedsAcceptance(Finding):
    """Critical tasks were edited, removed or unmarked; or passing ones were removed or quarantined."""

    task_ids: tuple[str, ...]
    critical: bool


class ScoreFloor(Finding):
    score: Fraction
    floor: Fraction


class CostRise(Finding):
    """Costs are in micro-cents, for one average attempt at each shared task."""

    before: Fraction
    after: Fraction
    allowed_percent: Fraction
    is_lower_bound: bool


class CostUnknown(Finding):
    task_ids: tuple[str, ...]
    in_baseline: bool = False


# How the suite, or the way it is measured, differs from the baseline's.


class SuiteChange(Finding):
    in_headline = True
    task_ids: tuple[str, ...]


class TasksRemoved(SuiteChange):
    """Deleted, or quarantined."""


class TasksEdited(SuiteChange):
    pass


class NewTasksFailing(SuiteChange):
    pass


class NotCompared(SuiteChange):
    """Run, but without a rate on both sides."""


class NotSelected(SuiteChange):
    """The baseline has them, and so has the suite."""


class Accepted(SuiteChange):
    reason: str
    all: bool


class TasksRenamed(Finding):
    new_ids: Mapping[str, str]


class SetupChanged(Finding):
    """Each is the baseline's and the run's, where they differ."""

    judges: tuple[str, str] | None
    timeouts: tuple[float, float] | None
    users: tuple[str, str] | None = None


# What the statistical tests say.


class Regression(Finding):
    """A significant drop that fails the gate. With no `tasks` it is spread across the suite."""

    in_headline = True
    overall: PassRate
    tasks: TaskChanges


class Significance(Finding):
    """Whether the drop in these tasks, or without any the overall drop, is statistically significant."""

    significant: bool
    confidence: Fraction
    task_ids: tuple[str, ...] = ()


class ClearestTasks(Finding):
    """Where a broad decline is significant task by task."""

    in_headline = True
    task_ids: tuple[str, ...]


class ToleratedDrop(Finding):
    """A significant drop that no rule fails on."""

    in_headline = True
    tasks: TaskChanges


class Undecided(Finding):
    """A drop that is neither confirmed nor ruled out: in these tasks, or without any overall."""

    overall: PassRate
    tasks: TaskChanges
    confidence: Fraction


class MoreAttemptsNeeded(Finding):
    per_task: int
    in_baseline: bool = False
    """The baseline is too shallow for any number here to help, and needs this many in all."""


class StillInDoubt(Finding):
    """Tasks that the gate would have given more attempts, had there been any to give."""

    tasks: TaskChanges


class ShallowBaseline(Finding):
    tasks: int
    depth_needed: int


class Drifted(Finding):
    drift: Drift
