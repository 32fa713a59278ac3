"""The agents, sessions and runs of the server's one tenant. They last as long as the process."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage
from starlette.exceptions import HTTPException

from hango_eval._util.log import log
from hango_eval._util.redaction import redact
from hango_eval.local.graphs import AgentDefinition, FileOwner, FileSystems, Graph, Graphs
from hango_eval.local.models import Meter, ServerOptions

LIVE_STATES = ("queued", "running")


def new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(8)}"


@dataclass
class HostedRun:
    """One run: its graph at work, and the states, messages and usage that the routes show of it."""

    owner: FileOwner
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


@dataclass
class HostedAgent:
    """An agent, with the body that it was made from and the part of it that takes effect."""

    id: str
    slug: str
    body: dict[str, Any]
    definition: AgentDefinition


@dataclass
class HostedSession:
    """A conversation with one agent."""

    owner: FileOwner
    runs: dict[str, HostedRun] = field(default_factory=dict)
    """In order, by idempotency key."""


class Tenant:
    """Everything that the server holds. The routes read and change it."""

    def __init__(self, options: ServerOptions) -> None:
        self.deploy(options)

    def deploy(self, options: ServerOptions) -> None:
        """Start afresh, as a new build of the server would."""
        self.options = options
        self.files = FileSystems(memory="memory" not in options.without)
        self.agents: dict[str, HostedAgent] = {}
        self.agent_ids: dict[str, str] = {}
        self.sessions: dict[str, HostedSession] = {}
        self.runs: dict[str, HostedRun] = {}
        self.model_calls = 0
        """Those that came over HTTP."""
        self._graphs = Graphs(options, self.files)

    def save_agent(self, slug: str, body: dict[str, Any]) -> HostedAgent:
        """An agent that is replaced keeps its id, and with it its memory."""
        definition = AgentDefinition.model_validate(body)
        agent_id = self.agent_ids.setdefault(slug, new_id("agent"))
        agent = HostedAgent(agent_id, slug, body, definition)
        self.agents[agent_id] = agent
        return agent

    def delete_agent(self, agent: HostedAgent) -> None:
        del self.agents[agent.id], self.agent_ids[agent.slug]

    def open_session(self, agent: HostedAgent) -> HostedSession:
        owner = FileOwner(agent.id, new_id("session"))
        self.files.start_memory(owner)
        session = HostedSession(owner)
        self.sessions[owner.session_id] = session
        return session

    def start_run(self, session: HostedSession, text: str, idempotency_key: str | None) -> HostedRun:
        if idempotency_key in session.runs:
            return session.runs[idempotency_key]
        if any(run.live for run in session.runs.values()):
            raise HTTPException(409, "this session already has a live run")
        agent = self.agents.get(session.owner.agent_id)
        if agent is None:
            raise HTTPException(404, "this session's agent was deleted")
        run = HostedRun(session.owner)
        run.start(self._graphs.get(agent.definition), text)
        self.runs[run.id] = run
        session.runs[idempotency_key or run.id] = run
        return run
