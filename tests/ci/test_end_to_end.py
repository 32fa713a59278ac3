import shutil

import pytest

from tests.ci.runner import break_agent, merge_group, pull_request, push
from tests.support import builders
from tests.support.fake_github import sha
from tests.support.local_server import SUITE, local_server


def test_a_push_records_a_break_is_red_and_its_fix_edits_the_same_comment(action, github):
    shutil.rmtree(action.workspace / "evals/tasks")
    shutil.copytree(SUITE, action.workspace / "evals/tasks")
    with local_server() as healthy, local_server("--without", "planning") as broken:
        action.use(healthy)
        recorded = action(push("main-1"), max_attempts=6)
        assert recorded.ending == (0, "no-baseline")
        assert action.upload(recorded)["name"] == "hango-eval-results"

        action.use(broken)
        red = action(pull_request("break"))
        assert red.ending == (1, "fail")
        [comment] = github.comments
        [row] = [line for line in comment["body"].splitlines() if "| " in line and "plan-with-todos" in line]
        assert "100% → 0%" in row
        assert sha("break")[:7] in red.summary and sha("main-1")[:7] in red.summary
        assert comment["body"].startswith(red.summary.strip())
        assert float(red.outputs["pass-rate"]) < float(red.outputs["baseline-pass-rate"]) == 1
        assert any("file=evals/tasks/plan-with-todos.json" in line for line in red.commands("error"))

        action.use(healthy)
        green = action(pull_request("fix"))
    assert green.ending == (0, "pass")
    assert github.comments == [comment]
    assert comment["body"].startswith(green.summary.strip())
    assert green.outputs["comment-url"] == red.outputs["comment-url"] == comment["html_url"]


def test_outputs_of_a_pull_request(action, github, hango, baseline):
    break_agent(hango, "second")
    step = action(max_regression=50)
    label = f"pr-12-{sha('change-1')[:7]}"
    assert step.outputs == {
        "verdict": "pass",
        "pass-rate": "0.5",
        "baseline-pass-rate": "1.0",
        "results-file": f"evals/results/{label}.json",
        "report-file": f"evals/results/{label}.html",
        "replay-file": "",
        "artifact-name": "hango-eval-results-candidate",
        "comment-url": github.comments[0]["html_url"],
    }
    assert action.results(step)["git_commit"] == sha("change-1")
    assert "second" in (action.workspace / step.outputs["report-file"]).read_text(encoding="utf-8")
    assert not step.commands("error")
    assert set(hango.names) == {"eval-first-pr-12", "eval-second-pr-12"}


def test_a_plain_baseline_and_comment_take_few_calls(action, github, baseline):
    action(pull_request("one"))
    assert len(github.requests) == 7
    github.requests.clear()
    action(pull_request("two"))
    assert len(github.requests) == 10


@pytest.mark.parametrize("event", ["push", "schedule", "workflow_dispatch"])
def test_a_drop_on_the_baseline_branch_is_reported_and_does_not_fail(action, github, hango, baseline, event):
    break_agent(hango, "second")
    step = action(push("main-2", name=event))
    assert step.ending == (0, "fail")
    assert "does not fail the job" in step.summary
    assert step.outputs["artifact-name"] == "hango-eval-results"
    assert action.results(step)["label"] == f"main-{sha('main-2')[:7]}"
    assert set(hango.names) == {"eval-first", "eval-second"}
    assert not github.comments and not step.commands("error")


def test_the_baseline_branch_still_fails_on_a_floor_or_an_outage(action, hango, baseline):
    break_agent(hango, "second")
    assert action(push("main-2"), fail_under=0.9).ending == (1, "fail")
    assert action(push("main-2"), api_key="not-the-right-key").ending == (3, "inconclusive")


def test_drift_fails_only_the_run_that_asks_and_its_results_are_still_there(action, hango):
    action.upload(action(push("main-1")))
    break_agent(hango, "second")
    merged = action(push("main-2"))
    assert merged.code == 0
    action.upload(merged)
    weekly = action(push("main-2", name="schedule"), fail_on_drift="true")
    assert weekly.code == 1 and weekly.commands("error")
    assert action.upload(weekly)["name"] == "hango-eval-results"


def test_the_baseline_branch_can_be_told_not_to_record(action, hango, baseline):
    break_agent(hango, "second")
    step = action(push("main-2"), record="false")
    assert step.ending == (1, "fail") and step.outputs["artifact-name"] == "hango-eval-results-candidate"
    assert action(record="true").ending == (2, "inconclusive")


def test_the_baseline_branch_records_a_whole_new_suite(action, github):
    github.upload(builders.results({"retired": "P"}))
    assert action(push("main-2")).code == 0


def test_a_run_that_cannot_be_a_baseline_says_so(action, hango):
    break_agent(hango)
    assert "will not serve as a baseline: nothing passed" in action(push()).summary


@pytest.mark.parametrize("trigger", [merge_group(), push("other", "feature/x"), push(name="workflow_run")])
def test_other_events_are_gated_without_a_comment(action, github, hango, baseline, trigger):
    break_agent(hango, "second")
    step = action(trigger)
    assert step.ending == (1, "fail")
    assert "second" in step.summary and action.results(step)["tasks"]
    assert step.outputs["artifact-name"] != "hango-eval-results"
    assert "eval-first" not in hango.names
    assert not github.comments


@pytest.mark.parametrize("github", ["/api/v3"], indirect=True)
def test_an_enterprise_server(action, github, baseline):
    action(pull_request("one"))
    step = action(pull_request("two"))
    assert step.ending == (0, "pass")
    assert len(github.comments) == 1
    assert f"https://github.example/acme/agent/actions/runs/{step.run_id}" in step.summary
    assert "github.com" not in step.summary
