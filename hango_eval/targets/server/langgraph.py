"""The LangGraph server's API, as the gate's own: assistants for agents, threads for sessions, and runs."""

import json
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import Any, cast

from httpx_sse import ServerSentEvent

from hango_eval._util.http import Reply, Service
from hango_eval._util.log import log
from hango_eval.errors import AttemptError, NoVerdictError, UsageError, did_you_mean
from hango_eval.records.transcript import Observation, State, Usage
from hango_eval.settings import Settings
from hango_eval.targets.server import Agent, Conversation, ExpectedUsage, Run, failure_text
from hango_eval.targets.server.endpoint import refuse_if_unauthorised, retry_or_stop
from hango_eval.targets.server.events import EventStream, News
from hango_eval.targets.server.langgraph_threads import Routes, Threads, input_id, listed

# The server makes one assistant of its own for each graph.
_ONE_PER_GRAPH = {"metadata": {"created_by": "system"}, "limit": 1000}
_KEY = "hango_eval_key"
_ENDED: dict[str, State] = {
    "success": "succeeded",
    "error": "failed",
    "timeout": "failed",
    "interrupted": "cancelled",
}


def _take_object(holder: dict[str, Any], key: str) -> dict[str, Any]:
    value = holder.pop(key, {})
    if not isinstance(value, dict):
        raise AttemptError(f"{key!r} in the task's agent should be an object")
    return dict(value)


class Assistants:
    """A task's `agent` becomes an assistant: one of the server's graphs, with a context."""

    def __init__(self, routes: Routes) -> None:
        self._routes = routes
        self._graphs: list[str] = []

    async def find_graphs(self) -> None:
        endpoint = self._routes.search_assistants
        reply = await endpoint.send(body=_ONE_PER_GRAPH)
        if reply.status in (404, 405):
            raise NoVerdictError(
                f"{self._routes.service.base_url} is not a LangGraph server "
                f"({endpoint.title}: {reply.describe()}). Check the address."
            )
        found = listed(endpoint, endpoint.document(reply))
        self._graphs = sorted({endpoint.fields.of(assistant).read("graph_id", str) for assistant in found})

    async def upsert(self, slug: str, definition: dict[str, Any]) -> str:
        rest = dict(definition)
        graph_id = self._graph(rest.pop("graph_id", None))
        config = _take_object(rest, "config")
        # The server refuses to be given both of these, and shows a graph the one as the other.
        context = _take_object(config, "configurable") | _take_object(rest, "context")
        body = {"name": slug, "graph_id": graph_id, "config": config, "context": rest | context}
        # A changed definition is another assistant. An update would keep what the new one leaves
        # out, and would change the agent under anyone else who is running it.
        assistant_id = str(uuid.uuid5(uuid.NAMESPACE_URL, json.dumps(body, sort_keys=True)))
        endpoint = self._routes.create_assistant
        created = await endpoint.fetch(body=body | {"assistant_id": assistant_id, "if_exists": "do_nothing"})
        return cast(str, endpoint.fields.of(created).read("assistant_id", str))

    def _graph(self, wanted: Any) -> Any:
        if wanted is None and len(self._graphs) == 1:
            return self._graphs[0]
        # A server's access rules may hide its own assistants, and then only it can judge the name.
        if wanted is not None and (wanted in self._graphs or not self._graphs):
            return wanted
        choices = f" The server has {', '.join(map(repr, self._graphs))}." if self._graphs else ""
        if wanted is None:
            raise NoVerdictError(f"set graph_id in the task's agent, to say which graph runs.{choices}")
        raise NoVerdictError(
            f"there is no graph {wanted!r}.{did_you_mean(str(wanted), self._graphs) or choices}"
        )

    async def delete(self, assistant_id: str) -> None:
        endpoint = self._routes.delete_assistant
        reply = await endpoint.send(assistant_id=assistant_id)
        if reply.status != 404:
            endpoint.expect_success(reply)


class Starter:
    """Starts a run once, on a server that has no idempotency key.

    The key goes in the run's metadata, and a request is repeated only after the thread's runs show that it
    did not arrive. If it arrives late, the `reject` strategy turns away whichever copy comes second.
    """

    def __init__(self, routes: Routes) -> None:
        self._routes = routes
        self._sent_at: dict[str, float] = {}

    async def start(
        self, assistant_id: str, thread_id: str, text: str, key: str, headers: dict[str, str]
    ) -> Run:
        endpoint = self._routes.start_run
        body = {
            "assistant_id": assistant_id,
            "input": {"messages": [{"role": "user", "content": text, "id": input_id(key)}]},
            "metadata": {_KEY: key},
            "multitask_strategy": "reject",
            # Only the stream's end is of use, and the default sends the whole state at every step.
            "stream_mode": ["custom"],
        }

        async def one_try() -> Any:
            if key in self._sent_at and (earlier := await self._find(thread_id, key)):
                return earlier
            self._sent_at[key] = time.monotonic()
            reply = await self._send("POST", endpoint.path(thread_id=thread_id), body, headers)
            if reply.status == 409 and (earlier := await self._find(thread_id, key)):
                return earlier
            return endpoint.document(reply)

        document = await retry_or_stop(self._routes.service, endpoint.title, one_try)
        run_id = endpoint.fields.of(document).read("run_id", str)
        return Run(run_id, thread_id, self._sent_at[key], queued=document.get("status") == "pending")

    async def _find(self, thread_id: str, key: str) -> dict[str, Any] | None:
        endpoint = self._routes.list_runs
        reply = await self._send("GET", endpoint.path(thread_id=thread_id))
        for run in listed(endpoint, endpoint.document(reply)):  # Newest first.
            metadata = run.get("metadata")
            if isinstance(metadata, dict) and metadata.get(_KEY) == key:
                return run
        return None

    async def _send(
        self, method: str, path: str, body: object = None, headers: dict[str, str] | None = None
    ) -> Reply:
        reply = await self._routes.service.send(method, path, body, headers)
        refuse_if_unauthorised(reply)
        return reply


def _news_in(event: ServerSentEvent) -> News:
    return "started" if event.event == "metadata" else None


def _with_direct_answer(conversation: Conversation) -> Conversation:
    """A tool with `return_direct` ends the run, and its result is the answer."""
    *earlier, last = conversation.messages
    if not last.tool_calls or not (output := last.tool_calls[-1].output):
        return conversation
    return replace(conversation, messages=[*earlier, replace(last, content=output)])


class LangGraphApi:
    """A `ServerApi` for LangGraph's server, whose routes are fixed."""

    observes = frozenset[Observation]({"tools", "files", "tokens"})

    def __init__(self, settings: Settings, on_throttle: Callable[[], None]) -> None:
        assert settings.base_url
        auth = {"x-api-key": settings.api_key} if settings.api_key else {}
        self.service = Service(
            settings.base_url,
            auth,
            retry_for=settings.retry_for,
            answers_promptly=True,
            on_throttle=on_throttle,
        )
        self._routes = Routes(self.service)
        self._assistants = Assistants(self._routes)
        self._starter = Starter(self._routes)
        self._threads = Threads(self._routes, keep=2 * settings.concurrency)
        self._seconds: dict[str, float] = {}
        """How long each run took by the server's clock, from its end until `wait` takes it."""

    async def close(self) -> None:
        await self.service.close()

    async def check_server(self) -> None:
        await self._assistants.find_graphs()

    async def provide_agent(self, slug: str, definition: dict[str, Any]) -> Agent:
        return Agent(slug, await self._assistants.upsert(slug, definition))

    async def delete_agent(self, agent: Agent) -> None:
        await self._assistants.delete(str(agent.id))

    async def retire_agent(self, agent: Agent, definition: dict[str, Any]) -> None:
        await self.delete_agent(agent)

    async def open_session(self, agent: Agent) -> str:
        return await self._threads.create()

    async def start_run(
        self, agent: Agent, session_id: str, text: str, key: str, headers: dict[str, str]
    ) -> Run:
        run = await self._starter.start(str(agent.id), session_id, text, key, headers)
        self._threads.add_run(session_id, run.id, key)
        log.debug("started the run %s/%s", session_id, run.id)
        return run

    async def find_run(self, run_id: str) -> Run:
        thread_id, _, run_id = run_id.partition("/")
        if not thread_id or not run_id:
            raise UsageError("a LangGraph server finds a run through its thread: give THREAD_ID/RUN_ID")
        await self._threads.rewind(thread_id, run_id)
        return Run(run_id, thread_id, time.monotonic())

    async def has_forgotten(self, run_id: str) -> bool:
        return False  # A run cannot be looked up without its thread.

    async def wait(self, run: Run, seconds: float) -> None:
        path = self._routes.events.path(thread_id=run.session_id, run_id=run.id)
        # No event announces the end: the stream closes, which also makes `follow` look.
        created_at = run.started_at
        await EventStream(self._routes.service, path, _news_in).follow(run, self._refresh, seconds)
        if run.state is not None:
            # By the server's clock, since the stream of a run that has already ended is slow to close.
            run.ended_at = max(run.started_at, created_at + self._seconds.pop(run.id))
            run.end_doubt = 0

    async def _refresh(self, run: Run) -> None:
        endpoint = self._routes.read_run
        reply = await endpoint.send(thread_id=run.session_id, run_id=run.id)
        document = endpoint.document(reply)
        status = endpoint.fields.of(document).read("status", str)
        run.seen(queued=status == "pending", at=reply.sent_at)
        if status in ("pending", "running"):
            return
        state = _ENDED.get(status)
        if state is None:
            raise AttemptError(f"{endpoint.title} gave the unknown status {status[:40]!r}")
        thread = await self._threads.fetch(run.session_id)
        if state == "succeeded" and thread.status == "busy":
            return  # The thread does not show the run's outcome yet.
        # A run that stops at an interrupt counts as a success. Only its thread tells them apart.
        if thread.status == "interrupted" and (state == "succeeded" or thread.asks):
            state = "awaiting_approval"
        if state == "failed":
            run.failure = failure_text(thread.error) or status
        self._seconds[run.id] = self._duration(document)
        run.state = state

    def _duration(self, run: Any) -> float:
        endpoint = self._routes.read_run
        began, ended = (endpoint.fields.of(run).read(name, str) for name in ("created_at", "updated_at"))
        try:
            return max(0.0, (datetime.fromisoformat(ended) - datetime.fromisoformat(began)).total_seconds())
        except (ValueError, TypeError):
            raise AttemptError(f"{endpoint.title} gave an unreadable created_at or updated_at") from None

    async def check_stream(self, run: Run) -> None:
        """Raise unless the run's stream can be read. Only `doctor` calls this."""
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
        if key is None:
            return thread.conversation
        if thread.has(key):
            conversation = replace(thread.conversation, run_start=thread.position_of(key))
            return _with_direct_answer(conversation) if last_run.state == "succeeded" else conversation
        if last_run.state in ("succeeded", "awaiting_approval"):
            raise AttemptError("the input never reached the thread: the graph's state needs 'messages'")
        # The run ended before it stored its input, so any answer there is an earlier run's.
        return Conversation(thread.conversation.messages, len(thread.conversation.messages))

    async def file(self, last_run: Run, path: str, conversation: Conversation) -> str | None:
        return (await self._threads.get(last_run.session_id)).file(path)

    async def usage(self, run: Run, expected: ExpectedUsage) -> Usage:
        if run.state in (None, "cancelled"):  # The call that was cut off left no count.
            return Usage()
        thread = await self._threads.get(run.session_id)
        return thread.usage(self._threads.keys[run.session_id][run.id])
