"""From a red pull request to a green one, by typing what the comment says."""

import re
import shutil

from tests.ci.laptop import Laptop
from tests.ci.runner import break_agent, pull_request, push
from tests.report.rendering import Comment
from tests.support.builders import write_task


def test_from_a_red_comment_through_fetch_and_a_fix_to_a_green_one(action, github, hango, tmp_path):
    write_task(action.workspace, "third")
    break_agent(hango, "third")
    action.upload(action(push()))
    break_agent(hango, "first", "third")
    red = action(pull_request())
    action.upload(red)
    assert red.ending == (1, "fail")
    fetch, rerun = re.findall("`(hango-eval (?:fetch|run)[^`]*)`", github.comments[0]["body"])

    laptop = Laptop(tmp_path / "clone", github)
    laptop.env |= hango.env
    shutil.copytree(action.workspace / "evals/tasks", laptop.folder / "evals/tasks")
    assert "hango-eval fetch" in laptop(rerun).stderr
    assert laptop(fetch).stdout == "evals/results/main.json\n"
    assert "answer\n  │ no\n" in laptop("hango-eval show main third").stdout
    assert "answer\n  │ no\n" in laptop("hango-eval fetch --pr 12 && hango-eval show pr-12 first").stdout
    assert laptop(rerun).returncode == 1
    break_agent(hango, "nothing")
    assert laptop(rerun).returncode == 0

    assert action(pull_request("change-2")).ending == (0, "pass")
    [comment] = github.comments
    heading = Comment(comment["body"]).visible.strip().splitlines()[0]
    assert re.match(r"✅ .*task third is fixed, from 0/\d+ to (\d+)/\1", heading)
    assert "task first is fixed since the last run" in heading


def test_a_gate_runs_in_one_folder_of_a_monorepo(action, github, hango):
    project = action.workspace / "services/support agent"
    project.mkdir(parents=True)
    (action.workspace / "evals").rename(project / "evals")
    inputs = {"working_directory": "services/support agent", "baseline_artifact": "support"}
    recorded = action(push(), **inputs)
    assert recorded.outputs["results-file"].startswith("services/support agent/evals/results/")
    action.upload(recorded)
    break_agent(hango, "first")

    step = action(pull_request(), **inputs)

    assert step.ending == (1, "fail")
    assert "file=services/support agent/evals/tasks/first.json" in step.log
    assert "Run these commands in `services/support agent`." in step.summary
    assert "`hango-eval fetch --baseline-artifact support`" in step.summary
    mistyped = action(pull_request(), working_directory="services/suport")
    assert mistyped.code == 2
    assert "no folder services/suport" in mistyped.summary
