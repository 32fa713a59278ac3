"""The results file.

The file is uploaded, so it holds no conversation beyond the answer and tool names. Totals are never
stored. A key that is added to a released format is declared with `optional`.
"""

import functools
import operator
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    model_validator,
)
from pydantic.dataclasses import dataclass

from hango_eval._util.text import composed
from hango_eval.errors import Owner
from hango_eval.records.base import FINITE
from hango_eval.records.base import Amount as Amount
from hango_eval.records.base import Record as Record
from hango_eval.records.base import optional as optional
from hango_eval.records.replay import Difference as Difference
from hango_eval.records.replay import TaskReplay as TaskReplay

FORMAT_VERSION = 1

Status = Literal["passed", "failed", "error"]
Origin = Literal["live", "replayed", "reused"]
EarlierOutcome = Literal["pass", "fail", "inconclusive", "lost"]
Score = Annotated[float, Field(ge=0, le=1)]
TaskId = Annotated[str, AfterValidator(composed)]


# A run has many thousands of the next two, so they are dataclasses with slots, which are smaller than models.
# Their schemas are built at once, or every model that holds them would build them again.


@dataclass(config=FINITE, frozen=True, slots=True, kw_only=True)
class CheckResult:
    """What one check made of one attempt."""

    kind: str
    score: Score | None
    """None when the check did not apply, or could not be judged."""
    reason: str | None = None
    name: str | None = None
    """Distinct within the task and stable across runs: the kind, with a suffix if the kind repeats."""
    min_score: Score = optional(1.0)
    gate: bool = optional(True)
    """False for a check that only informs."""

    @property
    def title(self) -> str:
        """A file from elsewhere may give it no name."""
        return self.name or self.kind

    @property
    def failed(self) -> bool:
        """Whether it fails its attempt."""
        return self.gate and self.score is not None and self.score < self.min_score


check_result = functools.lru_cache(maxsize=1024)(CheckResult)
"""Most attempts' checks end alike, so equal results share one object to save memory."""


@dataclass(config=FINITE, slots=True, kw_only=True)
class Attempt:
    """One try at a task. What is unknown is None, never 0."""

    status: Status
    score: Score | None = None
    reason: str | None = None
    """Why it failed or erred apart from its checks: a run state, `timeout`, or the error."""
    owner: Owner | None = optional()
    """Whose fault the error is. A failure is always the agent's."""
    exception: str | None = optional()
    """What a failed run crashed with, as `Type: message`; for a private task, only the type."""
    checks: list[CheckResult] = Field(default_factory=list)
    run_id: str | None = None
    trace_id: str | None = None
    turns: Amount | None = None
    tokens: Amount | None = None
    cost_micro_cents: Amount | None = None
    duration_ms: Amount | None = None
    final_text: str | None = None
    tools: list[str] | None = None
    """Names of the tools called, in order."""
    judge_tokens: Amount | None = None
    user_tokens: Amount | None = optional()
    started_at: str | None = None
    """In ISO 8601. Exports date the attempt by it."""
    id: str | None = None
    """Random. It ties the attempt to its conversation in the local logs."""
    replayed: bool = optional(False)
    """Its model calls were answered from the baseline's recording, so it is no new evidence."""
    reused: bool = optional(False)
    """An earlier run of this change paid for it. It is evidence, as a live attempt is."""
    offered_tools: dict[str, str] | None = optional()
    """The tools that the model was offered, each with a digest of its definition. None if that was not seen.
    In the file, an attempt omits it when an earlier attempt of its task has the same."""
    tools_unmatched: bool = optional(False)
    """Its HTTP target's `tool_calls` path matched nothing, so `tools` is empty only if that path is right."""
    failed_step: Amount | None = optional()
    """The step at which a check first failed, counted from 1, if that was not the last one."""
    failed_step_text: str | None = optional()
    """That step's answer."""
    unmatched_stubs: list[str] | None = optional()
    """The tools with a call that fitted none of their stubs, and so got an error."""

    @property
    def origin(self) -> Origin:
        """Where it came from. Only a live attempt was paid for by this run."""
        if self.replayed:
            return "replayed"
        return "reused" if self.reused else "live"

    @origin.setter
    def origin(self, origin: Origin) -> None:
        self.replayed = origin == "replayed"
        self.reused = origin == "reused"


def _read_counts(value: Any) -> tuple[int, int]:
    match = re.fullmatch("([0-9]{1,9})/([0-9]{1,9})", str(value))
    if not match or int(match[1]) > int(match[2]):
        raise ValueError("should be passes and attempts, such as 5/6")
    return int(match[1]), int(match[2])


def _read_runs(value: Any) -> dict[int, tuple[int, int]]:
    if not re.fullmatch("([0-9]{1,9}:[0-9]{1,5}/[1-9][0-9]{0,4}( |$)){1,100}", str(value)):
        raise ValueError("should be runs with their passes and attempts, such as '1:6/6 2:5/6'")
    entries = (entry.split(":") for entry in value.split())
    return dict(sorted((int(run), _read_counts(counts)) for run, counts in entries))


def _written_runs(runs: dict[int, tuple[int, int]]) -> str:
    return " ".join(f"{run}:{passes}/{scored}" for run, (passes, scored) in runs.items())


PassCounts = Annotated[
    tuple[int, int], BeforeValidator(_read_counts), PlainSerializer(lambda counts: f"{counts[0]}/{counts[1]}")
]


CountsByRun = Annotated[
    dict[int, tuple[int, int]], BeforeValidator(_read_runs), PlainSerializer(_written_runs)
]


class TaskHistory(Record):
    """A task's passes and scored attempts on the baseline branch, stored as short texts."""

    runs: CountsByRun
    """The planned attempts, by the number of the run."""
    follow_ups: CountsByRun = optional({})
    """The attempts that were added to a run because of how its planned ones went."""
    earlier: PassCounts = optional((0, 0))
    """The sum of older runs, which drift is measured against."""
    pool: PassCounts
    """What the next change is compared with."""
    planned_pool: PassCounts | None = optional()
    """The pool without its follow-ups, if it has any. Totals are taken from this."""


_is_replayed = operator.attrgetter("replayed")


class TaskResult(Record):
    """One task in a results file: what identifies it, and its attempts."""

    id: TaskId
    model: str | None = None
    attempts: list[Attempt]
    file: str | None = None
    """The task's file, relative to the working directory of the run."""
    folder: str = optional("")
    """Below the tasks folder."""
    tags: tuple[str, ...] = optional(())
    private: bool = False
    fingerprint: str | None = None
    """Changes when the inputs or the checks do."""
    logic_fingerprint: str | None = optional()
    """For a task with Python: like `fingerprint`, but blind to comments and to code that it never runs."""
    check_digests: tuple[str, ...] = optional(())
    """A short digest of each check that can fail it. They tell a check that was added from one replaced."""
    agent_fingerprint: str | None = None
    """Changes when the task's `agent` or target does."""
    critical: bool = optional(False)
    gate: bool = optional(True)
    repeat: int | None = optional()
    planned: Annotated[int, Field(ge=1)] | None = optional()
    """In a gated run, how many scored attempts were decided on beforehand. Any others are follow-ups."""
    settled_after: Amount | None = optional()
    """How many of its attempts the verdict reads. Any later ones were made only to confirm a fix."""
    history: TaskHistory | None = optional()
    replay: TaskReplay | None = optional()
    cleared_by: str | None = optional()
    """The digest of the recording that its replayed attempts repeated."""
    regraded: bool = optional(False)
    """Only its checks were edited, so recorded attempts were graded again. A new judge check was paid for."""

    @property
    def cleared(self) -> bool:
        """Replay showed that the change does not reach this task."""
        return any(map(_is_replayed, self.attempts))

    def add_attempts(self, attempts: Iterable[Attempt]) -> None:
        """Add attempts that another process made: a stopped run, a shard or an earlier run of the change.

        One attempt can arrive by more than one of those ways, and counts once, as it came last.
        """
        added = list(attempts)
        ids = {attempt.id for attempt in added if attempt.id}
        self.attempts = [attempt for attempt in self.attempts if attempt.id not in ids] + added

    def is_edit_of(self, other: "TaskResult") -> bool:
        """Whether its inputs or checks are known to differ from the other's."""
        if self.logic_fingerprint and self.logic_fingerprint == other.logic_fingerprint:
            return False
        return bool(self.fingerprint and other.fingerprint and self.fingerprint != other.fingerprint)

    @property
    def judged(self) -> bool:
        return any(check.kind == "judge" for attempt in self.attempts for check in attempt.checks)

    @property
    def scored(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.status != "error"]

    @property
    def passes(self) -> int:
        return sum(attempt.status == "passed" for attempt in self.attempts)


class Shard(Record):
    """Which part of a split run these results are."""

    index: int = Field(ge=1)
    count: int = Field(ge=1, le=9999)
    plan: str
    """A digest of the whole split. Parts of one run agree on it."""


class Acceptance(Record):
    """Says that a change lowers or removes these tasks on purpose."""

    id: str
    reason: str
    tasks: list[TaskId]
    all: bool = optional(False)
    """It also makes the next recording the branch's new level."""


class StoredRules(Record):
    """The rules that a run was gated by. Without `confidence` it was the exact rule."""

    max_regression: float = Field(0, ge=0, le=100)
    fail_on_task_regression: bool = optional(False)
    fail_on_drift: bool = optional(False)
    fail_under: Score | None = optional()
    max_cost_increase: Annotated[float, Field(ge=0)] | None = optional()
    confidence: Annotated[float, Field(ge=0.5, lt=1)] | None = None


class RunPoint(Record):
    """One recorded run of the baseline branch."""

    number: int
    commit: str | None = None
    created_at: str | None = None
    pass_rate: Score
    attempts: Amount
    """Live, scored ones."""


class Drift(Record):
    """The branch's pass rate is significantly below its own earlier level."""

    before: Score
    after: Score
    last_good: str | None = None
    first_bad: str | None = None
    """The fall began after the first of these commits, and no later than the second."""
    collapse: bool = optional(False)
    since: int
    """The number of the first run that does not count towards the earlier level."""


class History(Record):
    """The baseline branch's recent runs, which each recording run copies and extends."""

    runs: list[RunPoint] = Field(min_length=1)
    """Oldest first, up to the run that holds it."""
    drift: Drift | None = optional()
    spent: list[str] = optional([])
    """The id of each acceptance that an earlier run has seen. It stays spent when its file is deleted."""
    level_accepted: bool = optional(False)
    """Whether one of those was `accept --all`, which says that a low pass rate is no outage."""


class OtherCalls(Record):
    """Live model calls made outside the agent's steps: at import, or in `setup`, `teardown` and checks."""

    count: Amount
    tokens: Amount | None = None
    cost_micro_cents: Amount | None = None

    def __add__(self, other: "OtherCalls") -> "OtherCalls":
        return OtherCalls(
            count=self.count + other.count,
            tokens=_sum_if_known(self.tokens, other.tokens),
            cost_micro_cents=_sum_if_known(self.cost_micro_cents, other.cost_micro_cents),
        )


def _sum_if_known(first: int | None, second: int | None) -> int | None:
    return None if first is None or second is None else first + second


class Results(Record):
    """One run, as its results file stores it. The runner fills it in, and the gate and reports read it."""

    format_version: int = Field(ge=1, le=FORMAT_VERSION, strict=True)
    label: str
    git_commit: str | None = None
    tasks: list[TaskResult]
    created_at: str | None = None
    """When the run started, in ISO 8601 with microseconds. With the label, it identifies the run."""
    complete: bool = True
    stop_reason: str | None = None
    """Why an incomplete run stopped."""
    unselected: list[TaskId] = Field(default=[])
    """Tasks in the suite that this run left out."""
    shard: Shard | None = None
    judge_model: str | None = None
    user_model: str | None = optional()
    """The model that played the simulated users."""
    timeout: float | None = optional()
    """The seconds that the agent had for an attempt."""
    rules: StoredRules | None = optional()
    acceptances: list[Acceptance] = optional([])
    """All that were in the tasks folder. Those that the baseline lists too are spent."""
    history: History | None = optional()
    """Only a recording run has one."""
    carried: list[TaskResult] = optional([])
    """The baseline's results for the tasks that a recording run left out."""
    replay_ignore: list[str] = optional([])
    """The patterns that were masked before requests were compared."""
    other_calls: OtherCalls | None = optional()
    checkout: str | None = optional()
    """A digest of the commit and its uncommitted edits. None without git."""
    ci_job: str | None = optional()
    """The id of the CI job that made it."""
    earlier_outcome: EarlierOutcome | None = optional()
    """The verdict of the run that this one repeats. It is `lost` if a re-run could not find that run."""

    @model_validator(mode="after")
    def _ids_are_distinct(self) -> Self:
        seen = set()
        for task in self.tasks:
            if task.id in seen:
                raise ValueError(f"the task {task.id!r} appears twice")
            seen.add(task.id)
        return self

    @property
    def known_tasks(self) -> list[TaskResult]:
        """All that it can be a baseline for."""
        return [*self.carried, *self.tasks]

    @property
    def has_recording(self) -> bool:
        """Whether the run wrote one, as any with `--replay` does."""
        return any(task.replay for task in self.tasks)

    def attempts(self) -> Iterator[Attempt]:
        return (attempt for task in self.tasks for attempt in task.attempts)
