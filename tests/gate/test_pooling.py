"""One baseline out of several of main's runs."""

import pytest

from hango_eval.gate.health import unfit_as_baseline
from hango_eval.gate.pooling import is_deep_enough, pool
from hango_eval.records.results import Shard
from hango_eval.report.wording import clause
from tests.gate.scenes import DEEP, depths, gate, play, spread, suite


def defined(series, **fields):
    run = suite(series, series)
    run.tasks[0] = run.tasks[0].model_copy(update=fields)
    return run


@pytest.mark.parametrize(
    ("results", "reason"),
    [
        (suite("P", "F"), None),
        (suite("P", complete=False), "the run is incomplete"),
        (suite("P", unselected=["x"]), "it left out 1 task"),
        (suite("P", shard=Shard(index=1, count=2, plan="x")), "this is only shard 1 of 2: merge them first"),
        (suite("F", "F"), "nothing passed in it"),
        (suite("P", ""), "no scored attempt for t1"),
    ],
)
def test_which_runs_can_be_a_baseline(results, reason):
    unfit = unfit_as_baseline(results)
    assert (unfit and clause(unfit)) == reason


def test_the_pool_keeps_the_newest_runs_identity_tasks_and_order():
    runs = [suite("PF", git_commit="new"), suite("PEP", "P", git_commit="old")]
    pooled = pool(runs)
    assert pooled.git_commit == "new"
    assert [[a.status for a in task.attempts] for task in pooled.tasks] == [
        ["passed", "failed", "passed", "passed"]
    ]
    assert depths(runs[0]) == [2]


@pytest.mark.parametrize(("runs", "depth"), [([5] * 9, 20), ([6] * 9, 24), ([6, 500], 40), ([50, 6], 50)])
def test_the_depth_is_bounded(runs, depth):
    assert depths(pool([suite("P" * size) for size in runs])) == [depth]


@pytest.mark.parametrize("field", ["fingerprint", "agent_fingerprint", "model"])
def test_pooling_stops_where_a_task_was_redefined(field):
    runs = [defined("PP", **{field: value}) for value in "aaba"]
    assert depths(pool(runs)) == [4, 8]
    assert depths(pool([defined("PP", **{field: "a"}), defined("PP")])) == [4, 4]


def test_pooling_stops_where_a_task_was_absent_or_the_judge_changed():
    assert depths(pool([suite("P", "P"), suite("P"), suite("P", "P")])) == [3, 1]
    assert depths(pool([suite("P", judge_model=model) for model in "aaba"])) == [2]
    assert depths(pool([suite("P", judge_model=model) for model in "ab"])) == [1]


@pytest.mark.parametrize(
    ("history", "depth"),
    [
        (["F", DEEP], 1),
        (["F", spread(19, 20)], 1),
        (["FFF", *"P" * 20], 3),
        (["F", "F", "F", "PPPPPP", DEEP], 3),
        (["PPP", "F" * 20], 3),
        (["PPP", "F" * 20, DEEP, DEEP], 3),
        (["PPF", spread(14, 20)], 23),
        (["PPP", spread(12, 20)], 23),
        (["PPPPPF", DEEP], 26),
    ],
)
def test_pooling_stops_where_behaviour_changed(history, depth):
    pooled = pool([suite(series, DEEP, size=30) for series in history])
    assert depths(pooled)[0] == depth


@pytest.mark.parametrize(("older", "newer"), [(DEEP, "PPF"), (spread(12, 20), "PPP")], ids=["fell", "rose"])
def test_pooling_stops_at_a_change_that_shows_only_in_the_total(older, newer):
    assert depths(pool([suite(newer, size=21), suite(older, size=20)])) == [3] * 21
    assert depths(pool([suite(newer), suite(older)])) == [23]


@pytest.mark.parametrize(
    "patterns", [["F"], ["PF"], ["PPF", "PFP", "FPP"] * 4], ids=["broken", "halved", "broad"]
)
@pytest.mark.parametrize(
    "options", [{}, {"confidence": None, "repeat": 3}], ids=["topped up", "few attempts"]
)
def test_a_drop_that_was_merged_does_not_block_later_pull_requests(patterns, options):
    earlier = suite(DEEP, size=12)
    assert gate(earlier, *patterns, size=12).outcome == "fail"
    patterns = [pattern[::-1] for pattern in patterns]
    merged, _ = play(earlier, *patterns, size=12, recording=True, **options)
    assert gate(pool([merged, earlier]), *patterns, size=12, fail_on_task_regression=True).outcome == "pass"


def test_downloading_can_stop_once_every_task_is_deep_or_at_a_change():
    assert not is_deep_enough([])
    assert is_deep_enough([suite(DEEP)])
    assert not is_deep_enough([suite(DEEP, "P" * 19 + "E")])
    assert not is_deep_enough([suite("P" * 6)] * 3)
    assert is_deep_enough([suite("P" * 6)] * 4)
    assert is_deep_enough([suite(DEEP, "P"), suite(DEEP)])
    assert is_deep_enough([suite(DEEP, "FFFFFF"), suite(DEEP, "PPPPPP")])
