"""hango's routes."""

from collections.abc import Mapping
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from hango_eval.local.replies import agent_json, message_page, reply, run_json, state_event, usage_json
from hango_eval.local.runs import Run
from hango_eval.local.tenant import Agent, Session, Tenant

T = TypeVar("T")
Text = Annotated[str, Field(min_length=1)]


class AgentBody(BaseModel, extra="allow"):
    slug: str = ""


class SessionBody(BaseModel):
    agent_id: Text


class RunBody(BaseModel):
    input: Text


class Api:
    def __init__(self, tenant: Tenant) -> None:
        self.tenant = tenant

    def routes(self) -> list[Route]:
        return [
            Route("/v1/agents", self.create_agent, methods=["POST"]),
            Route("/v1/agents/{slug}", self.read_agent),
            Route("/v1/agents/{slug}", self.replace_agent, methods=["PUT"]),
            Route("/v1/agents/{slug}", self.delete_agent, methods=["DELETE"]),
            Route("/v1/sessions", self.create_session, methods=["POST"]),
            Route("/v1/sessions/{id}/runs", self.start_run, methods=["POST"]),
            Route("/v1/sessions/{id}/messages", self.list_messages),
            Route("/v1/sessions/{id}/files", self.read_file),
            Route("/v1/runs/{id}", self.read_run),
            Route("/v1/runs/{id}/events", self.follow_run),
            Route("/v1/runs/{id}/cancel", self.cancel_run, methods=["POST"]),
            Route("/v1/usage", self.read_usage),
        ]

    async def create_agent(self, request: Request) -> Response:
        body = AgentBody.model_validate_json(await request.body())
        if not body.slug or "/" in body.slug:
            raise HTTPException(400, "slug: a name without slashes is required")
        if body.slug in self.tenant.agent_ids:
            raise HTTPException(409, f"the agent {body.slug} exists")
        return reply(agent_json(self.tenant.save_agent(body.slug, body.model_dump())), 201)

    async def read_agent(self, request: Request) -> Response:
        return reply(agent_json(self._agent(request)))

    async def replace_agent(self, request: Request) -> Response:
        body = AgentBody.model_validate_json(await request.body())
        return reply(agent_json(self.tenant.save_agent(self._agent(request).slug, body.model_dump())))

    async def delete_agent(self, request: Request) -> Response:
        self.tenant.delete_agent(self._agent(request))
        return Response(status_code=204)

    async def create_session(self, request: Request) -> Response:
        body = SessionBody.model_validate_json(await request.body())
        session = self.tenant.open_session(_find("agent", self.tenant.agents, body.agent_id))
        return reply({"id": session.owner.session_id}, 201)

    async def start_run(self, request: Request) -> Response:
        body = RunBody.model_validate_json(await request.body())
        run = self.tenant.start_run(
            self._session(request), body.input, request.headers.get("Idempotency-Key")
        )
        return reply(run_json(run), 202)

    async def list_messages(self, request: Request) -> Response:
        return reply(message_page(self._session(request), _position(request.query_params, "cursor")))

    async def read_file(self, request: Request) -> Response:
        path = request.query_params.get("path")
        if not path:
            raise HTTPException(400, "path is required")
        # The file tools root a relative path in the same way.
        content = self.tenant.files.read(self._session(request).owner, "/" + path.lstrip("/"))
        if content is None:
            raise HTTPException(404, f"there is no file {path}")
        return reply({"path": path, "content": content})

    async def read_run(self, request: Request) -> Response:
        return reply(run_json(self._run(request)))

    async def follow_run(self, request: Request) -> Response:
        events = self._run(request).events(after=_position(request.headers, "Last-Event-ID"))
        return StreamingResponse(
            (state_event(*event) async for event in events),
            media_type="text/event-stream",
            headers={"Cache-Control": "no-store"},
        )

    async def cancel_run(self, request: Request) -> Response:
        run = self._run(request)
        await run.cancel()
        return reply(run_json(run))

    async def read_usage(self, request: Request) -> Response:
        runs, run_id = self.tenant.runs, request.query_params.get("run_id")
        if run_id is None:
            return reply(usage_json(list(runs.values())))
        return reply(usage_json([runs[run_id]] if run_id in runs else []))

    def _agent(self, request: Request) -> Agent:
        return self.tenant.agents[_find("agent", self.tenant.agent_ids, request.path_params["slug"])]

    def _session(self, request: Request) -> Session:
        return _find("session", self.tenant.sessions, request.path_params["id"])

    def _run(self, request: Request) -> Run:
        return _find("run", self.tenant.runs, request.path_params["id"])


def _find(kind: str, known: Mapping[str, T], key: str) -> T:
    if key not in known:
        raise HTTPException(404, f"there is no {kind} {key}")
    return known[key]


def _position(source: Mapping[str, str], name: str) -> int:
    value = source.get(name) or "0"
    if not value.isdecimal() or len(value) > 9:
        raise HTTPException(400, f"{name} is not one that this server gave out")
    return int(value)
