"""Which attempts are made."""

from random import Random

import pytest

from hango_eval.gate.policy import Policy
from tests.gate.scenes import DEEP, SURE, depths, marked, merged, play, settings, spread, suite

STEADY = suite(DEEP, size=12)


@pytest.mark.parametrize("options", [{}, SURE], ids=["exact", "confidence"])
def test_with_no_baseline_each_task_gets_exactly_repeat(options):
    run = suite("", "PE", "FFF", "PPPP")
    assert Policy(None, run, settings(repeat=3, max_attempts=1, **options))() == {"t0": 3, "t1": 1}
    assert depths(play(None, "PF", "E", "P")[0]) == [1, 1, 1]


@pytest.mark.parametrize("record", [False, True])
def test_the_exact_rule_adds_nothing_for_doubt(record):
    assert depths(play(STEADY, "PF", size=12, confidence=None, repeat=2, record=record)[0]) == [2] * 12


@pytest.mark.parametrize(("size", "depth"), [(12, 4), (21, 3), (200, 3), (201, 1)])
def test_a_steady_suite_takes_one_round(size, depth):
    run, rounds = play(suite(DEEP, size=size), size=size)
    assert (depths(run), len(rounds)) == ([depth] * size, 1)


def test_attempts_go_where_the_doubt_is():
    run, rounds = play(STEADY, "F" + "P" * 99, size=12)
    assert 6 < depths(run)[0] < 15
    assert depths(run)[1:] == [4] * 11
    assert len(rounds) <= 4


def test_a_broad_doubt_deepens_every_task():
    _, rounds = play(suite(spread(14, 20), size=12), *["FPF"] * 6, *["PPF"] * 4, size=12)
    assert rounds[1].keys() == rounds[0].keys()


def test_the_run_stops_once_a_drop_is_established():
    assert depths(play(STEADY, "F", size=12)[0]) == [4] * 12


@pytest.mark.parametrize(
    ("options", "depth"), [({"repeat": 7}, 7), ({"max_attempts": 2}, 2), ({"repeat": 100}, 100)]
)
def test_repeat_is_the_least_and_max_attempts_the_most_that_the_gate_chooses(options, depth):
    assert depths(play(STEADY, size=12, **options)[0]) == [depth] * 12


@pytest.mark.parametrize(("base", "others"), [(None, 1), (STEADY, 4)])
def test_a_task_may_ask_for_more(base, others):
    assert depths(play(base, run=marked(suite("", size=12), repeat=9))[0]) == [9] + [others] * 11


@pytest.mark.parametrize("base", [suite("F", size=2), suite(DEEP, size=2, complete=False)])
def test_nothing_is_spent_on_a_baseline_that_cannot_be_used(base):
    assert depths(play(base, "PF", "P")[0]) == [1, 1]


def test_a_new_task_gets_only_the_opening_round():
    assert depths(play(suite(DEEP), "P", "PF")[0]) == [4, 3]


def test_a_task_that_fails_on_main_too_is_not_chased():
    assert depths(play(suite("F" * 20, spread(4, 20), DEEP, size=12), "F", "F", size=12)[0])[:2] == [1, 1]


def test_a_quarantined_task_gets_one_attempt_and_a_critical_one_at_least_three():
    run = marked(marked(suite("", size=201), gate=False), 1, critical=True)
    assert depths(play(suite(DEEP, size=201), "E", run=run)[0])[:3] == [1, 3, 1]


def test_a_shard_runs_the_opening_round_and_the_merge_goes_on_from_it():
    run, _ = play(STEADY, "PF", run=suite("", size=12, ci_job="shard"), shard=(1, 1))
    assert depths(run) == [4] * 12
    assert Policy(STEADY, run, settings(**SURE))() == play(STEADY, "PF", size=12)[1][1]
    assert set(depths(play(suite(DEEP, size=240), size=60, shard=(1, 4))[0])) == {1}


def test_a_shard_with_no_job_to_merge_it_follows_up_its_own_tasks():
    made = depths(play(STEADY, "PF", size=6, shard=(1, 2))[0])
    assert made[0] > 4 and made[1:] == [4] * 5


def test_a_task_that_only_errs_is_given_up():
    assert depths(play(STEADY, "E", size=12)[0]) == [8] + [4] * 11


def test_attempts_are_not_poured_into_a_task_that_starts_to_err():
    assert depths(play(suite(DEEP, size=100), "PPF" + "E" * 99, size=100)[0])[0] <= 12


@pytest.mark.parametrize("options", [{}, {"confidence": None, "repeat": 4}], ids=["confidence", "exact"])
def test_an_error_is_made_up_for(options):
    assert len(play(STEADY, "E" + "P" * 99, size=12, **options)[0].tasks[0].scored) == 4


def test_a_high_cap_is_not_spent_where_the_baseline_cannot_settle_it():
    run, _ = play(suite("P", "F", size=200), "F", *"F" * 199, max_attempts=10_000)
    assert depths(run)[0] == 40
    assert max(depths(run)[1:]) <= 10


def test_the_policy_always_ends_within_its_cap():
    random = Random(6)
    for _ in range(150):
        size, cap = random.randint(1, 6), random.choice([7, 12, 40])
        base = suite(*("".join(random.choices("PPPF", k=random.choice([1, 3, 20]))) for _ in range(size)))
        patterns = ["".join(random.choices("PFES", [5, 3, random.random(), 1], k=20)) for _ in range(size)]
        options = {
            "max_attempts": cap,
            "max_regression": random.choice("05"),
            "record": random.random() < 0.3,
        }
        run, rounds = play(base, *patterns, **options)
        assert max(depths(run)) <= cap
        assert len(rounds) <= 40


@pytest.mark.parametrize(
    ("size", "options", "expected"),
    [
        (4, {}, [6, 6, 20, 20]),
        (200, {}, [6, 6, 20, 20]),
        (201, {}, [2, 2, 2, 2]),
        (4, {"repeat": 20}, [20, 20, 20, 20]),
        (4, {"max_attempts": 6}, [6, 6, 6, 6]),
        (4, {"confidence": None}, [1, 1, 1, 1]),
    ],
)
def test_a_first_recording_deepens_only_the_tasks_that_mostly_pass(size, options, expected):
    assert depths(play(None, "F", "PF", "PPF", size=size, record=True, **options)[0])[:4] == expected


def test_a_later_recording_looks_again_only_where_a_task_may_have_fallen():
    assert depths(play(suite(DEEP, size=12), "F", "PPPPPF", size=12, record=True)[0])[:3] == [6, 12, 6]


def test_a_task_that_replay_cleared_gets_no_attempt_and_the_rest_open_as_a_small_suite():
    assert depths(play(suite(DEEP, size=300), run=suite("", "RR", size=300))[0]) == [4] + [2] * 299


def test_a_recording_pays_for_a_cleared_task_only_if_it_mostly_passes_and_is_shallow():
    base = merged(None, "PF", max_attempts=6)
    paid = []
    for _ in range(2):
        base = merged(base, run=suite("RR", size=12))
        paid.append(base.history.runs[-1].attempts)
    assert paid == [11 * 14, 0]
    assert [task.history.pool for task in base.tasks[:2]] == [(3, 6), (20, 20)]
