"""Gives each attempt at a task with stubs its handler, and stops the run where the stubs would not hold."""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from hango_eval._util.log import excerpt
from hango_eval.errors import NoVerdictError, UsageError
from hango_eval.records.transcript import Observation, Step, Transcript
from hango_eval.stubs.handler import StubHandler, typo
from hango_eval.stubs.unused import UnusedStubs
from hango_eval.suite.task import Task

if TYPE_CHECKING:
    from hango_eval.targets import AttemptContext, Session, Target

_MOST_TASKS_NAMED = 3
_NO_CALL_SEEN = "the gate saw no model call, so a real tool may have run"


def with_stubs(target: "Target", tasks: Sequence[Task], unused: UnusedStubs, *, is_watched: bool) -> "Target":
    """`tasks` are the target's that have stubs. `is_watched` says whether the gateway sees its calls."""
    if tasks[0].target.kind == "chat":
        cause = "the chat target runs no tools, so it takes no 'stubs'"
    elif not is_watched:
        cause = (
            "'stubs' need the agent's model calls to pass through the gate. Run its server behind --gateway"
        )
    else:
        return StubbedTarget(target, unused)
    sources = list(dict.fromkeys(task.source for task in tasks))
    raise UsageError("\n".join(f"{source}: {cause}" for source in sources[:_MOST_TASKS_NAMED]))


class StubbedTarget:
    """Wraps a target that the gateway watches. Tasks without stubs pass through untouched."""

    def __init__(self, target: "Target", unused: UnusedStubs) -> None:
        self._target = target
        self._first_attempts: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._proven: set[str] = set()
        """The agents whose model calls are known to reach the stubs."""
        self._stop: NoVerdictError | None = None
        self._unused = unused

    def observes(self, task: Task) -> frozenset[Observation]:
        return self._target.observes(task)

    async def close(self) -> None:
        self._unused.warn()
        await self._target.close()

    @asynccontextmanager
    async def open(self, attempt: "AttemptContext") -> AsyncIterator["Session"]:
        if not attempt.task.stubs:
            async with self._target.open(attempt) as session:
                yield _PlainSession(session, self._unused)
            return
        agent = json.dumps(attempt.task.target.identity)
        async with self._alone_until_proven(agent):
            if self._stop:
                raise self._stop
            handler = StubHandler(attempt.task.stubs, attempt.fill)
            attempt.handlers.append(handler)
            async with self._target.open(attempt) as session:
                stubbed = _StubbedSession(session, handler, is_proven=agent in self._proven)
                try:
                    yield stubbed
                except _UnusableError as error:
                    self._stop = NoVerdictError(f"the stubs of {attempt.task.id} cannot be used: {error}")
                    raise self._stop from None
            if handler.saw_a_call:
                self._proven.add(agent)
            elif stubbed.has_begun and agent not in self._proven:
                # The attempt ended in an error. Each retry could run the real tools again.
                error_text = excerpt(attempt.transcript.error[0] if attempt.transcript.error else "")
                self._stop = NoVerdictError(
                    f"the stubs of {attempt.task.id} cannot be used: {_NO_CALL_SEEN}. {error_text}".strip()
                )
            self._unused.offered |= handler.offered
            if stubbed.has_finished and handler.saw_a_call:
                self._unused.note_stubs(attempt.task.id, handler.choice.names)

    @asynccontextmanager
    async def _alone_until_proven(self, agent: str) -> AsyncIterator[None]:
        """If an agent's calls cannot be seen, its real tools run. That must happen at most once."""
        if agent not in self._proven:
            async with self._first_attempts[agent]:
                if agent not in self._proven:
                    yield
                    return
        yield


class _PlainSession:
    """The session of a task without stubs. It notes the tools that were offered."""

    def __init__(self, session: "Session", unused: UnusedStubs) -> None:
        self._session = session
        self._unused = unused

    async def send(self, step: Step, seconds: float) -> None:
        await self._session.send(step, seconds)
        self._unused.offered.update(step.offered_tools or ())

    async def read_files(self, transcript: Transcript) -> None:
        await self._session.read_files(transcript)


class _UnusableError(NoVerdictError):
    """Says why a task's stubs cannot be used."""


class _StubbedSession:
    """Raises after a step in which the stubs did not hold."""

    def __init__(self, session: "Session", handler: StubHandler, *, is_proven: bool) -> None:
        self.has_begun = False
        self.has_finished = False
        self._session = session
        self._handler = handler
        self._is_proven = is_proven

    async def send(self, step: Step, seconds: float) -> None:
        self.has_begun = True
        handler = self._handler
        try:
            await self._session.send(step, seconds)
        finally:
            # This comes before any error of the step's own, which the refusal has probably caused.
            if handler.obstacle:
                raise _UnusableError(handler.obstacle)
        if handler.error:
            raise handler.error
        if step.incomplete_view and not handler.passed_unread_call:
            raise _UnusableError(f"{step.incomplete_view}, so a real tool may have run")

    async def read_files(self, transcript: Transcript) -> None:
        """The conversation is over."""
        handler = self._handler
        if not handler.saw_a_call and not self._is_proven:
            failure = excerpt(transcript.failure or "")
            raise _UnusableError(
                f"{_NO_CALL_SEEN}. "
                + (
                    f"The agent failed with {failure}"
                    if failure
                    else "`hango-eval doctor` shows what it sees"
                )
            )
        for offered, stubbed in handler.choice.typos(handler.offered).items():
            raise _UnusableError(typo(stubbed, offered))
        self.has_finished = transcript.state == "succeeded"
        await self._session.read_files(transcript)
