"""API profiles and `doctor`, on a second dialect."""

import json

import pytest

from tests.support.builders import attempts_by_task, write_json, write_task
from tests.support.docs import write_files
from tests.support.fake_hango import Answer, FakeHango, error
from tests.support.faults import on, stable
from tests.support.http_server import Request, Response

STATES = {"running": "busy", "succeeded": "done"}
WRITES = [{"name": "write_file", "arguments": {"file_path": "/doctor.txt"}}, {"name": "ls", "is_error": True}]


def as_entry(message):
    blocks = [{"type": "thinking", "text": "hmm"}, {"type": "text", "text": message["content"]}]
    for call in message.get("tool_calls") or ():
        blocks.append(
            {
                "type": "tool_use",
                "id": call["id"],
                "name": call["name"],
                "input": json.dumps(call["arguments"]),
            }
        )
    role = {"user": "human", "assistant": "ai"}.get(message["role"], "tool")
    status = "error" if message.get("is_error") else "fine"
    return {"role": role, "blocks": blocks, "tool_call_id": message.get("tool_call_id"), "status": status}


class Dialect(FakeHango):
    """The server that the profile in the docs describes."""

    def handle(self, request):
        if not (translated := self._translate(request)):
            return error(404, "no such route")
        method, target, body = translated
        headers = {
            "Authorization": f"Bearer {request.headers.get('X-Api-Key')}",
            "Idempotency-Key": body.get("key"),
        }
        reply = self.serve(Request(method, f"/v1/{target}", headers, json.dumps(body)))
        if reply.status >= 300 or reply.status == 204:
            return reply
        if "events" in target:
            events = (e.replace(b"run.state", b"job").replace(b"state", b"status") for e in reply.body)
            reply.body = (e.replace(b"running", b"busy").replace(b"succeeded", b"done") for e in events)
            return reply
        if "data" in reply.body:
            return Response(
                200, {"result": {"entries": [as_entry(message) for message in reply.body["data"]]}}
            )
        state = reply.body.pop("state", None)
        return Response(200, {"result": reply.body | {"status": STATES.get(state, state)}})

    def _translate(self, request):
        match request.method, *request.parts:
            case "POST", "api", "bots":
                return "POST", "agents", request.json["bot"]
            case "PATCH", "api", "bots", slug:
                return "PUT", f"agents/{slug}", request.json["bot"]
            case "DELETE", "api", "bots", slug:
                return "DELETE", f"agents/{slug}", {}
            case "POST", "api", "chats":
                return "POST", "sessions", {"agent_id": request.json["bot"]}
            case "POST", "api", "chats", chat, "jobs":
                body = {"input": request.json["message"]["text"], "key": request.json["request_id"]}
                return "POST", f"sessions/{chat}/runs", body
            case "GET", "api", "chats", chat, "log":
                return "GET", f"sessions/{chat}/messages?cursor={request.query['offset']}", {}
            case "GET", "api", "chats", chat, "fs":
                return "GET", f"sessions/{chat}/files?path={request.query['name']}", {}
            case "GET", "api", "jobs", job, "meter":
                return "GET", f"usage?run_id={job}", {}
            case method, "api", "jobs", job, *rest:
                return (
                    method,
                    f"runs/{job}" + {"stream": "/events", "stop": "/cancel", "": ""}["".join(rest)],
                    {},
                )
        return None


@pytest.fixture
def dialect(tmp_path):
    write_files("docs/servers.md", tmp_path)
    with Dialect() as server:
        server.page_size = 2
        yield server


def writes_the_file(_):
    return Answer("done", WRITES, {"/doctor.txt": "teal"}, seconds=0.05)


def test_a_profile_gives_the_same_results_on_another_dialect(cli, run, hango, dialect, tmp_path):
    write_task(
        tmp_path,
        "greet",
        {"kind": "final_matches", "value": "^done$"},
        {"kind": "tool_called", "value": "write_file", "outcome": "ok", "matching": '"file_path": "/doc'},
        {"kind": "tool_called", "value": "ls", "outcome": "error"},
        {"kind": "file_contains", "path": "/doctor.txt", "value": "teal"},
        steps=[{"input": "a"}, {"input": "b"}],
    )
    hango.agent = dialect.agent = writes_the_file
    run("--label", "plain")

    for _ in range(2):
        done = cli("run", "--api-profile", "profile.json", "--fail-under", 1, env=dialect.env)

    assert done.returncode == 0
    assert stable(attempts_by_task(tmp_path)["greet"][0]) == stable(
        attempts_by_task(tmp_path, "plain")["greet"][0]
    )


def statuses(done):
    return [line.split()[0] for line in done.stdout.splitlines()[:12]]


def test_doctor_passes_a_healthy_server_with_one_run_and_leaves_no_agent(cli, hango, dialect):
    hango.agent = dialect.agent = writes_the_file

    for server, profile in ((hango, ()), (dialect, ("--api-profile", "profile.json"))):
        done = cli("doctor", *profile, env=server.env)

        assert (done.returncode, statuses(done)) == (0, ["ok"] * 12)
        assert (len(server.runs), server.agents) == (1, {})


def test_doctor_says_what_came_back_and_how_to_mend_it(cli, hango, dialect):
    wrong_routes = cli("doctor", env=dialect.env)
    two_lists = {"log": [{"id": 1, "role": "user"}], "drafts": [{"id": 2, "role": "user"}]}
    on(hango, "/messages", lambda normal: Response(200, two_lists))
    wrong_field = cli("doctor", env=hango.env)

    assert wrong_routes.returncode == wrong_field.returncode == 3
    assert "HTTP 404: no such route" in wrong_routes.stdout and "routes.create_agent" in wrong_routes.stdout
    assert "no 'data'; it holds {log: [{id," in wrong_field.stdout
    assert "routes.messages.fields.items" in wrong_field.stdout
    assert statuses(wrong_field).count("problem") == 1


def test_doctor_finds_a_server_that_would_charge_for_a_retry(cli, hango, tmp_path):
    write_json(tmp_path / "profile.json", {"routes": {"start_run": {"headers": {}}}})

    done = cli("doctor", "--api-profile", "profile.json", env=hango.env)

    assert done.returncode == 3 and "started a second run" in done.stdout


def test_doctor_hides_a_key_in_the_agents_definition(cli, hango, tmp_path):
    write_task(tmp_path, agent={"model": "test-model", "api_key": "provider-key-0123456789"})
    on(hango, "/agents", lambda _: error(422, "provider-key-0123456789 is not valid"))

    done = cli("doctor", env=hango.env)

    assert "HTTP 422" in done.stdout and "provider-key" not in done.stdout + done.stderr


def test_doctor_stops_at_a_wrong_key(cli, hango):
    done = cli("doctor", env=hango.env | {"HANGO_EVAL_API_KEY": "wrong-key-123"})

    assert (done.returncode, statuses(done)) == (3, ["problem", *["skipped"] * 11])
    assert "wrong-key-123" not in done.stdout


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ({"routes": {"mesages": {}}}, "Did you mean 'messages'?"),
        ({"routes": {"usage": {"path": "/u/{run}"}}}, "unknown variable {run}; it has {run_id}"),
        ({"routes": {"messages": None}}, "can be null"),
        ({"message": {"role": "a[?"}}, "message.role"),
        ({"states": {"live": "busy"}}, "states.live"),
        ([], "should be a JSON object"),
    ],
)
def test_a_bad_profile_is_refused_before_any_request(run, hango, tmp_path, profile, cause):
    write_task(tmp_path)
    write_json(tmp_path / "profile.json", profile)

    done = run("--api-profile", "profile.json")

    assert (done.returncode, hango.requests) == (2, [])
    assert "profile.json: " in done.stderr and cause in done.stderr


def test_a_server_without_events_or_usage_is_polled_and_refuses_a_cost_ceiling(run, hango, tmp_path):
    write_json(tmp_path / "profile.json", {"routes": {"events": None, "usage": None}})
    write_task(tmp_path, "greet", script={"seconds": 0.3})
    write_task(tmp_path, "ceiling", {"kind": "max_cost_micro_cents", "value": 1})

    refused = run("--api-profile", "profile.json")
    assert (refused.returncode, hango.requests) == (2, []) and "ceiling.json" in refused.stderr
    assert run("greet", "--api-profile", "profile.json", "--fail-under", 1).returncode == 0
    assert attempts_by_task(tmp_path)["greet"][0]["cost_micro_cents"] is None


def test_an_unknown_state_is_an_error_and_the_run_is_cancelled(run, hango, tmp_path):
    write_task(tmp_path, script={"state": "paused"})

    assert run().returncode == 3
    assert "unknown state 'paused'" in attempts_by_task(tmp_path)["greet"][0]["reason"]
    assert [served.state for served in hango.runs.values()] == ["cancelled"]
