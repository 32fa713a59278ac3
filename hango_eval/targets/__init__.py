"""What the runner needs of an agent: a target opens a session, which answers one input at a time.

Only the targets that the selected tasks use are imported, or have to be configured.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from hango_eval.checks import placeholders
from hango_eval.errors import UsageError
from hango_eval.gateway.handlers import Handler
from hango_eval.records.transcript import Observation, Step, Transcript
from hango_eval.settings import Settings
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


def _open(kind: str, tasks: Sequence[Task], settings: Settings, on_throttle: Callable[[], None]) -> Target:
    if kind == "hango":
        from hango_eval.targets.server.target import ServerTarget, connect

        return ServerTarget(connect(settings, on_throttle), settings)
    if kind == "chat":
        from hango_eval.targets.chat import ChatTarget

        return ChatTarget(tasks, settings, on_throttle)
    if kind == "command":
        from hango_eval.targets.command import CommandTarget

        return CommandTarget(tasks)
    if kind == "http":
        from hango_eval.targets.http import HttpTarget

        return HttpTarget(tasks, settings, on_throttle)
    from hango_eval.targets.python import PythonTarget

    return PythonTarget()


def open_targets(
    tasks: Sequence[Task],
    settings: Settings,
    on_throttle: Callable[[], None],
    watched: Callable[[str, Target], Target],
    *,
    is_a_sample: bool = False,
) -> dict[str, Target]:
    """The target of each kind among `tasks`, as `watched` and any stubs wrap it. Makes no request.

    `is_a_sample` says that `tasks` are too few to show that a stub is of no use.
    """
    targets = {}
    unused = None
    for kind in dict.fromkeys(task.target.kind for task in tasks):
        own = [task for task in tasks if task.target.kind == kind]
        bare = _open(kind, own, settings, on_throttle)
        targets[kind] = watched(kind, bare)
        stubbed = [task for task in own if task.stubs]
        if stubbed:
            from hango_eval.stubs.target import with_stubs
            from hango_eval.stubs.unused import UnusedStubs

            unused = unused or UnusedStubs(is_quiet=is_a_sample)
            targets[kind] = with_stubs(targets[kind], stubbed, unused, is_watched=targets[kind] is not bare)
    observed = [(task, targets[task.target.kind].observes(task)) for task in tasks]
    faults = [
        f"{task.source}: {check.kind} cannot be judged: this task's target does not report {check.needs}. "
        "Remove the check."
        for task, seen in observed
        for check in task.checks
        if check.needs and check.needs not in seen
    ]
    if settings.budget is not None:
        blind = [task for task, seen in observed if "cost" not in seen]
        faults += [
            f"{task.source}: --budget cannot be kept: its target reports no cost" for task in blind[:3]
        ]
    if faults:
        raise UsageError("\n".join(faults))
    return targets
