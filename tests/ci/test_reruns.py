"""A re-run of a commit adds to the evidence against it, even where nothing can be replayed."""

from itertools import cycle

import pytest

from tests.ci.agents import AGENT
from tests.ci.runner import merge_group, pull_request, push
from tests.ci.test_shards import Matrix
from tests.support import builders
from tests.support.fake_github import sha
from tests.support.fake_hango import Answer
from tests.support.scripted_model import ScriptedModel


@pytest.fixture
def second(github, hango):
    """Call it with the letters that the task `second` is to pass and fail by. It returns a fresh count."""
    github.upload(builders.results({"first": "P" * 20, "second": "P" * 20}), commit="main-1")

    def behave(letters):
        outcomes = cycle(letters)
        made = []

        def agent(turn):
            if not turn.agent["slug"].startswith("eval-second"):
                return Answer(turn.input)
            made.append(next(outcomes))
            return Answer(turn.input if made[-1] == "P" else "no")

        hango.agent = agent
        return made

    return behave


def reused(action, step):
    tasks = action.results(step)["tasks"]
    return {task["id"]: sum(each.get("reused", False) for each in task["attempts"]) for task in tasks}


@pytest.mark.parametrize("artifact", [True, False], ids=["from the artifact", "from the comment"])
def test_a_lucky_rerun_does_not_erase_the_failures(action, github, second, artifact):
    failures = second("F")
    first = action()
    assert first.ending == (1, "fail")
    if artifact:
        action.upload(first)
        github.comments.clear()

    passes = second("P")
    again = action(run_id=first.run_id)
    assert again.ending == (1, "fail") and "could not be found" not in again.summary
    assert reused(action, again) == {"first": 0, "second": len(failures)}
    assert len(passes) >= len(failures)
    assert f"eused {len(failures)} attempts" in again.summary

    # Nothing shows that a new commit's server behaves as the old one's did.
    fixed = action(pull_request("change-2"))
    assert fixed.ending == (0, "pass") and reused(action, fixed) == {"first": 0, "second": 0}
    assert "second is fixed since the last run" in fixed.summary


def test_a_verdict_that_changes_says_so_and_an_error_loses_no_counts(action, github, second):
    second("F")
    first = action(max_regression=40, fail_under=0.6)
    assert first.ending == (1, "fail")
    assert action(run_id=first.run_id, repeat="many").code == 2
    second("P")
    again = action(run_id=first.run_id, max_regression=100, fail_under=0.6)
    assert again.ending == (0, "pass") and reused(action, again)["second"]
    assert "an earlier run failed" in again.summary.splitlines()[0]


def test_a_rerun_that_finds_nothing_says_so_at_the_top(action, github, second):
    second("F")
    first = action()
    action.upload(first)["expired"] = True
    github.comments.clear()
    second("P")
    again = action(run_id=first.run_id)
    assert again.ending == (0, "pass")
    assert "could not be found" in again.summary.splitlines()[0] and "has expired" in again.summary


def test_a_forks_upload_is_never_read(action, github, second):
    second("F")
    upload = action.upload(action(pull_request(fork=True), comment="false"))
    second("P")
    assert action(comment="false").ending == (0, "pass")
    assert not any(request.parts == [str(upload["id"])] for request in github.storage.requests)


def test_later_pushes_and_the_queue_reuse_what_shards_and_their_merge_paid_for(action, github):
    for task_id in ("first", "second"):
        builders.write_task(action.workspace, task_id, target="agent:answer", input=f"Greet the {task_id}.")
    # One failure, so that the merging job adds attempts of its own.
    unlucky = iter(["no"])

    def reply(asked):
        return next(unlucky, "hello") if asked.system == "New." else "hello"

    with ScriptedModel(reply) as model:

        def paid(trigger, prompt, sharded=False):
            (action.workspace / "agent.py").write_text(f"PROMPT = {prompt!r}{AGENT}")
            inputs = {"replay": "true", "env": model.env}
            model.asked.clear()
            step = Matrix(action, trigger, **inputs).whole() if sharded else action(trigger, **inputs)
            assert step.code == 0
            action.upload(step)
            return len(model.asked)

        paid(push(), "Old.")
        github.head = sha("change-1")
        assert paid(pull_request(), "New.", sharded=True) > 2 * 4
        github.head = sha("change-2")
        assert paid(pull_request("change-2"), "New.", sharded=True) == 0
        assert paid(merge_group(), "New.") == 0
        github.head = sha("change-3")
        assert paid(merge_group(), "New.") > 0
        assert paid(push("main-2"), "New.") == 2 * 6
