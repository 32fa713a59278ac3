"""Which attempts are made."""

from random import Random

import pytest

from hango_eval.gate.policy import next_round
from tests.gate.scenes import DEEP, SURE, depths, play, settings, spread, suite

STEADY = suite(DEEP, size=12)


@pytest.mark.parametrize("recording", [False, True])
def test_without_confidence_each_task_is_filled_up_to_repeat(recording):
    tasks = suite("", "PE", "FFF", "PPPP").tasks
    assert next_round(tasks, STEADY, settings(repeat=3, max_attempts=1), recording=recording) == {
        "t0": 3,
        "t1": 1,
    }


def test_a_steady_suite_costs_four_attempts_a_task():
    run, rounds = play(STEADY, size=12, concurrency=1)
    assert (depths(run), len(rounds)) == ([4] * 12, 2)


def test_attempts_go_where_the_doubt_is():
    run, rounds = play(STEADY, "F" + "P" * 99, size=12, concurrency=1)
    assert 6 < depths(run)[0] < 15
    assert depths(run)[1:] == [4] * 11
    assert len(rounds) <= 4


def test_a_broad_doubt_deepens_every_task():
    base = suite(spread(14, 20), size=12)
    _, rounds = play(base, *["FPF"] * 6, *["PPF"] * 4, size=12, concurrency=1)
    assert rounds[1].keys() == rounds[0].keys()
    assert rounds[1]["t11"] == 2


def test_the_run_stops_once_a_drop_is_established():
    assert depths(play(STEADY, "F", size=12)[0]) == [3] * 12


@pytest.mark.parametrize(
    ("options", "depth"),
    [({"repeat": 7}, 7), ({"max_attempts": 2}, 2), ({"repeat": 7, "max_attempts": 5}, 5)],
)
def test_repeat_is_the_least_and_max_attempts_the_most(options, depth):
    assert depths(play(STEADY, size=12, **options)[0]) == [depth] * 12


def test_idle_slots_are_used_but_never_more_than_double_a_round():
    tasks = suite("PPP", size=12).tasks
    sizes = [
        sum(next_round(tasks, STEADY, settings(concurrency=n, **SURE)).values()) for n in (1, 5, 12, 200)
    ]
    assert sizes == [12, 15, 12, 24]


@pytest.mark.parametrize(
    "base",
    [None, suite("F", size=2), suite(DEEP, size=2, complete=False)],
    ids=["none", "all failed", "incomplete"],
)
def test_without_a_usable_baseline_only_the_opening_round_runs(base):
    assert depths(play(base, "PF", "P")[0]) == [3, 3]


def test_a_new_task_gets_only_the_opening_round():
    assert depths(play(suite(DEEP), "P", "PF", concurrency=1)[0]) == [4, 3]


def test_a_task_that_fails_on_main_too_is_not_chased():
    assert depths(play(suite("F" * 20, spread(4, 20), DEEP, size=12), "F", "F", size=12)[0])[:2] == [3, 3]


def test_a_shard_runs_the_opening_round_and_the_merge_goes_on_from_it():
    run, _ = play(STEADY, "PF", size=12, shard=(1, 2))
    assert depths(run) == [3] * 12
    assert next_round(run.tasks, STEADY, settings(**SURE)) == play(STEADY, "PF", size=12)[1][1]


def test_a_task_that_only_errs_ends_the_run():
    assert depths(play(STEADY, "E", size=12)[0]) == [3] * 12


def test_attempts_are_not_poured_into_a_task_that_starts_to_err():
    run, _ = play(suite(DEEP, size=100), "PPF" + "E" * 99, size=100, concurrency=1)
    assert depths(run)[0] <= 9


@pytest.mark.parametrize(("series", "goes_on"), [("PFEE", True), ("PPFEEE", False), ("PPPFEEE", True)])
def test_a_task_is_given_up_at_three_errors_that_are_half_of_its_attempts(series, goes_on):
    tasks = suite(series, "PPPP", size=12).tasks
    assert ("t0" in next_round(tasks, STEADY, settings(**SURE))) == goes_on


def test_an_error_is_made_up_for():
    run, _ = play(STEADY, "E" + "P" * 99, size=12, concurrency=1)
    assert len(run.tasks[0].scored) == 4


def test_a_high_cap_is_not_spent_where_the_baseline_cannot_settle_it():
    run, _ = play(suite("P", size=200), "F", size=200, max_attempts=10_000)
    assert depths(run)[0] == 40
    assert max(depths(run)[1:]) <= 5


def test_the_policy_always_ends_within_its_cap():
    random = Random(6)
    for _ in range(150):
        size, cap = random.randint(1, 6), random.choice([1, 2, 5, 40])
        base = suite(*("".join(random.choices("PPPF", k=random.choice([1, 3, 20]))) for _ in range(size)))
        patterns = ["".join(random.choices("PFE", [5, 3, random.random()], k=20)) for _ in range(size)]
        options = {
            "max_attempts": cap,
            "concurrency": random.choice([1, 8, 100]),
            "max_regression": random.choice("05"),
        }
        run, rounds = play(base, *patterns, recording=random.random() < 0.3, **options)
        assert max(depths(run)) <= cap
        assert len(rounds) <= 20


@pytest.mark.parametrize(
    ("base", "depth"), [(None, 20), (suite("P" * 13, size=3), 7), (suite(DEEP, size=3), 6)], ids=range(3)
)
def test_main_tops_the_pool_up_to_twenty(base, depth):
    assert depths(play(base, size=3, recording=True)[0]) == [depth] * 3
    assert depths(play(base, size=3, recording=True, shard=(1, 2))[0]) == [depth] * 3


def test_main_measures_a_changed_or_new_task_afresh():
    base = suite(DEEP, DEEP, "F" * 20, DEEP, size=29)
    run, _ = play(base, "F", "PF", size=30, recording=True)
    assert depths(run) == [20, 20, 20, *[6] * 26, 20]


def test_main_follows_a_doubt_that_a_mended_task_would_offset():
    base = suite(DEEP, "F" * 20, DEEP, size=12)
    assert depths(play(base, "F" + "P" * 99, size=12, recording=True)[0])[0] == 12


def test_main_looks_again_at_a_task_in_doubt():
    assert depths(play(STEADY, "F" + "P" * 99, size=12, recording=True)[0]) == [12] + [6] * 11
