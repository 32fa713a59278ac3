"""`hango-eval ci`: the action's job, with flags and variables in place of inputs and no container."""

import pytest

from tests.ci.runner import break_agent, push
from tests.support import builders
from tests.support.fake_github import TOKEN
from tests.support.forking import COMMAND_LINE


@pytest.fixture
def ci(action, hango):
    def run(*flags, trigger=None, folder=None):
        def launch(variables):
            kept = {name: text for name, text in variables.items() if not name.startswith("INPUT_")}
            command = [*COMMAND_LINE, "ci", *map(str, flags)]
            if folder:
                command = ["sh", "-c", 'cd "$0" && exec "$@"', folder, *command]
            return command, kept | hango.env | {"GITHUB_TOKEN": TOKEN}

        action.launch = launch
        return action(trigger)

    return run


def test_it_records_gates_and_comments(ci, action, github, hango):
    action.upload(ci(trigger=push()))
    break_agent(hango, "second")
    assert ci("--comment", "false", "--select", "first").ending == (0, "pass")
    assert not github.comments
    red = ci()
    assert red.ending == (1, "fail")
    assert github.comments[0]["body"].startswith(red.summary.strip())
    refused = ci("--repeat", "lots")
    assert refused.ending == (2, "inconclusive") and "--repeat" in github.comments[0]["body"]


def test_later_steps_can_use_its_paths_wherever_it_runs_and_writes(ci, action, hango, baseline):
    (action.workspace / "agent").mkdir()
    (action.workspace / "evals").rename(action.workspace / "agent/evals")
    break_agent(hango, "second")
    step = ci(folder="agent")
    assert step.outputs["results-file"].startswith("agent/evals/results/")
    assert any("file=agent/evals/tasks/second.json" in line for line in step.commands("error"))
    step = ci("--results-dir", "../../outside", folder="agent")
    assert step.outputs["results-file"].startswith(f"{action.folder.resolve()}/outside/") and action.results(
        step
    )


def test_a_server_that_is_down_is_not_blamed_on_a_container(ci, hango, baseline):
    hango.stop()
    step = ci("--retry-for", "0.2s")
    assert step.ending == (3, "inconclusive") and "container" not in step.summary


def test_elsewhere_it_names_the_way(cli):
    ended = cli("ci")
    assert ended.returncode == 2 and "--record" in ended.stderr


def test_run_in_a_workflow_says_that_nothing_was_gated(run, tmp_path):
    builders.write_task(tmp_path)
    workflow = {"GITHUB_ACTIONS": "true"}
    assert "Nothing was gated" not in run("--label", "base").stderr
    assert "Nothing was gated" not in run("--baseline", "evals/results/base.json", env=workflow).stderr
    [warning] = [line for line in run(env=workflow).stderr.splitlines() if line.startswith("::warning")]
    assert "Nothing was gated" in warning and "`hango-eval ci`" in warning
