"""The target for agent servers: an agent, a session and a run for each turn, then what they left behind."""

import asyncio
import functools
import re
import time
import unicodedata
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from hango_eval._util.log import log
from hango_eval._util.options import variable
from hango_eval._util.text import digest, slugify
from hango_eval.errors import AttemptError, EvalError, MissingSettingError, RepeatAttemptError
from hango_eval.records.transcript import Observation, ToolCall, Transcript, Turn
from hango_eval.settings import Settings
from hango_eval.suite.task import Task
from hango_eval.targets import AttemptContext, Session
from hango_eval.targets.server import (
    DIGEST_LENGTH,
    MAX_SLUG_LENGTH,
    Agent,
    Conversation,
    ExpectedUsage,
    Run,
    ServerApi,
)
from hango_eval.targets.server.hango import HangoApi, open_service
from hango_eval.targets.server.profile import Profile, load_profile

MAX_FILES_FROM_CALLS = 50
# Cancelling a run and removing its agent must both fit in the five seconds that a stop may take.
_STOPPING_SECONDS = 1.5
_VAGUE_SECONDS = 2.5
_NAMESPACE_LENGTH = 12
_MEMORY_PATH = re.compile(r"(^|/)(memory|memories)/|(^|/)AGENTS\.md$")
_MEMORY_TOOL = re.compile(
    r"remember|(save|store|write|add|update|manage)_memor|memory_(save|store|write|add)"
)
_BUILD_HEADER = re.compile(r"^server$|(^|-)(version|build|commit|revision|release|sha|deployment)(-id)?$")


def require_settings(settings: Settings, profile: Profile | None) -> None:
    """Every server needs an address, and one whose profile has `auth` needs a key."""
    needed = ["base_url", "api_key"] if profile and profile.auth else ["base_url"]
    if missing := [name for name in needed if not getattr(settings, name)]:
        inputs = " and ".join(name.replace("_", "-") for name in missing)
        raise MissingSettingError(
            f"set {' and '.join(map(variable, missing))} in the environment or in .env "
            f"(in the action: {inputs}). With no server at hand, try `hango-eval serve`."
        )


def connect(settings: Settings, on_throttle: Callable[[], None] = lambda: None) -> ServerApi:
    """Makes no request."""
    if settings.api_profile == "langgraph":
        from hango_eval.targets.server.langgraph import LangGraphApi

        require_settings(settings, None)
        return LangGraphApi(settings, on_throttle)
    profile = load_profile(settings.api_profile)
    require_settings(settings, profile)
    return HangoApi(profile, open_service(profile, settings, on_throttle))


def agent_slug(name: str, namespace: str | None, ending: str) -> str:
    """`eval-<name>-<namespace>-<ending>`, shortened to fit. Only `ending` has to make it unique."""
    room = MAX_SLUG_LENGTH - len("eval--") - DIGEST_LENGTH
    place = slugify(namespace or "", max(_NAMESPACE_LENGTH, room - len(name) - 1))
    parts = ["eval", slugify(name, room - len(place) - bool(place)), place, ending[:DIGEST_LENGTH]]
    return "-".join(filter(None, parts))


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


@dataclass
class _SharedAgent:
    """An agent that serves all of a task's attempts, until one of them writes to its memory."""

    agent: Agent
    definition: dict[str, Any]
    memory_writer: str | None = None
    """The id of the first attempt that was seen to do so."""


class ServerTarget:
    """Runs tasks on an agent server. A task's attempts share one agent, but never its memories.

    The shared agent's slug holds a digest of its definition, so no other run on the tenant can put a
    different agent in its place.
    """

    def __init__(self, api: ServerApi, settings: Settings) -> None:
        self._api = api
        self._settings = settings
        self._server_checked = False
        self._shared: dict[str, _SharedAgent] = {}
        self._locks: defaultdict[str | None, asyncio.Lock] = defaultdict(asyncio.Lock)

    def observes(self, task: Task) -> frozenset[Observation]:
        # Without files, `open` turns away the tasks that check them, and the rest of the suite still runs.
        return self._api.observes | {"files"}

    @property
    def build(self) -> str | None:
        """A digest of the headers that name the server's version, if its replies have any."""
        named = sorted(
            pair for pair in self._api.service.last_headers.items() if _BUILD_HEADER.search(pair[0])
        )
        return digest(repr(named)) if named else None

    async def is_same_build(self, build: str | None, run_id: str | None) -> bool:
        """Whether this is still the deployment that had this `build` and made that run."""
        await self._check_server()
        if run_id and await self._api.has_forgotten(run_id):
            return False
        return self.build == build

    @asynccontextmanager
    async def open(self, attempt: AttemptContext) -> AsyncIterator[Session]:
        task = attempt.task
        if task.paths and "files" not in self._api.observes:
            raise AttemptError(
                "the task checks a file, and the API profile has no route for files", owner="check"
            )
        await self._check_server()
        is_usage_checked = (
            self._settings.budget is not None
            or task.has_python_check
            or any(check.needs in ("tokens", "cost") for check in task.checks)
        )
        shared = None if task.needs_own_agent else await self._shared_agent(task)
        if shared and not shared.memory_writer:
            yield _ServerSession(self._api, shared.agent, attempt, shared, is_usage_checked)
            return
        slug = agent_slug(task.family, self._settings.namespace, attempt.id)
        agent = await self._api.provide_agent(slug, task.agent)
        patience = _STOPPING_SECONDS
        try:
            yield _ServerSession(self._api, agent, attempt, None, is_usage_checked)
            patience = self._settings.retry_for
        finally:
            await _tidy(f"remove the agent {agent.slug}", self._api.delete_agent(agent), patience)

    async def close(self) -> None:
        # Or the next run would start with this one's memories, and might pass on them.
        await asyncio.gather(*(self._retire(each) for each in self._shared.values() if each.memory_writer))
        await self._api.close()

    async def _retire(self, shared: _SharedAgent) -> None:
        work = self._api.retire_agent(shared.agent, shared.definition)
        await _tidy(f"retire the agent {shared.agent.slug}, which has memories", work, _STOPPING_SECONDS)

    async def _check_server(self) -> None:
        if not self._server_checked:
            async with self._locks[None]:
                if not self._server_checked:
                    await self._api.check_server()
                    self._server_checked = True

    async def _shared_agent(self, task: Task) -> _SharedAgent:
        namespace = self._settings.namespace
        identity = repr([task.family, namespace, task.agent_fingerprint])
        if identity not in self._shared:
            async with self._locks[identity]:
                if identity not in self._shared:
                    slug = agent_slug(task.family, namespace, digest(identity))
                    agent = await self._api.provide_agent(slug, task.agent)
                    self._shared[identity] = _SharedAgent(agent, task.agent)
        return self._shared[identity]


def _record_time(run: Run, turn: Turn) -> None:
    """Retries leave the agent's time in doubt. When the bounds are far apart, the duration is unknown."""
    likely = (run.ended_at or time.monotonic()) - run.started_at
    least = max(0, likely - run.end_doubt - run.queue_doubt)
    most = likely + run.start_doubt
    turn.duration_range_ms = round(least * 1000), round(most * 1000)
    turn.duration_ms = None if most - least > max(_VAGUE_SECONDS, least) else round(likely * 1000)


class _ServerSession:
    """One attempt on the server: a run for each turn, in one session until a turn asks for a new one."""

    def __init__(
        self,
        api: ServerApi,
        agent: Agent,
        attempt: AttemptContext,
        shared: _SharedAgent | None,
        is_usage_checked: bool,
    ) -> None:
        self._api = api
        self._agent = agent
        self._attempt = attempt
        self._shared = shared
        self._is_usage_checked = is_usage_checked
        self._run_count = 0
        self._last_run: Run | None = None
        self._session_id = ""
        self._inputs: list[str] = []
        self._conversation = Conversation([])

    async def send(self, turn: Turn, seconds: float) -> None:
        if turn.new_session or not self._run_count:
            self._session_id = await self._api.open_session(self._agent)
            self._inputs = []
            self._conversation = Conversation([])
        self._run_count += 1
        self._inputs.append(turn.input)
        run = self._last_run = await self._run_to_end(turn, seconds)
        self._session_id = run.session_id
        _record_time(run, turn)
        await self._read_replies(run, turn)
        self._note_memory(turn)
        expected = ExpectedUsage.of(run, turn.replies, is_checked=self._is_usage_checked)
        turn.usage = await self._api.usage(run, expected)
        if self._shared and self._shared.memory_writer not in (None, self._attempt.id):
            # It may have read what the other attempt wrote. The next try gets an agent of its own.
            raise RepeatAttemptError

    async def _read_replies(self, run: Run, turn: Turn) -> None:
        seen = len(self._conversation.messages)
        conversation = self._conversation = await self._api.conversation(run)
        replies = conversation.replies(seen, self._inputs)
        if replies is not None:
            turn.record(replies)
        turn.answer_missing = run.state == "succeeded" and not (conversation.answered and replies)
        if conversation.unknown_content:
            turn.saw_tools = False
            _warn_of_unknown_content(conversation.unknown_content[:40])

    def _note_memory(self, turn: Turn) -> None:
        shared = self._shared
        calls = (call for reply in turn.replies for call in reply.tool_calls)
        if shared and not shared.memory_writer and any(map(_writes_memory, calls)):
            shared.memory_writer = self._attempt.id
            log.info(
                "The agent of %s wrote to its memory, so its other attempts get agents of their own. "
                'Add "isolate": true to the task to do so from the start.',
                self._attempt.task.id,
            )

    async def _run_to_end(self, turn: Turn, seconds: float) -> Run:
        key = f"{self._attempt.id}-{self._run_count}"
        # Shielded, so that a stop in mid-request still learns which run to cancel.
        started = asyncio.ensure_future(
            self._api.start_run(self._agent, self._session_id, turn.input, key, self._attempt.headers)
        )
        try:
            run = await asyncio.shield(started)
            turn.run_id = run.id
            turn.trace_id = run.trace_id
            if run.state is None:
                await self._api.wait(run, seconds)
        except BaseException:
            if not started.done() or (not started.cancelled() and not started.exception()):
                await _tidy("cancel a run", self._cancel(started), _STOPPING_SECONDS)
            raise
        if run.state is None:
            run.ended_at = time.monotonic()
            turn.timed_out = True
            await _tidy(f"cancel the run {run.id}", self._cancel(started), None)
        turn.state = run.state or "cancelled"
        turn.trace_id = run.trace_id
        turn.failure = run.failure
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
        assert self._last_run
        calls = self._conversation.tool_calls
        content = await self._api.file(self._last_run, path, calls)
        if content is None and (decomposed := unicodedata.normalize("NFD", path)) != path:
            return await self._api.file(self._last_run, decomposed, calls)
        return content


@functools.cache
def _warn_of_unknown_content(kind: str) -> None:
    log.warning(
        "the server's messages hold content of the unknown kind %r. It may be a tool call, "
        "so no check can say that a call was not made. Name it under blocks in an API profile.",
        kind,
    )
