"""host/action.yml, step by step, with an agent whose packages are in an environment of their own."""

import os
import shutil
import subprocess
import zipfile
from io import BytesIO

import pytest

from tests.ci.composite import HostRunner
from tests.ci.runner import ROOT, pull_request, push
from tests.support import builders
from tests.support.model_replies import Say
from tests.support.scripted_model import ScriptedModel

AGENT = '''
from pydantic_ai import Agent

agent = Agent("openai-chat:gpt-4o", instructions="Check the policy first.")


@agent.tool_plain
def check_policy(order: str) -> str:
    """Whether an order may be refunded."""
    verdict = "allowed"
    return verdict
'''


def script(asked):
    if "policy" in asked.system and "refund" in asked.input and not asked.results:
        return Say(calls=[("check_policy", {"order": "7"})])
    return "Done, hello."


@pytest.fixture
def model():
    with ScriptedModel(script) as server:
        yield server


@pytest.fixture
def host(tmp_path, github, frameworks_python):
    runner = HostRunner(tmp_path, github, f"{frameworks_python.parent}:{os.environ['PATH']}")
    (runner.workspace / "agent.py").write_text(AGENT)
    called = {"kind": "tool_called", "value": "check_policy"}
    builders.write_task(
        runner.workspace, "refund", called, target="agent:agent", input="Please refund order 7."
    )
    for name in ("greet", "thank", "wave"):
        builders.write_task(runner.workspace, name, target="agent:agent", input=f"I {name} you.")
    runner.inputs = {"replay": "true", "fail_on_task_regression": "true"}
    return runner


def files_in(github, artifact):
    return sorted(
        name.rpartition(".")[2]
        for name in zipfile.ZipFile(BytesIO(github.storage.blobs[artifact["id"]])).namelist()
    )


def test_main_is_recorded_a_refactor_is_free_and_a_bad_prompt_is_red_until_accepted(host, github, model):
    def job(trigger, source, env=model.env, **inputs):
        (host.workspace / "agent.py").write_text(source)
        shutil.rmtree(host.workspace / "evals/results", ignore_errors=True)
        model.asked.clear()
        return host(trigger, env=env, **inputs)

    recorded = job(push("main-1"), AGENT, max_attempts=6)
    assert recorded.ending == (0, "no-baseline") and model.asked
    assert recorded.artifact["name"] == "hango-eval-results"
    assert files_in(github, recorded.artifact) == ["html", "json", "replay"]

    refactored = AGENT.replace("verdict", "outcome")
    assert job(pull_request("refactor"), refactored).ending == (0, "pass") and not model.asked

    worse = AGENT.replace("Check the policy first.", "Be quick.")
    red = job(pull_request("bad-prompt"), worse)
    assert red.ending == (1, "fail") and red.artifact["name"] == "hango-eval-results-candidate"
    [comment] = github.comments
    assert (
        comment["body"].startswith(red.summary.strip()) and red.outputs["comment-url"] == comment["html_url"]
    )

    # A fork's secrets arrive empty.
    no_key = model.env | {"OPENAI_API_KEY": "", "ANTHROPIC_API_KEY": ""}
    assert job(pull_request("fork-1", fork=True), refactored, no_key).ending == (0, "pass")
    unpaid = job(pull_request("fork-2", fork=True), worse, no_key)
    assert unpaid.ending == (3, "inconclusive") and "from a fork" in unpaid.summary and not model.asked

    accept = [
        host.temp / "hango-eval/bin/hango-eval",
        "accept",
        "refund",
        "--reason",
        "Refunds are automatic",
    ]
    subprocess.run(accept, cwd=host.workspace, check=True)
    assert job(pull_request("accepted"), worse).ending == (0, "pass")
    assert github.comments == [comment] and "Refunds are automatic" in comment["body"]
    assert all(words in red.summary for words in ("refund", "check_policy", "system prompt"))


@pytest.mark.parametrize(
    ("variables", "cause"), [({"RUNNER_OS": "Windows"}, "Linux or macOS"), ({}, "Python 3.11 or later")]
)
@pytest.mark.process
def test_a_runner_that_cannot_have_it_is_told_why(tmp_path, variables, cause):
    (tmp_path / "dirname").symlink_to(shutil.which("dirname"))
    command = [shutil.which("bash"), ROOT / "host/install.sh", tmp_path / "gate"]
    ended = subprocess.run(command, env=variables | {"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert ended.returncode == 2 and ended.stdout.startswith("::error") and cause in ended.stdout
