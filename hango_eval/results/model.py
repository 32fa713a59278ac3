"""The results file. It is uploaded, so it holds no conversation beyond the answer and tool names.

Totals are never stored. Keys added after the first format need defaults.
"""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from hango_eval.text import composed

FORMAT_VERSION = 1

Status = Literal["passed", "failed", "error"]
Score = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[int, Field(ge=0, lt=2**63)]
TaskId = Annotated[str, AfterValidator(composed)]


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)


class CheckResult(Record):
    kind: str
    score: Score | None
    """None when the check did not apply, or could not be judged."""
    reason: str | None = None
    name: str | None = None
    """Distinct within the task and stable across runs: the kind, with a suffix if the kind repeats."""

    @property
    def failed(self) -> bool:
        return self.score is not None and self.score < 1


class Attempt(Record):
    """One try at a task. What is unknown is None, never 0."""

    status: Status
    score: Score | None = None
    reason: str | None = None
    """Why it failed or erred apart from its checks: a run state, `timeout`, or the error."""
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
