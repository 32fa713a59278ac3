import re

import pytest

from tests.ci.runner import break_agent, pull_request
from tests.support import builders
from tests.support.fake_github import refusal, sha
from tests.support.http_server import DROP

pytestmark = pytest.mark.usefixtures("baseline")


def bodies(github):
    return [comment["body"] for comment in github.comments]


@pytest.mark.parametrize("login", ["github-actions[bot]", "acme-ci[bot]", "a-maintainer"])
def test_only_our_own_comment_is_edited_whoever_the_token_belongs_to(action, github, login):
    github.login = login
    action(pull_request("one"))
    ours = github.comments.pop()
    quoted = "\n".join(f"> {line}" for line in ours["body"].splitlines())
    for body, author in ((ours["body"], "a-stranger"), (ours["body"], None), (quoted, login)):
        github.add_comment(body, author)
    for _ in range(100):
        github.add_comment("Looks good.", "a-stranger")
    others = bodies(github)
    github.comments.append(ours)

    action(pull_request("two"))
    assert bodies(github)[:-1] == others
    assert sha("two")[:7] in ours["body"]


def test_two_gates_keep_two_comments_and_two_sets_of_agents(action, github, hango, passing):
    github.upload(passing, name="other-model")
    labels = set()
    for commit in ("one", "two"):
        for artifact in ("", "other-model"):
            labels.add(action(pull_request(commit), baseline_artifact=artifact).outputs["results-file"])
    assert [sha("two")[:7] in body for body in bodies(github)] == [True, True]
    assert ["other-model" in body.splitlines()[0] for body in bodies(github)] == [False, True]
    assert len(hango.agents) == len(labels) == 4


@pytest.mark.parametrize(
    "variables", [{"GITHUB_JOB": "other"}, {"GITHUB_RUN_ATTEMPT": "1"}], ids=["two jobs", "a matrix"]
)
def test_one_gates_pass_does_not_replace_anothers_failure(action, github, hango, variables):
    for commit in ("one", "two"):
        break_agent(hango, "second")
        red = action(pull_request(commit))
        break_agent(hango, "no-task")
        action(pull_request(commit), run_id=red.run_id, env=variables)
        assert [("❌" in body, sha(commit)[:7] in body) for body in bodies(github)] == [
            (True, True),
            (False, True),
        ]
        assert "baseline-artifact" in bodies(github)[1]


def test_a_comment_of_the_first_release_is_replaced(action, github):
    action(pull_request("one"))
    github.comments[0]["body"] = re.sub(" step=.* -->", " -->", bodies(github)[0])
    action(pull_request("one"))
    assert ["step=" in body for body in bodies(github)] == [True]


@pytest.mark.parametrize("fault", [refusal(502, "Bad gateway"), DROP])
def test_a_write_that_was_stored_but_not_confirmed_is_not_duplicated(action, github, fault):
    def lose_the_reply(request, serve):
        reply = serve(request)
        return fault if reply.status == 201 else reply

    github.intercept = lose_the_reply
    step = action()
    [comment] = github.comments
    assert step.outputs["comment-url"] == comment["html_url"]


def test_a_duplicate_from_a_race_is_removed(action, github):
    action(pull_request("one"))
    github.add_comment(bodies(github)[0], github.login)
    action(pull_request("two"))
    assert [sha("two")[:7] in body for body in bodies(github)] == [True]


def test_an_older_commits_slower_run_leaves_the_comment_alone(action, github, hango):
    slow_run = github.start_run("pull_request")
    break_agent(hango, "second")
    action(pull_request("new"))
    red = bodies(github)
    break_agent(hango, "no-task")
    assert action(pull_request("old"), run_id=slow_run).ending == (0, "pass")
    assert bodies(github) == red
    github.head = sha("newer still")
    action(pull_request("old"), run_id=slow_run)
    assert bodies(github) == red
    # After a force push back to the old commit, its run is the one that counts.
    github.head = sha("old")
    action(pull_request("old"), run_id=slow_run)
    assert sha("old")[:7] in bodies(github)[0]


@pytest.mark.parametrize(("broken", "code"), [("no-task", 0), ("second", 1)])
def test_a_refused_comment_is_a_warning_and_the_exit_code_follows_the_gate(
    action, github, hango, broken, code
):
    break_agent(hango, broken)
    github.intercept = lambda request, serve: refusal(403) if request.method == "POST" else serve(request)
    step = action()
    assert step.code == code and "Agent evals" in step.summary
    assert "pull-requests: write" in step.commands("warning")[-1]
    assert step.outputs["comment-url"] == ""


def test_the_comment_can_be_switched_off(action, github):
    assert action(comment="false").ending == (0, "pass")
    assert not any("comments" in request.path for request in github.requests)


def test_two_thousand_failing_tasks_fit(action, github):
    ids = [f"nhiệm-vụ-{number}" for number in range(2000)]
    github.upload(builders.results(dict.fromkeys(ids, "P")), commit="main-1")
    only_shard = {"index": 1, "count": 1, "plan": "x"}
    builders.write_results(action.workspace / "parts/1.json", dict.fromkeys(ids, "F"), shard=only_shard)
    step = action(merge="parts")
    assert step.ending == (1, "fail")
    [body] = bodies(github)
    assert "100% to 0%" in body.splitlines()[0] and "2,000" in body
    assert len(body) < len(step.summary) and len(step.summary.encode()) < 1024 * 1024
    assert len(step.commands("error")) <= 10
