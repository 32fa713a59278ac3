"""The LangGraph server's API, as the gate's own."""

import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

from hango_eval.errors import AttemptError, UsageError
from hango_eval.http import Service
from hango_eval.log import log
from hango_eval.settings import Settings
from hango_eval.targets.langgraph.assistants import Assistants
from hango_eval.targets.langgraph.routes import Routes
from hango_eval.targets.langgraph.starting import Starter
from hango_eval.targets.langgraph.threads import Threads
from hango_eval.targets.server.api import Conversation, Run
from hango_eval.targets.server.events import EventStream
from hango_eval.transcript import Observation, State, Usage

_LIVE = ("pending", "running")
_ENDED: dict[str, State] = {
    "success": "succeeded",
    "error": "failed",
    "timeout": "failed",
    "interrupted": "cancelled",
}


class LangGraphApi:
    observes = frozenset[Observation]({"tools", "files", "tokens"})

    def __init__(self, settings: Settings, on_throttle: Callable[[], None]) -> None:
        assert settings.base_url
        auth = {"x-api-key": settings.api_key} if settings.api_key else {}
        service = Service(settings.base_url, auth, retry_for=settings.retry_for, on_throttle=on_throttle)
        self._routes = Routes(service)
        self._assistants, self._starter = Assistants(self._routes), Starter(self._routes)
        self._threads = Threads(self._routes, keep=2 * settings.concurrency)
        self._seconds: dict[str, float] = {}

    async def close(self) -> None:
        await self._routes.service.close()

    async def check_server(self) -> None:
        await self._assistants.find_graphs()

    async def upsert_agent(self, slug: str, definition: dict[str, Any]) -> str:
        return await self._assistants.upsert(slug, definition)

    async def delete_agent(self, slug: str, agent_id: str) -> None:
        await self._assistants.delete(agent_id)

    async def open_session(self, agent_id: str) -> str:
        return await self._threads.create()

    async def start_run(self, agent_id: str, session_id: str, text: str, key: str) -> Run:
        run = await self._starter.start(agent_id, session_id, text, key)
        self._threads.add_run(session_id, run.id, key)
        log.debug("started the run %s/%s", session_id, run.id)
        return run

    async def find_run(self, run_id: str) -> Run:
        thread_id, _, run_id = run_id.partition("/")
        if not thread_id or not run_id:
            raise UsageError("a LangGraph server finds a run through its thread: give THREAD_ID/RUN_ID")
        await self._threads.rewind(thread_id, run_id)
        return Run(run_id, thread_id, time.monotonic())

    async def wait(self, run: Run, deadline: float) -> None:
        path = self._routes.events.path(thread_id=run.session_id, run_id=run.id)
        # No event announces the end: the stream closes, which also makes `follow` look.
        await EventStream(self._routes.service, path, lambda _: False).follow(run, self._refresh, deadline)
        if run.state is not None:
            # By the server's clock, since the stream of a run that has already ended is slow to close.
            run.ended_at, run.end_doubt = run.started_at + self._seconds.pop(run.id), 0

    async def _refresh(self, run: Run) -> None:
        endpoint = self._routes.read_run
        document = await endpoint.fetch(thread_id=run.session_id, run_id=run.id)
        if (status := endpoint.fields.read(document, "status", str)) in _LIVE:
            return
        if (state := _ENDED.get(status)) is None:
            raise AttemptError(f"{endpoint.title} gave the unknown status {status[:40]!r}")
        thread = await self._threads.fetch(run.session_id)
        if state == "succeeded" and thread.status == "busy":
            return  # The thread does not show the run's outcome yet.
        # A run that stops at an interrupt counts as a success. Only its thread tells them apart.
        if thread.status == "interrupted" and (state == "succeeded" or thread.asks):
            state = "awaiting_approval"
        if state == "failed":
            run.failure = f"{status}: {thread.error}"
        run.state, self._seconds[run.id] = state, self._duration(document)

    def _duration(self, run: Any) -> float:
        endpoint = self._routes.read_run
        began, ended = (endpoint.fields.read(run, name, str) for name in ("created_at", "updated_at"))
        try:
            return max(0.0, (datetime.fromisoformat(ended) - datetime.fromisoformat(began)).total_seconds())
        except (ValueError, TypeError):
            raise AttemptError(f"{endpoint.title} gave an unreadable created_at or updated_at") from None

    async def check_stream(self, run: Run) -> None:
        endpoint = self._routes.events
        endpoint.expect_success(await endpoint.send(thread_id=run.session_id, run_id=run.id))

    async def cancel(self, run: Run) -> None:
        endpoint = self._routes.cancel_run
        reply = await endpoint.send(thread_id=run.session_id, run_id=run.id, body=None)
        if reply.status not in (404, 409):  # It had just ended.
            endpoint.expect_success(reply)

    async def conversation(self, last_run: Run) -> Conversation:
        thread = await self._threads.get(last_run.session_id)
        key = self._threads.keys.get(last_run.session_id, {}).get(last_run.id)
        if key is None or thread.has(key):
            return thread.conversation
        if last_run.state in ("succeeded", "awaiting_approval"):
            raise AttemptError("the input never reached the thread: the graph's state needs 'messages'")
        # The run ended before it stored its input, so any answer there is an earlier run's.
        return Conversation(thread.conversation.messages, "")

    async def file(self, session_id: str, path: str) -> str | None:
        return (await self._threads.get(session_id)).file(path)

    async def usage(self, run: Run, *, answered: bool) -> Usage:
        if run.state in (None, "cancelled"):  # The call that was cut off left no count.
            return Usage()
        thread = await self._threads.get(run.session_id)
        return thread.usage(self._threads.keys[run.session_id][run.id])
