"""Finding a run's usage, and seeing that all of it is read."""

import asyncio
import time

from hango_eval._util import jsonio
from hango_eval._util.jsonio import Json
from hango_eval._util.text import counted
from hango_eval.errors import AttemptError
from hango_eval.runner.doctor_server import alternatives as usual
from hango_eval.runner.doctor_server import clues
from hango_eval.runner.doctor_server.draft import NotFoundError, ProfileDraft
from hango_eval.runner.doctor_server.walk import ServerWalk, UnsureError
from hango_eval.targets.server.amounts import AMOUNTS
from hango_eval.targets.server.endpoint import RefusedError
from hango_eval.targets.server.pages import Pager
from hango_eval.targets.server.usage import LATE_SECONDS, FilterIgnoredError

_COST = "cost_micro_cents"


class Metering:
    """Searches for the walk's `usage`, and writes what works into the draft."""

    def __init__(self, walk: ServerWalk, draft: ProfileDraft) -> None:
        self._walk = walk
        self._draft = draft

    async def find_usage(self) -> str:
        draft = self._draft
        try:
            return await draft.search("usage", self._read_in_any_words, usual.usage(draft.run_path))
        except NotFoundError as error:
            if isinstance(error.first, RefusedError):
                await draft.do_without(usual.route("usage", None), error, "tokens", "cost")
            # The route is there, and may only lack the cost.
            before = draft.changes
            no_cost = usual.route("usage", {"fields": {_COST: None}})
            await draft.adopt(no_cost)
            try:
                await self._read_in_any_words()
            except UnsureError:
                draft.is_needed = True
                await draft.do_without(no_cost, error.first, "cost")
            except AttemptError:
                await draft.use(before)
            raise

    async def _read_in_any_words(self) -> str:
        try:
            return await self._read()
        except RefusedError:
            raise
        except AttemptError:
            places = await self._unusual_places()
            if not places:
                raise
        await self._draft.require(usual.route("usage", {"fields": places}))
        detail = await self._read()
        if _COST not in places or "cent" in places[_COST][0].lower():
            return detail
        # hango counts in micro-cents, so a bare cost is taken as those unless it is too small for that.
        usage = await self._walk.whole_usage()
        if (usage.cost_micro_cents or 0) < (usage.tokens or 0):
            raise AttemptError(f"{places[_COST][0]!r} is too small to be micro-cents")
        return f"{detail}, taking {places[_COST][0]!r} as micro-cents"

    async def _unusual_places(self) -> Json:
        """Where the reply has the amounts that are not read yet: in its totals, or else in its rows."""
        endpoint = self._draft.api.routes["usage"]
        fields = endpoint.fields
        report = fields.of(endpoint.document(await Pager(endpoint).first(**self._walk.run.variables)))
        places: Json = {}
        objects = jsonio.objects(report.document)
        row = next((each for each in objects if clues.place_of_amount("input_tokens", each)), None)
        if row is not report.document and (place := clues.place_of_only_list(report)):
            places["items"] = [place]
        amounts = fields.of(row)
        for name in filter(fields.is_usual, AMOUNTS):
            if name == _COST and (
                amounts.readings("cost_dollars") or clues.names_another_unit(report.document)
            ):
                continue
            if not amounts.readings(name) and (place := clues.place_of_amount(name, row)):
                places[name] = [place]
        return places

    async def _read(self) -> str:
        api = self._draft.api
        try:
            await api.check_server()
            # One look turns a wrong route away without the wait for late usage.
            await self._refuse_missing_usage()
            usage = await self._walk.whole_usage()
        except FilterIgnoredError as error:
            raise AttemptError(str(error)) from None
        if usage.tokens is None and "tokens" in api.observes and self._walk.run.state == "succeeded":
            raise AttemptError("the run's usage never appeared")
        return self._walk.describe_usage(usage) + await self._watch_usage_grow()

    def _seconds_since_the_end(self) -> float:
        return time.monotonic() - (self._walk.run.ended_at or 0)

    async def _refuse_missing_usage(self) -> None:
        api = self._draft.api
        run = self._walk.run
        if not api.meter or self._seconds_since_the_end() < LATE_SECONDS:
            return
        reply = await Pager(api.routes["usage"]).first(**run.variables)
        api.routes["usage"].expect_success(reply)
        if run.state == "succeeded" and not (await api.meter.look(run)).has_arrived:
            raise AttemptError("the run's usage never appeared")

    async def _watch_usage_grow(self) -> str:
        """Watch for longer than a run would. If more arrives, the profile tells runs to wait for it."""
        meter = self._draft.api.meter
        run = self._walk.run
        assert meter
        first = await meter.look(run)
        replies = sum(message.role == "assistant" for message in self._walk.conversation.messages)
        if first.calls == replies:
            return f", for {counted(replies, 'model call')}"
        await asyncio.sleep(LATE_SECONDS - self._seconds_since_the_end())
        if (await meter.look(run)).usage == first.usage:
            return ""
        await self._draft.require({"usage_delay": round(self._seconds_since_the_end()) + 1})
        return " at first, and more came late"
