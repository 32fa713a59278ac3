"""What runs an attempt."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from hango_eval.checks import placeholders
from hango_eval.records.transcript import Observation, Transcript
from hango_eval.suite.task import Task


@dataclass(slots=True)
class Case:
    """One attempt at a task, before the agent has seen it."""

    task: Task
    id: str
    nonce: str
    seed: Any = None
    """What the task's `setup` returned."""
    folder: Path | None = None
    """A fresh temporary folder, for a Python target."""

    def fill(self, text: str) -> str:
        return placeholders.fill(text, self.nonce, self.seed)

    @property
    def inputs(self) -> list[str]:
        return [self.fill(step.input) for step in self.task.all_steps]

    @property
    def paths(self) -> list[str]:
        """The files that the task's checks name."""
        return list(dict.fromkeys(self.fill(path) for check in self.task.checks for path in check.paths()))


class Target(Protocol):
    observes: frozenset[Observation]
    """A check that needs anything else is refused before money is spent."""

    async def run(self, case: Case, transcript: Transcript) -> None:
        """Fill in `transcript`. Raise AttemptError to lose this attempt, NoVerdictError to end the run."""

    async def close(self) -> None: ...
