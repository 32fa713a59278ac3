"""What the runner needs of an agent: a target opens a session, which answers one input at a time."""

import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from hango_eval.checks import placeholders
from hango_eval.gateway.handlers import Handler
from hango_eval.records.transcript import Observation, Step, Transcript
from hango_eval.suite.task import Task

StepAside = Callable[[], AbstractAsyncContextManager[None]]
"""For an attempt that only waits. Inside it, the attempt does not count towards `--concurrency`."""


@dataclass(slots=True)
class AttemptContext:
    """One attempt at a task, before the agent has seen it."""

    task: Task
    id: str = field(default_factory=lambda: os.urandom(16).hex())
    nonce: str = field(default_factory=placeholders.new_nonce)
    seed: Any = None
    """What the task's `setup` returned, as JSON. The object itself stays in the worker."""
    seed_converted: bool = False
    """It was not plain JSON."""
    folder: Path | None = None
    """A fresh temporary folder, if the target makes one."""
    environment: dict[str, str] = field(default_factory=dict)
    """More variables for a command."""
    headers: dict[str, str] = field(default_factory=dict)
    """More headers for an HTTP target."""
    transcript: Transcript = field(default_factory=lambda: Transcript([]))
    handlers: list[Handler] = field(default_factory=list)
    """What its model calls pass through besides the observer, in order."""
    is_replayed: bool = False
    """Its model calls are answered from a recording, and none may reach a provider."""
    step_aside: StepAside = nullcontext

    def fill(self, text: str) -> str:
        return placeholders.fill(text, self.nonce, self.seed)

    def session_id(self, number: int) -> str:
        """Made from `id`, which a replay knows to differ from run to run."""
        return self.id if number == 1 else f"{self.id}-{number}"

    @property
    def paths(self) -> list[str]:
        """The files that the task's checks name."""
        return list(dict.fromkeys(map(self.fill, self.task.paths)))


class Session(Protocol):
    """The agent, for one attempt. Raise AttemptError to lose the attempt, NoVerdictError to end the run."""

    async def send(self, step: Step, seconds: float) -> None:
        """Give the agent `step.input`, allow it `seconds`, and fill in the rest of `step`.

        Facts are filled in as they are learnt, so that an error keeps what is known. With
        `step.new_session`, the agent must not be shown the earlier steps.
        """

    async def read_files(self, transcript: Transcript) -> None:
        """After the last step, put the files that checks may read in `transcript`."""


class Target(Protocol):
    """Runs all the tasks whose `target` is of one kind."""

    def observes(self, task: Task) -> frozenset[Observation]:
        """A check that needs anything else is refused before money is spent."""

    def open(self, attempt: AttemptContext) -> AbstractAsyncContextManager[Session]:
        """Entered before the task's `setup` and left after its `teardown`."""

    async def close(self) -> None: ...
