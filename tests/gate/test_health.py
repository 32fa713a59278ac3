"""When the gate cannot tell, it says so and is not green."""

import pytest

from hango_eval._util import redaction
from hango_eval.records.results import Attempt, Shard
from tests.gate.scenes import SURE, marked, suite, task, verdict

STOPPED = {"complete": False, "stop_reason": "Stopped by SIGINT."}


@pytest.mark.parametrize("options", [{}, SURE], ids=["plain", "confidence"])
@pytest.mark.parametrize(
    ("base", "candidate", "headline"),
    [
        (suite("P"), suite("P", **STOPPED), "the run is incomplete: Stopped by SIGINT"),
        (None, suite("P", complete=False), "the run is incomplete"),
        (suite("P", **STOPPED), suite("P"), "the baseline is incomplete: Stopped by SIGINT"),
        (None, suite(), "the run has no tasks"),
        (None, suite("PEEE"), "only 1 of 4 scored, 3 attempts ended in errors: HTTP 503"),
        (suite("P"), suite("P" * 8 + "E"), "only 8 of 9 scored, 1 attempt ended in an error: HTTP 503"),
        (None, suite("P" * 20, ""), "no scored attempt for t1"),
        (
            None,
            suite("P" * 20, "E"),
            "no scored attempt for t1 (0 of 1 scored, 1 attempt ended in an error: ",
        ),
        (suite("P", ""), suite("P", "F"), "in the baseline, no scored attempt for t1"),
        (suite("PEE"), suite("P"), "in the baseline, only 1 of 3 scored"),
        (suite("F", "F"), suite("F"), "nothing passed in the baseline"),
        (
            suite("P").model_copy(update={"tasks": [task("x", "P")]}),
            suite("P"),
            "the baseline and this run share",
        ),
    ],
)
def test_no_verdict(base, candidate, headline, options):
    found = verdict(base, candidate, **options)
    assert (found.outcome, found.exit_code) == ("inconclusive", 3)
    assert found.headline.startswith(headline)


def test_an_unhealthy_run_is_not_held_to_the_floor():
    found = verdict(None, suite("FEE"), fail_under="1")
    assert (found.outcome, found.notes) == ("inconclusive", ())


def test_a_tenth_of_errors_is_shown_and_kept_out_of_the_rates():
    found = verdict(suite("P"), suite("P" * 9 + "E"))
    assert (found.outcome, found.headline) == ("pass", "pass rate held at 100%")
    assert found.notes == (
        "9 of 10 scored, 1 attempt ended in an error: HTTP 503. Errors are left out of every rate.",
    )


@pytest.mark.parametrize(("scored", "outcome"), [(7, "inconclusive"), (8, "pass")])
def test_a_task_whose_errors_were_made_up_needs_four_scored_attempts_for_each(scored, outcome):
    run = marked(suite("EE" + "P" * scored), planned=4)
    assert verdict(suite("P" * 20), run, **SURE).outcome == outcome


@pytest.mark.parametrize(("scored", "outcome"), [(2, "inconclusive"), (3, "pass")])
def test_otherwise_errors_may_be_half_of_a_tasks_attempts(scored, outcome):
    assert verdict(suite("P", "P"), suite("EEE" + "P" * scored, "P" * 40)).outcome == outcome


def test_the_commonest_error_is_given_on_one_short_line():
    reasons = [None, None, None, "rare", *["gateway\ndown " + "x" * 9999] * 2]
    found = verdict(None, suite(["P", *(Attempt(status="error", reason=reason) for reason in reasons)]))
    assert "errors: gateway down x" in found.headline
    assert len(found.headline) < 400


def test_only_the_tasks_that_were_run_need_a_sound_baseline():
    assert verdict(suite("F", "P", "EEE"), suite("F")).outcome == "pass"
    assert verdict(suite("PPE", "P" * 9), suite("P")).outcome == "pass"


def test_failing_tasks_are_not_judged_without_a_baseline():
    found = verdict(None, suite("F", "P"), max_cost_increase="0", **SURE)
    assert (found.outcome, found.exit_code) == ("no-baseline", 0)
    assert found.headline == "pass rate is 50%, with no baseline to compare with"


def test_a_shard_may_be_empty():
    found = verdict(None, suite(shard=Shard(index=2, count=2, plan="x")), fail_under="1")
    assert (found.outcome, found.headline) == ("no-baseline", "this shard has no tasks")


def test_a_secret_is_removed_before_a_reason_is_cut_short():
    secret = "sk-across-the-cut-0123456789"
    redaction.register(secret)

    headline = verdict(None, suite("P", complete=False, stop_reason="x" * 280 + secret)).headline

    assert headline.endswith("[redacted]")
