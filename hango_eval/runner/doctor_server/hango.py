"""`doctor` on a hango server, whose API may differ from ours in any step.

Where a step fails, it is tried with the usual alternatives, and the walk goes on with the first that works.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from hango_eval._util.jsonio import Json
from hango_eval._util.text import counted
from hango_eval.errors import AttemptError
from hango_eval.records.transcript import Observation
from hango_eval.runner.diagnosis import Diagnosis
from hango_eval.runner.doctor_server import alternatives as usual
from hango_eval.runner.doctor_server import clues
from hango_eval.runner.doctor_server.draft import NotFoundError, ProfileDraft
from hango_eval.runner.doctor_server.events import EventWatch
from hango_eval.runner.doctor_server.experiments import Experiments
from hango_eval.runner.doctor_server.walk import INPUT, PATH, WORD, ServerWalk, Step, UnsureError
from hango_eval.settings import Settings
from hango_eval.suite.task import Task
from hango_eval.targets.server import Conversation
from hango_eval.targets.server.agents import is_conflict
from hango_eval.targets.server.endpoint import NO_SUCH_ROUTE, KeyRejectedError, RefusedError
from hango_eval.targets.server.files import Writes
from hango_eval.targets.server.hango import HangoApi
from hango_eval.targets.server.profile import built_in
from hango_eval.targets.server.usage import LATE_SECONDS, FilterIgnoredError


class HangoWalk(ServerWalk):
    """The walk over a server that a profile describes. It ends by printing or saving that profile."""

    def __init__(self, tasks: Sequence[Task], definition: dict[str, Any], settings: Settings) -> None:
        self._draft = ProfileDraft(settings)
        super().__init__(definition, settings.timeout)
        self._tasks = tasks
        self._events = EventWatch(self._draft)
        self._experiments = Experiments(self, self._draft)

    @property
    def api(self) -> HangoApi:
        return self._draft.api

    def further_steps(self) -> list[Step]:
        return [
            Step("follow its events", lambda: self._events.confirm(self.run), "read the run"),
            Step("see a tool fail", self._experiments.see_a_tool_fail, "read the messages"),
            Step("turn the page", self._experiments.turn_the_page, "read the messages"),
        ]

    async def walk(self) -> AsyncIterator[Diagnosis]:
        try:
            async for diagnosis in super().walk():
                yield diagnosis
        finally:
            await self._events.stop()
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

        try:
            await self._draft.search("find_agent", find, usual.find_agent(), needed=False)
        except (NotFoundError, KeyRejectedError):
            if self._draft.path_of("find_agent"):
                await self._draft.adopt(usual.route("find_agent", None))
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
        places = usual.run_places(self._draft.path_of("create_session"))
        try:
            detail = await self._draft.search("start_run", super().start_run, usual.start_run(places))
        except NotFoundError:
            asked_for = await self._requests_asked_for(places)
            if not asked_for:
                raise
            detail = await self._draft.search("start_run", super().start_run, asked_for)
        self._events.start(self.run)
        return detail

    async def _requests_asked_for(self, places: list[tuple[str, Json]]) -> usual.Groups:
        """A server that is sent no input at all often names the field that it misses."""
        before = self._draft.changes
        groups: usual.Groups = []
        try:
            for path, ids in places:
                await self._draft.adopt(usual.route("start_run", {"path": path, "body": ids}))
                try:
                    run = await self.api.start_run(self.agent, self.session_id, "", self.slug, {})
                except RefusedError as error:
                    if error.reply.status in (400, 422):
                        bodies = usual.inputs_named(clues.input_names(error.reply))
                        groups += usual.start_run([(path, ids)], bodies)
                    continue
                except KeyRejectedError:
                    continue
                with suppress(AttemptError):
                    await self.api.cancel(run)
                raise AttemptError(
                    f"POST {path} starts a run without an input, but refuses each usual way to give one. "
                    "Set routes.start_run.body in an API profile."
                )
        finally:
            await self._draft.use(before)
        return list(filter(None, groups))

    async def read_run(self) -> str:
        return await self._draft.search("read_run", super().read_run, usual.read_run(self._sessions))

    async def read_messages(self) -> str:
        async def read() -> str:
            self.conversation = await self._conversation_wherever_the_text_is()
            inputs = [message.content for message in self.conversation.messages if message.role == "user"]
            if self.conversation.answered and inputs and not any(PATH in text for text in inputs):
                raise AttemptError("the stored input is not what was sent. Check routes.start_run.body.")
            return ""

        try:
            route = await self._draft.search("messages", read, usual.messages(self._sessions))
        except NotFoundError:
            if not await self._adopt_only_list("messages"):
                raise
            route = await read()
        if self.conversation.answered and not self.conversation.tool_calls:
            with suppress(NotFoundError):
                route = await self._draft.search("steps", self._read_a_call, usual.steps(self._run_path))
        if any(call.output is not None and call.outcome is None for call in self.conversation.tool_calls):
            await self._try_usual_error_flags()
        return "; ".join(filter(None, [await super().read_messages(), route]))

    async def _adopt_only_list(self, name: str) -> bool:
        """Name the route's list in the profile, if its reply has just one. Returns whether it did."""
        endpoint = self.api.routes[name]
        try:
            document = await endpoint.fetch(cursor="", offset=0, **self.run.variables)
        except AttemptError:
            return False
        key = clues.name_of_only_list(endpoint.fields, document)
        if key:
            await self._draft.adopt(usual.route(name, {"fields": {"items": [key]}}))
            self._draft.is_needed = True
        return bool(key)

    async def _conversation_wherever_the_text_is(self) -> Conversation:
        """If the messages cannot be read, the input that we sent may show where they keep their text."""
        try:
            return await self.api.conversation(self.run)
        except RefusedError:
            raise
        except AttemptError:
            stored = (await self.api.stored_messages(self.run)).items
            usual_places = self._draft.profile.message["content"]
            place = next((place for item in stored for place in clues.places_of(INPUT, item)), None)
            if place is None or not isinstance(usual_places, list) or place in usual_places:
                raise
        await self._draft.adopt({"message": {"content": [place]}})
        self._draft.is_needed = True
        return await self.api.conversation(self.run)

    async def _read_a_call(self) -> str:
        conversation = await self.api.conversation(self.run)
        if not Writes.to(PATH, conversation.tool_calls).happened:
            raise AttemptError("the call that was asked for is not there")
        self.conversation = conversation
        return ""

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
            encoding = self.api.files.encoding
            if encoding in ("base64", "raw"):
                await self._draft.adopt({"file_encoding": encoding})
            return detail

        if not self.conversation.messages:
            try:
                return await read()
            except AttemptError:
                # Advice on this route's fields would mislead, since it may be the wrong route.
                raise UnsureError(
                    "its route can be looked for only once the messages are read, so run `doctor` again then"
                ) from None
        routes = usual.file(self._sessions) + usual.listed_file(self._sessions)
        if self.conversation.answered and not self.conversation.tool_calls:
            await self._refuse_unseen_calls(routes)
        if not Writes.to(PATH, self.conversation.tool_calls).happened:
            return await read()  # With no file to look for, a 404 cannot tell one route from another.
        stated = [[{"file_encoding": encoding}] for encoding in ("base64", "raw")]
        try:
            return await self._draft.search("file", read_in_any_encoding, routes + stated)
        except NotFoundError as error:
            await self._do_without(usual.route("file", None), error, "files")

    async def _refuse_unseen_calls(self, routes: usual.Groups) -> None:
        """If the file is there, a tool was called unseen, and runs must not say that none ever is."""

        async def find() -> str:
            content = await self.api.file(self.run, PATH, []) if self.api.files else None
            if WORD not in (content or "").lower():
                raise AttemptError("the file is not there")
            return ""

        try:
            await self._draft.search("file", find, routes)
        except NotFoundError:
            return
        await self._draft.adopt({"message": {"tool_calls": None}})
        self._draft.is_needed = True
        raise AttemptError(
            f"the agent wrote {PATH}, but no tool call was seen, so checks of calls cannot be judged. "
            "Set message.tool_calls in an API profile, or remove it and set routes.steps."
        )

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
            if await self._adopt_only_list("usage"):
                return await self.read_usage()
            if detail := await self._read_cost_without_a_unit(read):
                return detail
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

    async def _read_cost_without_a_unit(self, read: Callable[[], Awaitable[str]]) -> str | None:
        """hango counts in micro-cents, so a bare `cost` is taken as those unless it is too small for that."""
        before = self._draft.changes
        for name in ("cost", "total_cost"):
            await self._draft.adopt(usual.route("usage", {"fields": {"cost_micro_cents": [name]}}))
            with suppress(AttemptError, UnsureError, FilterIgnoredError):
                assert self.api.meter
                usage = (await self.api.meter.look(self.run)).usage
                if usage.tokens and (usage.cost_micro_cents or 0) >= usage.tokens:
                    detail = await read()
                    self._draft.is_needed = True
                    return f"{detail}, taking {name!r} as micro-cents"
            await self._draft.use(before)
        return None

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

    async def repeat_request(self) -> str:
        return await self._experiments.repeat_request()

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
