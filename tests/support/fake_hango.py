"""A quick hango stand-in whose agent does what a test says.

By default the agent echoes its input. A task can script it with `"agent": {"script": {...}}`, whose keys
are those of `Answer`, and a test can replace it with `hango.agent = lambda turn: Answer(...)`.
"""

import json
import threading
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field

from tests.support.http_server import Response, StandIn

KEY = "hg-test-0123456789abcdef"


@dataclass
class Answer:
    text: str | None = "ok"
    calls: list = field(default_factory=list)
    """Each is a name, or a dict with `name` and any of `arguments`, `output`, `is_error` and `run_id`."""
    files: dict = field(default_factory=dict)
    state: str = "succeeded"
    seconds: float = 0
    tokens: int = 120
    cost: int | None = 5000
    queued: float = 0
    """Seconds in the server's queue, before `seconds`."""
    error: object = None


@dataclass
class Turn:
    agent: dict
    input: str
    number: int
    """How many runs this agent's slug had before."""
    history: list
    """The session's earlier inputs."""


def scripted(turn):
    return Answer(**{"text": turn.input} | turn.agent.get("script", {}))


class Run:
    def __init__(self, session, turn, answer):
        self.id, self.trace_id = f"run-{uuid.uuid4()}", uuid.uuid4().hex
        self.session, self.turn, self.answer = session, turn, answer
        self.starts_at = time.monotonic() + answer.queued
        self.ends_at = self.starts_at + answer.seconds
        self.cancelled = threading.Event()

    @property
    def state(self):
        if self.cancelled.is_set():
            return "cancelled"
        if time.monotonic() < self.starts_at:
            return "queued"
        return self.answer.state if time.monotonic() >= self.ends_at else "running"

    def describe(self):
        return {
            "id": self.id,
            "session_id": self.session["id"],
            "state": self.state,
            "trace_id": self.trace_id,
            "error": self.answer.error,
        }

    def messages(self):
        said = [{"role": "user", "content": self.turn.input}]
        for index, call in enumerate(self.answer.calls):
            call = {"name": call} if isinstance(call, str) else call
            made = {"id": f"call-{index}", "name": call["name"], "arguments": call.get("arguments", {})}
            reply = {"tool_call_id": made["id"], "is_error": call.get("is_error", False)}
            run = {"run_id": call.get("run_id", self.id)}
            said.append({"role": "assistant", "content": "", "tool_calls": [made], **run})
            said.append({"role": "tool", "content": call.get("output", "done"), **reply, **run})
        if self.answer.text is not None and self.state == self.answer.state:
            said.append({"role": "assistant", "content": self.answer.text, "tool_calls": None})
        return [{"id": f"{self.id}-{n}", "run_id": self.id, **message} for n, message in enumerate(said)]


def error(status, message, **headers):
    return Response(
        status, {"error": {"message": message}}, {k.replace("_", "-"): v for k, v in headers.items()}
    )


class FakeHango(StandIn):
    def __init__(self, **options):
        super().__init__(**options)
        self.key = KEY
        self.agent = scripted
        self.intercept = lambda request, serve: serve(request)
        """Replace it to change or fail replies; `serve(request)` gives the normal one."""
        self.page_size = 50
        self.agents, self.sessions, self.runs = {}, {}, {}
        self.most_live = 0
        self._live, self._by_key, self._run_counts = [], {}, Counter()
        self._lock = threading.Lock()

    @property
    def env(self):
        return {"HANGO_EVAL_BASE_URL": self.url, "HANGO_EVAL_API_KEY": self.key}

    @property
    def names(self):
        """The agents' slugs, without the digest that ends each."""
        return [slug.rpartition("-")[0] for slug in self.agents]

    def handle(self, request):
        return self.intercept(request, self.serve)

    def serve(self, request):
        if (sent := request.headers.get("Authorization")) != f"Bearer {self.key}":
            return error(401, f"bad credentials: {sent}")
        with self._lock:
            try:
                return self._route(request)
            except KeyError:
                return error(404, "not found")

    def _route(self, request):  # noqa: C901
        match request.method, *request.parts:
            case "POST", "v1", "agents":
                return self._put_agent(request.json, create=True)
            case "PUT", "v1", "agents", _:
                return self._put_agent(request.json, create=False)
            case "DELETE", "v1", "agents", slug:
                del self.agents[slug]
                return Response(204)
            case "POST", "v1", "sessions":
                agent = self.agents[request.json["agent_id"].removeprefix("id:")]
                session = {"id": f"session-{uuid.uuid4()}", "agent": agent, "runs": []}
                self.sessions[session["id"]] = session
                return Response(201, {"id": session["id"]})
            case "POST", "v1", "sessions", session_id, "runs":
                return self._start(self.sessions[session_id], request)
            case "GET", "v1", "runs", run_id, "events":
                stream = self.events(self.runs[run_id], int(request.headers.get("Last-Event-ID", 0)))
                return Response(200, stream, {"Content-Type": "text/event-stream"})
            case "GET", "v1", "runs", run_id:
                return Response(200, self.runs[run_id].describe())
            case "POST", "v1", "runs", run_id, "cancel":
                self.runs[run_id].cancelled.set()
                return Response(200, self.runs[run_id].describe())
            case "GET", "v1", "sessions", session_id, "messages":
                return self._messages(self.sessions[session_id], int(request.query.get("cursor") or 0))
            case "GET", "v1", "sessions", session_id, "files":
                files = {
                    p: t for run in self.sessions[session_id]["runs"] for p, t in run.answer.files.items()
                }
                return Response(200, {"path": request.query["path"], "content": files[request.query["path"]]})
            case "GET", "v1", "usage":
                run = self.runs.get(request.query["run_id"])
                tokens, cost = (run.answer.tokens, run.answer.cost) if run else (0, 0)
                sent = tokens // 2
                usage = {"input_tokens": sent, "output_tokens": tokens - sent, "cost_micro_cents": cost}
                calls = sum(message["role"] == "assistant" for message in run.messages()) if run else 0
                return Response(200, usage | {"model_calls": calls})
        return error(404, "no such route")

    def _put_agent(self, agent, create):
        if create and agent["slug"] in self.agents:
            return error(409, "the slug exists")
        self.agents[agent["slug"]] = agent
        return Response(201 if create else 200, {"id": f"id:{agent['slug']}", "slug": agent["slug"]})

    def _start(self, session, request):
        key = request.headers.get("Idempotency-Key") or uuid.uuid4()
        if key not in self._by_key:
            slug, history = session["agent"]["slug"], [run.turn.input for run in session["runs"]]
            turn = Turn(session["agent"], request.json["input"], self._run_counts[slug], history)
            self._run_counts[slug] += 1
            run = self._by_key[key] = Run(session, turn, self.agent(turn))
            self.runs[run.id] = run
            session["runs"].append(run)
            self._live = [other for other in (*self._live, run) if other.state == "running"]
            self.most_live = max(self.most_live, len(self._live))
        # Like a real server's, the reply is written before even the quickest run has ended.
        run = self._by_key[key]
        return Response(202, run.describe() | {"state": "queued" if run.state == "queued" else "running"})

    def _messages(self, session, start):
        messages, end = [m for run in session["runs"] for m in run.messages()], start + self.page_size
        return Response(
            200, {"data": messages[start:end], "next_cursor": str(end) if end < len(messages) else None}
        )

    def events(self, run, after):
        if run.state == "queued":
            yield b'event: run.state\ndata: {"state": "queued"}\n\n'
            run.cancelled.wait(run.starts_at - time.monotonic())
        if after < 1:
            yield b'id: 1\nevent: run.state\ndata: {"state": "running"}\n\n'
        while run.state == "running" and not self.stopping.is_set():
            run.cancelled.wait(min(run.ends_at - time.monotonic(), 0.5))
        yield f"id: 2\nevent: run.state\ndata: {json.dumps({'state': run.state})}\n\n".encode()
