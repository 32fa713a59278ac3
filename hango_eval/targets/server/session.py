"""One attempt on an agent server: a session, a run for each step, and what they left behind."""

import asyncio
import functools
import re
import time
import unicodedata
from collections.abc import Awaitable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from hango_eval._util.log import log
from hango_eval.errors import AttemptError, EvalError, RepeatAttemptError
from hango_eval.records.transcript import Step, ToolCall, Transcript
from hango_eval.targets import AttemptContext, StepAside
from hango_eval.targets.server import (
    Agent,
    Conversation,
    ExpectedUsage,
    Run,
    ServerApi,
)

MAX_FILES_FROM_CALLS = 50
# Cancelling a run and removing its agent must both fit in the five seconds that a stop may take.
STOPPING_SECONDS = 1.5
_VAGUE_SECONDS = 2.5
_TOOLS_THAT_WRITE_NO_FILE = ("ls", "glob", "grep", "write_todos")
_MEMORY_PATH = re.compile(r"(^|/)(memory|memories)/|(^|/)AGENTS\.md$")
_MEMORY_TOOL = re.compile(
    r"remember|(save|store|write|add|update|manage)_memor|memory_(save|store|write|add)"
)


async def tidy(what: str, work: Awaitable[None], seconds: float | None) -> None:
    """Clean-up that fails is reported, and changes no result."""
    try:
        async with asyncio.timeout(seconds):
            await work
    except (AttemptError, EvalError, TimeoutError) as error:
        log.warning("could not %s: %s", what, str(error) or "the server did not answer in time")


def _writes_memory(call: ToolCall) -> bool:
    writes_file = call.name.startswith(("write", "edit"))
    return bool(_MEMORY_TOOL.search(call.name) or (writes_file and _MEMORY_PATH.search(call.path or "")))


@dataclass
class SharedAgent:
    """An agent that serves all of a task's attempts, until one of them writes to its memory."""

    agent: Agent
    definition: dict[str, Any]
    memory_writer: str | None = None
    """The id of the first attempt that was seen to do so."""


def _shows_every_write(transcript: Transcript) -> bool:
    """False if a subagent, a shell or another tool may have written a file that no call names."""
    sees_subagents = any(message.subagent for message in transcript.messages)
    return transcript.saw_tools and all(
        call.path or call.name in _TOOLS_THAT_WRITE_NO_FILE or (call.name == "task" and sees_subagents)
        for call in transcript.tool_calls
    )


def _record_time(run: Run, step: Step) -> None:
    """Retries leave the agent's time in doubt. When the bounds are far apart, the duration is unknown."""
    likely = (run.ended_at or time.monotonic()) - run.started_at
    least = max(0, likely - run.end_doubt - run.queue_doubt)
    most = likely + run.start_doubt
    step.duration_range_ms = round(least * 1000), round(most * 1000)
    step.duration_ms = None if most - least > max(_VAGUE_SECONDS, least) else round(likely * 1000)


class ServerSession:
    """One attempt on the server: a run for each step, in one session until a step asks for a new one."""

    def __init__(
        self,
        api: ServerApi,
        agent: Agent,
        attempt: AttemptContext,
        shared: SharedAgent | None,
        is_usage_checked: bool,
        step_aside: StepAside = nullcontext,
    ) -> None:
        self._api = api
        self._agent = agent
        self._attempt = attempt
        self._shared = shared
        self._is_usage_checked = is_usage_checked
        self._step_aside = step_aside
        self._run_count = 0
        self._last_run: Run | None = None
        self._session_id = ""
        self._inputs: list[str] = []
        self._conversation = Conversation([])

    async def send(self, step: Step, seconds: float) -> None:
        if step.new_session or not self._run_count:
            self._session_id = await self._api.open_session(self._agent)
            self._inputs = []
            self._conversation = Conversation([])
        self._run_count += 1
        self._inputs.append(step.input)
        run = await self._run_to_end(step, seconds)
        self._last_run = run
        self._session_id = run.session_id
        _record_time(run, step)
        await self._read_replies(run, step)
        self._note_memory(step)
        expected = ExpectedUsage.of(
            run,
            self._conversation,
            step.replies,
            is_checked=self._is_usage_checked,
            step_aside=self._step_aside,
        )
        step.usage = await self._api.usage(run, expected)
        if self._shared and self._shared.memory_writer not in (None, self._attempt.id):
            # It may have read what the other attempt wrote. The next try gets an agent of its own.
            raise RepeatAttemptError

    async def _read_replies(self, run: Run, step: Step) -> None:
        seen = len(self._conversation.messages) - self._conversation.from_steps
        conversation = await self._api.conversation(run)
        self._conversation = conversation
        replies = conversation.replies(seen, self._inputs)
        if replies is not None:
            step.record(replies)
        step.answer_missing = run.state == "succeeded" and not (conversation.answered and replies)
        if doubt := conversation.doubt_about_calls:
            step.saw_tools = False
            _warn_once(doubt)

    def _note_memory(self, step: Step) -> None:
        shared = self._shared
        calls = (call for reply in step.replies for call in reply.tool_calls)
        if shared and not shared.memory_writer and any(map(_writes_memory, calls)):
            shared.memory_writer = self._attempt.id
            log.info(
                "The agent of %s wrote to its memory, so its other attempts get agents of their own. "
                'Add "isolate": true to the task to do so from the start.',
                self._attempt.task.id,
            )

    async def _run_to_end(self, step: Step, seconds: float) -> Run:
        key = f"{self._attempt.id}-{self._run_count}"
        # Shielded, so that a stop in mid-request still learns which run to cancel.
        started = asyncio.ensure_future(
            self._api.start_run(self._agent, self._session_id, step.input, key, self._attempt.headers)
        )
        try:
            run = await asyncio.shield(started)
            step.run_id = run.id
            step.trace_id = run.trace_id
            if run.state is None:
                await self._api.wait(run, seconds)
        except BaseException:
            if not started.done() or (not started.cancelled() and not started.exception()):
                await tidy("cancel a run", self._cancel(started), STOPPING_SECONDS)
            raise
        if run.state is None:
            run.ended_at = time.monotonic()
            step.timed_out = True
            await tidy(f"cancel the run {run.id}", self._cancel(started), None)
        step.state = run.state or "cancelled"
        step.trace_id = run.trace_id
        step.failure = run.failure
        return run

    async def _cancel(self, started: Awaitable[Run]) -> None:
        try:
            run = await started
        except (AttemptError, EvalError):
            return  # None is known to have started.
        await self._api.cancel(run)

    async def read_files(self, transcript: Transcript) -> None:
        task = self._attempt.task
        for path in self._attempt.paths:
            transcript.files[path] = await self._file(path)
        if not task.has_python_check or "files" not in self._api.observes:
            return
        # Few servers can list files, so a Python check gets those that the agent is seen to touch.
        touched = list(dict.fromkeys(filter(None, (call.path for call in transcript.tool_calls))))
        transcript.listed_files = len(touched) <= MAX_FILES_FROM_CALLS and _shows_every_write(transcript)
        for path in touched[:MAX_FILES_FROM_CALLS]:
            try:
                if path not in transcript.files:
                    transcript.files[path] = await self._file(path)
            except AttemptError as error:  # Only a check that goes looking for it has to err.
                log.debug("%s: %s", task.id, error)
                transcript.listed_files = False

    async def _file(self, path: str) -> str | None:
        assert self._last_run
        content = await self._api.file(self._last_run, path, self._conversation)
        if content is None and (decomposed := unicodedata.normalize("NFD", path)) != path:
            return await self._api.file(self._last_run, decomposed, self._conversation)
        return content


@functools.cache
def _warn_once(doubt_about_calls: str) -> None:
    log.warning("checks of tool calls cannot be judged: %s", doubt_about_calls)
