"""Finding how a server starts a run, and how it says that the run has ended."""

import asyncio
import re
import time
from contextlib import suppress

from hango_eval._util.jsonio import Json
from hango_eval.errors import AttemptError
from hango_eval.runner.doctor_server import alternatives as usual
from hango_eval.runner.doctor_server import clues
from hango_eval.runner.doctor_server.draft import FinalError, NotFoundError, ProfileDraft, Proof
from hango_eval.runner.doctor_server.walk import ServerWalk
from hango_eval.targets.server.endpoint import KeyRejectedError, RefusedError
from hango_eval.targets.server.fields import Record
from hango_eval.targets.server.hango import NoRunStartedError

_SOUNDS_LIKE_A_STATE = re.compile(r"stat|phase|stage|lifecycle|outcome", re.IGNORECASE)
_RUN_OF_THE_AGENT = usual.route("start_run", {"body": {"agent_id": "{agent_id}", "input": "{input}"}})
_MOST_SECONDS_TO_WATCH = 30
_SECONDS_BETWEEN_LOOKS = 0.05


class Starting:
    """Searches for the walk's `start_run` and `read_run`, and writes what works into the draft."""

    def __init__(self, walk: ServerWalk, draft: ProfileDraft) -> None:
        self._walk = walk
        self._draft = draft

    async def find_request(self, start: Proof) -> str:
        """`start` starts the walk's run, by the profile as it stands."""

        async def start_once() -> str:
            try:
                detail = await start()
            except RefusedError:
                raise
            except NoRunStartedError as error:
                detail = await self._run_the_stored_input(start, error)
            except AttemptError as error:
                # The request was not refused and may have started a run, so no other is sent.
                raise FinalError(str(error)) from None
            if self._lacks_the_agent():
                await self._draft.adopt(_RUN_OF_THE_AGENT)
                raise FinalError(
                    "a run started although no request named the agent, so it may be another agent's. "
                    "Set routes.create_session in an API profile."
                )
            return detail

        if self._lacks_the_agent():
            await self._draft.require(_RUN_OF_THE_AGENT)
        places = self._places()
        try:
            return await self._draft.search("start_run", start_once, usual.start_run(places))
        except NotFoundError:
            asked_for = await self._requests_asked_for(places)
            if not asked_for:
                raise
        return await self._draft.search("start_run", start_once, asked_for)

    def _places(self) -> list[tuple[str, Json]]:
        """A run must name its agent if its session did not. A request that only stores an input need not."""
        places = usual.run_places(self._draft.path_of("create_session"))
        if self._draft.is_given("create_session") or self._names_the_agent("create_session"):
            return places
        return [place for place in places if re.search(r"{agent_id}|{slug}|/messages", repr(place))]

    def _lacks_the_agent(self) -> bool:
        """Whether nothing says whose the run is. A user's own route may be for a server with one agent."""
        return not (
            self._draft.is_given("create_session") or self._names_the_agent("create_session", "start_run")
        )

    def _names_the_agent(self, *routes: str) -> bool:
        endpoints = filter(None, map(self._draft.api.routes.get, routes))
        return any(endpoint.variables & {"agent_id", "slug"} for endpoint in endpoints)

    async def _run_the_stored_input(self, start: Proof, error: NoRunStartedError) -> str:
        """The request only stored a message, so it becomes `add_input` and another must start the run."""
        draft = self._draft
        storing = draft.profile.routes["start_run"]
        if not storing or draft.path_of("add_input"):
            raise FinalError(str(error))
        before = draft.changes
        # The input is stored once only, since on some servers each such request starts a paid run.
        for path, ids in self._places():
            if path.endswith("runs"):
                await draft.adopt(usual.route("start_run", {"path": path, "body": ids}))
                with suppress(RefusedError):
                    detail = await start()
                    await draft.require(
                        usual.route("add_input", {"path": storing.path, "body": storing.body})
                    )
                    return f"{detail}, after POST {storing.path}"
        await draft.use(before)
        raise FinalError(str(error))

    async def _requests_asked_for(self, places: list[tuple[str, Json]]) -> usual.Groups:
        """A server that is sent no input at all often names the field that it misses."""
        draft = self._draft
        walk = self._walk
        before = draft.changes
        groups: usual.Groups = []
        try:
            for path, ids in places:
                await draft.adopt(usual.route("start_run", {"path": path, "body": ids}))
                try:
                    run = await draft.api.start_run(walk.agent, walk.session_id, "", walk.slug, {})
                except RefusedError as error:
                    if error.reply.status in (400, 422):
                        bodies = usual.inputs_named(clues.input_names(error.reply))
                        groups += usual.start_run([(path, ids)], bodies)
                    continue
                except KeyRejectedError:
                    continue
                with suppress(AttemptError):
                    await draft.api.cancel(run)
                raise AttemptError(
                    f"POST {path} starts a run without an input, but refuses each usual way to give one. "
                    "Set routes.start_run.body, or routes.add_input, in an API profile."
                )
        finally:
            await draft.use(before)
        return list(filter(None, groups))

    async def find_state(self, read: Proof) -> str:
        """`read` waits for the walk's run to end, by the profile as it stands."""

        async def read_in_any_words() -> str:
            try:
                return await read()
            except RefusedError:
                raise
            except AttemptError:
                if not await self._learn_states():
                    raise
            return await read()

        return await self._draft.search(
            "read_run", read_in_any_words, usual.read_run(self._draft.sessions_path)
        )

    async def _learn_states(self) -> bool:
        """Watch the run until something in it says that it succeeded. What was said there before is live."""
        api = self._draft.api
        endpoint = api.routes["read_run"]
        run = self._walk.run
        deadline = run.started_at + min(self._walk.timeout, _MOST_SECONDS_TO_WATCH)
        earlier: list[dict[str, str]] = []
        while not earlier or time.monotonic() < deadline:
            described = endpoint.fields.of(await endpoint.fetch(**run.variables))
            states = _states_in(described)
            if not states:
                return False
            for place in (place for place, word in states.items() if word.lower().endswith("succeeded")):
                if not described.values("state", str):
                    await self._draft.require(usual.route("read_run", {"fields": {"state": [place]}}))
                seen = {each[place] for each in earlier if place in each}
                if live := sorted(word for word in seen if not api.states.get(word)):
                    await self._draft.require({"states": {"live": live}})
                return True
            earlier.append(states)
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        return False


def _states_in(run: Record) -> dict[str, str]:
    """Each word that may be the run's state, by its place. One that lies deeper may be a step's."""
    if known := run.values("state", str):
        return {"state": known[0]}
    states = {
        place: word
        for place, word in clues.members(run.document)
        if isinstance(word, str) and _SOUNDS_LIKE_A_STATE.search(place)
    }
    depth = min((place.count(".") for place in states), default=0)
    return {place: word for place, word in states.items() if place.count(".") == depth}
