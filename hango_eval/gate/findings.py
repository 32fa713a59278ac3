"""What the gate found, as data. `report/wording.py` has the sentence for each class here."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar, Literal

from hango_eval.records.results import Drift
from hango_eval.stats.counts import Change, Tally
from hango_eval.stats.total import Trend

Outcome = Literal["pass", "fail", "inconclusive", "no-baseline"]

TaskChanges = Mapping[str, Change]
"""Pass counts before and after, by task id, with the clearest change first."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    outcome: Outcome | None = None
    """What this finding alone would make the verdict. None for one that only informs."""
    blamed: tuple[str, ...] = ()
    """Ids of the tasks that it fails the gate on."""
    in_headline: ClassVar[bool] = False
    """Whether the first line of a report would mislead without it."""


@dataclass(frozen=True)
class Errors(Finding):
    """Attempts that could not be scored."""

    count: int
    attempts: int
    commonest_reason: str | None


# Why a run cannot be judged, or serve as a baseline.


@dataclass(frozen=True, kw_only=True)
class Unfit(Finding):
    outcome: Outcome | None = "inconclusive"
    in_baseline: bool = False


@dataclass(frozen=True)
class Incomplete(Unfit):
    stop_reason: str | None


@dataclass(frozen=True)
class NoTasks(Unfit):
    pass


@dataclass(frozen=True)
class Unscored(Unfit):
    """Tasks with no scored attempt. Without `errors`, they never ran."""

    task_ids: tuple[str, ...]
    errors: Errors | None


@dataclass(frozen=True)
class TooManyErrors(Unfit):
    errors: Errors


@dataclass(frozen=True)
class KeepsErring(Unfit):
    task_ids: tuple[str, ...]
    errors: Errors


@dataclass(frozen=True)
class AlwaysCrashes(Unfit):
    cause: str | None


@dataclass(frozen=True)
class ChecksSkipped(Unfit):
    """Attempts pass only because checks that applied on the baseline no longer do."""

    checks: Mapping[str, tuple[str, ...]]
    """Their names, by task id."""


@dataclass(frozen=True)
class Collapsed(Unfit):
    """The baseline branch has collapsed, so a run that is as bad says nothing about the change."""

    drift: Drift


@dataclass(frozen=True)
class NothingPassed(Unfit):
    pass


@dataclass(frozen=True)
class NothingShared(Unfit):
    pass


@dataclass(frozen=True)
class OneShard(Unfit):
    index: int
    count: int


@dataclass(frozen=True)
class PartOfSuite(Unfit):
    left_out: int


# The rules that read the figures as they are.


@dataclass(frozen=True)
class NoBaseline(Finding):
    pass_rate: Fraction | None
    """None for a shard with no tasks."""


@dataclass(frozen=True)
class PassRate(Finding):
    """The overall rate on both sides, against the points by which it may fall."""

    before: Fraction
    after: Fraction
    allowance: Fraction
    trend: Trend
    margin: float
    """Half the width of the 95% interval of the move."""

    @property
    def exceeds_allowance(self) -> bool:
        return (self.before - self.after) * 100 > self.allowance


@dataclass(frozen=True)
class TasksNowFailing(Finding):
    tasks: TaskChanges


@dataclass(frozen=True)
class NothingToCompare(Finding):
    """Every task that both sides have is accepted or quarantined."""


@dataclass(frozen=True)
class AllReplayed(Finding):
    tasks: int


@dataclass(frozen=True)
class CriticalFailure(Finding):
    tasks: Mapping[str, Tally]


@dataclass(frozen=True)
class NeedsAcceptance(Finding):
    """Critical tasks were edited, removed or unmarked; or passing ones were removed or quarantined."""

    task_ids: tuple[str, ...]
    critical: bool


@dataclass(frozen=True)
class ScoreFloor(Finding):
    score: Fraction
    floor: Fraction


@dataclass(frozen=True)
class CostRise(Finding):
    """Costs are in micro-cents, for one average attempt at each shared task."""

    before: Fraction
    after: Fraction
    allowed_percent: Fraction
    is_lower_bound: bool


@dataclass(frozen=True)
class CostUnknown(Finding):
    task_ids: tuple[str, ...]
    in_baseline: bool = False


# How the suite, or the way it is measured, differs from the baseline's.


@dataclass(frozen=True)
class SuiteChange(Finding):
    in_headline = True
    task_ids: tuple[str, ...]


@dataclass(frozen=True)
class TasksRemoved(SuiteChange):
    """Deleted, or quarantined."""


@dataclass(frozen=True)
class TasksEdited(SuiteChange):
    pass


@dataclass(frozen=True)
class NewTasksFailing(SuiteChange):
    pass


@dataclass(frozen=True)
class NotCompared(SuiteChange):
    """Run, but without a rate on both sides."""


@dataclass(frozen=True)
class Accepted(SuiteChange):
    reason: str
    all: bool


@dataclass(frozen=True)
class TasksRenamed(Finding):
    new_ids: Mapping[str, str]


@dataclass(frozen=True)
class SetupChanged(Finding):
    """Each is the baseline's and the run's, where they differ."""

    judges: tuple[str, str] | None
    timeouts: tuple[float, float] | None
    users: tuple[str, str] | None = None


# What the statistical tests say.


@dataclass(frozen=True)
class Regression(Finding):
    """A significant drop that fails the gate. With no `tasks` it is spread across the suite."""

    in_headline = True
    overall: PassRate
    tasks: TaskChanges


@dataclass(frozen=True)
class Significance(Finding):
    """Whether the drop in these tasks, or without any the overall drop, is statistically significant."""

    significant: bool
    confidence: Fraction
    task_ids: tuple[str, ...] = ()


@dataclass(frozen=True)
class ClearestTasks(Finding):
    """Where a broad decline is significant task by task."""

    in_headline = True
    task_ids: tuple[str, ...]


@dataclass(frozen=True)
class ToleratedDrop(Finding):
    """A significant drop that no rule fails on."""

    in_headline = True
    tasks: TaskChanges


@dataclass(frozen=True)
class Undecided(Finding):
    """A drop that is neither confirmed nor ruled out: in these tasks, or without any overall."""

    overall: PassRate
    tasks: TaskChanges
    confidence: Fraction


@dataclass(frozen=True)
class MoreAttemptsNeeded(Finding):
    per_task: int
    in_baseline: bool = False
    """The baseline is too shallow for any number here to help, and needs this many in all."""


@dataclass(frozen=True)
class StillInDoubt(Finding):
    """Tasks that the gate would have given more attempts, had there been any to give."""

    tasks: int


@dataclass(frozen=True)
class ShallowBaseline(Finding):
    tasks: int
    depth_needed: int


@dataclass(frozen=True)
class Drifted(Finding):
    drift: Drift
