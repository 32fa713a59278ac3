"""The hango API, with every route and field taken from a profile."""

import asyncio
import math
import re
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from httpx_sse import ServerSentEvent

from hango_eval._util import jsonio
from hango_eval._util.http import MAX_REPLY_MEGABYTES, Service
from hango_eval.errors import AttemptError, NoVerdictError
from hango_eval.records.transcript import MAX_COUNT, Observation, State, Usage
from hango_eval.settings import Settings
from hango_eval.targets.server import Conversation, Run, failure_text
from hango_eval.targets.server.endpoint import Endpoint
from hango_eval.targets.server.events import EventStream, News, StreamError
from hango_eval.targets.server.messages import MessageReader
from hango_eval.targets.server.profile import Profile

MAX_PAGES = 10_000

_PAUSES_FOR_LATE_MESSAGES = (0.1, 0.3, 0.6)
_PAUSES_FOR_LATE_USAGE = (0.05, 0.1, 0.2, 0.4, 0.75, 1.5, 2)


class UsageMeter:
    """What a run used, from a route that may be late or may not filter at all."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._filter_proven = False
        self._proving = asyncio.Lock()

    async def check_filter(self) -> None:
        """A server that ignores the filter gives the tenant's totals for a run that does not exist."""
        nobody = str(uuid.uuid4())
        reply = await self._endpoint.send(run_id=nobody, session_id=nobody)
        if reply.status in (400, 404, 422):
            return
        usage = self._usage(self._endpoint.document(reply), may_be_absent=True)
        if usage.input_tokens or usage.output_tokens or usage.cost_micro_cents:
            raise NoVerdictError(
                f"the server ignores the run_id filter of {self._endpoint.title}: it reported usage for "
                "a run that does not exist, so every cost would be the whole tenant's. Upgrade the server."
            )

    async def read(self, run: Run, *, answered: bool) -> Usage:
        for pause in (*_PAUSES_FOR_LATE_USAGE, None):
            reply = await self._endpoint.send(run_id=run.id, session_id=run.session_id)
            usage = Usage() if reply.status == 404 else self._usage(self._endpoint.document(reply))
            if usage.input_tokens or usage.output_tokens or (usage.cost_micro_cents and usage.tokens is None):
                if not self._filter_proven:
                    await self._prove_filter()
                return usage
            if not answered:
                # A run that ended without a word may have cost nothing; one that was cut off did not.
                return usage if run.state else Usage()
            if pause:
                await asyncio.sleep(pause)
        return Usage()

    async def _prove_filter(self) -> None:
        # On a tenant with no usage yet, the check before the first run could not fail.
        async with self._proving:
            if not self._filter_proven:
                await self.check_filter()
                self._filter_proven = True

    def _usage(self, document: Any, *, may_be_absent: bool = False) -> Usage:
        fields, amounts = self._endpoint.fields, []
        for name in ("input_tokens", "output_tokens", "cost_micro_cents"):
            value = fields.read(document, name, int, float, str, type(None), may_be_absent=may_be_absent)
            if isinstance(value, str):  # Go servers often send 64-bit numbers as text.
                value = int(value) if value.isdecimal() and len(value) < 19 else math.nan
            if value is not None and not 0 <= value < MAX_COUNT:
                raise fields.fault(document, name, "does not have a count at")
            amounts.append(None if value is None else round(value))
        return Usage(*amounts)


def _open_service(profile: Profile, settings: Settings, on_throttle: Callable[[], None]) -> Service:
    route = profile.routes["create_session"]
    assert settings.base_url and route
    # People paste the address with or without the `/v1` that the routes begin with.
    version = re.match(r"(/api)?/v\d+(?=/)", route.path)
    base_url = settings.base_url.removesuffix(version[0]) if version else settings.base_url
    auth = {name: value.replace("{api_key}", settings.api_key or "") for name, value in profile.auth.items()}
    return Service(
        base_url, auth, retry_for=settings.retry_for, answers_promptly=True, on_throttle=on_throttle
    )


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

    async def start_run(
        self, agent_id: str, session_id: str, text: str, key: str, headers: dict[str, str]
    ) -> Run:
        endpoint = self._routes["start_run"]
        reply = await endpoint.send(headers, agent_id=agent_id, session_id=session_id, input=text, key=key)
        document = endpoint.document(reply)
        run = Run(str(endpoint.fields.read(document, "id", str, int)), session_id, reply.sent_at)
        run.start_doubt = reply.sent_at - (reply.first_sent_at or reply.sent_at)
        with suppress(AttemptError):  # A server need not describe the run here.
            state = self._states.get(endpoint.fields.read(document, "state", str))
            run.queued = state == "queued"
            run.trace_id = endpoint.fields.read(document, "trace_id", str) or None
            if state == "succeeded":  # There is nothing to wait for, or to read again.
                run.state, run.ended_at = "succeeded", time.monotonic()
        return run

    async def find_run(self, run_id: str) -> Run:
        endpoint = self._routes["read_run"]
        document = await endpoint.fetch(run_id=run_id, session_id="")
        return Run(run_id, endpoint.fields.read(document, "session_id", str, int), time.monotonic())

    async def wait(self, run: Run, seconds: float) -> None:
        await self._stream(run).follow(run, self._refresh, seconds)

    async def check_stream(self, run: Run) -> None:
        if endpoint := self._routes.get("events"):
            stream = self._stream(run)
            try:
                await stream.listen(run)
            except StreamError as error:
                raise AttemptError(
                    f"{endpoint.title}: {error}. Set routes.events, state_event and states in an API profile."
                ) from None
            finally:
                await stream.close()

    def _stream(self, run: Run) -> EventStream:
        endpoint = self._routes.get("events")
        path = endpoint.path(run_id=run.id, session_id=run.session_id) if endpoint else ""
        return EventStream(self._service, path, self._news_in)

    def _news_in(self, event: ServerSentEvent) -> News:
        if event.event != self._state_event:
            return None
        try:
            state = self._states.get(
                self._routes["events"].fields.read(jsonio.parse(event.data), "state", str)
            )
        except (ValueError, AttemptError):
            return None
        return None if state == "queued" else "started" if state == "live" else "ended"

    async def _refresh(self, run: Run) -> None:
        endpoint = self._routes["read_run"]
        reply = await endpoint.send(run_id=run.id, session_id=run.session_id)
        document = endpoint.document(reply)
        name = endpoint.fields.read(document, "state", str)
        if (state := self._states.get(name)) is None:
            raise AttemptError(
                f"{endpoint.title} gave the unknown state {name[:40]!r}. Set states in an API profile."
            )
        run.trace_id = endpoint.fields.read(document, "trace_id", str, may_be_absent=True) or None
        run.seen(queued=state == "queued", at=reply.sent_at)
        run.state = None if state in ("live", "queued") else cast(State, state)
        if state in ("failed", "cancelled"):
            with suppress(AttemptError):  # An account that cannot be read must not hide the failure.
                run.failure = failure_text(endpoint.fields.read(document, "failure", str, dict))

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
