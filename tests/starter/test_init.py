"""`init` writes a task that runs, and the workflow that fits. tests/ci lints those workflows."""

import os
import pty
import subprocess
import sys

import pytest
import yaml

from tests.support.builders import attempts_by_task
from tests.support.docs import ROOT
from tests.support.http_server import Response, StandIn
from tests.support.scripted_model import ScriptedModel

WORKFLOW = ".github/workflows/evals.yml"


@pytest.fixture
def init(cli):
    return lambda *arguments: cli("init", *arguments, stdin=subprocess.DEVNULL)


def workflow(folder):
    return yaml.safe_load((folder / WORKFLOW).read_text())


def steps(folder):
    return workflow(folder)["jobs"]["evals"]["steps"]


def gate(folder):
    return next(step for step in steps(folder) if step.get("id") == "evals")


def assert_passes(cli, folder, *options, env=None):
    assert cli("run", *options, env=env).returncode == 0
    assert [attempt["status"] for attempt in attempts_by_task(folder)["hello"]] == ["passed"]


def test_untold_it_is_for_a_hango_server_and_says_how_to_place_the_action(init, cli, hango, tmp_path):
    done = init()

    assert_passes(cli, tmp_path, env=hango.env)
    assert gate(tmp_path)["uses"].removeprefix("./") in done.stdout and "replay" not in gate(tmp_path)["with"]
    assert (tmp_path / ".env.example").read_text() == (ROOT / ".env.example").read_text()
    assert (tmp_path / ".gitignore").read_text().split() == ["evals/results/", ".env"]


def test_a_python_agent(init, cli, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/agent.py").write_text("def agent(text):\n    return 'Refunds.'\n")
    (tmp_path / "requirements.txt").touch()
    init("--target", "app.agent:agent")

    assert_passes(cli, tmp_path)
    assert (tmp_path / WORKFLOW).read_text() == (ROOT / "examples/workflows/in-process.yml").read_text()
    assert gate(tmp_path)["with"]["replay"] is True


def test_a_command(init, cli, tmp_path):
    (tmp_path / "my agent.py").write_text("print(input())")
    (tmp_path / "package-lock.json").touch()
    init("--target", f"'{sys.executable}' 'my agent.py'", "--action", "acme/hango-eval@v1")

    assert_passes(cli, tmp_path)
    assert steps(tmp_path)[1] == {"run": "npm ci"}
    assert gate(tmp_path)["uses"] == "acme/hango-eval/host@v1" and gate(tmp_path)["with"]["replay"] is True


def test_an_http_endpoint(init, cli, tmp_path):
    class Endpoint(StandIn):
        def handle(self, request):
            return (
                Response(200, {"answer": request.json["message"]})
                if request.path == "/chat"
                else Response(404)
            )

    (tmp_path / "compose.yaml").touch()
    with Endpoint() as server:
        assert f"--base-url {server.url}" in init("--target", f"{server.url}/chat").stdout
        assert_passes(cli, tmp_path, "--base-url", server.url)
    assert (
        "docker compose up" in steps(tmp_path)[1]["run"] and gate(tmp_path)["with"]["base-url"] == server.url
    )


@pytest.mark.parametrize("host", ["localhost", "0.0.0.0", "127.0.0.2", "[::1]"])
def test_an_endpoint_on_this_machine_is_gated_on_the_runner(init, tmp_path, host):
    init("--target", f"http://{host}:8000/chat")

    assert gate(tmp_path)["with"]["base-url"] == f"http://{host}:8000"


def test_a_model_and_a_prompt(init, cli, tmp_path):
    init("--target", "chat")
    with ScriptedModel(lambda asked: asked.input) as model:
        assert_passes(cli, tmp_path, env=model.chat_env)
    assert gate(tmp_path)["env"].keys() == model.chat_env.keys() and gate(tmp_path)["with"]["replay"] is True


def test_on_a_terminal_it_asks_until_it_understands(cli, tmp_path):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"python\nlanggraph\n")
    done = cli("init", stdin=terminal)
    for end in (keyboard, terminal):
        os.close(end)

    assert "'python' does not name an agent" in done.stdout
    assert gate(tmp_path)["with"]["api-profile"] == "langgraph"


@pytest.mark.parametrize(
    "arguments",
    [
        ("--target", "agent.py"),
        ("--target", "node 'agent.mjs"),
        ("--target", "ftp://host/chat"),
        ("--target", "a:b", "--action", "docker://ghcr.io/acme/hango-eval:1"),
        ("--action", "x\n  run: y"),
    ],
)
def test_what_it_cannot_use_is_refused_before_anything_is_written(init, tmp_path, arguments):
    assert init(*arguments).returncode == 2
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("script", "branch"),
    [
        ("git init -b master", "master"),
        ("git init -b master && git commit --allow-empty -m x && git switch -c add-evals", "master"),
        ("git init -b main && git symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/2.10", "2.10"),
    ],
)
def test_the_workflow_records_the_real_default_branch(init, tmp_path, script, branch):
    author = 'git() { command git -c user.name=test -c user.email=test@example.com "$@"; }; '
    subprocess.run(author + script, shell=True, cwd=tmp_path, check=True, capture_output=True)
    init()
    triggers = workflow(tmp_path)[True]  # YAML reads `on` so.
    assert triggers["push"]["branches"] == [branch] and "schedule" not in triggers


def test_it_overwrites_nothing(init, tmp_path):
    (tmp_path / ".gitignore").write_text("/.env\nnode_modules")
    (tmp_path / ".env.example").write_text("MINE=1")

    init("--action", "acme/hango-eval@v1")
    init()

    assert gate(tmp_path)["uses"] == "acme/hango-eval@v1"
    assert (tmp_path / ".env.example").read_text() == "MINE=1"
    assert (tmp_path / ".gitignore").read_text() == "/.env\nnode_modules\nevals/results/\n"


def test_it_adds_no_schedule_for_a_workflow_that_cannot_be_called(init, tmp_path):
    (tmp_path / WORKFLOW).parent.mkdir(parents=True)
    (tmp_path / WORKFLOW).write_text("on: push")
    init()
    assert [path.name for path in (tmp_path / WORKFLOW).parent.iterdir()] == ["evals.yml"]
