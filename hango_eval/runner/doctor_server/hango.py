"""`doctor` on a hango server, whose API may differ from ours in any step.

Where a step fails, it is tried with the usual alternatives, and the walk goes on with the first that works.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Any

from hango_eval.errors import AttemptError
from hango_eval.runner.diagnosis import Diagnosis
from hango_eval.runner.doctor_server import alternatives as usual
from hango_eval.runner.doctor_server import clues
from hango_eval.runner.doctor_server.draft import NotFoundError, ProfileDraft
from hango_eval.runner.doctor_server.events import EventWatch
from hango_eval.runner.doctor_server.experiments import Experiments
from hango_eval.runner.doctor_server.metering import Metering
from hango_eval.runner.doctor_server.reading import Reading
from hango_eval.runner.doctor_server.starting import Starting
from hango_eval.runner.doctor_server.walk import ServerWalk, Step, UnsureError
from hango_eval.settings import Settings
from hango_eval.suite.task import Task
from hango_eval.targets.server.agents import needs_lookup
from hango_eval.targets.server.endpoint import NO_SUCH_ROUTE, KeyRejectedError, RefusedError
from hango_eval.targets.server.hango import HangoApi
from hango_eval.targets.server.usage import FilterIgnoredError


class HangoWalk(ServerWalk):
    """The walk over a server that a profile describes. It ends by printing or saving that profile."""

    def __init__(self, tasks: Sequence[Task], definition: dict[str, Any], settings: Settings) -> None:
        self._draft = ProfileDraft(settings, tasks)
        super().__init__(definition, settings.timeout)
        self._events = EventWatch(self._draft)
        self._starting = Starting(self, self._draft)
        self._reading = Reading(self, self._draft, self._events.announced_a_call)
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

    async def reach(self) -> str:
        async def ask() -> str:
            # Whatever else is wrong with the usage route is for a later step to find.
            with suppress(AttemptError, FilterIgnoredError):
                await self.api.check_server()
            return ""

        return await self._draft.search_auth(ask)

    async def create_agent(self) -> str:
        create = super().create_agent

        async def search() -> str:
            try:
                return await create()
            except RefusedError:
                raise
            except AttemptError:
                return await self._draft.search("create_agent", create, usual.create_agent())

        return await self._draft.search_auth(search)

    async def find_agent(self) -> str:
        conflict = await self.api.agents.send_creation(self.slug, self.definition)
        if not needs_lookup(conflict):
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
            await self._draft.do_without({"routes": {"find_agent": None, "replace_agent": None}}, error)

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
        open_session = super().open_session

        async def open_with_any_labels() -> str:
            try:
                return await open_session()
            except RefusedError as error:
                route = self._draft.profile.routes["create_session"]
                body = route.body if route else None
                labels = dict.fromkeys(clues.required_labels(error.reply), "hango-eval")
                is_invalid = error.reply.status in (400, 422)
                if not is_invalid or not isinstance(body, dict) or labels.keys() <= body.keys():
                    raise
            await self._draft.require(usual.route("create_session", {"body": labels | body}))
            return await open_with_any_labels()

        try:
            return await self._draft.search("create_session", open_with_any_labels, usual.create_session())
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
        detail = await self._starting.find_request(super().start_run)
        self._events.start(self.run)
        return detail

    async def read_run(self) -> str:
        return await self._starting.find_state(super().read_run)

    async def read_messages(self) -> str:
        route = await self._reading.find_messages()
        return "; ".join(filter(None, [await super().read_messages(), route]))

    async def read_file(self) -> str:
        return await self._reading.find_file()

    async def read_usage(self) -> str:
        return await Metering(self, self._draft).find_usage()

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
            return await self._draft.search("cancel_run", cancel, usual.cancel_run(self._draft.run_path))
        except NotFoundError as error:
            await self._draft.do_without(usual.route("cancel_run", None), error)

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
            await self._draft.do_without(usual.route("delete_agent", None), error)
