"""One run: its states, the events that announce them, and the work of driving the graph."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage

from hango_eval.local.files import Owner
from hango_eval.local.graphs import Graph
from hango_eval.local.models import Meter
from hango_eval.log import log
from hango_eval.redaction import redact

LIVE_STATES = ("queued", "running")


def new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(8)}"


@dataclass
class Run:
    owner: Owner
    id: str = field(default_factory=lambda: new_id("run"))
    trace_id: str = field(default_factory=lambda: secrets.token_hex(16))
    states: list[str] = field(default_factory=lambda: ["queued"])
    """Every state so far. An event's id is its place in this list, from 1."""
    error: str | None = None
    messages: list[AnyMessage] = field(default_factory=list)
    meter: Meter = field(default_factory=Meter)
    _changed: asyncio.Event = field(default_factory=asyncio.Event)
    _work: asyncio.Task[None] | None = None

    @property
    def state(self) -> str:
        return self.states[-1]

    @property
    def live(self) -> bool:
        return self.state in LIVE_STATES

    def start(self, graph: Graph, text: str) -> None:
        self.messages = [HumanMessage(text, id=new_id("msg"))]
        self._work = asyncio.create_task(self._execute(graph))

    async def cancel(self) -> None:
        if self._work and self._work.cancel():
            await asyncio.wait([self._work])
        if self.live or self.state == "awaiting_approval":
            self._enter("cancelled")

    async def events(self, after: int) -> AsyncIterator[tuple[int, str]]:
        """The states that follow event `after`, as they come, until the run stops."""
        while after < len(self.states) or self.live:
            if after < len(self.states):
                after += 1
                yield after, self.states[after - 1]
            else:
                await self._changed.wait()

    def _enter(self, state: str) -> None:
        self.states.append(state)
        self._changed.set()
        self._changed = asyncio.Event()

    async def _execute(self, graph: Graph) -> None:
        self._enter("running")
        try:
            interrupted = await self._drive(graph)
        except Exception as error:  # whatever the model or a tool raises is this run's failure
            self.error = redact(f"{type(error).__name__}: {error}")
            log.warning("%s failed: %s", self.id, self.error)
            self._enter("failed")
        else:
            self._enter("awaiting_approval" if interrupted else "succeeded")

    async def _drive(self, graph: Graph) -> bool:
        """Keeps `messages` up to date, and tells whether the graph stopped to wait for approval."""
        request = self.messages[0]
        values: dict[str, Any] = {}
        async for values in graph.astream(
            {"messages": [request]},
            {"configurable": {"thread_id": self.owner.session_id}, "callbacks": [self.meter]},
            context=self.owner,
            stream_mode="values",
            durability="exit",
        ):
            history = values["messages"]
            self.messages = history[[message.id for message in history].index(request.id) :]
        return "__interrupt__" in values
