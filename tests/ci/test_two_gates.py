"""Two gates that share an artifact name never get each other's baseline, and one gate keeps its own."""

import json

import pytest

from hango_eval.ci.github.workflows import gates_using
from tests.ci.runner import ROOT, break_agent, pull_request, push
from tests.support import builders
from tests.support.fake_github import REPOSITORY, WORKFLOW, changed

HALF = builders.results({"first": "P", "second": "F"})
OTHER, WEEKLY = ".github/workflows/other.yml", ".github/workflows/weekly.yml"
GATE = {"uses": "acme/hango-eval/host@v1"}
MATRIX = {"strategy": {"matrix": {"model": ["a", "b"]}}}


@pytest.fixture
def made_by(github):
    def upload(workflow, results, event="push", calls=None, **fields):
        run_id = github.start_run(event, workflow)
        if calls:
            github.runs[run_id]["referenced_workflows"] = [{"path": f"{REPOSITORY}/{calls}@refs/heads/main"}]
        github.upload(results, run_id=run_id, **{"commit": "main-1"} | fields)

    return upload


def check_out(action, path):
    (action.workspace / path).parent.mkdir(parents=True, exist_ok=True)
    (action.workspace / path).touch()


def used(step):
    return step.outputs.get("baseline-pass-rate")


@pytest.mark.parametrize("event", ["push", "schedule", "workflow_dispatch"])
def test_a_nearer_run_of_another_gate_hides_no_regression(action, hango, made_by, passing, event):
    made_by(WORKFLOW, passing, commit="main-0")
    made_by(OTHER, HALF, commit="main-0")
    made_by(OTHER, HALF, event)
    break_agent(hango, "second")
    step = action()
    assert step.ending == (1, "fail") and "baseline-artifact" in step.summary


def test_a_gate_whose_own_runs_have_expired_has_no_baseline(action, made_by, passing):
    made_by(WORKFLOW, passing, expired=True)
    made_by(OTHER, HALF)
    step = action()
    assert step.ending == (3, "inconclusive") and "baseline-artifact" in step.summary


def test_a_second_gate_starts_without_the_firsts_history(action, github, made_by):
    made_by(OTHER, HALF)
    github.changed_files = [changed(WORKFLOW, "added")]
    assert action().ending == (0, "no-baseline")
    assert action(push("main-2")).ending == (0, "no-baseline")


def test_a_weekly_run_belongs_to_the_workflow_that_it_calls(action, github, made_by, passing):
    made_by(WORKFLOW, builders.results({"first": "P", "second": "PF"}))
    made_by(WEEKLY, passing, "schedule", calls=WORKFLOW)
    made_by(OTHER, HALF)
    made_by(".github/workflows/other-weekly.yml", HALF, "schedule", calls=OTHER)
    assert used(action()) == "1.0"

    run_id = github.start_run("schedule", ".github/workflows/new-weekly.yml")
    github.runs[run_id]["referenced_workflows"] = [{"path": f"{REPOSITORY}/{OTHER}@refs/heads/main"}]
    caller = {"GITHUB_WORKFLOW_REF": f"{REPOSITORY}/.github/workflows/new-weekly.yml@refs/heads/main"}
    assert used(action(push(name="schedule"), run_id=run_id, env=caller)) == "0.5"


def test_one_gate_may_record_and_be_scheduled_in_workflows_of_their_own(action, made_by, passing):
    made_by(OTHER, HALF)
    assert used(action()) == "0.5"
    made_by(WEEKLY, passing, "schedule")
    assert used(action()) == "1.0"


def test_the_change_that_deletes_the_other_gate_does_not_take_its_baseline(action, made_by, passing):
    made_by(WORKFLOW, passing)
    made_by(OTHER, HALF)
    check_out(action, WORKFLOW)
    assert used(action()) == "1.0"


def test_a_renamed_workflow_keeps_its_history(action, made_by):
    made_by(OTHER, HALF)
    check_out(action, WORKFLOW)
    assert used(action(push("main-2"))) == "0.5"


def test_a_renamed_workflow_keeps_it_also_if_its_first_run_cannot_serve(action, made_by):
    made_by(OTHER, HALF, commit="main-0")
    made_by(WORKFLOW, HALF | {"complete": False})
    check_out(action, WORKFLOW)
    assert used(action()) == "0.5"


def test_one_job_may_record_for_another(action):
    action.upload(action(push("main-1"), env={"GITHUB_JOB": "record"}))
    assert used(action(pull_request(), env={"GITHUB_JOB": "gate"})) == "1.0"


def by_job(job, results):
    return results | {"ci_job": job}


def write_workflow(action, text):
    check_out(action, WORKFLOW)
    (action.workspace / WORKFLOW).write_text(text)


def test_two_jobs_of_one_workflow_each_keep_their_own_baseline(action, made_by, passing):
    made_by(WORKFLOW, by_job("evals", passing), commit="main-0")
    made_by(WORKFLOW, by_job("other", HALF))
    assert used(action()) == "1.0"
    assert used(action(env={"GITHUB_JOB": "other"})) == "0.5"


def test_a_job_does_not_take_its_neighbours_baseline_but_does_take_its_former_selfs(action, made_by):
    made_by(WORKFLOW, by_job("other", HALF))
    write_workflow(action, "on: push\njobs:\n  evals: {steps: []}\n  other: {steps: []}\n")
    step = action()
    assert step.ending == (3, "inconclusive") and "baseline-artifact" in step.summary
    write_workflow(action, "on: push\njobs:\n  evals: {steps: []}\n")
    assert used(action()) == "0.5"
    write_workflow(action, "jobs:\n  evals: {if: github.event_name != 'push'}\n  other: {steps: []}\n")
    assert used(action()) == "0.5"


def test_a_leg_of_a_matrix_is_not_judged_against_what_any_leg_may_have_recorded(action, hango, made_by):
    made_by(WORKFLOW, by_job("evals", HALF))
    break_agent(hango, "second")
    write_workflow(action, json.dumps({"jobs": {"evals": MATRIX | {"steps": [GATE]}}}))
    step = action()
    assert step.ending == (2, "inconclusive") and "baseline-artifact" in step.summary
    assert not hango.runs

    made_by(WORKFLOW, by_job("record", HALF))
    write_workflow(action, json.dumps({"jobs": {"gate": MATRIX | {"steps": [GATE]}}}))
    assert used(action(env={"GITHUB_JOB": "gate"})) == "0.5"


@pytest.mark.parametrize(
    ("job", "step", "gates"),
    [
        ({}, GATE, 1),
        (MATRIX, GATE, 2),
        (MATRIX, {"run": "hango-eval ci --baseline-artifact hango-eval-results"}, 2),
        ({"strategy": {"matrix": "${{ fromJSON(needs.plan.outputs.legs) }}"}}, GATE, 2),
        ({"strategy": {"matrix": {"include": [{"model": "a"}, {"model": "b"}]}}}, GATE, 2),
        ({"strategy": {"matrix": {"python": ["3.13"]}}}, GATE, 1),
        (MATRIX, GATE | {"with": {"baseline-artifact": "hango-eval-results${{ matrix.model }}"}}, 0),
        (MATRIX | {"env": {"HANGO_EVAL_BASELINE_ARTIFACT": "${{ matrix.model }}"}}, GATE, 0),
        (MATRIX, {"run": 'hango-eval ci --baseline-artifact "$MODEL"'}, 0),
        (MATRIX, GATE | {"with": {"shard": "${{ matrix.shard }}/2"}}, 0),
        (MATRIX, GATE | {"if": "matrix.model == 'a'"}, 0),
        (MATRIX, {"run": "pytest"}, 0),
        (MATRIX | {"uses": "./called.yml"}, {}, 2),
        ({"strategy": "nonsense"}, GATE, 0),
    ],
)
def test_which_jobs_share_a_name(tmp_path, job, step, gates):
    builders.write_json(tmp_path / "called.yml", {"jobs": {"evals": {"steps": [GATE]}}})
    builders.write_json(tmp_path / "evals.yml", {"jobs": {"evals": job | {"steps": [step]}}})
    assert gates_using("hango-eval-results", "evals.yml", tmp_path) == ["evals"] * gates


def test_no_example_workflow_has_two_gates():
    examples = ROOT / "examples/workflows"
    assert {len(gates_using("hango-eval-results", each.name, examples)) for each in examples.iterdir()} == {1}
