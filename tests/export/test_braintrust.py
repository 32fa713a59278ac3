import pytest

from tests.export.fake_braintrust import FakeBraintrust
from tests.export.files import check, trace, write_run
from tests.support.builders import attempt
from tests.support.http_server import Response


def test_a_run_is_an_experiment_with_a_row_per_attempt(tmp_path, push, braintrust):
    checks = [check("python", 1.0), check("python", None)]
    passed = attempt(checks=checks, final_text="Done.", tools=["ls"])
    unknown = dict.fromkeys(["turns", "tokens", "cost_micro_cents", "duration_ms", "trace_id"])
    done = push(
        write_run(tmp_path / "main.json", {"plan": [passed, attempt("error", **unknown)]}), braintrust
    )

    experiment = braintrust.labelled("main")
    assert (experiment["public"], experiment["repo_info"]) == (False, {"commit": "4f1c" * 10})
    assert done.stdout == f"Braintrust experiment: {braintrust.url}/app/{experiment['id']}\n"
    first, second = braintrust.rows("main")
    assert first["input"] == second["input"] == {"task": "plan"}
    assert (first["output"], first["metadata"]["trace_id"]) == ("Done.", trace(1))
    assert first["scores"] == {"python": 1.0, "python_2": None, "task_score": 1.0}
    metrics = first["metrics"]
    assert (metrics["tokens"], metrics["turns"], metrics["estimated_cost"]) == (120, 2, 0.00005)
    assert metrics["end"] - metrics["start"] == pytest.approx(0.84)
    assert (second["error"], second["scores"], list(second["metrics"])) == ("HTTP 503", {}, ["start"])


@pytest.mark.parametrize("dates", [("2026-03-01", "2026-03-02"), (None, None)])
def test_a_run_sent_twice_is_one_experiment_and_two_runs_are_two(tmp_path, push, braintrust, dates):
    for date, outcomes in zip(dates, ("PP", "PF"), strict=True):
        path = write_run(tmp_path / "main.json", {"plan": outcomes}, created_at=date)
        push(path, braintrust)
        push(path, braintrust)
    experiments = braintrust.experiments.values()
    scores = [sorted(row["scores"]["task_score"] for row in e["rows"].values()) for e in experiments]
    assert scores == [[1, 1], [0, 1]]


def test_a_baseline_that_was_never_sent_is_sent_as_the_base(tmp_path, push, braintrust):
    base = write_run(tmp_path / "main.json", {"plan": "PP"})
    candidate = write_run(tmp_path / "pr.json", {"plan": "F"})
    push(candidate, braintrust)
    push(candidate, braintrust, "--baseline", base)
    assert braintrust.labelled("pr")["base_exp_id"] == braintrust.labelled("main")["id"]
    assert len(braintrust.rows("main")) == 2


def test_a_pooled_baseline_adds_nothing_to_the_experiment_of_its_newest_run(tmp_path, push, braintrust):
    push(write_run(tmp_path / "main.json", {"plan": "P"}), braintrust)
    pooled = write_run(tmp_path / "main.json", {"plan": "PFFF"})
    push(write_run(tmp_path / "pr.json", {"plan": "F"}), braintrust, "--baseline", pooled)
    assert braintrust.labelled("pr")["base_exp_id"] == braintrust.labelled("main")["id"]
    assert len(braintrust.rows("main")) == 1


def test_a_run_is_not_its_own_base(tmp_path, push, braintrust):
    path = write_run(tmp_path / "main.json", {"plan": "P"})
    push(path, braintrust, "--baseline", path)
    assert braintrust.labelled("main")["base_exp_id"] is None


def test_the_project_and_organisation_can_be_named(tmp_path, push, braintrust):
    env = {"HANGO_EVAL_BRAINTRUST_PROJECT": "support-bot", "BRAINTRUST_ORG_NAME": "acme"}
    push(write_run(tmp_path / "main.json", {"plan": "P"}), braintrust, env=env)
    assert braintrust.projects == [{"name": "support-bot", "org_name": "acme"}]


def test_the_data_goes_to_the_address_that_login_announces(tmp_path, push, braintrust):
    path = write_run(tmp_path / "main.json", {"plan": "P"})
    with FakeBraintrust() as app:
        app.organizations = [
            {"name": "cloud", "api_url": app.url},
            {"name": "acme", "api_url": braintrust.url},
        ]
        env = {"BRAINTRUST_API_URL": "", "BRAINTRUST_APP_URL": app.url}
        push(path, braintrust, env=env | {"BRAINTRUST_ORG_NAME": "acme"})
        mistyped = push(path, braintrust, env=env | {"BRAINTRUST_ORG_NAME": "acne"}, expect=3)
    assert len(braintrust.rows("main")) == 1
    assert {request.path for request in app.requests} == {"/api/apikey/login"}
    assert "organisations: cloud, acme. Not delivered: 1 of 1 row" in mistyped.stderr


def test_2000_attempts_take_tens_of_requests(tmp_path, push, braintrust):
    push(write_run(tmp_path / "main.json", {f"task-{n}": "P" * 20 for n in range(100)}), braintrust)
    assert len(braintrust.rows("main")) == 2000
    assert len(braintrust.requests) < 30


def test_long_answers_are_cut_and_split_over_batches(tmp_path, push, braintrust):
    attempts = [attempt(final_text="語" * 30_000) for _ in range(90)]
    push(write_run(tmp_path / "main.json", {"plan": attempts}), braintrust)
    assert [len(row["output"]) for row in braintrust.rows("main")] == [20_000] * 90


def test_a_rejected_batch_costs_only_its_own_rows(tmp_path, push, braintrust):
    braintrust.fail("/insert", Response(400, b"bad row"), times=1)
    done = push(write_run(tmp_path / "main.json", {"plan": "P" * 180}), braintrust, expect=3)
    assert "HTTP 400: bad row. Not delivered: 90 of 180 rows." in done.stderr
    assert len(braintrust.rows("main")) == 90
