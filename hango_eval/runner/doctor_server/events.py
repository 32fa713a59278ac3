"""Whether a run's event stream announces its end, and what it says instead if it does not."""

import asyncio
import re
from dataclasses import replace

from httpx_sse import ServerSentEvent

from hango_eval._util import jsonio
from hango_eval._util.redaction import brief
from hango_eval.runner.doctor_server.draft import ProfileDraft
from hango_eval.runner.doctor_server.walk import UnsureError
from hango_eval.targets.server import Run
from hango_eval.targets.server.events import News, StreamError
from hango_eval.targets.server.fields import folded, outline
from hango_eval.targets.server.hango import HangoApi

_STREAM_SECONDS = 3
_MOST_EVENT_NAMES = 12
_ABOUT_A_CALL = re.compile(r"tool(call|use|start|result|end|complet|finish|request|execut|invo)")


class EventWatch:
    """Listens to the walk's first run from its start, since a server need not repeat a run's past events."""

    def __init__(self, draft: ProfileDraft) -> None:
        self._draft = draft
        self._listening: asyncio.Task[None] | None = None
        self._events: dict[str, ServerSentEvent] = {}
        """The last event of each name, in the order that those came."""

    def start(self, run: Run) -> None:
        if "events" in self._draft.api.routes:
            self._listening = asyncio.create_task(self._listen(self._draft.api, run))

    def announced_a_call(self) -> bool:
        return any(_ABOUT_A_CALL.search(folded(name)) for name in self._events)

    async def stop(self) -> None:
        if self._listening:
            self._listening.cancel()
            await asyncio.gather(self._listening, return_exceptions=True)

    async def _listen(self, api: HangoApi, run: Run) -> None:
        def note(event: ServerSentEvent) -> News:
            name = api.name_of(event)
            self._events.pop(name, None)
            self._events[name] = event
            return api.news_in(event)

        stream = api.stream(run, note)
        try:
            await stream.listen(replace(run))
        finally:
            await stream.close()

    async def confirm(self, run: Run) -> str:
        if not self._listening:
            return "the profile has no route for them, so runs are polled"
        try:
            await asyncio.wait_for(self._listening, _STREAM_SECONDS)
            return ""
        except (StreamError, TimeoutError) as error:
            cause = str(error) or "the stream never announced the run's end"
        for name, event in list(self._events.items())[-1:]:
            if self._draft.api.state_in(event) == run.state:
                await self._draft.adopt({"state_event": name})
                return f"the end is announced by {brief(name, 40)}"
        shown = [
            f"{brief(name, 40)} {brief(outline(jsonio.parsed_if_json(event.data)), 80)}".strip()
            for name, event in list(self._events.items())[-_MOST_EVENT_NAMES:]
        ]
        raise UnsureError(
            f"{self._draft.api.routes['events'].title}: {cause}, so runs are polled, which is slower. "
            f"Set routes.events and state_event in an API profile.\nevents seen: {', '.join(shown) or 'none'}"
        )
