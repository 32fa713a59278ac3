"""A quick stand-in for a LangGraph server, with the replies that `langgraph dev` gives.

A test says what the graph does with `server.graph = lambda text: Outcome(...)`.
"""

import threading
import time
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from tests.support.http_server import Response, StandIn

KEY = "lsv2-test-0123456789abcdef"
_CREATED = datetime(2026, 1, 1, tzinfo=UTC)


def ai(content, *calls, tokens=(100, 20), **fields):
    usage = tokens and {"input_tokens": tokens[0], "output_tokens": tokens[1]}
    return {"type": "ai", "content": content, "tool_calls": calls, "usage_metadata": usage} | fields


def used(tool, status="success", **arguments):
    """A call of a tool, and its reply."""
    call = {"id": str(uuid.uuid4()), "name": tool, "args": arguments}
    return [ai("", call), {"type": "tool", "content": "…", "tool_call_id": call["id"], "status": status}]


@dataclass
class Outcome:
    messages: list
    values: dict = field(default_factory=dict)
    """Overwrites these keys of the state, once the messages are in it."""
    status: str = "success"
    thread_status: str = "idle"
    error: dict | None = None
    pending: float = 0
    seconds: float = 0
    reported_seconds: float = 1.25


class Run:
    def __init__(self, body, outcome):
        self.id, self.body, self.outcome = str(uuid.uuid4()), body, outcome
        self.starts_at = time.monotonic() + outcome.pending
        self.ends_at = self.starts_at + outcome.seconds
        self.cancelled = threading.Event()

    @property
    def status(self):
        if self.cancelled.is_set():
            return "interrupted"
        if time.monotonic() < self.starts_at:
            return "pending"
        return self.outcome.status if time.monotonic() >= self.ends_at else "running"

    def describe(self):
        return {
            "run_id": self.id,
            "status": self.status,
            "metadata": self.body["metadata"],
            "created_at": _CREATED.isoformat(),
            "updated_at": (_CREATED + timedelta(seconds=self.outcome.reported_seconds)).isoformat(),
        }


class FakeLangGraph(StandIn):
    def __init__(self):
        super().__init__()
        self.key, self.graphs = None, ["agent"]
        self.graph = lambda text: Outcome([ai(text)])
        self.intercept = lambda request, serve: serve(request)
        self.assistants, self.threads, self.runs = {}, {}, {}
        self._lock = threading.Lock()

    @property
    def env(self):
        return {"HANGO_EVAL_BASE_URL": self.url, "HANGO_EVAL_API_PROFILE": "langgraph"}

    def handle(self, request):
        return self.intercept(request, self.serve)

    def serve(self, request):
        if (sent := request.headers.get("x-api-key")) != self.key:
            return Response(403, {"detail": f"Invalid token {sent}"})
        with self._lock:
            try:
                return self._route(request)
            except KeyError:
                return Response(404, {"detail": "Not Found"})

    def _route(self, request):
        match request.method, *request.parts:
            case "POST", "assistants", "search":
                return Response(200, [{"graph_id": graph} for graph in self.graphs])
            case "POST", "assistants":
                return Response(200, self.assistants.setdefault(request.json["assistant_id"], request.json))
            case "DELETE", "assistants", assistant_id:
                del self.assistants[assistant_id]
                return Response(204)
            case "POST", "threads":
                self.threads.setdefault(request.json["thread_id"], {"runs": [], "history": []})
                return Response(200, request.json)
            case method, "threads", thread_id, *rest:
                return self._in_thread(self.threads[thread_id], (method, *rest), request)
        raise KeyError

    def _in_thread(self, thread, route, request):
        match route:
            case ("GET",):
                outcome, values = thread["runs"][-1].outcome, thread["history"][0]["values"]
                return Response(
                    200, {"status": outcome.thread_status, "values": values, "error": outcome.error}
                )
            case "POST", "history" if request.json["limit"] <= 1000:
                wanted = request.json.get("metadata")
                found = [each for each in thread["history"] if wanted in (None, each["metadata"])]
                return Response(200, found[: request.json["limit"]])
            case "POST", "runs":
                return self._start(thread, request.json)
            case "GET", "runs":
                return Response(200, [run.describe() for run in reversed(thread["runs"])])
            case "GET", "runs", run_id:
                return Response(200, self.runs[run_id].describe())
            case "GET", "runs", run_id, "stream":
                return Response(200, self._events(self.runs[run_id]), {"Content-Type": "text/event-stream"})
            case "POST", "runs", run_id, "cancel" if self.runs[run_id].status == "running":
                self.runs[run_id].cancelled.set()
                return Response(200, {})
        raise KeyError

    def _start(self, thread, body):
        if body.get("multitask_strategy") == "reject" and any(r.status == "running" for r in thread["runs"]):
            return Response(409, {"detail": "Thread is already running a task."})
        (given,) = body["input"]["messages"]
        run = Run(body, self.graph(given["content"]))
        self.runs[run.id] = run
        thread["runs"].append(run)
        values = thread["history"][0]["values"] if thread["history"] else {"messages": [], "files": {}}
        said = [{"type": "human", "content": given["content"], "id": given.get("id")}]
        said += [{"id": str(uuid.uuid4())} | message for message in run.outcome.messages]
        values = values | {"messages": (values["messages"] or []) + said}
        for state in (values, values | run.outcome.values):
            thread["history"].insert(0, {"values": state, "metadata": {"run_id": run.id}})
        return Response(200, run.describe())

    def _events(self, run):
        yield b'event: metadata\r\ndata: {"attempt": 1}\r\n\r\n'
        while run.status == "running" and not self.stopping.is_set():
            run.cancelled.wait(0.02)
            yield b": heartbeat\r\n\r\n"
