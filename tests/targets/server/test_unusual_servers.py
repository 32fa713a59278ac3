"""Servers that keep a run's input, tool calls, files or usage where the built-in profile does not look."""

import json
import re
from dataclasses import replace

import pytest

from hango_eval._util.http import Reply
from hango_eval.runner.doctor_server.clues import input_names
from tests.support.builders import attempts_by_task, write_json, write_task
from tests.support.fake_hango import error
from tests.support.http_server import Response
from tests.targets.server.dialects import Dialect, obedient

SAVE = "Save the word teal to /notes/a.txt"
HOLDS_TEAL = {"kind": "file_contains", "path": "/notes/a.txt", "value": "teal"}
PROFILE = ("--api-profile", "found.json")


class Assistants(Dialect):
    """Messages hold only what was said. Tool calls are a run's steps, and files are fetched by id."""

    has_steps = True
    can_sort = True
    lists_contents = False

    def route(self, request):
        match request.method, *request.parts[1:]:
            case "POST", "sessions", session_id, "runs":
                if unknown := request.json.keys() - {"user_turn_text"}:
                    return error(400, f"Unknown parameter: {unknown.pop()!r}.")
                if not request.json:
                    return error(400, "Missing required parameter: 'user_turn_text'.")
                body = {"input": request.json["user_turn_text"]}
                return self.plain("POST", f"sessions/{session_id}/runs", body, self.idempotency_key(request))
            case "GET", "sessions", session_id, "messages":
                said = [m for m in self.stored(session_id) if m["role"] != "tool" and not m.get("tool_calls")]
                shown = [{"role": message["role"], "said": {"words": message["content"]}} for message in said]
                return Response(200, {"data": shown, "next_cursor": None})
            case "GET", "runs", run_id, "steps" if self.has_steps:
                steps = self.steps(run_id)
                is_sorted = self.can_sort and request.query.get("order") == "asc"
                return Response(200, {"data": steps if is_sorted else steps[::-1], "has_more": False})
            case "GET", "sessions", session_id, "files":
                return Response(200, {"data": self.entries(session_id), "has_more": False})
            case "GET", "sessions", session_id, "files", file_id, "content" if not self.lists_contents:
                return Response(200, self.file(session_id, bytes.fromhex(file_id).decode()).encode())
            case "GET", "usage":
                return Response(200, {"data": self.usage_rows(request.query["run_id"])})
        return self.serve(request)

    def idempotency_key(self, request):
        return request.headers.get("Idempotency-Key")

    def steps(self, run_id):
        steps = []
        for call in self.runs[run_id].answer.calls:
            function = {"name": call["name"], "arguments": json.dumps(call["arguments"]), "output": "ran"}
            status = "failed" if call.get("is_error") else "completed"
            steps.append({"step_details": {"tool_calls": [{"function": function, "status": status}]}})
        return [*steps, {"step_details": {"type": "message_creation"}}]

    def entries(self, session_id):
        files = {"/other/a.txt": "red"}
        for run in self.sessions[session_id]["runs"]:
            files |= run.answer.files
        if self.lists_contents:
            return [{"path": path, "content": text} for path, text in files.items()]
        return [{"id": path.encode().hex(), "filename": path} for path in files]


def recovering(turn):
    """An agent that also creates a file when it is told to."""
    text = re.sub(r"create (\S+) containing (\w+)", r"Save the word \2 to \1", turn.input)
    return obedient(replace(turn, input=text))


def statuses(tmp_path):
    return {name: attempts[0]["status"] for name, attempts in attempts_by_task(tmp_path).items()}


@pytest.mark.parametrize("lists_contents", [False, True])
def test_doctor_finds_the_input_the_text_the_steps_and_the_files(cli, tmp_path, lists_contents):
    failed_read = {"kind": "tool_called", "value": "read_file", "outcome": "error"}
    steps = [{"input": "Thanks."}, {"input": f"Read /nothing.txt first. {SAVE}"}, {"input": "Thanks."}]
    write_task(tmp_path, "both", failed_read, HOLDS_TEAL, steps=steps)
    write_task(tmp_path, "forbidden", {"kind": "tool_not_called", "value": "write_file"}, input=SAVE)
    write_task(tmp_path, "idle", HOLDS_TEAL)

    with Assistants() as server:
        server.lists_contents = lists_contents
        doctor = cli("doctor", *PROFILE, env=server.env)
        cli("run", *PROFILE, env=server.env)

    assert doctor.returncode == 0, doctor.stdout
    assert statuses(tmp_path) == {"both": "passed", "forbidden": "failed", "idle": "failed"}
    [both] = attempts_by_task(tmp_path)["both"]
    assert (both["tools"], both["turns"], both["final_text"]) == (["read_file", "write_file"], 5, "done")


@pytest.mark.parametrize(("lack", "cause"), [("has_steps", "no tool call was seen"), ("can_sort", "newest")])
def test_calls_that_cannot_be_read_rightly_are_not_judged(cli, tmp_path, lack, cause):
    write_task(tmp_path, "forbidden", {"kind": "tool_not_called", "value": "write_file"}, input=SAVE)

    with Assistants() as server:
        setattr(server, lack, False)
        server.agent = recovering
        doctor = cli("doctor", *PROFILE, env=server.env)
        server.runs.clear()
        done = cli("run", *PROFILE, env=server.env)

    assert doctor.returncode == 3 and cause in doctor.stdout
    assert (done.returncode, server.runs) == (2, {})


def test_steps_that_one_reply_made_do_not_make_its_usage_look_incomplete(cli, tmp_path):
    write_task(tmp_path, "three", steps=[{"input": SAVE}, {"input": " ".join([SAVE] * 3)}])
    profile = {
        "routes": {
            "start_run": {"body": {"user_turn_text": "{input}"}},
            "steps": {"path": "/v1/runs/{run_id}/steps"},
        },
        "message": {"content": "said.words"},
        "usage_delay": 0,
    }
    write_json(tmp_path / "found.json", profile)

    with Assistants() as server:
        each_call = server.usage_rows
        server.usage_rows = lambda run_id: each_call(run_id)[:2]
        cli("run", *PROFILE, env=server.env)

    assert attempts_by_task(tmp_path)["three"][0]["tokens"] == 200


def test_a_trial_that_breaks_off_leaves_no_idempotency_key_in_the_profile(cli, tmp_path):
    with Assistants() as server:
        server.idempotency_key = lambda request: None
        server.intercept = lambda request, serve: (
            Response(200, {}) if "X-Idempotency-Key" in request.headers else serve(request)
        )
        doctor = cli("doctor", *PROFILE, env=server.env)

    assert doctor.returncode == 3
    assert json.loads((tmp_path / "found.json").read_text())["routes"]["start_run"]["headers"] == {}


@pytest.mark.parametrize(
    "refusal",
    [
        '{"error": {"message": "validation failed", "fields": {"input_text": "required"}}}',
        "Key: 'CreateRun.InputText' Error:Field validation for 'InputText' failed on the 'required' tag",
        '{"errors": [{"message": "expected required property input_text to be present"}]}',
    ],
)
def test_a_refusal_names_the_field_for_the_input(refusal):
    assert "input_text" in input_names(Reply(400, {}, refusal.encode(), 0))


def test_page_numbers_are_followed_from_deep_in_an_envelope(run, hango, tmp_path):
    write_task(tmp_path, "greet", {"kind": "max_cost_micro_cents", "value": 2500})
    row = {"input_tokens": 5, "output_tokens": 5, "cost_micro_cents": 1000}

    def in_pages(request, serve):
        if request.query.get("run_id") not in hango.runs:
            return serve(request)
        page = int(request.query.get("page", 1))
        meta = {"pagination": {"current_page": page, "last_page": 3}}
        return Response(200, {"data": [row | {"id": page}], "meta": meta})

    hango.intercept = in_pages
    run()

    [attempt] = attempts_by_task(tmp_path)["greet"]
    assert (attempt["status"], attempt["cost_micro_cents"]) == ("failed", 3000)


def test_a_file_id_needs_a_list_of_files(run, tmp_path):
    write_task(tmp_path)
    write_json(tmp_path / "found.json", {"routes": {"file": {"path": "/v1/files/{file_id}"}}})

    assert "needs routes.list_files" in run(*PROFILE).stderr


def test_cached_tokens_are_counted_once_however_the_usage_is_laid_out(run, hango, tmp_path):
    rest = {"output_tokens": 10, "cost_micro_cents": 5000}
    apart = {"input_tokens": 10, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 20} | rest
    shapes = {
        "apart": apart,
        "nested": {"total": {"usage": apart}},
        "buckets": {"data": [{"start_time": 1, "results": [apart]}, {"start_time": 2, "results": []}]},
        "prompt": {"prompt_tokens": 100, "cache_read_input_tokens": 70} | rest,
        "total": {"input_tokens": 100, "cache_read_tokens": 70, "total_tokens": 110} | rest,
    }
    for name in shapes:
        write_task(tmp_path, name, input=name)

    def in_shape(request, serve):
        asked = hango.runs.get(request.query.get("run_id"))
        return Response(200, shapes[asked.turn.input]) if asked else serve(request)

    hango.intercept = in_shape
    run()

    tokens = {name: attempt["tokens"] for name, [attempt] in attempts_by_task(tmp_path).items()}
    assert tokens == dict.fromkeys(shapes, 110)


@pytest.mark.parametrize("first_page", [0, 1, None])
def test_unmarked_pages_are_each_read_once(run, hango, tmp_path, first_page):
    """With no `first_page`, the list has no pages, and its rows differ a little at each reading."""
    write_task(tmp_path, "greet")
    count = 10 if first_page is None else 25

    def in_pages(request, serve):
        if request.query.get("run_id") not in hango.runs:
            return serve(request)
        row = {"input_tokens": 1, "output_tokens": 0, "cost_micro_cents": 1, "link": request.target}
        rows = [row | {"id": f"row-{number}"} for number in range(count)]
        start = 0 if first_page is None else 10 * (int(request.query.get("page", first_page)) - first_page)
        if first_page is not None:
            rows = [each | {"link": ""} for each in rows]
        return Response(200, {"data": rows[start : start + 10]})

    hango.intercept = in_pages
    run()

    assert attempts_by_task(tmp_path)["greet"][0]["tokens"] == count
