"""Replies shaped by a web framework's envelope, a database's columns or protocol buffers."""

import json

import pytest

from hango_eval.errors import AttemptError
from hango_eval.targets.server.messages import MessageReader
from hango_eval.targets.server.profile import build_profile
from tests.support.builders import attempts_by_task, write_task
from tests.support.http_server import Response
from tests.targets.server.dialects import Dialect

ASKS = {"role": "user", "content": "go"}
CALL = {"id": "c", "function": {"name": "rm", "arguments": '{"path": "/a"}'}}
ROW = {"input_tokens": 5, "output_tokens": 5, "cost_micro_cents": 1000}


def read(*stored):
    return MessageReader(build_profile({}, "test"), "GET /messages", from_profile=True).read(stored, "run")


def test_calls_may_be_stored_as_a_string_of_json():
    calls = {"role": "assistant", "content": "", "tool_calls": json.dumps([CALL])}
    answers = [{"role": "assistant", "content": "done", "tool_calls": none} for none in ("", "null", "[]")]

    [call] = read(ASKS, calls, *answers).tool_calls

    assert (call.name, call.arguments) == ("rm", {"path": "/a"})


def test_calls_in_a_string_that_is_not_json_are_an_error():
    with pytest.raises(AttemptError, match=r"message\.tool_calls"):
        read(ASKS, {"role": "assistant", "content": "", "tool_calls": "rm(/a)"})


@pytest.mark.parametrize("key", ["text", "content"])
def test_a_part_may_wrap_its_text(key):
    conversation = read(ASKS, {"role": "ROLE_ASSISTANT", "parts": [{"text": {key: "done"}}]})

    assert conversation.messages[-1].content == "done"


@pytest.mark.parametrize("role", ["user", "assistant"])
def test_a_flagged_summary_is_neither_an_input_nor_a_turn(role):
    summary = {"role": role, "content": "So far", "is_summary": True}
    answer = {"role": "assistant", "content": "done", "is_summary": False}

    assert [message.content for message in read(ASKS, summary, answer).messages] == ["go", "done"]


def test_usage_is_read_whole_or_is_an_error(run, hango, tmp_path):
    in_text = {name: str(amount) for name, amount in ROW.items()}
    shapes = {
        "numbered": lambda page: {
            "code": 0,
            "data": {"list": [ROW | {"id": page}], "total": 3, "page": page},
        },
        "summed": lambda page: {"rows": [ROW], "total": 1000},
        "own-name": lambda page: {"usage_records": [in_text, in_text]},
        "ucents": lambda page: {"total": {"tokens_in": 5, "tokens_out": 5, "cost_ucents": 700}},
    }
    for name in shapes:
        write_task(tmp_path, name, {"kind": "max_cost_micro_cents", "value": 9000}, input=name)

    def in_shape(request, serve):
        asked = hango.runs.get(request.query.get("run_id"))
        if not asked:
            return serve(request)
        return Response(200, shapes[asked.turn.input](int(request.query.get("page", 1))))

    hango.intercept = in_shape
    run()

    attempts = {name: attempts[0] for name, attempts in attempts_by_task(tmp_path).items()}
    costs = {name: each["cost_micro_cents"] for name, each in attempts.items() if each["status"] == "passed"}
    assert costs == {"numbered": 3000, "summed": 1000, "ucents": 700}
    assert attempts["own-name"]["status"] == "error"


class BareCost(Dialect):
    """The lists are under names of the server's own, and the cost has no unit."""

    cost = 1000

    def route(self, request):
        match request.method, *request.parts[1:]:
            case "GET", "sessions", session_id, "messages":
                return Response(200, {"chat_log": self.stored(session_id), "next_cursor": None})
            case "GET", "usage":
                row = {"input_tokens": 40, "output_tokens": 10, "cost": self.cost}
                return Response(200, {"ledger": [row for _ in self.usage_rows(request.query["run_id"])]})
        return self.serve(request)


@pytest.mark.parametrize(("cost", "place", "status"), [(1000, ["cost"], 0), (0.6, None, 3)])
def test_doctor_names_the_lists_and_takes_a_plausible_bare_cost(cli, tmp_path, cost, place, status):
    write_task(tmp_path, "cheap", {"kind": "max_cost_micro_cents", "value": 9000})

    with BareCost() as server:
        server.cost = cost
        doctor = cli("doctor", "--api-profile", "found.json", env=server.env)

    routes = json.loads((tmp_path / "found.json").read_text())["routes"]
    assert routes["usage"]["fields"] == {"items": ["ledger"], "cost_micro_cents": place}
    assert routes["messages"]["fields"] == {"items": ["chat_log"]}
    assert doctor.returncode == status


def test_a_slug_that_is_too_long_is_shortened_and_stays_unique(run, hango, tmp_path):
    for ending in ("one", "two"):
        write_task(tmp_path, f"a-task-with-a-very-long-name-{ending}")

    def strict(request, serve):
        if request.path == "/v1/agents" and len(request.json["slug"]) > 32:
            return Response(400, {"message": "validation for 'Slug' failed on the 'max' tag"})
        return serve(request)

    hango.intercept = strict
    run()

    assert [attempts[0]["status"] for attempts in attempts_by_task(tmp_path).values()] == ["passed"] * 2
    assert len(hango.agents) == 2
