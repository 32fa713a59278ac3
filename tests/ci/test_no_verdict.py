"""Whatever goes wrong, the step is not green, says why, and replaces a green comment."""

import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from tests.ci.runner import ENTRYPOINT, break_agent, pull_request
from tests.support import builders
from tests.support.fake_github import refusal
from tests.support.fake_hango import Answer
from tests.support.process import wait_until


@pytest.fixture
def green_comment(action, github, baseline):
    assert action(pull_request("earlier")).ending == (0, "pass")
    return github.comments[0]


def assert_reported(step, code, comment, *causes):
    assert step.ending == (code, "inconclusive")
    assert step.summary.strip() in comment["body"] and "✅" not in comment["body"]
    assert all(cause in step.summary for cause in causes)
    assert step.commands("error")


def test_bad_inputs_are_reported_together(action, green_comment):
    step = action(repeat="lots", missing_baseline="pas", comment="maybe")
    assert_reported(step, 2, green_comment, "repeat", "missing-baseline", "Did you mean", "maybe")
    assert "Traceback" not in step.log


def test_a_bad_task_file_costs_no_request(action, hango, green_comment):
    (action.workspace / "evals/tasks/first.json").write_text("{,}")
    hango.requests.clear()
    assert_reported(action(), 2, green_comment, "first.json")
    assert not hango.requests


@pytest.mark.parametrize(
    "inputs", [{"baseline": "a.json", "baseline_file": "b.json"}, {"merge": "parts", "shard": "1/2"}]
)
def test_inputs_that_contradict_each_other(action, green_comment, inputs):
    assert_reported(action(**inputs), 2, green_comment, "give only one")


def test_pull_request_target_is_refused(action, green_comment):
    assert_reported(action(pull_request(name="pull_request_target")), 2, green_comment, "default branch")


def test_a_missing_key_is_bad_usage_and_dotenv_is_not_read(action, hango, green_comment):
    (action.workspace / ".env").write_text(f"HANGO_EVAL_API_KEY={hango.key}\n")
    assert_reported(action(api_key=""), 2, green_comment, "key")


@pytest.mark.parametrize(
    ("trigger", "words", "token"),
    [
        (pull_request(fork=True), "from a fork", "read-only"),
        (pull_request(actor="dependabot[bot]"), "from Dependabot", "pull-requests: write"),
    ],
)
def test_a_run_without_secrets_is_explained(action, github, baseline, trigger, words, token):
    github.intercept = lambda request, serve: serve(request) if request.method == "GET" else refusal(403)
    step = action(trigger, api_key="")
    assert step.ending == (3, "inconclusive") and words in step.summary
    assert token in step.commands("warning")[0]


def test_a_fork_that_needs_no_secret_is_gated(action, baseline):
    (action.workspace / "agent.py").write_text("def answer(text):\n    return text\n")
    for task_id in ("first", "second"):
        builders.write_task(action.workspace, task_id, target="agent.py:answer")
    assert action(pull_request(fork=True), base_url="", api_key="").ending == (0, "pass")


def test_localhost_is_explained_only_when_nothing_listens_there(action, hango, green_comment):
    step = action(api_key="not-the-right-key")
    assert_reported(step, 3, green_comment, "401")
    assert "172.17.0.1" not in step.summary
    hango.stop()
    assert_reported(action(retry_for="0.2s"), 3, green_comment, "container", "172.17.0.1")


def test_a_crash_is_neither_a_pass_nor_a_regression(action, github, green_comment):
    def leave_out_a_field(request, serve):
        reply = serve(request)
        if "/actions/runs/" in request.path:
            del reply.body["event"]
        return reply

    github.intercept = leave_out_a_field
    step = action()
    assert_reported(step, 3, green_comment, "crashed")
    assert "KeyError" in step.log


def test_a_python_target_that_exits_does_not_pass_the_step(action, green_comment):
    (action.workspace / "agent.py").write_text("raise SystemExit(0)")
    builders.write_task(action.workspace, "first", target="agent.py:answer")
    assert_reported(action(), 2, green_comment, "SystemExit")


def hang(github, route, containing=""):
    """Make GitHub stop answering a route. The event is set once the action waits there."""
    waiting = threading.Event()

    def intercept(request, serve):
        if request.path.endswith(route) and (not containing or containing in request.json["body"]):
            waiting.set()
            github.stopping.wait()
        return serve(request)

    github.intercept = intercept
    return waiting


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_cancelled_before_the_attempts(action, github, green_comment, number):
    waiting = hang(github, "/artifacts")
    step = action.start()
    assert waiting.wait(60)
    step.process.send_signal(number)
    assert_reported(step.wait(), 3, green_comment, "cancelled")


def test_stopped_as_process_one(action, github, green_comment):
    isolated = ["unshare", "--pid", "--fork"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"], check=False).returncode:
        pytest.skip("this needs a process namespace")
    action.launch = lambda variables: ([*isolated, *ENTRYPOINT], variables)
    waiting = hang(github, "/artifacts")
    step = action.start()
    assert waiting.wait(60)
    child = Path(f"/proc/{step.process.pid}/task/{step.process.pid}/children").read_text()
    os.kill(int(child), signal.SIGTERM)
    assert_reported(step.wait(), 3, green_comment, "cancelled")


def test_cancelled_during_the_attempts(action, hango, green_comment):
    hango.agent = lambda turn: Answer(seconds=600)
    before = len(hango.runs)
    step = action.start()
    wait_until(lambda: len(hango.runs) > before)
    step.process.terminate()
    assert_reported(step.wait(), 3, green_comment, "SIGTERM")
    assert action.results(step)["complete"] is False


def test_cancelled_while_commenting_keeps_the_verdict_and_leaves_no_old_one(
    action, github, hango, green_comment
):
    break_agent(hango, "second")
    waiting = hang(github, f"/comments/{green_comment['id']}", containing="❌")
    step = action.start()
    assert waiting.wait(60)
    step.process.terminate()
    step.process.wait(14)  # A request that was not cut short would take 15 s.
    assert step.wait().ending == (1, "fail") and step.summary
    assert "✅" not in green_comment["body"] and "no verdict yet" in green_comment["body"]


def test_a_results_folder_that_later_steps_cannot_see_is_refused(action, hango, green_comment):
    hango.requests.clear()
    assert_reported(action(results_dir="../results"), 2, green_comment, "outside the workspace")
    assert not hango.requests


def test_a_results_folder_that_cannot_be_made(action, green_comment):
    builders.write_json(action.workspace / "taken", {})
    assert_reported(action(results_dir="taken/results"), 2, green_comment, "taken")
