"""A results file as the services see it: live attempts of public tasks, under ids that never change."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from typing import Any, Self

from hango_eval._util.redaction import redact
from hango_eval._util.text import clip, digest, without_controls
from hango_eval.records.results import Attempt, Results, TaskResult

TASK_SCORE = "task_score"
MAX_ANSWER_LENGTH = 20_000
MAX_REASON_LENGTH = 1_000


def outbound(text: str, limit: int = MAX_REASON_LENGTH) -> str:
    """Text that may leave the machine. Control characters go too, since the databases refuse NUL."""
    text = without_controls(redact(text))
    return text if len(text) <= limit else clip(text, limit - 1)


def known(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


@dataclass(frozen=True)
class ExportScore:
    """One check's score, or the whole attempt's, as the services store it."""

    name: str
    value: float | None
    reason: str | None
    gate: bool = True


@dataclass(frozen=True)
class ExportRow:
    """One live attempt, with only the text that may leave the machine."""

    id: str
    task: str
    about_task: dict[str, Any]
    repeat: int
    attempt: Attempt

    @property
    def agent_trace_id(self) -> str | None:
        # OpenTelemetry's id is all zeros when tracing is off.
        trace_id = self.attempt.trace_id
        return trace_id if trace_id and trace_id.strip("0") else None

    @property
    def input(self) -> dict[str, str]:
        """The results hold no inputs, and the id is what matches a task from run to run."""
        return {"task": self.task}

    @property
    def answer(self) -> str | None:
        return self.attempt.final_text and outbound(self.attempt.final_text, MAX_ANSWER_LENGTH)

    @property
    def reason(self) -> str | None:
        attempt = self.attempt
        causes = [attempt.reason, attempt.exception if attempt.status == "failed" else None]
        return outbound(": ".join(filter(None, causes))) or None

    @property
    def error(self) -> str | None:
        return (self.reason or "error") if self.attempt.status == "error" else None

    @property
    def metadata(self) -> dict[str, Any]:
        return known(
            task=self.task,
            repeat=self.repeat,
            status=self.attempt.status,
            owner=self.attempt.owner,
            **self.about_task,
            run_id=self.attempt.run_id and outbound(self.attempt.run_id),
        )

    def started(self, run_started: datetime) -> datetime:
        """Langfuse hides a score that is dated over an hour before its trace, as in a long run."""
        return parse_time(self.attempt.started_at) or run_started

    def scores(self) -> list[ExportScore]:
        """One per check, then the task's. An error has none, so that it stays out of every average."""
        if self.error:
            return []
        scores = []
        taken = {TASK_SCORE}
        suffixes: dict[str, Iterator[int]] = {}
        for check in self.attempt.checks:
            stem = outbound(check.title or "check", 200)
            name = stem
            while name in taken:
                name = f"{stem}_{next(suffixes.setdefault(stem, count(2)))}"
            taken.add(name)
            scores.append(ExportScore(name, check.score, check.reason and outbound(check.reason), check.gate))
        return [*scores, ExportScore(TASK_SCORE, self.attempt.score, self.reason or self.attempt.status)]


@dataclass(frozen=True)
class ExportedRun:
    """A run's rows. `delivery` makes it once, and hands it to each exporter."""

    id: str
    """The same each time that one run is sent, and different for two runs under one label."""
    label: str
    commit: str | None
    started: datetime | None
    rows: list[ExportRow]

    @classmethod
    def of(cls, results: Results, withheld: Collection[str] = ()) -> Self:
        identity = results.created_at or results.model_dump_json(exclude_defaults=True)
        run_id = digest(json.dumps([results.label, results.git_commit, identity]))
        tasks = (task for task in results.tasks if not task.private and task.id not in withheld)
        return cls(
            run_id,
            outbound(results.label, 200).strip() or "run",
            results.git_commit and outbound(results.git_commit),
            parse_time(results.created_at),
            [row for task in tasks for row in _rows(run_id, task)],
        )


def _rows(run_id: str, task: TaskResult) -> Iterator[ExportRow]:
    name = outbound(task.id)
    about = known(
        model=task.model and outbound(task.model),
        file=task.file and outbound(task.file),
        critical=task.critical or None,
        gate=None if task.gate else False,
    )
    # A replayed or reused attempt was exported when it was live, and would count twice.
    live = [attempt for attempt in task.attempts if attempt.origin == "live"]
    for repeat, attempt in enumerate(live, 1):
        yield ExportRow(digest(f"{run_id} {repeat} {task.id}", 32), name, about, repeat, attempt)


def parse_time(text: str | None) -> datetime | None:
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text or "")
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    return None
