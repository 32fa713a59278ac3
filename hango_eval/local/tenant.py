"""The agents, sessions and runs of the server's one tenant. They last as long as the process."""

from dataclasses import dataclass, field
from typing import Any

from starlette.exceptions import HTTPException

from hango_eval.local.definition import AgentDefinition
from hango_eval.local.files import Files, Owner
from hango_eval.local.graphs import Graphs
from hango_eval.local.options import ServerOptions
from hango_eval.local.runs import Run, new_id


@dataclass
class Agent:
    id: str
    slug: str
    body: dict[str, Any]
    definition: AgentDefinition


@dataclass
class Session:
    owner: Owner
    runs: dict[str, Run] = field(default_factory=dict)
    """In order, by idempotency key."""


class Tenant:
    def __init__(self, options: ServerOptions) -> None:
        self.options = options
        self.files = Files(memory="memory" not in options.without)
        self.agents: dict[str, Agent] = {}
        self.agent_ids: dict[str, str] = {}
        self.sessions: dict[str, Session] = {}
        self.runs: dict[str, Run] = {}
        self._graphs = Graphs(options, self.files)

    def save_agent(self, slug: str, body: dict[str, Any]) -> Agent:
        """An agent that is replaced keeps its id, and with it its memory."""
        definition = AgentDefinition.model_validate(body)
        agent_id = self.agent_ids.setdefault(slug, new_id("agent"))
        agent = self.agents[agent_id] = Agent(agent_id, slug, body, definition)
        return agent

    def delete_agent(self, agent: Agent) -> None:
        del self.agents[agent.id], self.agent_ids[agent.slug]

    def open_session(self, agent: Agent) -> Session:
        owner = Owner(agent.id, new_id("session"))
        self.files.start_memory(owner)
        session = self.sessions[owner.session_id] = Session(owner)
        return session

    def start_run(self, session: Session, text: str, idempotency_key: str | None) -> Run:
        if idempotency_key in session.runs:
            return session.runs[idempotency_key]
        if any(run.live for run in session.runs.values()):
            raise HTTPException(409, "this session already has a live run")
        agent = self.agents.get(session.owner.agent_id)
        if agent is None:
            raise HTTPException(404, "this session's agent was deleted")
        run = Run(session.owner)
        run.start(self._graphs.get(agent.definition), text)
        self.runs[run.id] = session.runs[idempotency_key or run.id] = run
        return run
