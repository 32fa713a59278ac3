"""Keys, graphs, assistants and the commands around a run."""

import json

import pytest

from tests.support.builders import write_task
from tests.support.http_server import Response
from tests.targets.server.langgraph.stand_in import KEY, Outcome, ai, used


def test_the_key_is_sent_when_there_is_one_and_a_wrong_one_stops_the_run(run, server, tmp_path):
    write_task(tmp_path)
    server.key = KEY
    assert run(env={"HANGO_EVAL_API_KEY": KEY}).returncode == 0

    done = run(env={"HANGO_EVAL_API_KEY": "wrong-key-0123456789"})
    assert done.returncode == 3
    assert "rejected the API key" in done.stdout + done.stderr
    assert "wrong-key-0123456789" not in done.stdout + done.stderr


def test_a_server_that_is_down_stops_the_run(run, server, tmp_path):
    write_task(tmp_path)
    server.intercept = lambda request, serve: Response(503)
    done = run("--retry-for", "0.2s")
    assert done.returncode == 3
    assert "unreachable or down" in done.stdout + done.stderr


def test_another_kind_of_server_is_named_as_such(run, server, tmp_path):
    write_task(tmp_path)
    server.intercept = lambda request, serve: Response(404)
    done = run()
    assert done.returncode == 3
    assert "is not a LangGraph server" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("agent", "advice"),
    [({}, "The server has 'planner', 'writer'"), ({"graph_id": "writre"}, "Did you mean 'writer'?")],
)
def test_the_graph_is_never_guessed(run, server, tmp_path, agent, advice):
    server.graphs = ["writer", "planner"]
    write_task(tmp_path, agent=agent)
    done = run()
    assert done.returncode == 3
    assert advice in done.stdout + done.stderr
    assert not server.runs


def test_the_rest_of_the_agent_is_the_assistants_context(attempt, server):
    server.graphs = ["writer", "planner"]
    config = {"recursion_limit": 9, "configurable": {"tone": "dry"}}
    attempt(agent={"graph_id": "planner", "model": "m", "config": config, "context": {"user": "ada"}})
    (assistant,) = server.assistants.values()
    assert (assistant["name"][:-9], assistant["graph_id"]) == ("eval-greet", "planner")
    assert assistant["config"] == {"recursion_limit": 9}
    assert assistant["context"] == {"model": "m", "tone": "dry", "user": "ada"}


def test_a_changed_agent_keeps_nothing_of_the_old_one(attempt, server):
    for agent in ({"system_prompt": "Be brief."}, {}, {}):
        attempt(agent=agent)
    contexts = [server.assistants[run.body["assistant_id"]]["context"] for run in server.runs.values()]
    assert contexts == [{"system_prompt": "Be brief."}, {}, {}]
    assert len(server.assistants) == 2


def test_a_second_session_gets_an_assistant_that_is_removed_afterwards(attempt, server):
    steps = [{"input": "One."}, {"input": "hello", "new_session": True}]
    assert attempt(steps=steps, options=("--repeat", 2))["tokens"] == 240
    assert len({run.body["assistant_id"] for run in server.runs.values()}) == 2
    assert (len(server.threads), server.assistants) == (4, {})


def test_a_cost_ceiling_or_budget_is_refused_before_any_request(run, server, tmp_path):
    write_task(tmp_path)
    assert run("--budget", "5").returncode == 2
    write_task(tmp_path, "greet", {"kind": "max_cost_micro_cents", "value": 1000})
    done = run()
    assert done.returncode == 2
    assert "max_cost_micro_cents cannot be judged" in done.stderr
    assert not server.requests


def test_doctor_repeats_its_request_and_gets_one_run(cli, server):
    files = {"files": {"/doctor.txt": {"content": "teal"}}}
    server.graph = lambda _: Outcome([*used("write_file", file_path="/doctor.txt"), ai("done")], files)
    done = cli("doctor", env=server.env)
    assert done.returncode == 0, done.stdout
    assert "tokens: 240; the cost is unknown" in done.stdout
    assert (len(server.runs), server.assistants) == (1, {})


def test_a_task_is_drafted_from_the_thread_as_that_run_left_it(cli, attempt, server, tmp_path):
    attempt(steps=[{"input": "First."}, {"input": "Second."}])
    (thread_id,), (first, _) = server.threads, server.runs

    done = cli("add", "--from-run", f"{thread_id}/{first}", env=server.env)
    assert json.loads((tmp_path / done.stdout.strip()).read_text())["input"] == "First."

    done = cli("add", "--from-run", first, env=server.env)
    assert done.returncode == 2
    assert "THREAD_ID/RUN_ID" in done.stderr
