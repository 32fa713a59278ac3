"""What `doctor` learns about a server from the one conversation whose content it knows."""

import json
from dataclasses import replace

import pytest

from tests.support.builders import attempts_by_task, write_task
from tests.support.fake_hango import error
from tests.support.http_server import Response
from tests.targets.server.dialects import Dialect, in_base64, obedient

PROFILE = ("--api-profile", "found.json")
TWO_CALLS = "Read /nothing.txt first. Save the word teal to /notes/a.txt"
CHECKS = (
    {"kind": "tool_called", "value": "read_file", "outcome": "error"},
    {"kind": "tool_called", "value": "write_file", "outcome": "ok"},
    {"kind": "file_contains", "path": "/notes/a.txt", "value": "teal"},
)
NEVER_WRITES = {"kind": "tool_not_called", "value": "write_file"}


class Stored(Dialect):
    """The plain stand-in, with usage that counts its calls so that nothing waits for it."""

    def route(self, request):
        if request.parts[1] == "usage":
            return Response(200, {"data": self.usage_rows(request.query["run_id"])})
        return self.serve(request)


class Tables(Stored):
    """Each list is a table, newest first, whose filter is `session` and whose end is not marked."""

    def route(self, request):
        match request.method, *request.parts[1:]:
            case "GET", "messages":
                said = [message for message in self.rows(request, self.stored) if message["role"] != "tool"]
                return self.page(
                    [{key: each[key] for key in ("id", "role", "content")} for each in said], request
                )
            case "GET", "tool_calls":
                return self.page(self.calls(request.query["run_id"]), request)
            case "GET", "files":
                return self.page(self.rows(request, self.files), request)
            case "GET", "sessions", *_:
                return None
        return super().route(request)

    def rows(self, request, of_session):
        wanted = request.query.get("session")
        return [row for each in list(self.sessions) if wanted in (None, each) for row in of_session(each)]

    def page(self, rows, request):
        start = int(request.query.get("offset", 0))
        page = rows[::-1][start : start + int(request.query.get("limit", 10))]
        return Response(200, json.dumps(page or None).encode(), {"Content-Type": "application/json"})

    def calls(self, run_id):
        made = self.runs[run_id].answer.calls if run_id in self.runs else []
        return [
            {
                "id": number,
                "message_id": f"m{number}",
                "seq": number,
                "name": call["name"],
                "args": call["arguments"],
            }
            | (
                {"error": call["output"], "result": None}
                if call.get("is_error")
                else {"result": {"type": "message"}}
            )
            for number, call in enumerate(made, 1)
        ]

    def files(self, session_id):
        runs = self.sessions[session_id]["runs"]
        return [{"path": path, "content": text} for run in runs for path, text in run.answer.files.items()]


class OwnWords(Stored):
    """Things have resource names and no ids, and hardly a field has its usual name."""

    def route(self, request):
        match request.method, *request.parts[1:]:
            case "POST", "sessions":
                return Response(200, {"name": f"sessions/{self.serve(request).body['id']}"})
            case "POST", "sessions", session_id, "chat":
                key = request.headers["Idempotency-Key"]
                run = self.plain("POST", f"sessions/{session_id}/runs", request.json, key).body
                return Response(200, {"name": "operations/1", "metadata": {"run": f"runs/{run['id']}"}})
            case "POST", "sessions", _, "runs":
                return None
            case "GET", "runs", run_id:
                return Response(200, {"lifecycle": {"phase": self.runs[run_id].state}})
            case "GET", "sessions", session_id, "messages":
                return Response(
                    200, {"log": list(map(self.entry, self.stored(session_id))), "has_more": False}
                )
            case "GET", "sessions", session_id, "files":
                blob = in_base64(self.file(session_id, request.query["path"]))
                return Response(200, {"source": {"blob": blob}})
            case "GET", "usage":
                count = len(self.usage_rows(request.query["run_id"]))
                meter = {"promptTokenCount": 40 * count, "candidatesTokenCount": 10 * count}
                return Response(200, {"meter": meter, "spend": str(1000 * count), "calls": count})
        return super().route(request)

    def entry(self, message):
        if message["role"] == "tool":
            return {"type": "observation", "call_id": message["tool_call_id"], "output": message["content"]}
        for call in message.get("tool_calls") or ():
            return {
                "type": "deed",
                "call_id": call["id"],
                "verb": call["name"],
                "operands": call["arguments"],
            }
        return {"type": "inbound" if message["role"] == "user" else "outbound", "words": message["content"]}


class TwoRequests(Stored):
    """An input is stored as a message, and a second request runs it. A session has no agent until then."""

    def __init__(self):
        super().__init__()
        self.waiting = {}

    def route(self, request):
        match request.method, *request.parts[1:]:
            case "POST", "sessions":
                session = self.plain("POST", "sessions", {"agent_id": next(iter(self.agents))}).body
                return Response(201, session | {"agent_id": None})
            case "POST", "sessions", session_id, "messages":
                if request.json.keys() != {"role", "content"}:
                    return error(400, "invalid message")
                self.waiting[session_id] = request.json["content"]
                return Response(201, {"id": "message-1", **request.json})
            case "POST", "sessions", session_id, "runs":
                if request.json.keys() != {"agent_id"} or session_id not in self.waiting:
                    return error(400, "invalid run")
                self.sessions[session_id]["agent"] = self.agents[request.json["agent_id"].removeprefix("id:")]
                body = {"input": self.waiting.pop(session_id)}
                return self.plain("POST", f"sessions/{session_id}/runs", body)
            case "GET", "sessions", session_id, "state":
                runs = self.sessions[session_id]["runs"]
                files = {path: {"content": [text]} for run in runs for path, text in run.answer.files.items()}
                return Response(200, {"values": {"files": files}})
            case "GET", "sessions", _, "files":
                return None
        return super().route(request)


@pytest.mark.parametrize("dialect", [Tables, OwnWords, TwoRequests])
def test_after_one_doctor_the_tasks_are_judged_rightly(cli, tmp_path, dialect):
    write_task(tmp_path, "both", *CHECKS, steps=[{"input": "Thanks."}, {"input": TWO_CALLS}])
    write_task(tmp_path, "idle", NEVER_WRITES)
    # The forbidden call is the oldest of eleven, and so lies beyond a page of ten.
    write_task(tmp_path, "long", {"kind": "tool_not_called", "value": "read_file"}, input=many_calls())
    write_task(tmp_path, "no-file", CHECKS[-1])

    with dialect() as server:
        doctor = cli("doctor", *PROFILE, env=server.env)
        cli("run", *PROFILE, env=server.env)

    assert doctor.returncode == 0, doctor.stdout
    attempts = {name: each[0] for name, each in attempts_by_task(tmp_path).items()}
    statuses = {name: attempt["status"] for name, attempt in attempts.items()}
    assert statuses == {"both": "passed", "idle": "passed", "long": "failed", "no-file": "failed"}
    both = attempts["both"]
    assert (both["tools"], both["turns"], both["final_text"]) == (["read_file", "write_file"], 4, "done")
    assert (both["tokens"], both["cost_micro_cents"]) == (200, 4000)


def many_calls():
    return "Read /nothing.txt first. " + " ".join(f"Save the word red to /{n}.txt" for n in range(10))


class HiddenCalls(Stored):
    """Only its stream shows that a tool was called, and no route gives a file."""

    def route(self, request):
        match request.method, *request.parts[1:]:
            case "GET", "sessions", session_id, "messages":
                said = [
                    each for each in self.stored(session_id) if each["role"] != "tool" and each["content"]
                ]
                return Response(200, {"data": said, "next_cursor": None})
            case "GET", "sessions", _, "files":
                return None
            case "GET", "runs", run_id, "events":
                frame = 'event: tool.started\ndata: {}\n\nevent: run.state\ndata: {"state": "%s"}\n\n'
                return self.stream(run_id, lambda state: frame % state)
        return super().route(request)


def test_calls_that_only_the_stream_shows_are_not_judged(cli, tmp_path):
    write_task(tmp_path, "forbidden", NEVER_WRITES, input=TWO_CALLS)

    with HiddenCalls() as server:
        doctor = cli("doctor", *PROFILE, env=server.env)
        done = cli("run", *PROFILE, env=server.env)

    assert doctor.returncode == 3 and "signs of a tool call" in doctor.stdout
    assert done.returncode == 2 and "tool_not_called cannot be judged" in done.stderr


def test_doctor_notices_an_added_reply_and_a_cost_in_another_unit(cli, hango, tmp_path):
    write_task(tmp_path, "cheap", {"kind": "max_cost_micro_cents", "value": 9000})
    suggestion = {"role": "assistant", "kind": "suggestion", "content": "Anything else?"}
    usage = {"input_tokens": 5, "output_tokens": 5, "calls": 3, "cost": {"amount": 46, "unit": "micro_usd"}}

    def differing(request, serve):
        normal = serve(request)
        if request.parts[-1] == "messages":
            return Response(200, normal.body | {"data": [*normal.body["data"], suggestion]})
        return Response(200, usage) if request.query.get("run_id") in hango.runs else normal

    hango.agent = obedient
    hango.intercept = differing
    doctor = cli("doctor", *PROFILE, env=hango.env)

    assert doctor.returncode == 3 and "ends in several replies" in doctor.stdout
    routes = json.loads((tmp_path / "found.json").read_text())["routes"]
    assert routes["usage"] == {"fields": {"cost_micro_cents": None}}


@pytest.mark.parametrize(
    ("header", "value", "refusal"),
    [
        ("X-API-Key", "{api_key}", error(400, "missing key in request header")),
        ("Authorization", "Token {api_key}", error(401, "no")),
        ("X-Tenant-Key", "{api_key}", error(401, "send X-Tenant-Key")),
    ],
)
def test_doctor_finds_the_header_for_the_key(cli, tmp_path, header, value, refusal):
    def guarded(request, serve):
        if request.headers.get(header) != value.format(api_key=server.key):
            return refusal
        return serve(replace(request, headers={"Authorization": f"Bearer {server.key}"}))

    with Stored() as server:
        server.intercept = guarded
        cli("doctor", *PROFILE, env=server.env)

    assert json.loads((tmp_path / "found.json").read_text())["auth"] == {header: value}


def test_an_input_that_may_have_started_a_run_is_sent_only_once(cli):
    def starting_unannounced(request, serve):
        if request.method != "POST" or request.parts[-1] not in ("runs", "messages"):
            return serve(request)
        if request.parts[-1] == "runs":
            return error(404, "no such route")
        server.plain("POST", f"sessions/{request.parts[2]}/runs", {"input": "hello"})
        return Response(201, {"id": "message-1", "role": "user"})

    with Stored() as server:
        server.intercept = starting_unannounced
        doctor = cli("doctor", env=server.env)

    assert (doctor.returncode, len(server.runs)) == (3, 1)
    assert "gave a message, and no run" in doctor.stdout


def test_doctor_gives_a_required_label_and_learns_a_live_state(cli, tmp_path):
    def particular(request, serve):
        if request.parts[-1] == "sessions" and "user_id" not in request.json:
            return error(400, "user_id is required")
        if request.parts[-1] in server.runs and next(looks, None):
            return Response(200, {"state": "thinking", "last_step": {"status": "succeeded"}})
        return serve(request)

    looks = iter([True, True])
    with Stored() as server:
        server.intercept = particular
        cli("doctor", *PROFILE, env=server.env)

    assert json.loads((tmp_path / "found.json").read_text()) == {
        "routes": {"create_session": {"body": {"user_id": "hango-eval", "agent_id": "{agent_id}"}}},
        "states": {"live": ["thinking"]},
    }
