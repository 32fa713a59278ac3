"""The gate against a real LangGraph server. `make test-langgraph` runs these."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.builders import attempts_by_task, write_json, write_task
from tests.support.docs import ROOT, blocks_in
from tests.support.http_server import DROP, Response, StandIn
from tests.targets.server.langgraph.real_server import EXECUTABLE, langgraph_dev

pytestmark = pytest.mark.skipif(not EXECUTABLE, reason="LANGGRAPH_EXECUTABLE is not set")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("langgraph")
    shutil.copy(Path(__file__).with_name("graphs.py"), folder)
    graphs = {name: f"./graphs.py:{name}" for name in ("deep", "crashing", "slow", "forgetful", "echo")}
    write_json(folder / "langgraph.json", {"dependencies": ["."], "graphs": graphs})
    with langgraph_dev(folder) as real:
        yield real


def copy_suite(root, added_to_prompts=""):
    """The project's own tasks, less their cost ceilings."""
    for path in (ROOT / "evals/tasks").glob("*.json"):
        task = json.loads(path.read_text(encoding="utf-8"))
        task["agent"] |= {"graph_id": "deep"}
        task["agent"]["system_prompt"] = (
            f"{task['agent'].get('system_prompt', '')} {added_to_prompts}".strip()
        )
        task["checks"] = [check for check in task["checks"] if check["kind"] != "max_cost_micro_cents"]
        write_json(root / "evals/tasks" / path.name, task)


def failing(root, label):
    tasks = attempts_by_task(root, label)
    return {name for name, attempts in tasks.items() if any(each["status"] != "passed" for each in attempts)}


def test_the_suite_passes_and_a_regression_is_caught(run, tmp_path):
    copy_suite(tmp_path)
    assert run("--label", "base", "--repeat", 2).returncode == 0
    base = attempts_by_task(tmp_path, "base")
    assert (len(base), failing(tmp_path, "base")) == (10, set())
    assert {each["cost_micro_cents"] for attempts in base.values() for each in attempts} == {None}
    uncounted = {name for name, attempts in base.items() if not attempts[0]["tokens"]}
    assert uncounted == {"delegate-to-subagent", "long-conversation-compaction"}

    assert run("--baseline", "evals/results/base.json").returncode == 0

    copy_suite(tmp_path, added_to_prompts="Never use write_todos.")
    done = run("--baseline", "evals/results/base.json")
    assert (done.returncode, failing(tmp_path, "local")) == (1, {"plan-with-todos"})
    assert "write_todos" in done.stdout


def test_the_example_runs_as_the_docs_say(cli, tmp_path):
    shutil.copytree(ROOT / "examples/langgraph", tmp_path, dirs_exist_ok=True)
    lines = [line for _, _, text in blocks_in("docs/langgraph.md") for line in text.splitlines()]
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("hango-eval ")]
    with langgraph_dev(tmp_path) as real:
        doctor, run = (cli(*command, env={"HANGO_EVAL_BASE_URL": real.url}) for command in commands)
        # With no task to name a graph, the server's only one is used.
        assert cli("doctor", env=real.env).returncode == 0
        assert len(real.runs_of("assistant")) == 4
    assert doctor.returncode == 0, doctor.stdout
    assert [line.split()[0] for line in doctor.stdout.splitlines()[:-1]].count("ok") == 12
    assert (run.returncode, failing(tmp_path, "local")) == (0, set())


@pytest.mark.parametrize(
    ("agent", "reason", "tools"),
    [
        ({"graph_id": "deep", "interrupt_on": {"write_file": True}}, "awaiting_approval", ["write_file"]),
        ({"graph_id": "deep", "unbuildable": True}, "failed", None),
        ({"graph_id": "deep", "config": {"recursion_limit": 1}}, "failed", []),
        ({"graph_id": "crashing"}, "failed", ["look_up"]),
    ],
)
def test_a_run_that_does_not_finish_is_the_agents_failure(attempt, agent, reason, tools):
    result = attempt({"kind": "file_exists", "path": "/a.txt"}, agent=agent, input="Save teal to /a.txt.")
    assert (result["status"], result["reason"], result["tools"]) == ("failed", reason, tools)


def test_the_agent_reaches_the_graph_as_its_context(attempt):
    agent = {"graph_id": "echo", "prefix": "You said: ", "not_in_its_schema": 1}
    assert attempt(agent=agent)["final_text"] == "You said: Say hello."


def test_a_timeout_cancels_the_run(attempt, server):
    assert attempt(agent={"graph_id": "slow"}, options=("--timeout", "3s"))["reason"] == "timeout"
    assert [run["status"] for run in server.runs_of("slow")] == ["interrupted"]


def test_calls_that_the_graph_trimmed_from_its_state_still_count(attempt):
    result = attempt(agent={"graph_id": "forgetful"})
    assert (result["status"], result["final_text"], result["tools"]) == ("passed", "hello", ["look_up"])


def test_a_file_in_the_store_is_not_called_missing(attempt):
    check = {"kind": "file_exists", "path": "/memories/a.txt"}
    result = attempt(check, agent={"graph_id": "deep"}, input="Save teal to /memories/a.txt.")
    assert result["status"] == "error"
    assert "not to the thread's state" in result["reason"]


class LosingProxy(StandIn):
    """Passes every request on, and loses the reply to each one that starts a run."""

    def __init__(self, server):
        super().__init__()
        self.behind = server

    def handle(self, request):
        reply = self.behind.call(request.method, request.target, request.json if request.body else None)
        if request.method == "POST" and request.path.endswith("/runs"):
            return DROP
        return Response(reply.status_code, reply.content)


def test_lost_replies_start_no_second_run_and_a_task_can_be_drafted_from_one(cli, run, server, tmp_path):
    write_task(tmp_path, agent={"graph_id": "echo"}, steps=[{"input": "First."}, {"input": "hello"}])
    earlier = {each["run_id"] for each in server.runs_of("echo")}
    with LosingProxy(server) as proxy:
        assert run("--repeat", 3, env={"HANGO_EVAL_BASE_URL": proxy.url}).returncode == 0
    runs = [each for each in server.runs_of("echo") if each["run_id"] not in earlier]
    assert (len(runs), failing(tmp_path, "local")) == (6, set())

    first = min(runs, key=lambda each: each["created_at"])
    done = cli("add", "--from-run", f"{first['thread_id']}/{first['run_id']}", env=server.env)
    assert json.loads((tmp_path / done.stdout.strip()).read_text())["input"] == "First."
