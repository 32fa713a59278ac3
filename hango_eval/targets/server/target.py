"""The target for agent servers: an agent, a session and a run for each turn, then what they left behind."""

import asyncio
import re
import time
import unicodedata
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from hango_eval._util.log import log
from hango_eval._util.options import variable
from hango_eval.errors import AttemptError, EvalError, MissingSettingError
from hango_eval.records.transcript import Observation, ToolCall, Transcript, Turn
from hango_eval.settings import Settings
from hango_eval.suite.task import Task
from hango_eval.targets import AttemptContext, Session
from hango_eval.targets.server import Run, ServerApi
from hango_eval.targets.server.hango import HangoApi
from hango_eval.targets.server.profile import load_profile

MAX_FILES_FROM_CALLS = 50
# Cancelling a run and removing its agent must both fit in the five seconds that a stop may take.
_STOPPING_SECONDS = 1.5
_VAGUE_SECONDS = 2.5
_MEMORY_PATH = re.compile(r"(^|/)(memory|memories)/|(^|/)AGENTS\.md$")
_MEMORY_TOOL = re.compile(
    r"remember|(save|store|write|add|update|manage)_memor|memory_(save|store|write|add)"
)


def _require(settings: Settings, *names: str) -> None:
    if missing := [name for name in names if not getattr(settings, name)]:
        inputs = " and ".join(name.replace("_", "-") for name in missing)
        raise MissingSettingError(
            f"set {' and '.join(map(variable, missing))} in the environment or in .env "
            f"(in the action: {inputs}). With no server at hand, try `hango-eval serve`."
        )


def connect(settings: Settings, on_throttle: Callable[[], None] = lambda: None) -> ServerApi:
    """Makes no request."""
    if settings.api_profile == "langgraph":
        from hango_eval.targets.server.langgraph import LangGraphApi

        _require(settings, "base_url")
        return LangGraphApi(settings, on_throttle)
    profile = load_profile(settings.api_profile)
    _require(settings, "base_url", *(["api_key"] if profile.auth else []))
    return HangoApi(profile, settings, on_throttle)


def agent_slug(*parts: str | None) -> str:
    return "-".join(["eval", *filter(None, parts)])


async def _tidy(what: str, work: Awaitable[None], seconds: float | None) -> None:
    """Clean-up that fails is reported, and changes no result."""
    try:
        async with asyncio.timeout(seconds):
            await work
    except (AttemptError, EvalError, TimeoutError) as error:
        log.warning("could not %s: %s", what, str(error) or "the server did not answer in time")


def _writes_memory(call: ToolCall) -> bool:
    writes_file = call.name.startswith(("write", "edit"))
    return bool(_MEMORY_TOOL.search(call.name) or (writes_file and _MEMORY_PATH.search(call.path or "")))


class ServerTarget:
    """A task's attempts share one agent, unless that would let them share its memory.

    The shared agent's slug holds a digest of its definition, so no other run on the tenant can put a
    different agent in its place.
    """

    def __init__(self, api: ServerApi, settings: Settings) -> None:
        self._api, self._settings = api, settings
        self._server_checked = False
        self._agent_ids: dict[str, str] = {}
        self._with_memories: set[str] = set()
        self._locks: defaultdict[str | None, asyncio.Lock] = defaultdict(asyncio.Lock)

    def observes(self, task: Task) -> frozenset[Observation]:
        return self._api.observes

    @asynccontextmanager
    async def open(self, attempt: AttemptContext) -> AsyncIterator[Session]:
        task, namespace = attempt.task, self._settings.namespace
        await self._check_server()
        shared = agent_slug(task.family, namespace, task.agent_fingerprint[:8])
        if task.needs_own_agent or shared in self._with_memories:
            slug = agent_slug(task.family, namespace, attempt.id[:8])
            agent_id, patience = await self._api.upsert_agent(slug, task.agent), _STOPPING_SECONDS
            try:
                yield _ServerSession(self._api, agent_id, attempt)
                patience = self._settings.retry_for
            finally:
                await self._remove_agent(slug, agent_id, patience)
            return
        yield (session := _ServerSession(self._api, await self._shared_agent(shared, task), attempt))
        if session.wrote_memory and shared not in self._with_memories:
            self._with_memories.add(shared)
            log.warning(
                "the agent of %s wrote to its memory, so its later attempts get agents of their own. Those "
                'already started share it: add "isolate": true to the task.',
                task.id,
            )

    async def close(self) -> None:
        # Or the next run would start with this one's memories, and might pass on them.
        removals = (self._remove_agent(s, self._agent_ids[s], _STOPPING_SECONDS) for s in self._with_memories)
        await asyncio.gather(*removals)
        await self._api.close()

    async def _remove_agent(self, slug: str, agent_id: str, patience: float) -> None:
        await _tidy(f"remove the agent {slug}", self._api.delete_agent(slug, agent_id), patience)

    async def _check_server(self) -> None:
        if not self._server_checked:
            async with self._locks[None]:
                if not self._server_checked:
                    await self._api.check_server()
                    self._server_checked = True

    async def _shared_agent(self, slug: str, task: Task) -> str:
        if slug not in self._agent_ids:
            async with self._locks[slug]:
                if slug not in self._agent_ids:
                    self._agent_ids[slug] = await self._api.upsert_agent(slug, task.agent)
        return self._agent_ids[slug]


def _record_time(run: Run, turn: Turn) -> None:
    """Retries leave the agent's time in doubt. When the bounds are far apart, the duration is unknown."""
    likely = (run.ended_at or time.monotonic()) - run.started_at
    least, most = max(0, likely - run.end_doubt - run.queue_doubt), likely + run.start_doubt
    turn.duration_range_ms = round(least * 1000), round(most * 1000)
    turn.duration_ms = None if most - least > max(_VAGUE_SECONDS, least) else round(likely * 1000)


class _ServerSession:
    def __init__(self, api: ServerApi, agent_id: str, attempt: AttemptContext) -> None:
        self._api, self._agent_id, self._attempt = api, agent_id, attempt
        self._session_id = ""
        self._runs = self._messages_seen = 0
        self.wrote_memory = False

    async def send(self, turn: Turn, seconds: float) -> None:
        if turn.new_session or not self._runs:
            self._session_id, self._messages_seen = await self._api.open_session(self._agent_id), 0
        self._runs += 1
        run = await self._run_to_end(turn, seconds)
        _record_time(run, turn)
        conversation = await self._api.conversation(run)
        if (replies := conversation.replies(self._messages_seen)) is not None:
            turn.record(replies)
        self.wrote_memory |= any(_writes_memory(call) for reply in turn.replies for call in reply.tool_calls)
        self._messages_seen = len(conversation.messages)
        turn.answer_missing = run.state == "succeeded" and not conversation.answered
        answered = run.state == "succeeded" or (run.state is not None and bool(turn.reply_count))
        turn.usage = await self._api.usage(run, answered=answered)

    async def _run_to_end(self, turn: Turn, seconds: float) -> Run:
        key = f"{self._attempt.id}-{self._runs}"
        # Shielded, so that a stop in mid-request still learns which run to cancel.
        started = asyncio.ensure_future(
            self._api.start_run(self._agent_id, self._session_id, turn.input, key, self._attempt.headers)
        )
        try:
            run = await asyncio.shield(started)
            turn.run_id, turn.trace_id = run.id, run.trace_id
            if run.state is None:
                await self._api.wait(run, seconds)
        except BaseException:
            if not started.done() or (not started.cancelled() and not started.exception()):
                await _tidy("cancel a run", self._cancel(started), _STOPPING_SECONDS)
            raise
        if run.state is None:
            run.ended_at, turn.timed_out = time.monotonic(), True
            await _tidy(f"cancel the run {run.id}", self._cancel(started), None)
        turn.state, turn.trace_id, turn.failure = run.state or "cancelled", run.trace_id, run.failure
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
        # The API cannot list files, so a Python check gets those that the agent is seen to touch.
        touched = list(dict.fromkeys(filter(None, (call.path for call in transcript.tool_calls))))
        transcript.listed_files = len(touched) <= MAX_FILES_FROM_CALLS
        for path in touched[:MAX_FILES_FROM_CALLS]:
            try:
                if path not in transcript.files:
                    transcript.files[path] = await self._file(path)
            except AttemptError as error:  # Only a check that goes looking for it has to err.
                log.debug("%s: %s", task.id, error)
                transcript.listed_files = False

    async def _file(self, path: str) -> str | None:
        content = await self._api.file(self._session_id, path)
        if content is None and (decomposed := unicodedata.normalize("NFD", path)) != path:
            return await self._api.file(self._session_id, decomposed)
        return content
