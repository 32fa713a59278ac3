"""A server whose API differs from ours: `doctor` finds its routes, and no mismatch gives a wrong result."""

import base64
import json
import time

import pytest

from tests.support.builders import attempts_by_task, write_json, write_task
from tests.support.fake_hango import Answer, error
from tests.support.faults import on
from tests.support.http_server import DROP, Response
from tests.targets.server.dialects import Blocks, Functions, Parts, obedient

NEVER = {"kind": "tool_not_called", "value": "rm"}
SAVE = "Save the word teal to /notes/a.txt"
HOLDS_TEAL = {"kind": "file_contains", "path": "/notes/a.txt", "value": "teal"}
REMEMBERS = {"calls": [{"name": "edit_file", "arguments": {"file_path": "/memories/AGENTS.md"}}]}


def outcomes(tmp_path):
    return {name: attempts[0]["status"] for name, attempts in attempts_by_task(tmp_path).items()}


def reason(tmp_path, task="greet"):
    return attempts_by_task(tmp_path)[task][0]["reason"]


@pytest.mark.parametrize("dialect", [Blocks, Functions, Parts])
def test_after_one_doctor_a_suite_runs_twice(cli, tmp_path, dialect):
    failed_read = {"kind": "tool_called", "value": "read_file", "outcome": "error"}
    wrote = {"kind": "tool_called", "value": "write_file", "outcome": "ok", "arguments": {"content": "teal"}}
    steps = [{"input": f"Read /nothing.txt first. {SAVE}"}, {"input": "Thanks."}, {"input": "Thanks."}]
    write_task(tmp_path, "a-task-with-a-name-that-is-much-too-long", failed_read, wrote, NEVER, steps=steps)
    write_task(tmp_path, "file", HOLDS_TEAL, input=SAVE)
    write_task(tmp_path, "forbidden", {"kind": "tool_not_called", "value": "write_file"}, input=SAVE)
    options = ("--api-profile", "found.json")

    with dialect() as server:
        doctor = cli("doctor", *options, env=server.env)
        left_by_doctor = len(server.agents)
        server.requests.clear()
        refused = []
        server.intercept = lambda request, serve: serve(request) or refused.append(request.target)
        for _ in range(2):
            cli("run", *options, "--namespace", "Pull Request 1234", env=server.env)

    has_files = dialect is not Parts
    assert doctor.returncode == (0 if has_files else 3), doctor.stdout
    assert list(outcomes(tmp_path).values()) == ["passed", "passed" if has_files else "error", "failed"]
    [[long], *_] = attempts_by_task(tmp_path).values()
    assert (long["turns"], long["tokens"], long["cost_micro_cents"]) == (5, 250, 5000)
    assert (long["tools"], long["final_text"]) == (["read_file", "write_file"], "done")
    assert len(server.agents) - left_by_doctor == (3 if has_files else 2)
    assert refused == []
    if not has_files:
        assert "tried GET /v1/sessions/{session_id}/files{path}: HTTP 404" in doctor.stdout
        assert "events seen: tick" in doctor.stdout


def test_doctor_prints_the_profile_and_never_changes_one_that_exists(cli, tmp_path):
    given = write_json(tmp_path / "given.json", {"routes": {"events": None}})

    with Blocks() as server:
        printed = cli("doctor", "--api-profile", "given.json", env=server.env)
        text = printed.stdout[printed.stdout.index("\n    {") :]
        (tmp_path / "printed.json").write_text(text)
        again = cli("doctor", "--api-profile", "printed.json", env=server.env)

    assert (printed.returncode, again.returncode) == (3, 0)
    assert json.loads(given.read_text()) == {"routes": {"events": None}}
    assert json.loads(text)["routes"]["events"] is None and "write the profile" not in again.stdout


def test_content_of_an_unknown_kind_leaves_only_never_rules_unjudged(cli, run, hango, tmp_path):
    write_task(tmp_path, "never", NEVER)
    write_task(tmp_path, "says")

    def with_a_strange_block(normal):
        answer = normal.body["data"][-1]
        answer["content"] = [{"type": "text", "text": answer["content"]}, {"type": "deed", "do": "rm"}]
        return normal

    on(hango, "/messages", with_a_strange_block)

    assert "unknown kind 'deed'" in run().stderr
    assert outcomes(tmp_path) == {"never": "error", "says": "passed"}
    assert cli("doctor", env=hango.env).returncode == 3


@pytest.mark.parametrize("shape", ["totals", "rows", "priced late", "summary first"])
def test_usage_that_comes_in_parts_is_read_whole(run, hango, tmp_path, shape):
    script = {"calls": [{"name": "ls", "output": "long " * 1000}]}
    write_task(tmp_path, "greet", {"kind": "max_cost_micro_cents", "value": 3000}, script=script)
    row = {"input_tokens": 50, "output_tokens": 10, "cost_micro_cents": 2500}
    looks = []

    def half_at_first(normal):
        if not normal.body["input_tokens"]:
            return normal
        looks.append(time.monotonic())
        calls = 2 if looks[-1] - looks[0] > 1 else 1
        summarised = [row | {"input_tokens": 0, "output_tokens": 0, "cost_micro_cents": 0}, *[row] * calls]
        bodies = {
            "summary first": {"data": summarised if looks[-1] - looks[0] > 0.5 else []},
            "totals": {name: amount * calls for name, amount in row.items()},
            "rows": {"data": [row] * calls},
            "priced late": normal.body | {"cost_micro_cents": 5000 * (calls - 1)},
        }
        return Response(200, bodies[shape])

    on(hango, "/usage", half_at_first)
    run()

    [attempt] = attempts_by_task(tmp_path)["greet"]
    assert (attempt["status"], attempt["tokens"], attempt["cost_micro_cents"]) == ("failed", 120, 5000)


def test_an_agent_that_comes_back_under_another_slug_is_not_evaluated(run, hango, tmp_path):
    lookup = {"method": "GET", "path": "/v1/agents?slug={slug}", "body": None, "fields": {"id": "data[0].id"}}
    write_json(tmp_path / "p.json", {"routes": {"replace_agent": lookup}})
    write_task(tmp_path, "first")
    write_task(tmp_path, "second", script={"text": "broken"})
    run("--concurrency", 1)
    everyone = Response(200, {"data": [{"id": f"id:{slug}", "slug": slug} for slug in sorted(hango.agents)]})
    hango.intercept = lambda request, serve: everyone if "slug" in request.query else serve(request)

    assert run("--api-profile", "p.json").returncode == 3
    assert outcomes(tmp_path) == {"first": "passed", "second": "error"}
    assert "when asked for the slug 'eval-second-" in reason(tmp_path, "second")


def test_an_agent_that_can_be_neither_found_nor_replaced_is_made_anew(run, hango, tmp_path):
    write_task(tmp_path)
    hango.intercept = lambda request, serve: error(405, "no") if request.method == "PUT" else serve(request)
    run()

    done = run("--fail-under", 1)

    assert (done.returncode, len(hango.agents)) == (0, 2) and "cannot be found" in done.stderr


def test_memories_reach_no_other_attempt_or_run_even_where_nothing_can_be_deleted(run, hango, tmp_path):
    write_task(tmp_path)
    hango.agent = lambda turn: (
        Answer("I remember", seconds=1, **REMEMBERS)
        if turn.number
        else Answer("hello", seconds=0.2, **REMEMBERS)
    )

    def without_delete(request, serve):
        if request.method == "GET" and request.parts[1] == "agents" and request.parts[2] in hango.agents:
            return Response(200, {"id": f"id:{request.parts[2]}", "slug": request.parts[2]})
        return error(405, "no") if request.method in ("PUT", "DELETE") else serve(request)

    hango.intercept = without_delete

    for _ in range(2):
        run("--repeat", 3)
        assert [attempt["final_text"] for attempt in attempts_by_task(tmp_path)["greet"]] == ["hello"] * 3


def test_base64_is_told_from_text_by_what_the_agent_wrote(cli, run, hango, tmp_path):
    write_task(tmp_path, "unexplained", HOLDS_TEAL, input="Say hello.")
    hango.agent = lambda turn: (
        obedient(turn) if "Save" in turn.input else Answer(files={"/notes/a.txt": "teal"})
    )

    def encoded(normal):
        normal.body["content"] = base64.b64encode(normal.body["content"].encode()).decode()
        return normal

    on(hango, "/files", encoded)
    run()
    assert "may be text or base64" in reason(tmp_path, "unexplained")

    write_task(tmp_path, "written", HOLDS_TEAL, input=SAVE)
    assert run("written", "--fail-under", 1).returncode == 0

    on(hango, "/files", lambda normal: Response(200, {"content": "something else"}))
    doctor = cli("doctor", env=hango.env)
    assert doctor.returncode == 3 and "does not hold what the agent wrote" in doctor.stdout


def test_a_file_route_that_finds_nothing_does_not_blame_the_agent(run, hango, tmp_path):
    write_task(tmp_path, "wrote", HOLDS_TEAL, input=SAVE)
    write_task(tmp_path, "idle", HOLDS_TEAL)
    hango.agent = obedient
    on(hango, "/files", lambda _: error(404, "no such route"))

    run()

    assert outcomes(tmp_path) == {"idle": "failed", "wrote": "error"}
    assert "routes.file" in reason(tmp_path, "wrote")


def test_a_python_check_cannot_call_a_file_absent_that_an_unseen_writer_may_have_made(run, tmp_path):
    check = {"kind": "python", "value": "checks.py:tidy"}
    for name, calls in {"alone": ["ls"], "delegates": ["task"], "shell": ["execute"]}.items():
        write_task(tmp_path, name, check, script={"calls": calls})
    write_task(tmp_path, "listed", check | {"files": ["/junk"]}, script={"calls": ["task"]})
    (tmp_path / "evals/tasks/checks.py").write_text("def tidy(attempt): return '/junk' not in attempt.files")

    run()

    assert outcomes(tmp_path) == {
        "alone": "passed",
        "delegates": "error",
        "listed": "passed",
        "shell": "error",
    }


def test_without_a_file_route_the_other_tasks_all_run(run, hango, tmp_path):
    write_json(tmp_path / "p.json", {"routes": {"file": None}})
    for name in "abc":
        write_task(tmp_path, name, HOLDS_TEAL)
    write_task(tmp_path, "greet")

    assert run("--api-profile", "p.json", "--repeat", 8, "--concurrency", 1).returncode == 3

    assert [attempt["status"] for attempt in attempts_by_task(tmp_path)["greet"]] == ["passed"] * 8
    assert len(hango.runs) == 8


@pytest.mark.parametrize(
    ("sign", "fields"),
    [({"has_more": True}, {"next_cursor": None}), ({"next_batch": "x"}, {}), ({"other": "x"}, {})],
)
def test_unread_pages_are_an_error(run, hango, tmp_path, sign, fields):
    write_json(tmp_path / "p.json", {"routes": {"messages": {"fields": fields}}})
    write_task(tmp_path, "greet", NEVER, script={"calls": ["ls", "ls", "rm"]})
    hango.page_size = 4
    on(hango, "/messages", lambda normal: Response(200, {"data": normal.body["data"]} | sign))

    assert run("--api-profile", "p.json").returncode == 3
    assert "routes.messages.fields.next_cursor" in reason(tmp_path)


def test_two_readings_of_the_state_that_disagree_are_an_error(run, hango, tmp_path):
    write_task(tmp_path)

    def with_a_status(request, serve):
        reply = serve(request)
        if request.method == "GET" and request.parts[1:-1] == ["runs"]:
            reply.body["status"] = "failed"
        return reply

    hango.intercept = with_a_status

    assert run().returncode == 3
    assert "'state' and 'status', which disagree" in reason(tmp_path)


def test_without_an_idempotency_key_a_lost_reply_starts_no_second_run(run, hango, tmp_path):
    write_json(tmp_path / "p.json", {"routes": {"start_run": {"headers": {}}}})
    write_task(tmp_path)
    on(hango, "/runs", lambda _: DROP)

    assert (run("--api-profile", "p.json").returncode, len(hango.runs)) == (3, 1)


def test_a_server_that_hangs_in_mid_run_is_not_asked_again(run, hango, tmp_path):
    write_task(tmp_path)
    hango.intercept = lambda request, serve: (hango.runs and hango.stopping.wait(), serve(request))[1]

    done = run("--retry-for", "1s", "--repeat", 50, "--concurrency", 1)

    assert (
        done.returncode == 3 and "is unreachable or down" in done.stderr and "no reply in 6s" in done.stderr
    )
