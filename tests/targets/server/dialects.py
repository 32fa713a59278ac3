"""Stand-ins in the styles that are usual in Go. Each refuses unknown fields and has only its own routes.

They keep the plain stand-in's agents, sessions and runs, and differ in how those are asked for and shown.
"""

import base64
import json
import re
import time

from tests.support.fake_hango import Answer, FakeHango, error
from tests.support.http_server import Request, Response

AGENT_FIELDS = {"slug", "model", "provider", "tools", "system_prompt", "subagents"}


def obedient(turn):
    """An agent that saves what it is told to, and finds no file that it is asked to read."""
    answer = Answer("done", seconds=0.03)
    for path in re.findall(r"Read (\S+)", turn.input):
        failing = {"name": "read_file", "output": "Error: no such file", "is_error": True}
        answer.calls.append(failing | {"arguments": {"file_path": path}})
    for word, path in re.findall(r"Save the word (\w+) to (\S+\.\w+)", turn.input):
        answer.calls.append({"name": "write_file", "arguments": {"file_path": path, "content": word}})
        answer.files[path] = word
    return answer


def without_zeros(value):
    """As Go's `omitempty` writes it."""
    return {key: item for key, item in value.items() if item}


def in_base64(text):
    return base64.b64encode(text.encode()).decode()


class Dialect(FakeHango):
    """Subclass it with `route(request)`, which may use `plain` to ask the plain stand-in."""

    def __init__(self):
        super().__init__()
        self.agent = obedient
        self.page_size = 3

    def handle(self, request):
        try:
            return self.intercept(request, self.route) or Response(404, b"404 page not found")
        except KeyError:
            return error(404, "not found")

    def plain(self, method, target, body=None, key=None):
        headers = {"Authorization": f"Bearer {self.key}", "Idempotency-Key": key}
        return self.serve(Request(method, f"/v1/{target}", headers, json.dumps(body)))

    def create_agent(self, request):
        if request.json.keys() - AGENT_FIELDS or not re.fullmatch("[a-z0-9-]{1,40}", request.json["slug"]):
            return error(400, "invalid agent")
        return self.plain("POST", "agents", request.json)

    def stored(self, session_id):
        return [message for run in self.sessions[session_id]["runs"] for message in run.messages()]

    def file(self, session_id, path):
        return {p: t for run in self.sessions[session_id]["runs"] for p, t in run.answer.files.items()}[path]

    def usage_rows(self, run_id):
        """One for each model call."""
        said = self.runs[run_id].messages() if run_id in self.runs else []
        row = {"run_id": run_id, "input_tokens": 40, "output_tokens": 10, "cost_micro_cents": 1000}
        return [row | {"id": message["id"]} for message in said if message["role"] == "assistant"]

    def stream(self, run_id, frame):
        states = (
            re.search(rb'"state": "(\w+)"', event)[1].decode() for event in self.events(self.runs[run_id], 0)
        )
        return Response(
            200, (frame(state).encode() for state in states), {"Content-Type": "text/event-stream"}
        )


class Blocks(Dialect):
    """Content blocks, `has_more`, agents that are only listed, raw files and a row of usage for each call."""

    def route(self, request):  # noqa: C901
        if request.headers.get("Authorization") != f"Bearer {self.key}":
            return error(401, "no key")
        match request.method, *request.parts[1:]:
            case "POST", "agents":
                return self.create_agent(request)
            case "GET", "agents":
                agents = [{"id": f"id:{slug}", "slug": slug} for slug in list(self.agents)]
                return self.page(agents, request)
            case "POST", "agents", agent_id, "sessions":
                return self.plain("POST", "sessions", {"agent_id": agent_id})
            case "POST", "sessions", session_id, "runs":
                if request.json.keys() != {"message"} or not isinstance(request.json["message"], dict):
                    return error(400, "unknown field")
                body = {"input": request.json["message"]["content"]}
                run = self.plain(
                    "POST", f"sessions/{session_id}/runs", body, request.headers["Idempotency-Key"]
                )
                return Response(202, self.with_status(run.body))
            case "GET", "runs", run_id:
                return Response(200, self.with_status(self.runs[run_id].describe()))
            case "GET", "runs", run_id, "events":
                return self.stream(run_id, lambda state: f"event: run.{state}\ndata: {{}}\n\n")
            case "POST", "runs", run_id, "cancel":
                return self.plain("POST", f"runs/{run_id}/cancel")
            case "GET", "sessions", session_id, "messages":
                return self.page(list(map(self.in_blocks, self.stored(session_id))), request)
            case "GET", "sessions", session_id, "files", *path if path and "%2F" not in request.path:
                content = self.file(session_id, "/" + "/".join(path))
                return Response(200, content.encode(), {"Content-Type": "text/plain"})
            case "GET", "usage":
                return self.page(self.usage_rows(request.query["run_id"]), request)
        return None

    def with_status(self, run):
        return {"id": run["id"], "status": run["state"], "trace_id": run["trace_id"]}

    def page(self, items, request):
        after = request.query.get("after_id")
        start = [item["id"] for item in items].index(after) + 1 if after else 0
        page = items[start : start + self.page_size]
        last_id = page[-1]["id"] if page else None
        return Response(200, {"data": page, "has_more": start + len(page) < len(items), "last_id": last_id})

    def in_blocks(self, message):
        if message["role"] == "tool":
            result = {"tool_use_id": message["tool_call_id"], "is_error": message["is_error"]}
            block = without_zeros({"type": "tool_result", "content": message["content"], **result})
            return {"id": message["id"], "role": "user", "content": [block]}
        blocks = [{"type": "text", "text": message["content"]}] * bool(message["content"])
        for call in message.get("tool_calls") or ():
            blocks.append(
                {"type": "tool_use", "id": call["id"], "name": call["name"], "input": call["arguments"]}
            )
        return {"id": message["id"], "role": message["role"], "content": blocks}


class Functions(Dialect):
    """Chat completions' messages, newest first, with wrapped replies, base64 files and no idempotency key."""

    def route(self, request):  # noqa: C901
        if request.headers.get("X-API-Key") != self.key:
            return error(401, "no key")
        match request.method, *request.parts[1:]:
            case "POST", "agents":
                created = self.create_agent(request)
                return Response(201, {"agent": created.body}) if created.status == 201 else created
            case "GET", "agents", "by-slug", slug:
                return Response(200, {"agent": self.agents[slug] | {"id": f"id:{slug}"}})
            case "DELETE", "agents", agent_id if agent_id.startswith("id:"):
                return self.plain("DELETE", f"agents/{agent_id[3:]}")
            case "POST", "sessions":
                if request.json.keys() != {"agent"}:
                    return error(400, "unknown field")
                session = self.plain("POST", "sessions", {"agent_id": request.json["agent"]})
                return Response(201, {"session": session.body})
            case "POST", "runs":
                if request.json.keys() != {"session_id", "prompt"}:
                    return error(422, "unknown field")
                target = f"sessions/{request.json['session_id']}/runs"
                return Response(
                    201, {"run": self.plain("POST", target, {"input": request.json["prompt"]}).body}
                )
            case "GET", "runs", run_id:
                return Response(200, {"run": self.runs[run_id].describe()})
            case "GET", "runs", run_id, "events":
                return self.stream(
                    run_id,
                    lambda state: f"data: {json.dumps({'type': 'status', 'payload': {'state': state}})}\n\n",
                )
            case "DELETE", "runs", run_id:
                return self.plain("POST", f"runs/{run_id}/cancel")
            case "GET", "sessions", session_id, "messages":
                messages = list(map(self.as_chat, self.stored(session_id)))[::-1]
                start = int(request.query.get("page_token") or 0)
                end = start + self.page_size
                token = str(end) if end < len(messages) else ""
                return Response(
                    200, without_zeros({"messages": messages[start:end], "next_page_token": token})
                )
            case "GET", "sessions", session_id, "files":
                path = request.query["path"]
                return Response(200, {"path": path, "content": in_base64(self.file(session_id, path))})
            case "GET", "usage":
                calls = len(self.usage_rows(request.query["run_id"]))
                totals = {"prompt_tokens": 40 * calls, "completion_tokens": 10 * calls, "requests": calls}
                return Response(200, {"totals": totals | {"cost_microcents": str(1000 * calls)}})
        return None

    def as_chat(self, message):
        calls = [
            {"id": call["id"], "function": {"name": call["name"], "arguments": json.dumps(call["arguments"])}}
            for call in message.get("tool_calls") or ()
        ]
        # Nothing but its text says that a tool failed.
        return without_zeros(message | {"tool_calls": calls, "is_error": None})


class Parts(Dialect):
    """Protocol buffers as JSON: camelCase, named enums and typed parts. A first run makes its session."""

    def route(self, request):
        match request.method, *request.parts[1:]:
            case "POST", "agents":
                return self.create_agent(request)
            case "GET", "agents", slug:
                return Response(200, {"agentId": f"id:{self.agents[slug]['slug']}", "slug": slug})
            case "POST", "runs":
                return self.start(request.json)
            case "GET", "runs", run_id:
                return Response(200, self.as_proto(self.runs[run_id].describe()))
            case "GET", "runs", run_id, "events":
                return self.stream(run_id, lambda state: "event: tick\ndata: {}\n\n")
            case "GET", "sessions", session_id, "messages":
                messages = list(map(self.in_parts, self.stored(session_id)))
                start = int(request.query.get("offset") or 0)
                return Response(
                    200, {"items": messages[start : start + self.page_size], "total": len(messages)}
                )
            case "GET", "usage":
                run = self.runs.get(request.query["run_id"])
                rows = self.usage_rows(request.query["run_id"])
                is_flushed = run and time.monotonic() > run.ends_at + 0.3
                return Response(200, {"rows": (rows if is_flushed else rows[:1]) or None})
        return None

    def start(self, body):
        if unknown := sorted(body.keys() - {"agent_id", "parts", "session_id", "idempotency_key"}):
            return error(400, f'proto: unknown field "{unknown[0]}"')
        if "agent_id" not in body or body["parts"][0].keys() != {"text"}:
            return error(400, "invalid argument")
        body["input"] = body["parts"][0]["text"]
        session_id = body.get("session_id") or self.plain("POST", "sessions", body).body["id"]
        run = self.plain("POST", f"sessions/{session_id}/runs", body, body.get("idempotency_key"))
        return Response(200, self.as_proto(run.body))

    def as_proto(self, run):
        state = f"RUN_STATE_{run['state'].upper()}"
        return {
            "runId": run["id"],
            "sessionId": run["session_id"],
            "state": state,
            "traceId": run["trace_id"],
        }

    def in_parts(self, message):
        parts = [{"type": "text", "text": message["content"]}]
        if message["role"] == "tool":
            result = {"callId": message["tool_call_id"], "output": message["content"]}
            parts = [
                {
                    "type": "tool-result",
                    "toolResult": without_zeros(result | {"isError": message["is_error"]}),
                }
            ]
        for call in message.get("tool_calls") or ():
            made = {"callId": call["id"], "toolName": call["name"], "args": call["arguments"]}
            parts.append({"type": "tool-call", "toolCall": made})
        return {"id": message["id"], "role": f"ROLE_{message['role'].upper()}", "parts": parts}
