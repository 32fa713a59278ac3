"""The hango API, with every route and field taken from a profile."""

import asyncio
import re
import time
from collections.abc import Callable
from typing import Any, cast

from httpx_sse import ServerSentEvent

from hango_eval import jsonio
from hango_eval.errors import AttemptError
from hango_eval.http import MAX_REPLY_MEGABYTES, Service
from hango_eval.settings import Settings
from hango_eval.targets.hango.profile import Profile
from hango_eval.targets.hango.usage import UsageMeter
from hango_eval.targets.server.api import Conversation, Run
from hango_eval.targets.server.endpoint import Endpoint
from hango_eval.targets.server.events import EventStream, StreamError
from hango_eval.targets.server.messages import MessageReader
from hango_eval.transcript import Observation, State, Usage

MAX_PAGES = 10_000

_PAUSES_FOR_LATE_MESSAGES = (0.1, 0.3, 0.6)


def _open_service(profile: Profile, settings: Settings, on_throttle: Callable[[], None]) -> Service:
    route = profile.routes["create_session"]
    assert settings.base_url and route
    # People paste the address with or without the `/v1` that the routes begin with.
    version = re.match(r"(/api)?/v\d+(?=/)", route.path)
    base_url = settings.base_url.removesuffix(version[0]) if version else settings.base_url
    auth = {name: value.replace("{api_key}", settings.api_key or "") for name, value in profile.auth.items()}
    return Service(base_url, auth, retry_for=settings.retry_for, on_throttle=on_throttle)


class HangoApi:
    def __init__(self, profile: Profile, settings: Settings, on_throttle: Callable[[], None]) -> None:
        self._service = _open_service(profile, settings, on_throttle)
        self._routes = {
            name: Endpoint(self._service, r, f"routes.{name}") for name, r in profile.routes.items() if r
        }
        self._messages = MessageReader(profile, self._routes["messages"].title, from_profile=True)
        self._state_event = profile.state_event
        self._states = {name: state for state, names in profile.states.items() for name in names}
        usage = self._routes.get("usage")
        self._meter = UsageMeter(usage) if usage else None
        sees: dict[Observation, Any] = {
            "tools": profile.message["tool_calls"],
            "files": "file" in self._routes,
            "tokens": usage and usage.fields.has("input_tokens") and usage.fields.has("output_tokens"),
            "cost": usage and usage.fields.has("cost_micro_cents"),
        }
        self.observes = frozenset(what for what, seen in sees.items() if seen)

    async def close(self) -> None:
        await self._service.close()

    async def check_server(self) -> None:
        if self._meter:
            await self._meter.check_filter()

    async def upsert_agent(self, slug: str, definition: dict[str, Any]) -> str:
        endpoint, agent = self._routes["create_agent"], {**definition, "slug": slug}
        reply = await endpoint.send(slug=slug, agent=agent)
        if reply.status == 409:
            endpoint = self._routes["replace_agent"]
            reply = await endpoint.send(slug=slug, agent=agent)
        return cast(str, endpoint.fields.read(endpoint.document(reply), "id", str, int))

    async def delete_agent(self, slug: str, agent_id: str) -> None:
        endpoint = self._routes["delete_agent"]
        reply = await endpoint.send(slug=slug, agent_id=agent_id)
        if reply.status != 404:
            endpoint.expect_success(reply)

    async def open_session(self, agent_id: str) -> str:
        endpoint = self._routes["create_session"]
        return cast(str, endpoint.fields.read(await endpoint.fetch(agent_id=agent_id), "id", str, int))

    async def start_run(self, agent_id: str, session_id: str, text: str, key: str) -> Run:
        endpoint = self._routes["start_run"]
        reply = await endpoint.send(agent_id=agent_id, session_id=session_id, input=text, key=key)
        run_id = str(endpoint.fields.read(endpoint.document(reply), "id", str, int))
        doubt = reply.sent_at - (reply.first_sent_at or reply.sent_at)
        return Run(run_id, session_id, reply.sent_at, start_doubt=doubt)

    async def find_run(self, run_id: str) -> Run:
        endpoint = self._routes["read_run"]
        document = await endpoint.fetch(run_id=run_id, session_id="")
        return Run(run_id, endpoint.fields.read(document, "session_id", str, int), time.monotonic())

    async def wait(self, run: Run, deadline: float) -> None:
        await self._stream(run).follow(run, self._refresh, deadline)

    async def check_stream(self, run: Run) -> None:
        if endpoint := self._routes.get("events"):
            stream = self._stream(run)
            try:
                await stream.listen()
            except StreamError as error:
                raise AttemptError(
                    f"{endpoint.title}: {error}. Set routes.events, state_event and states in an API profile."
                ) from None
            finally:
                await stream.close()

    def _stream(self, run: Run) -> EventStream:
        endpoint = self._routes.get("events")
        path = endpoint.path(run_id=run.id, session_id=run.session_id) if endpoint else ""
        return EventStream(self._service, path, self._announces_end)

    def _announces_end(self, event: ServerSentEvent) -> bool:
        if event.event != self._state_event:
            return False
        try:
            return (
                self._states.get(self._routes["events"].fields.read(jsonio.parse(event.data), "state", str))
                != "live"
            )
        except (ValueError, AttemptError):
            return False

    async def _refresh(self, run: Run) -> None:
        endpoint = self._routes["read_run"]
        document = await endpoint.fetch(run_id=run.id, session_id=run.session_id)
        name = endpoint.fields.read(document, "state", str)
        if (state := self._states.get(name)) is None:
            raise AttemptError(
                f"{endpoint.title} gave the unknown state {name[:40]!r}. Set states in an API profile."
            )
        run.trace_id = endpoint.fields.read(document, "trace_id", str, may_be_absent=True) or None
        run.state = None if state == "live" else cast(State, state)

    async def cancel(self, run: Run) -> None:
        endpoint = self._routes["cancel_run"]
        reply = await endpoint.send(run_id=run.id, session_id=run.session_id)
        if reply.status != 409:  # It had just ended.
            endpoint.expect_success(reply)

    async def conversation(self, last_run: Run) -> Conversation:
        for pause in (*_PAUSES_FOR_LATE_MESSAGES, 0):
            conversation = self._messages.read(await self._stored_messages(last_run), last_run.id)
            if conversation.answered or last_run.state != "succeeded":
                return conversation
            await asyncio.sleep(pause)
        if not conversation.messages:
            raise AttemptError(f"{self._routes['messages'].title} gave no messages for a run that succeeded")
        return conversation

    async def _stored_messages(self, run: Run) -> list[Any]:
        endpoint = self._routes["messages"]
        fields, stored, cursor, size, previous = endpoint.fields, list[Any](), "", 0, None
        for _ in range(MAX_PAGES):
            reply = await endpoint.send(
                run_id=run.id, session_id=run.session_id, cursor=cursor, offset=len(stored)
            )
            if (size := size + len(reply.body)) > MAX_REPLY_MEGABYTES * jsonio.MEGABYTE:
                raise AttemptError(
                    f"{endpoint.title}: the messages are over the limit of {MAX_REPLY_MEGABYTES} MB"
                )
            if reply.body == previous:
                raise AttemptError(
                    f"{endpoint.title} gave the same page twice. Check its paging in an API profile."
                )
            page, previous = endpoint.document(reply), reply.body
            items = fields.read(page, "items", list, type(None) if stored else list) or []
            stored += items
            if endpoint.by_offset:
                total = fields.read(page, "total", int) if fields.has("total") else None
                if not items or (total is not None and len(stored) >= total):
                    return stored
            elif (cursor := fields.read(page, "next_cursor", str, int, type(None))) in (None, ""):
                return stored
        raise AttemptError(f"{endpoint.title}: more than the limit of {MAX_PAGES:,} pages")

    async def file(self, session_id: str, path: str) -> str | None:
        endpoint = self._routes["file"]
        reply = await endpoint.send(session_id=session_id, path=path)
        if reply.status == 404:
            return None
        return cast(str, endpoint.fields.read(endpoint.document(reply), "content", str))

    async def usage(self, run: Run, *, answered: bool) -> Usage:
        return await self._meter.read(run, answered=answered) if self._meter else Usage()
