"""A quick run of the benchmark. Its bounds are wide, for the few trials."""

import pytest

from benchmarks.gate_simulation import CELLS, drift_rate, measure, real_downgrade, real_runs_blocked

BY_NAME = {cell.name: cell for cell in CELLS}
USUAL = "usual 12, baseline of 20, task rule on"


def test_harmless_changes_are_cheap_rarely_blocked_and_shown_as_they_are():
    found = measure(BY_NAME[f"{USUAL}: harmless"], 400)
    assert found["blocked"] <= 0.025
    assert found["attempts"] <= 4.7
    assert found["rounds"] <= 3
    assert abs(found["bias"]) <= 0.5


@pytest.mark.parametrize(
    ("name", "least"),
    [
        (f"{USUAL}: broken", 0.99),
        (f"{USUAL}: halved", 0.82),
        (f"{USUAL}: × 0.8", 0.92),
        ("first recording, tau-shaped 50: halved", 0.62),
        ("usual 12, baseline of 1, task rule on: broken", 0.9),
    ],
)
def test_real_drops_fail_the_gate(name, least):
    assert measure(BY_NAME[name], 150)["caught"] >= least


@pytest.mark.parametrize(
    "name",
    [
        "flaky: harmless",
        "50 tasks in 4 shards: harmless",
        "recorded, after a merged break: harmless",
        "10 points allowed: all fall by 10",
        "one broken, one mended",
    ],
)
def test_the_error_rate_holds_elsewhere(name):
    assert measure(BY_NAME[name], 60)["blocked"] <= 0.07


def test_the_exact_rule_blocks_many_harmless_changes():
    assert measure(BY_NAME["exact rule, 3 repeats: harmless"], 100)["blocked"] >= 0.25


def test_real_agents_pass_against_themselves_and_a_real_downgrade_does_not():
    assert real_runs_blocked(20, seed=1) <= 0.05
    assert [verdict.outcome for verdict in real_downgrade()] == ["fail", "pass"]


def test_a_slide_of_two_points_a_merge_is_reported():
    assert drift_rate(20, 1, quiet=1, merges=7, points=2) >= 0.85
