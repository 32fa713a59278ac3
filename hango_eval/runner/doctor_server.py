"""Trying every route of an agent server, with one tiny run."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

from hango_eval._util.text import counted
from hango_eval._util.units import format_cost
from hango_eval.errors import AttemptError, NoVerdictError
from hango_eval.runner.diagnosis import Diagnosis
from hango_eval.settings import Settings
from hango_eval.starter import starter_agent
from hango_eval.suite.task import Task
from hango_eval.targets.server import Run, ServerApi
from hango_eval.targets.server.target import agent_slug, connect

_PATH = "/doctor.txt"
_INPUT = f"Save the word teal to {_PATH}, then say done."
_STREAM_SECONDS = 5


class _UnsureError(Exception):
    """The route answered, but this run gave nothing to confirm it with."""


class _ServerWalk:
    def __init__(self, api: ServerApi, agent: dict[str, Any], timeout: float) -> None:
        self._api, self._agent, self._timeout = api, agent, timeout
        self._slug = agent_slug("doctor", os.urandom(4).hex())
        self._agent_id = self._session_id = ""
        self._run = Run("", "", 0)
        self._wrote_file = False

    async def walk(self) -> AsyncIterator[Diagnosis]:
        steps: list[tuple[str, Callable[[], Awaitable[str]], str | None]] = [
            ("reach the server", self._check_server, None),
            ("create an agent", self._upsert_agent, None),
            ("replace the agent", self._upsert_agent, "create an agent"),
            ("open a session", self._open_session, "create an agent"),
            ("start a run", self._start_run, "open a session"),
            ("read the run", self._read_run, "start a run"),
            ("follow its events", self._follow_events, "start a run"),
            ("read the messages", self._read_messages, "read the run"),
            ("read a file", self._read_file, "read the run"),
            ("read the usage", self._read_usage, "read the run"),
            ("cancel a run", self._cancel, "start a run"),
            ("delete the agent", self._delete_agent, "create an agent"),
        ]
        worked, stopped = set(), False
        for name, step, needs in steps:
            if (needs and needs not in worked) or (stopped and not self._agent_id):
                yield Diagnosis(name, "skipped", "")
                continue
            try:
                yield Diagnosis(name, "ok", await step())
                worked.add(name)
            except _UnsureError as doubt:
                yield Diagnosis(name, "unsure", str(doubt))
            except (AttemptError, NoVerdictError) as error:
                stopped |= isinstance(error, NoVerdictError)
                yield Diagnosis(name, "problem", str(error))

    async def _check_server(self) -> str:
        await self._api.check_server()
        return ""

    async def _upsert_agent(self) -> str:
        self._agent_id = await self._api.upsert_agent(self._slug, self._agent)
        return self._slug

    async def _open_session(self) -> str:
        self._session_id = await self._api.open_session(self._agent_id)
        return str(self._session_id)

    async def _start_run(self) -> str:
        arguments = self._agent_id, self._session_id, _INPUT, self._slug, dict[str, str]()
        self._run = await self._api.start_run(*arguments)
        if (again := await self._api.start_run(*arguments)).id != self._run.id:
            await self._api.cancel(again)
            raise AttemptError(
                "the same request started a second run, so a retry would be paid for twice. "
                "Put {key} where the server expects it, in routes.start_run of an API profile."
            )
        return f"{self._run.id}; a repeat of the request gave the same run"

    async def _read_run(self) -> str:
        await self._api.wait(self._run, self._timeout)
        if self._run.state is None:
            raise AttemptError(
                "it was still live at --timeout. If it had ended, set states in an API profile."
            )
        return f"{self._run.state}; trace id {self._run.trace_id or 'unknown, so traces cannot be linked'}"

    async def _follow_events(self) -> str:
        try:
            async with asyncio.timeout(_STREAM_SECONDS):
                await self._api.check_stream(self._run)
        except TimeoutError:
            raise AttemptError(
                "the stream never announced the run's end, so runs are polled, which is slower. "
                "Set state_event and routes.events in an API profile."
            ) from None
        return ""

    async def _read_messages(self) -> str:
        conversation = await self._api.conversation(self._run)
        calls = [call for message in conversation.messages for call in message.tool_calls]
        self._wrote_file = any(call.path == _PATH and call.outcome == "ok" for call in calls)
        if any(call.output is not None and call.outcome is None for call in calls):
            raise AttemptError("a tool's reply has no 'is_error'. Set message.is_error in an API profile.")
        if not conversation.answered:
            raise _UnsureError(f"the run ended in {self._run.state} with no answer; check the agent's model")
        if not calls:
            raise _UnsureError("the answer was read, but the agent called no tool, so calls are unconfirmed")
        return f"{counted(len(conversation.messages), 'message')}, {counted(len(calls), 'tool call')}"

    async def _read_file(self) -> str:
        if "files" not in self._api.observes:
            raise _UnsureError("this server has no files, so file checks are refused")
        if await self._api.file(self._session_id, _PATH) is not None:
            return _PATH
        if self._wrote_file:
            raise AttemptError(f"{_PATH} was written but not found. Set routes.file in an API profile.")
        raise _UnsureError(f"the agent did not write {_PATH}, so the route is unconfirmed")

    async def _read_usage(self) -> str:
        usage = await self._api.usage(self._run, answered=self._run.state == "succeeded")
        if usage.tokens is None and "tokens" in self._api.observes:
            raise _UnsureError(
                "the run's usage never appeared, so limits on tokens and cost cannot be judged"
            )
        if usage.cost_micro_cents is None:
            tokens = "unknown" if usage.tokens is None else usage.tokens
            raise _UnsureError(f"tokens: {tokens}; the cost is unknown, so cost ceilings cannot be judged")
        return f"{usage.tokens} tokens, {format_cost(usage.cost_micro_cents)}"

    async def _cancel(self) -> str:
        await self._api.cancel(self._run)
        return ""

    async def _delete_agent(self) -> str:
        await self._api.delete_agent(self._slug, self._agent_id)
        return ""


async def examine_server(tasks: Sequence[Task], settings: Settings) -> AsyncIterator[Diagnosis]:
    # The user's own agent is one that their server is known to have a model for.
    agent, api = tasks[0].agent if tasks else starter_agent(), connect(settings)
    try:
        async for diagnosis in _ServerWalk(api, agent, settings.timeout).walk():
            yield diagnosis
    finally:
        await api.close()
