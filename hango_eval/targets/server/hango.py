"""The hango API, with every route and field taken from a profile."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

from httpx_sse import ServerSentEvent

from hango_eval._util import jsonio
from hango_eval._util.http import Service
from hango_eval._util.jsonio import Json
from hango_eval.errors import AttemptError
from hango_eval.records.transcript import Observation, State, Usage
from hango_eval.settings import Settings
from hango_eval.targets.server import Agent, Conversation, ExpectedUsage, Run, failure_text
from hango_eval.targets.server.agents import Agents
from hango_eval.targets.server.conversations import Conversations
from hango_eval.targets.server.endpoint import Endpoint, again_while
from hango_eval.targets.server.events import EventStream, News
from hango_eval.targets.server.fields import NULL, Names, Record, advice, folded
from hango_eval.targets.server.files import Files, Writes
from hango_eval.targets.server.profile import Profile
from hango_eval.targets.server.usage import UsageMeter


def open_service(profile: Profile, settings: Settings, on_throttle: Callable[[], None]) -> Service:
    route = profile.routes["start_run"]
    assert settings.base_url and route
    # People paste the address with or without the `/v1` that the routes begin with.
    version = re.match(r"(/api)?/v\d+(?=/)", route.path)
    base_url = settings.base_url.removesuffix(version[0]) if version else settings.base_url
    auth = {name: value.replace("{api_key}", settings.api_key or "") for name, value in profile.auth.items()}
    return Service(
        base_url, auth, retry_for=settings.retry_for, answers_promptly=True, on_throttle=on_throttle
    )


class NoRunStartedError(AttemptError):
    """The server stored the input as a message, and waits for another request to run it."""


def _id_in(reply: Record, noun: str) -> Any:
    """The id of the session or the run. A wrong one is never silent, since nothing is found by it."""
    if given := _named_id(reply, noun) or next(filter(None, reply.values("id", str, int)), None):
        return given
    if reply.fields.is_usual("id"):
        # In Google's style a thing has no id, but a name that ends in one, such as `runs/123`.
        for text in jsonio.leaves(reply.document):
            if found := re.fullmatch(rf"(?:\S+/)?{noun}s/([^/\s]+)", text):
                return found[1]
    return reply.read("id", str, int)


def _named_id(reply: Record, noun: str) -> Any:
    """An id that says whose it is, as `run_id` does. A bare `id` beside it may be a message's."""
    named = (value for spelling, value in reply.readings("id") if spelling.startswith(noun))
    return next((value for value in named if value and type(value) in (str, int)), None)


def _may_be_of(agent: Agent, session: Record) -> bool:
    """An agent that is known by its slug alone may have an id that we were never told."""
    named = [str(name or "") for name in session.values("agent", str, int, NULL)]
    if not named or (agent.id == agent.slug and any(named)):
        return True
    return any(name.rpartition("/")[2] in (str(agent.id), agent.slug) or name == agent.id for name in named)


class HangoApi:
    """A `ServerApi` for any server that a profile describes. It sends to the profile's routes alone."""

    def __init__(self, profile: Profile, service: Service) -> None:
        self.service = service
        self.routes = {
            name: Endpoint(service, route, f"routes.{name}")
            for name, route in profile.routes.items()
            if route
        }
        self.agents = Agents(self.routes)
        self.files = None
        if "file" in self.routes:
            self.files = Files(self.routes["file"], profile.file_encoding, self.routes.get("list_files"))
        self.conversations = Conversations(self.routes, profile)
        self.meter = UsageMeter(self.routes["usage"], profile.usage_delay) if "usage" in self.routes else None
        self.states = Names(profile.states)
        events = [profile.state_event] if isinstance(profile.state_event, str) else profile.state_event
        self._state_events = set(map(folded, events))

        usage = profile.routes["usage"]
        sees: dict[Observation, Any] = {
            "tools": profile.message["tool_calls"],
            "files": self.files,
            "tokens": usage and usage.fields["input_tokens"] and usage.fields["output_tokens"],
            "cost": usage and usage.fields["cost_micro_cents"],
        }
        self.observes = frozenset(what for what, seen in sees.items() if seen)

    async def close(self) -> None:
        await self.service.close()

    async def check_server(self) -> None:
        if self.meter:
            await self.meter.check_filter()

    async def provide_agent(self, slug: str, definition: dict[str, Any]) -> Agent:
        return await self.agents.provide(slug, definition)

    async def delete_agent(self, agent: Agent) -> None:
        await self.agents.delete(agent)

    async def retire_agent(self, agent: Agent, definition: dict[str, Any]) -> None:
        await self.agents.retire(agent, definition)

    async def open_session(self, agent: Agent) -> str:
        endpoint = self.routes.get("create_session")
        if not endpoint:
            return ""
        session = endpoint.fields.of(await endpoint.fetch(agent_id=agent.id, slug=agent.slug))
        # A server ignores a field that it does not know, and may then use a default agent.
        if endpoint.variables and not _may_be_of(agent, session):
            raise AttemptError(
                f"{endpoint.title} made a session with no agent, or with another."
                + advice(f"{endpoint.setting}.body, or its fields.agent,")
            )
        return cast(str, _id_in(session, "session"))

    async def start_run(
        self, agent: Agent, session_id: str, text: str, key: str, headers: dict[str, str]
    ) -> Run:
        values: Json = {"agent_id": agent.id, "slug": agent.slug, "session_id": session_id, "input": text}
        # Without an idempotency key, a retry could repeat the input or start a second paid run.
        if storing := self.routes.get("add_input"):
            has_key = "key" in storing.variables
            storing.expect_success(await storing.send(at_most_once=not has_key, key=f"{key}-input", **values))
        endpoint = self.routes["start_run"]
        has_key = "key" in endpoint.variables
        # The session may still be locked by the run that has just ended.
        reply = await again_while(
            409, partial(endpoint.send, headers, at_most_once=not has_key, key=key, **values)
        )
        started = endpoint.fields.of(endpoint.document(reply))
        if endpoint.fields.is_usual("id") and started.values("role", str) and not _named_id(started, "run"):
            settings = "routes.add_input and routes.start_run"
            raise NoRunStartedError(f"{endpoint.title} gave a message, and no run.{advice(settings)}")
        if session_id == "":
            session_id = started.read("session_id", str, int)
        run = Run(str(_id_in(started, "run")), session_id, reply.sent_at, agent)
        run.start_doubt = reply.sent_at - (reply.first_sent_at or reply.sent_at)
        with suppress(AttemptError):  # A server need not describe the run here.
            run.trace_id = started.read("trace_id", str, may_be_absent=True) or None
            name = started.read("state", str, meaning=self.states.get)
            state = self.states.get(name)
            run.queued = state == "queued"
            # A bare "success" may only mean that the request was taken, so it is not believed here.
            if state == "succeeded" and name != "success" and run.trace_id:
                run.state = "succeeded"
                run.ended_at = time.monotonic()
        return run

    async def find_run(self, run_id: str) -> Run:
        endpoint = self.routes["read_run"]
        run = Run(run_id, "", time.monotonic())
        document = await endpoint.fetch(**run.variables)
        run.session_id = endpoint.fields.of(document).read("session_id", str, int)
        if "agent_id" in self.routes["messages"].variables and isinstance(document, dict):
            run.agent = Agent("", document.get("agent_id", ""))
        return run

    async def has_forgotten(self, run_id: str) -> bool:
        endpoint = self.routes["read_run"]
        if endpoint.variables != {"run_id"}:
            return False
        return (await endpoint.send(run_id=run_id)).status in (404, 410)

    async def wait(self, run: Run, seconds: float) -> None:
        await self.stream(run, self.news_in).follow(run, self._refresh, seconds)

    def stream(self, run: Run, news_in: Callable[[ServerSentEvent], News]) -> EventStream:
        endpoint = self.routes.get("events")
        return EventStream(self.service, endpoint.path(**run.variables) if endpoint else "", news_in)

    def news_in(self, event: ServerSentEvent) -> News:
        """An event may carry the run's state in its data, or be named after it, as `run.succeeded` is."""
        name = folded(self.name_of(event))
        state = self.states.get(name.removeprefix("run")) if name.startswith("run") else None
        if name in self._state_events:
            state = self.state_in(event)
            if state is None and name.endswith(("done", "end", "ended")):
                return "ended"
        if state in (None, "queued"):
            return None
        return "started" if state == "live" else "ended"

    def name_of(self, event: ServerSentEvent) -> str:
        """A server that names no event keeps the kind in its data."""
        if event.event == "message" and "message" not in self._state_events:
            names = self.routes["events"].fields.of(jsonio.parsed_if_json(event.data)).values("name", str)
            return str(names[0]) if names else "state"
        return event.event

    def state_in(self, event: ServerSentEvent) -> str | None:
        data = jsonio.parsed_if_json(event.data)
        with suppress(AttemptError):
            names = (
                [data]
                if isinstance(data, str)
                else self.routes["events"].fields.of(data).values("state", str)
            )
            return next(filter(None, map(self.states.get, names)), None)
        return None

    def _state_of(self, described: Record) -> str:
        """The first reading must be a known state, and no other may be a different one."""
        name = next(filter(None, described.values("state", str)), None) or described.read("state", str)
        state = self.states.get(name)
        if state is None:
            title = self.routes["read_run"].title
            raise AttemptError(f"{title} gave the unknown state {name[:40]!r}.{advice('states')}")
        described.read("state", str, meaning=lambda other: self.states.get(other) or state)
        return state

    async def _refresh(self, run: Run) -> None:
        endpoint = self.routes["read_run"]
        # A server that reads from a replica may not know a new run at once.
        reply = await again_while(404, partial(endpoint.send, **run.variables))
        described = endpoint.fields.of(endpoint.document(reply))
        state = self._state_of(described)
        if state not in ("live", "queued"):
            described.refuse_if_partial()
        run.trace_id = described.read("trace_id", str, may_be_absent=True) or run.trace_id
        run.seen(queued=state == "queued", at=reply.sent_at)
        run.state = None if state in ("live", "queued") else cast(State, state)
        if state in ("failed", "cancelled"):
            with suppress(AttemptError):  # An account that cannot be read must not hide the failure.
                run.failure = failure_text(next(filter(None, described.values("failure", str, dict)), None))

    async def cancel(self, run: Run) -> None:
        endpoint = self.routes.get("cancel_run")
        if not endpoint:
            raise AttemptError("the server has no route for that")
        reply = await endpoint.send(**run.variables)
        if reply.status != 409:  # It had just ended.
            endpoint.expect_success(reply)

    async def conversation(self, last_run: Run) -> Conversation:
        return await self.conversations.fetch(last_run)

    async def file(self, last_run: Run, path: str, conversation: Conversation) -> str | None:
        assert self.files
        writes = Writes.to(path, conversation.tool_calls)
        if conversation.doubt_about_calls:
            # An unseen call may have written it, so a route that finds no file at all is not believed.
            writes = replace(writes, happened=True)
        return await self.files.read(last_run, path, writes)

    async def usage(self, run: Run, expected: ExpectedUsage) -> Usage:
        return await self.meter.read(run, expected) if self.meter else Usage()
