"""`doctor` on a hango server, whose API may differ from ours in any step.

Where a step fails, it is tried with the usual alternatives, and the walk goes on with the first that works.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

from httpx_sse import ServerSentEvent

from hango_eval._util import jsonio
from hango_eval._util.jsonio import Json
from hango_eval._util.redaction import brief
from hango_eval._util.text import counted
from hango_eval.errors import AttemptError
from hango_eval.records.transcript import Observation, ToolCall
from hango_eval.runner import doctor_server_routes as usual
from hango_eval.runner.diagnosis import Diagnosis
from hango_eval.runner.doctor_server import INPUT, PATH, WORD, ServerWalk, Step, UnsureError
from hango_eval.runner.doctor_server_profile import NotFoundError, ProfileDraft
from hango_eval.settings import Settings
from hango_eval.suite.task import Task
from hango_eval.targets.server import Conversation, Run
from hango_eval.targets.server.agents import is_conflict
from hango_eval.targets.server.endpoint import NO_SUCH_ROUTE, KeyRejectedError, RefusedError
from hango_eval.targets.server.events import News, StreamError
from hango_eval.targets.server.fields import outline
from hango_eval.targets.server.files import Writes
from hango_eval.targets.server.hango import HangoApi
from hango_eval.targets.server.profile import built_in
from hango_eval.targets.server.usage import LATE_SECONDS, FilterIgnoredError

_MISSING = "/doctor-missing.txt"
_FAILING_INPUT = (
    f"Read {_MISSING} with the read_file tool. "
    f"If that fails, create {_MISSING} containing {WORD}. Then say done."
)
_SHORT_INPUT = "Reply with the word noted."
_PAGE_SIZES = ("limit=2", "page_size=2", "pageSize=2", "per_page=2")
_MESSAGES_TO_FILL_A_PAGE = 12
_STREAM_SECONDS = 3
_MOST_EVENT_NAMES = 12


class HangoWalk(ServerWalk):
    """The walk over a server that a profile describes. It ends by printing or saving that profile."""

    def __init__(self, tasks: Sequence[Task], definition: dict[str, Any], settings: Settings) -> None:
        self._draft = ProfileDraft(settings)
        super().__init__(definition, settings.timeout)
        self._tasks = tasks
        self._last_run = self.run
        self._runs_made = 0
        self._listening: asyncio.Task[None] | None = None
        self._events: dict[str, ServerSentEvent] = {}
        """The last event of each name."""

    @property
    def api(self) -> HangoApi:
        return self._draft.api

    def further_steps(self) -> list[Step]:
        return [
            Step("follow its events", self.follow_events, "read the run"),
            Step("see a tool fail", self.see_a_tool_fail, "read the messages"),
            Step("turn the page", self.turn_the_page, "read the messages"),
        ]

    async def walk(self) -> AsyncIterator[Diagnosis]:
        try:
            async for diagnosis in super().walk():
                yield diagnosis
        finally:
            if self._listening:
                self._listening.cancel()
                await asyncio.gather(self._listening, return_exceptions=True)
        draft = self._draft
        if draft.new_file and self.agent.slug:
            draft.save()
            yield Diagnosis(
                "write the profile", "ok", f"{draft.new_file}. Give each run the same --api-profile."
            )
        elif draft.has_changed:
            need = "a run needs" if draft.is_needed else "runs would do better with"
            detail = f"{need} this one. Save it, and name the file with --api-profile.\n{draft.text()}"
            yield Diagnosis("write the profile", "problem" if draft.is_needed else "ok", detail)

    @property
    def _sessions(self) -> str:
        return self._draft.path_of("create_session") or "/v1/sessions"

    @property
    def _run_path(self) -> str:
        return self._draft.path_of("read_run") or ""

    async def _do_without(self, piece: Json, error: Exception, *needs: Observation) -> NoReturn:
        """Write the lack into the profile. It is a problem if the user or a check counts on the thing."""
        await self._draft.adopt(piece)
        checks = [check for task in self._tasks for check in task.checks]
        is_expected = any(map(self._draft.is_given, piece["routes"]))
        if is_expected or (needs and (not self._tasks or any(check.needs in needs for check in checks))):
            raise AttemptError(str(error))
        raise UnsureError(f"runs will do without this: {error}")

    async def reach(self) -> str:
        async def ask() -> str:
            # Whatever else is wrong with the usage route is for a later step to find.
            with suppress(AttemptError, FilterIgnoredError):
                await self.api.check_server()
            return ""

        return await self._draft.search_auth(ask, usual.AUTH)

    async def create_agent(self) -> str:
        create = super().create_agent

        async def search() -> str:
            try:
                return await create()
            except RefusedError:
                raise
            except AttemptError:
                return await self._draft.search("create_agent", create, usual.create_agent())

        return await self._draft.search_auth(search, usual.AUTH)

    async def find_agent(self) -> str:
        conflict = await self.api.agents.send_creation(self.slug, self.definition)
        if not is_conflict(conflict):
            self.api.routes["create_agent"].expect_success(conflict)
            return await self._find_though_not_needed()

        async def find() -> str:
            if (await self.api.agents.existing(self.slug, self.definition, conflict)).id != self.agent.id:
                raise AttemptError("asking for the same agent again gave another")
            return ""

        # The way that failed must not be fallen back on.
        alternatives = [
            [{"routes": piece["routes"] | {"replace_agent": None}}] for [piece] in usual.find_agent()
        ]
        try:
            return await self._draft.search("find_agent", find, alternatives)
        except NotFoundError as error:
            await self._do_without({"routes": {"find_agent": None, "replace_agent": None}}, error)

    async def _find_though_not_needed(self) -> str:
        """Creating it again worked. A way to find agents still serves to pass over one that has memories."""

        async def find() -> str:
            if not await self.api.agents.find(self.slug):
                raise AttemptError("it was not found")
            return ""

        with suppress(NotFoundError, KeyRejectedError):
            await self._draft.search("find_agent", find, usual.find_agent(), needed=False)
        return "creating it again is allowed"

    async def open_session(self) -> str:
        try:
            return await self._draft.search("create_session", super().open_session, usual.create_session())
        except NotFoundError as error:
            no_sessions = error
        # The server may have no such route, and make a session with each first run.
        before = self._draft.changes
        await self._draft.adopt(usual.route("create_session", None))
        try:
            await self.start_run()
        except AttemptError:
            await self._draft.use(before)
            raise no_sessions from None
        self._draft.is_needed = True
        return "the first run makes one"

    async def start_run(self) -> str:
        if self.run.id:
            return self.run.id
        alternatives = usual.start_run(self._draft.path_of("create_session"))
        detail = await self._draft.search("start_run", super().start_run, alternatives)
        self._last_run = self.run
        if "events" in self.api.routes:
            # Now, since a server need not repeat the events of a run that has ended.
            self._listening = asyncio.create_task(self._listen(self.api))
        return detail

    async def read_run(self) -> str:
        return await self._draft.search("read_run", super().read_run, usual.read_run(self._sessions))

    async def _listen(self, api: HangoApi) -> None:
        def note(event: ServerSentEvent) -> News:
            name = api.name_of(event)
            self._events.pop(name, None)
            self._events[name] = event
            return api.news_in(event)

        stream = api.stream(self.run, note)
        try:
            await stream.listen(replace(self.run))
        finally:
            await stream.close()

    async def follow_events(self) -> str:
        if not self._listening:
            return "the profile has no route for them, so runs are polled"
        try:
            await asyncio.wait_for(self._listening, _STREAM_SECONDS)
            return ""
        except (StreamError, TimeoutError) as error:
            cause = str(error) or "the stream never announced the run's end"
        for name, event in list(self._events.items())[-1:]:
            if self.api.state_in(event) == self.run.state:
                await self._draft.adopt({"state_event": name})
                return f"the end is announced by {brief(name, 40)}"
        shown = [
            f"{brief(name, 40)} {brief(outline(jsonio.parsed_if_json(event.data)), 80)}".strip()
            for name, event in list(self._events.items())[-_MOST_EVENT_NAMES:]
        ]
        raise UnsureError(
            f"{self.api.routes['events'].title}: {cause}, so runs are polled, which is slower. "
            f"Set routes.events and state_event in an API profile.\nevents seen: {', '.join(shown) or 'none'}"
        )

    async def read_messages(self) -> str:
        async def read() -> str:
            self.conversation = await self.api.conversation(self.run)
            inputs = [message.content for message in self.conversation.messages if message.role == "user"]
            if self.conversation.answered and inputs and not any(PATH in text for text in inputs):
                raise AttemptError("the stored input is not what was sent. Check routes.start_run.body.")
            return ""

        route = await self._draft.search("messages", read, usual.messages(self._sessions))
        if any(call.output is not None and call.outcome is None for call in self.conversation.tool_calls):
            await self._try_usual_error_flags()
        return "; ".join(filter(None, [await super().read_messages(), route]))

    async def _try_usual_error_flags(self) -> None:
        """A profile that names one flag leaves the outcome unknown wherever the server omits it."""
        if isinstance(self._draft.profile.message["is_error"], str):
            await self._draft.adopt({"message": {"is_error": built_in()["message"]["is_error"]}})
            self._draft.is_needed = True

    async def read_file(self) -> str:
        read = super().read_file

        async def read_in_any_encoding() -> str:
            detail = await read()
            assert self.api.files
            if (encoding := self.api.files.encoding) in ("base64", "raw"):
                await self._draft.adopt({"file_encoding": encoding})
            return detail

        if not Writes.to(PATH, self.conversation.tool_calls).happened:
            return await read()  # With no file to look for, a 404 cannot tell one route from another.
        stated = [[{"file_encoding": encoding}] for encoding in ("base64", "raw")]
        try:
            return await self._draft.search("file", read_in_any_encoding, usual.file(self._sessions) + stated)
        except NotFoundError as error:
            await self._do_without(usual.route("file", None), error, "files")

    async def read_usage(self) -> str:
        async def read() -> str:
            try:
                await self.api.check_server()
                # One look turns a wrong route away without the wait for late usage.
                await self._refuse_missing_usage()
                usage = await self.whole_usage()
            except FilterIgnoredError as error:
                raise AttemptError(str(error)) from None
            if usage.tokens is None and "tokens" in self.api.observes and self.run.state == "succeeded":
                raise AttemptError("the run's usage never appeared")
            return self.describe_usage(usage) + await self._watch_usage_grow()

        try:
            return await self._draft.search("usage", read, usual.usage(self._run_path))
        except NotFoundError as error:
            if isinstance(error.first, RefusedError):
                await self._do_without(usual.route("usage", None), error, "tokens", "cost")
            # The route is there, and may only lack the cost.
            no_cost = usual.route("usage", {"fields": {"cost_micro_cents": None}})
            before = self._draft.changes
            await self._draft.adopt(no_cost)
            try:
                await read()
            except UnsureError:
                self._draft.is_needed = True
                await self._do_without(no_cost, error.first, "cost")
            except AttemptError:
                await self._draft.use(before)
            raise

    def _seconds_since_the_end(self) -> float:
        return time.monotonic() - (self.run.ended_at or 0)

    async def _refuse_missing_usage(self) -> None:
        if endpoint := self.api.routes.get("usage"):
            reply = await endpoint.send(cursor="", offset=0, **self.run.variables)
            if reply.status == 404 and self._seconds_since_the_end() > LATE_SECONDS:
                endpoint.expect_success(reply)

    async def _watch_usage_grow(self) -> str:
        """Watch for longer than a run would. If more arrives, the profile tells runs to wait for it."""
        assert self.api.meter
        first = await self.api.meter.look(self.run)
        replies = sum(message.role == "assistant" for message in self.conversation.messages)
        if first.calls == replies:
            return f", for {counted(replies, 'model call')}"
        await asyncio.sleep(LATE_SECONDS - self._seconds_since_the_end())
        if (await self.api.meter.look(self.run)).usage == first.usage:
            return ""
        await self._draft.adopt({"usage_delay": round(self._seconds_since_the_end()) + 1})
        self._draft.is_needed = True
        return " at first, and more came late"

    async def _say(self, text: str) -> Conversation:
        """Make one more run in the session."""
        self._runs_made += 1
        key = f"{self.slug}-{self._runs_made}"
        run = self._last_run = await self.api.start_run(self.agent, self.run.session_id, text, key, {})
        await self.api.wait(run, self.timeout)
        if run.state is None:
            await self.api.cancel(run)
            raise AttemptError("a run was still live at --timeout")
        return await self.api.conversation(run)

    async def see_a_tool_fail(self) -> str:
        """A server that omits a false flag looks just like one that has no flag, until a tool fails."""
        if not any(call.outcome == "error" for call in self.conversation.tool_calls):
            failing = _call_that_fails(await self._say(_FAILING_INPUT))
            if failing is None:
                raise UnsureError("the agent did not try to read a missing file, so this is unconfirmed")
            if failing.outcome != "error":
                return await self._tell_failures_by_text(failing)
        return "its result is marked as an error"

    async def _tell_failures_by_text(self, failing: ToolCall) -> str:
        self._draft.is_needed = True
        output = (failing.output or "").lstrip()
        if output.lower().startswith("error"):
            await self._draft.adopt({"tool_error_prefix": output[: len("error")]})
            return "only its text marks it as an error"
        await self._draft.adopt({"message": {"is_error": None}, "tool_result": {"is_error": None}})
        raise AttemptError(
            "nothing marks its result as an error, so checks of a call's outcome cannot be judged. "
            "Set message.is_error, tool_result.is_error or tool_error_prefix in an API profile."
        )

    async def turn_the_page(self) -> str:
        return await self._draft.search("messages", self._read_two_pages, [])

    async def _read_two_pages(self) -> str:
        """Ask for small pages. If the server has no such option, make the session long enough for two."""
        whole = await self.api.stored_messages(self._last_run)
        for query in _PAGE_SIZES if len(whole.pages) == 1 else ():
            with suppress(RefusedError):
                small = await self.api.stored_messages(self._last_run, query)
                if len(small.items) != len(whole.items):
                    raise AttemptError(
                        f"with {query}, {len(small.items)} of {len(whole.items)} messages were read. "
                        "Set routes.messages.fields.next_cursor in an API profile."
                    )
                if len(small.pages) > 1:
                    if self.api.read_messages(small, self._last_run) != self.api.read_messages(
                        whole, self._last_run
                    ):
                        raise AttemptError(f"with {query}, the pages gave the messages in another order")
                    return f"{len(small.pages)} pages gave the same messages as one"
        is_as_assumed = isinstance(whole.first_reply, dict) and "next_cursor" in whole.first_reply
        if len(whole.pages) == 1 and not (
            is_as_assumed and self.api.routes["messages"].fields.has("next_cursor")
        ):
            for _ in range((_MESSAGES_TO_FILL_A_PAGE - len(whole.items)) // 2 + 1):
                await self._say(_SHORT_INPUT)
            whole = await self.api.stored_messages(self._last_run)
        if len(whole.pages) > 1:
            return f"{len(whole.items)} messages on {len(whole.pages)} pages"
        if not whole.end_is_certain:
            raise UnsureError(f"all {len(whole.items)} messages came on one page, with no mark of the end")
        return f"not needed: all {len(whole.items)} messages came on one page, marked as the last"

    async def repeat_request(self) -> str:
        """Find where the server takes a key that makes a retry harmless."""
        route = self._draft.profile.routes["start_run"]
        assert route
        if "key" in route.variables and await self._is_repeatable(
            self.run, self.slug, INPUT, self.session_id
        ):
            return "it started no second run"
        before = self._draft.changes
        body = (
            {name: value for name, value in route.body.items() if value != "{key}"}
            if isinstance(route.body, dict)
            else {}
        )
        for piece in usual.idempotency(body) if body else ():
            if piece["routes"]["start_run"] == {"headers": route.headers, "body": route.body}:
                continue
            await self._draft.adopt(piece)
            with suppress(RefusedError):
                await self._say(_SHORT_INPUT)
                key = f"{self.slug}-{self._runs_made}"
                if await self._is_repeatable(self._last_run, key, _SHORT_INPUT, self.run.session_id):
                    self._draft.is_needed = True
                    return "as given, it would have started a second run; it does not with the key moved"
            await self._draft.use(before)
        if "key" in route.variables:
            await self._draft.adopt(usual.route("start_run", {"headers": {}, "body": body or route.body}))
            self._draft.is_needed = True
        raise UnsureError(
            "the same request started a second run, so one whose reply is lost is not sent again. "
            "If the server takes an idempotency key, put {key} in routes.start_run of an API profile."
        )

    async def _is_repeatable(self, run: Run, key: str, text: str, session_id: str) -> bool:
        try:
            again = await self.api.start_run(self.agent, session_id, text, key, {})
        except RefusedError as error:
            return error.reply.status == 409
        if again.id != run.id:
            with suppress(AttemptError):
                await self.api.cancel(again)
            await self.api.wait(again, self.timeout)
        return again.id == run.id

    async def cancel(self) -> str:
        async def cancel() -> str:
            try:
                await self.api.cancel(self.run)
            except RefusedError as error:
                # The run has ended, so a server that has the route may well refuse.
                if error.reply.status in NO_SUCH_ROUTE:
                    raise
            return ""

        if "cancel_run" not in self.api.routes:
            raise UnsureError("the profile has no route for it, so a run that times out keeps running")
        try:
            return await self._draft.search("cancel_run", cancel, usual.cancel_run(self._run_path))
        except NotFoundError as error:
            await self._do_without(usual.route("cancel_run", None), error)

    async def delete_agent(self) -> str:
        async def delete() -> str:
            try:
                await self.api.delete_agent(self.agent)
            except KeyRejectedError as error:
                raise AttemptError(str(error)) from None
            return ""

        if "delete_agent" not in self.api.routes:
            return f"the profile has no route for it, so {self.slug} stays"
        try:
            return await self._draft.search("delete_agent", delete, usual.delete_agent(), needed=False)
        except NotFoundError as error:
            await self._do_without(usual.route("delete_agent", None), error)


def _call_that_fails(conversation: Conversation) -> ToolCall | None:
    reads = (call for call in conversation.tool_calls if "read" in call.name and call.output is not None)
    return next((call for call in reads if _MISSING in call.readable_arguments), None)
