"""The web application: hango's routes and the scripted model's, behind a key."""

import json
import secrets
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from hango_eval.llm.wire import MALFORMED
from hango_eval.local.scripted import chat_completion
from hango_eval.local.tenant import HostedAgent, HostedRun, HostedSession, Tenant

MESSAGES_PER_PAGE = 50


def reply(body: dict[str, Any], status: int = 200) -> Response:
    # Starlette's JSONResponse cannot encode the lone surrogate that a model may produce.
    return Response(json.dumps(body), status, media_type="application/json")


def error_reply(status: int, message: str) -> Response:
    return reply({"error": {"message": message}}, status)


def agent_json(agent: HostedAgent) -> dict[str, Any]:
    return {**agent.body, "id": agent.id, "slug": agent.slug}


def run_json(run: HostedRun) -> dict[str, Any]:
    body = {"id": run.id, "session_id": run.owner.session_id, "state": run.state, "trace_id": run.trace_id}
    return {**body, "failure": run.error} if run.error else body


def state_event(event_id: int, state: str) -> str:
    return f"id: {event_id}\nevent: run.state\ndata: {json.dumps({'state': state})}\n\n"


def usage_json(runs: list[HostedRun]) -> dict[str, Any]:
    fields = ("input_tokens", "output_tokens", "cost_micro_cents")
    return {name: sum(getattr(run.meter, name) for run in runs) for name in fields}


def message_page(session: HostedSession, start: int, size: int) -> dict[str, Any]:
    messages = [(run, message) for run in session.runs.values() for message in run.messages]
    end = start + size
    return {
        "data": [
            {"id": f"msg_{number}", "run_id": run.id, "content": message.text, **_role_fields(message)}
            for number, (run, message) in enumerate(messages[start:end], start + 1)
        ],
        "next_cursor": str(end) if end < len(messages) else None,
    }


def _role_fields(message: AnyMessage) -> dict[str, Any]:
    if isinstance(message, AIMessage):
        calls = [{"id": c["id"], "name": c["name"], "arguments": c["args"]} for c in message.tool_calls]
        return {"role": "assistant", "tool_calls": calls}
    if isinstance(message, ToolMessage):
        return {"role": "tool", "tool_call_id": message.tool_call_id, "is_error": message.status == "error"}
    return {"role": "user"}


T = TypeVar("T")
_NotEmpty = Annotated[str, Field(min_length=1)]


class AgentBody(BaseModel, extra="allow"):
    """The body of a request that creates or replaces an agent."""

    slug: str = ""


class SessionBody(BaseModel):
    """The body of a request that opens a session."""

    agent_id: _NotEmpty


class RunBody(BaseModel):
    """The body of a request that starts a run."""

    input: _NotEmpty


class HangoRoutes:
    """A handler for each route, over one tenant."""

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
            Route("/v1/chat/completions", self.complete_chat, methods=["POST"]),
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
        start = _position(request.query_params, "cursor")
        size = _position(request.query_params, "limit") or MESSAGES_PER_PAGE
        return reply(message_page(self._session(request), start, size))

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
        runs = self.tenant.runs
        run_id = request.query_params.get("run_id")
        if run_id is None:
            return reply(usage_json(list(runs.values())))
        if run_id not in runs:
            return reply(usage_json([]))
        # The count tells a client that the usage is whole, so that it need not wait for more.
        return reply(usage_json([runs[run_id]]) | {"model_calls": runs[run_id].meter.model_calls})

    def _agent(self, request: Request) -> HostedAgent:
        return self.tenant.agents[_find("agent", self.tenant.agent_ids, request.path_params["slug"])]

    def _session(self, request: Request) -> HostedSession:
        return _find("session", self.tenant.sessions, request.path_params["id"])

    def _run(self, request: Request) -> HostedRun:
        return _find("run", self.tenant.runs, request.path_params["id"])

    async def complete_chat(self, request: Request) -> Response:
        self.tenant.model_calls += 1
        try:
            if (body := await request.json()).get("stream"):
                raise HTTPException(400, "the scripted model does not stream")
            return reply(chat_completion(body))
        except MALFORMED:
            raise HTTPException(
                400, "the body is not a chat completion request with a user's message"
            ) from None


def _find(kind: str, known: Mapping[str, T], key: str) -> T:
    if key not in known:
        raise HTTPException(404, f"there is no {kind} {key}")
    return known[key]


def _position(source: Mapping[str, str], name: str) -> int:
    value = source.get(name) or "0"
    if not value.isdecimal() or len(value) > 9:
        raise HTTPException(400, f"{name} is not one that this server gave out")
    return int(value)


MAX_BODY_BYTES = 16 * 1024 * 1024


def create_app(tenant: Tenant) -> Starlette:
    return Starlette(
        routes=HangoRoutes(tenant).routes(),
        middleware=[Middleware(RequireKey, key=tenant.options.api_key)],
        exception_handlers={HTTPException: _refuse, ValidationError: _refuse_body},  # type: ignore[dict-item]
        max_body_size=MAX_BODY_BYTES,
    )


class RequireKey:
    """Answers 401 to a request without the bearer key."""

    def __init__(self, app: ASGIApp, key: str | None) -> None:
        self.app = app
        self.key = key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        allowed = self._accepts(Headers(scope=scope).get("Authorization", ""))
        answer = self.app if allowed else error_reply(401, "the bearer key is missing or wrong")
        await answer(scope, receive, send)

    def _accepts(self, authorization: str) -> bool:
        scheme, _, key = authorization.partition(" ")
        if scheme.lower() != "bearer" or not key:
            return False
        return self.key is None or secrets.compare_digest(key.encode(), self.key.encode())


async def _refuse(_: Request, error: HTTPException) -> Response:
    return error_reply(error.status_code, error.detail)


async def _refuse_body(_: Request, error: ValidationError) -> Response:
    problems = (f"{'.'.join(map(str, each['loc'])) or 'body'}: {each['msg']}" for each in error.errors())
    return error_reply(400, "; ".join(problems))
