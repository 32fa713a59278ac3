from functools import partial

import pytest

from tests.ci.runner import break_agent, merge_group, pull_request, push
from tests.support import builders
from tests.support.fake_github import WORKFLOW, changed, refusal, sha
from tests.support.http_server import DROP, Response

HALF = builders.results({"first": "P", "second": "F"})


def used(step):
    """The pass rate of the baseline that the step was compared with."""
    return float(step.outputs["baseline-pass-rate"])


def test_artifacts_that_cannot_be_trusted_are_ignored(action, github, passing):
    github.upload(HALF)
    at_the_base_commit = partial(github.upload, passing, commit="main-1")
    at_the_base_commit(fork=True)
    at_the_base_commit(branch="other")
    at_the_base_commit(expired=True)
    at_the_base_commit(workflow_run=None)
    at_the_base_commit(name="another-gate")
    for event in ("pull_request_target", "workflow_run", "issue_comment", "pull_request"):
        at_the_base_commit(event=event)
    this_run = at_the_base_commit()["workflow_run"]["id"]
    assert used(action(run_id=this_run)) == 0.5
    assert len(github.storage.requests) == 1


def test_the_base_commit_is_preferred_and_then_its_nearest_ancestor(action, github, passing):
    oldest = github.upload(HALF, commit="main-1")
    github.upload(passing, commit="main-2")
    step = action(pull_request(base_commit="main-1"))
    assert used(step) == 0.5 and sha("main-1")[:7] in step.summary
    # Running the old commit again makes the newest artifact, but not the newest run.
    github.upload(HALF, commit="main-1", run_id=oldest["workflow_run"]["id"])
    step = action(pull_request(base_commit="main-3"))
    assert used(step) == 1 and sha("main-2")[:7] in step.summary
    assert f"`{sha('main-3')[:7]}` has no usable run" in step.summary


def test_a_later_commit_that_broke_the_same_task_never_serves(action, github, hango, passing):
    break_agent(hango, "second")
    github.upload(HALF, commit="main-2")
    assert action(pull_request(base_commit="main-1")).ending == (3, "inconclusive")
    github.upload(passing, commit="main-0")
    github.upload(HALF, commit="old")
    step = action(pull_request(base_commit="main-1"))
    assert step.ending == (1, "fail") and "nearest ancestor" in step.summary
    assert used(action(push("a-commit", "feature"))) == 1


def test_after_a_force_push_the_baseline_branch_goes_on_from_its_last_run(action, github):
    github.upload(HALF, commit="rewritten")
    assert used(action(push("main-2"))) == 0.5


def test_a_job_run_again_replaces_its_artifact_though_the_id_is_lower(action, github, passing):
    first = github.upload(HALF, commit="main-1")
    github.upload(passing, commit="main-1", run_id=first["workflow_run"]["id"], id=first["id"] - 1)
    assert used(action()) == 1


def test_a_workflow_that_selects_tasks_gets_its_baseline(action, hango):
    for task_id in ("fifth", "fifteenth"):
        builders.write_task(action.workspace, task_id)
    recorded = action(push(), select="fi")
    assert "will not serve" not in recorded.summary
    action.upload(recorded)
    break_agent(hango, "first")
    assert action(select="fi").ending == (1, "fail")
    assert action(select="fi,second").ending == (1, "fail")
    assert action(select="second").ending == (3, "inconclusive")


def test_the_base_is_the_test_merges_parent_when_the_payload_is_stale(action, github, passing):
    github.upload(passing, commit="main-1")
    github.upload(HALF, commit="main-2")
    github.upload(passing, commit="main-3")
    github.parents[sha("test-merge")] = [sha("main-2"), sha("change")]
    assert used(action(pull_request("change", base_commit="main-1"))) == 0.5


@pytest.mark.parametrize(("count", "fields"), [(2001, {"branch": "other"}), (51, {"event": "workflow_run"})])
def test_a_buried_baseline_is_not_taken_for_none(action, github, baseline, count, fields):
    for _ in range(count):
        github.upload(b"", commit="main-1", **fields)
    step = action(missing_baseline="pass")
    assert step.ending == (3, "inconclusive") and "stopped at its limit" in step.summary


def test_the_newest_run_is_found_on_page_two_in_any_order(action, github, passing):
    for _ in range(120):
        github.upload(passing)
    github.upload(HALF)
    github.artifacts.reverse()
    assert used(action()) == 0.5


def test_later_pages_are_not_read_once_the_base_commit_is_found(action, github, passing):
    for _ in range(120):
        github.upload(passing)
    github.upload(HALF, commit="main-1")
    assert used(action()) == 0.5
    assert sum(request.path.endswith("/artifacts") for request in github.requests) == 1


@pytest.mark.parametrize(
    ("results", "reason"),
    [
        (builders.results({"first": "F", "second": "F"}), "nothing passed"),
        (builders.results({"first": "P"}, unselected=["second"]), "left out 1 task"),
        (builders.results({"first": "P"}, shard={"index": 1, "count": 2, "plan": "x"}), "only shard 1 of 2"),
        (builders.results({"first": "P"}, complete=False, stop_reason="out of budget"), "out of budget"),
    ],
)
def test_an_unfit_run_is_passed_over_and_the_comment_says_so(action, github, results, reason):
    github.upload(HALF)
    github.upload(results, commit="main-1")
    github.upload(builders.results({"first": "P", "second": "P"}), commit="merged-since")
    assert used(action()) == 0.5
    assert "was skipped" in github.comments[0]["body"] and reason in github.comments[0]["body"]


def test_an_artifact_that_expired_after_it_was_listed(action, github, passing):
    github.upload(HALF)
    gone = f"/{github.upload(passing)['id']}/zip"
    github.intercept = lambda request, serve: refusal(410) if request.path.endswith(gone) else serve(request)
    assert used(action()) == 0.5


def test_a_stacked_pull_request_uses_its_base_or_else_the_default_branch(action, github, passing, baseline):
    stacked = pull_request(base="feature", base_commit="feature-1")
    assert used(action(stacked)) == 1
    github.upload(HALF, branch="feature")
    assert used(action(stacked)) == 0.5
    assert used(action(stacked, baseline_branch="main")) == 1


def test_a_file_is_used_in_place_of_the_artifact(action, github, baseline):
    builders.write_json(action.workspace / "base.json", HALF)
    step = action(baseline_file="base.json")
    assert used(step) == 0.5 and "base.json" in step.summary
    assert not any("artifacts" in request.path for request in github.requests)


def test_main_deepens_its_history_and_one_download_brings_all_of_it(action, github, hango):
    for commit in ("main-1", "main-2"):
        action.upload(action(push(commit)))
    assert len(hango.runs) == 2 * (20 + 6)
    github.storage.requests.clear()
    break_agent(hango, "second")
    step = action(pull_request(base_commit="main-2"))
    assert step.ending == (1, "fail") and "26/26" in step.summary
    assert len(github.storage.requests) == 1


def test_no_baseline_says_how_to_make_one_and_spends_nothing(action, github, hango):
    step = action()
    assert step.ending == (3, "inconclusive")
    assert "run this workflow on main" in step.summary and step.summary.strip() in github.comments[0]["body"]
    assert not hango.requests


@pytest.mark.parametrize("trigger", [pull_request(), merge_group()])
def test_the_change_that_sets_up_the_workflow_passes_with_a_notice(action, github, trigger):
    github.changed_files = [*(changed(f"file-{n}") for n in range(150)), changed(WORKFLOW, "added")]
    step = action(trigger)
    assert step.ending == (0, "no-baseline")
    assert "sets up the workflow" in step.summary and step.commands("notice")
    assert step.outputs["baseline-pass-rate"] == ""


STEP = "      - uses: acme/hango-eval/host@v1"


@pytest.mark.parametrize(
    ("files", "expired", "code"),
    [
        ([changed(WORKFLOW, patch=f"+{STEP}")], False, 0),
        ([changed(WORKFLOW, patch="+      - run: hango-eval ci")], False, 0),
        ([changed(WORKFLOW, patch=f" {STEP}\n+          baseline-artifact: hango-eval-reslts")], False, 3),
        ([changed(WORKFLOW, patch=f"-{STEP}\n+{STEP}.1")], False, 3),
        ([changed(WORKFLOW, patch=f"+#{STEP}")], False, 3),
        ([changed(WORKFLOW, "renamed")], False, 3),
        ([changed(WORKFLOW, "added"), changed(".github/workflows/old.yml", "removed", f"-{STEP}")], False, 3),
        ([changed(WORKFLOW, patch=f"+{STEP}")], True, 3),
    ],
    ids=["step", "command", "mistyped", "upgraded", "comment", "renamed", "moved", "expired"],
)
def test_only_a_change_that_adds_the_gate_passes_as_its_set_up(action, github, passing, files, expired, code):
    github.changed_files = files
    if expired:
        github.upload(passing, expired=True)
    assert action().code == code


def test_missing_baseline_pass(action):
    step = action(missing_baseline="pass")
    assert step.ending == (0, "no-baseline") and "There is no baseline" in step.summary


@pytest.mark.parametrize(("status", "route"), [(403, "/artifacts"), (404, "/artifacts"), (403, "/zip")])
def test_a_missing_permission_is_named_and_is_not_no_baseline(action, github, hango, baseline, status, route):
    github.changed_files = [changed(WORKFLOW, "added")]
    github.intercept = lambda request, serve: refusal(status) if route in request.path else serve(request)
    step = action(missing_baseline="pass")
    assert step.ending == (3, "inconclusive") and "actions: read" in step.summary
    assert not hango.requests


def test_the_baseline_branch_records_even_when_github_refuses(action, github):
    github.intercept = lambda request, serve: refusal(403)
    step = action(push())
    assert step.ending == (0, "no-baseline") and "actions: read" in step.summary


def test_the_baseline_branch_does_not_drop_its_history_in_an_outage(action, github, hango, baseline):
    limit = refusal(403, "API rate limit exceeded", retry_after=3600)
    github.intercept = lambda request, serve: limit
    assert action(push("main-2")).ending == (3, "inconclusive")
    assert not hango.requests


@pytest.mark.parametrize(
    "fault",
    [
        refusal(502, "Bad gateway"),
        DROP,
        Response(200, b"<html>Sign in</html>"),
        refusal(403, "You have exceeded a secondary rate limit", retry_after=0),
    ],
)
def test_each_request_survives_a_passing_fault(action, github, baseline, fault):
    failed = set()

    def once(request, serve):
        is_new = (request.method, request.path) not in failed
        failed.add((request.method, request.path))
        # A wrong body in a download is damage, which has its own tests.
        return fault if is_new and not (fault.status == 200 and "/zip" in request.path) else serve(request)

    github.intercept = once
    assert action().ending == (0, "pass")
    assert len(github.comments) == 1


def test_an_outage_gives_no_verdict_and_never_an_older_baseline(action, github, passing):
    github.upload(HALF)
    down = f"/{github.upload(passing)['id']}/zip"
    github.intercept = lambda request, serve: refusal(503) if request.path.endswith(down) else serve(request)
    step = action()
    assert step.ending == (3, "inconclusive") and "503" in step.summary


def test_a_long_rate_limit_is_not_waited_for(action, github, baseline):
    limit = refusal(403, "API rate limit exceeded", x_ratelimit_remaining=0, x_ratelimit_reset=2**33)
    github.intercept = lambda request, serve: limit
    step = action()
    assert step.ending == (3, "inconclusive")
    assert "rate limit" in step.summary and "actions: read" not in step.summary
    assert len(github.requests) == 3


@pytest.mark.parametrize("token", ["", "a-revoked-token"])
def test_a_bad_token_is_named(action, baseline, token):
    step = action(github_token=token)
    assert step.ending == (3, "inconclusive") and "github-token" in step.summary
