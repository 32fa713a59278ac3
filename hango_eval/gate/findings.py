"""What the gate found, as data. `report/wording.py` has the sentence for each class here."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from typing import ClassVar, Literal

from hango_eval.records.results import Acceptance, Drift, EarlierOutcome, Shard
from hango_eval.stats.counts import Change, Tally
from hango_eval.stats.total import Trend

Outcome = Literal["pass", "fail", "inconclusive", "no-baseline"]

TaskChanges = Mapping[str, Change]
"""Pass counts before and after, by task id, with the clearest change first."""


@dataclass
class Finding:
    """One fact about a run. The rules make findings, the verdict ranks them, and the report words them."""

    _: KW_ONLY
    outcome: Outcome | None = None
    """What this finding alone would make the verdict. None for one that only informs."""
    blamed: tuple[str, ...] = ()
    """Ids of the tasks that it fails the gate on."""
    in_headline: ClassVar[bool] = False
    """Whether the first line of a report would mislead without it."""


@dataclass
class Errors(Finding):
    """Attempts that could not be scored."""

    count: int
    attempts: int
    commonest_reason: str | None


UnfitReason = Literal[
    "incomplete",
    "no_tasks",
    "one_shard",
    "nothing_shared",
    "nothing_passed",
    "unscored",  # Some tasks have no scored attempt.
    "too_many_errors",  # In the run as a whole.
    "persistent_errors",  # In some tasks, though their errors were retried.
    "unexplained_errors",  # They may be the agent's own, and as failures they would keep it from passing.
    "always_crashes",
    "checks_skipped",  # Attempts pass only because checks that applied on the baseline no longer do.
    "collapsed",  # So has the baseline branch, and a run that is as bad says nothing about the change.
    "low_baseline",  # Nothing says whether the baseline's pass rate is the suite's own or an outage's.
]


@dataclass
class Unfit(Finding):
    """A run cannot be judged, or serve as a baseline. The fields that its reason has no use for are empty."""

    reason: UnfitReason
    _: KW_ONLY
    outcome: Outcome | None = "inconclusive"
    in_baseline: bool = False
    task_ids: tuple[str, ...] = ()
    errors: Errors | None = None
    cause: str | None = None
    """What stopped the run, or what the agent crashed with."""
    checks: tuple[str, ...] = ()
    shard: Shard | None = None
    drift: Drift | None = None
    pass_rate: float = 0


# The rules that read the figures as they are.


@dataclass
class NoBaseline(Finding):
    """There is no baseline, so the run only has a pass rate of its own."""

    pass_rate: Fraction | None
    """None for a shard with no tasks."""


@dataclass
class PassRate(Finding):
    """The overall rate on both sides, against the points by which it may fall."""

    before: Fraction
    after: Fraction
    allowance: Fraction
    trend: Trend

    @property
    def exceeds_allowance(self) -> bool:
        return (self.before - self.after) * 100 > self.allowance


@dataclass
class TasksNowFailing(Finding):
    """Tasks that mostly passed on the baseline and no longer do."""

    tasks: TaskChanges


@dataclass
class NothingToCompare(Finding):
    """Every task that both sides have is accepted or quarantined."""


@dataclass
class AllReplayed(Finding):
    """Replay showed every task to be unchanged."""

    tasks: int


@dataclass
class CriticalFailure(Finding):
    """Critical tasks that failed at least one attempt."""

    tasks: Mapping[str, Tally]


@dataclass
class NeedsAcceptance(Finding):
    """Critical tasks were edited, removed or unmarked; or passing ones were removed or quarantined."""

    task_ids: tuple[str, ...]
    critical: bool


@dataclass
class ScoreFloor(Finding):
    """The suite's mean score, against the least that `fail_under` allows."""

    score: Fraction
    floor: Fraction


@dataclass
class CostRise(Finding):
    """Costs are in micro-cents, for one average attempt at each shared task."""

    before: Fraction
    after: Fraction
    allowed_percent: Fraction
    is_lower_bound: bool


@dataclass
class CostUnknown(Finding):
    """There is a limit on cost, but these tasks have attempts that did not report theirs."""

    task_ids: tuple[str, ...]
    in_baseline: bool = False


# How the suite, or the way it is measured, differs from the baseline's.


SuiteChangeKind = Literal[
    "removed",  # Deleted, or quarantined.
    "loosened",  # A check that could fail the task on the baseline is gone, or was changed.
    "edited",  # In any other way.
    "new_failing",
    "not_compared",  # Run, but without a rate on both sides.
    "not_selected",  # The baseline has them, and so has the suite.
    "accepted",
]


@dataclass
class SuiteChange(Finding):
    """Tasks that differ from the baseline's in one way, which the pass rate does not show."""

    in_headline = True
    kind: SuiteChangeKind
    task_ids: tuple[str, ...]
    acceptance: Acceptance | None = None


@dataclass
class TasksRenamed(Finding):
    """Tasks that are compared under a new id. `new_ids` is keyed by the old one."""

    new_ids: Mapping[str, str]


@dataclass
class SetupChanged(Finding):
    """The time limit or the simulated user's model differs. Each pair is the baseline's, then the run's."""

    timeouts: tuple[float, float] | None
    users: tuple[str, str] | None = None


# What the statistical tests say.


@dataclass
class Regression(Finding):
    """A significant drop that fails the gate. With no `tasks` it is spread across the suite."""

    in_headline = True
    overall: PassRate
    tasks: TaskChanges


@dataclass
class Significance(Finding):
    """Whether the drop in these tasks, or without any the overall drop, is statistically significant."""

    significant: bool
    confidence: Fraction
    task_ids: tuple[str, ...] = ()


@dataclass
class ClearestTasks(Finding):
    """Where a broad decline is significant task by task."""

    in_headline = True
    task_ids: tuple[str, ...]


@dataclass
class ToleratedDrop(Finding):
    """A significant drop that no rule fails on."""

    in_headline = True
    tasks: TaskChanges


@dataclass
class Undecided(Finding):
    """A drop that is neither confirmed nor ruled out: in these tasks, or without any overall."""

    overall: PassRate
    tasks: TaskChanges
    confidence: Fraction


@dataclass
class MoreAttemptsNeeded(Finding):
    """About how many more attempts at each task would decide the run."""

    per_task: int
    in_baseline: bool = False
    """The baseline is too shallow for any number here to help, and needs this many in all."""


@dataclass
class StillInDoubt(Finding):
    """Tasks that the gate would have given more attempts, had there been any to give."""

    tasks: TaskChanges


@dataclass
class ShallowBaseline(Finding):
    """How many tasks have too few attempts on the baseline to show a halved pass rate."""

    tasks: int
    depth_needed: int


@dataclass
class Rerun(Finding):
    """An earlier run of the same behaviour ended otherwise, or should exist and was not found."""

    in_headline = True
    earlier: EarlierOutcome


@dataclass
class Drifted(Finding):
    """The baseline branch's pass rate has fallen below its own earlier level."""

    drift: Drift
