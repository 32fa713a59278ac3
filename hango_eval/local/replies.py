"""The JSON that the API answers with."""

import json
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from starlette.responses import Response

from hango_eval.local.runs import Run
from hango_eval.local.tenant import Agent, Session

MESSAGES_PER_PAGE = 50


def reply(body: dict[str, Any], status: int = 200) -> Response:
    # Starlette's JSONResponse cannot encode the lone surrogate that a model may produce.
    return Response(json.dumps(body), status, media_type="application/json")


def error_reply(status: int, message: str) -> Response:
    return reply({"error": {"message": message}}, status)


def agent_json(agent: Agent) -> dict[str, Any]:
    return {**agent.body, "id": agent.id, "slug": agent.slug}


def run_json(run: Run) -> dict[str, Any]:
    body = {"id": run.id, "session_id": run.owner.session_id, "state": run.state, "trace_id": run.trace_id}
    return {**body, "failure": run.error} if run.error else body


def state_event(event_id: int, state: str) -> str:
    return f"id: {event_id}\nevent: run.state\ndata: {json.dumps({'state': state})}\n\n"


def usage_json(runs: list[Run]) -> dict[str, Any]:
    fields = ("input_tokens", "output_tokens", "cost_micro_cents")
    return {name: sum(getattr(run.meter, name) for run in runs) for name in fields}


def message_page(session: Session, start: int) -> dict[str, Any]:
    messages = [(run, message) for run in session.runs.values() for message in run.messages]
    end = start + MESSAGES_PER_PAGE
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
