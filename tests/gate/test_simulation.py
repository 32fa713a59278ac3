"""A quick run of the benchmark. Its bounds are the targets, widened for the fewer trials."""

import pytest

from benchmarks.gate_simulation import CELLS, measure

BY_NAME = {cell.name: cell for cell in CELLS}


def test_harmless_changes_are_cheap_and_rarely_blocked():
    found = measure(BY_NAME["12 tasks, task rule: harmless"], 500)
    assert found["blocked"] <= 0.02
    assert found["attempts"] <= 5
    assert found["rounds"] <= 5


@pytest.mark.parametrize(("kind", "least"), [("broken", 0.99), ("halved", 0.83), ("broad", 0.94)])
def test_real_drops_fail_the_gate(kind, least):
    assert measure(BY_NAME[f"12 tasks: {kind}"], 300)["failed"] >= least


@pytest.mark.parametrize(
    "name",
    [
        "shaky: harmless",
        "4 shards: harmless",
        "pooled, after a merged break: harmless",
        "10 points allowed: all fall by 10",
    ],
)
def test_the_error_rate_holds_elsewhere(name):
    assert measure(BY_NAME[name], 100)["blocked"] <= 0.07


def test_the_plain_rule_blocks_many_harmless_changes():
    assert measure(BY_NAME["plain rule, 3 repeats: harmless"], 100)["blocked"] >= 0.25
