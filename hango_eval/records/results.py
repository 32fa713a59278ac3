"""The results file, and joining the shards of one run into one.

The file is uploaded, so it holds no conversation beyond the answer and tool names. Totals are never
stored. A key that is added to a released format is declared with `optional`.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from hango_eval._util.text import composed
from hango_eval.errors import Owner, UsageError

FORMAT_VERSION = 1

Status = Literal["passed", "failed", "error"]
Score = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[int, Field(ge=0, lt=2**63)]
TaskId = Annotated[str, AfterValidator(composed)]


def optional(default: Any = None) -> Any:
    """A field that is left out of the file while it has its default."""
    return Field(default, exclude_if=lambda value: value == default)


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)


class CheckResult(Record):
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
    def failed(self) -> bool:
        """Whether it fails its attempt."""
        return self.gate and self.score is not None and self.score < self.min_score


class Attempt(Record):
    """One try at a task. What is unknown is None, never 0."""

    status: Status
    score: Score | None = None
    reason: str | None = None
    """Why it failed or erred apart from its checks: a run state, `timeout`, or the error."""
    owner: Owner | None = optional()
    """Whose fault the error is. A failure is always the agent's."""
    exception: str | None = optional()
    """What a failed run crashed with, as `Type: message`; for a private task, only the type."""
    checks: list[CheckResult] = []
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
    started_at: str | None = None
    """In ISO 8601. Exports date the attempt by it."""
    id: str | None = None
    """Random. It ties the attempt to its conversation in the local logs."""


class TaskResult(Record):
    id: TaskId
    model: str | None = None
    attempts: list[Attempt]
    file: str | None = None
    """The task's file, relative to the working directory of the run."""
    private: bool = False
    fingerprint: str | None = None
    """Changes when the inputs or the checks do."""
    agent_fingerprint: str | None = None
    """Changes when the task's `agent` or target does."""

    @property
    def scored(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.status != "error"]

    @property
    def passes(self) -> int:
        return sum(attempt.status == "passed" for attempt in self.attempts)


class Shard(Record):
    index: int = Field(ge=1)
    count: int = Field(ge=1, le=9999)
    plan: str
    """A digest of the whole split. Parts of one run agree on it."""


class Results(Record):
    format_version: int = Field(ge=1)
    label: str
    git_commit: str | None = None
    tasks: list[TaskResult]
    created_at: str | None = None
    """When the run started, in ISO 8601 with microseconds. With the label, it identifies the run."""
    complete: bool = True
    stop_reason: str | None = None
    """Why an incomplete run stopped."""
    unselected: list[TaskId] = []
    """Tasks in the suite that this run left out."""
    shard: Shard | None = None
    judge_model: str | None = None
    timeout: float | None = optional()
    """The seconds that the agent had for an attempt."""

    @model_validator(mode="after")
    def _ids_are_distinct(self) -> Self:
        seen = set()
        for task in self.tasks:
            if task.id in seen:
                raise ValueError(f"the task {task.id!r} appears twice")
            seen.add(task.id)
        return self

    def attempts(self) -> Iterator[Attempt]:
        return (attempt for task in self.tasks for attempt in task.attempts)


def _refuse_unless_whole(parts: Sequence[Results]) -> None:
    shards = [part.shard for part in parts if part.shard]
    if len(shards) < len(parts):
        label = next(part.label for part in parts if not part.shard)
        raise UsageError(f"cannot merge: the run {label!r} is not a shard; make each part with --shard I/N")
    for what, values in (
        ("shard counts", {shard.count for shard in shards}),
        ("commits", {part.git_commit for part in parts}),
        ("judges", {part.judge_model for part in parts if part.judge_model}),
    ):
        if len(values) > 1:
            raise UsageError(f"cannot merge: mismatched {what}: {', '.join(sorted(map(str, values)))}")
    if len({shard.plan for shard in shards}) > 1:
        raise UsageError(
            "cannot merge: mismatched shards. They were split from different tasks, selections or baselines; "
            "run all of them again."
        )
    seen, count = Counter(shard.index for shard in shards), shards[0].count
    faults = [
        f"shard {index}/{count} is {'repeated' if seen[index] else 'missing'}"
        for index in range(1, count + 1)
        if seen[index] != 1
    ]
    if faults:
        raise UsageError(f"cannot merge: {'; '.join(faults[:10])}")


def merge(parts: Sequence[Results], label: str) -> Results:
    _refuse_unless_whole(parts)
    tasks = {task.id: task for part in parts for task in part.tasks}
    if len(tasks) < sum(len(part.tasks) for part in parts):
        raise UsageError("cannot merge: mismatched shards: a task appears in more than one")
    stops = [f"shard {p.shard.index}: {p.stop_reason}" for p in parts if p.shard and not p.complete]
    return Results(
        format_version=FORMAT_VERSION,
        label=label,
        git_commit=parts[0].git_commit,
        tasks=[tasks[task_id] for task_id in sorted(tasks)],
        created_at=max((part.created_at for part in parts if part.created_at), default=None),
        complete=not stops,
        stop_reason="; ".join(stops) or None,
        unselected=sorted({task_id for part in parts for task_id in part.unselected} - tasks.keys()),
        timeout=parts[0].timeout,
        judge_model=next((part.judge_model for part in parts if part.judge_model), None),
    )
