"""The baseline branch's history: pooling, cuts, drift and collapse."""

from random import Random

import pytest
from pydantic import ValidationError

from hango_eval.gate.health import unfit_as_baseline
from hango_eval.gate.history import history_of
from hango_eval.gate.pairing import pooled_as_planned
from hango_eval.records.results import Attempt, CheckResult, Shard, TaskHistory
from hango_eval.report.wording import clause
from tests.gate.scenes import DEEP, SURE, accepting, gate, marked, merged, spread, suite, verdict

IDS = [f"t{index}" for index in range(12)]


def branch(*runs, base=None):
    """Each run is the patterns of its first tasks. Its commit is `c` and its number."""
    for patterns in runs:
        number = history_of(base).runs[-1].number + 1 if base else 1
        base = merged(base, *patterns, commit=f"c{number}")
    return base


def pool(results, index=0):
    """Of the planned attempts."""
    return pooled_as_planned(results.tasks[index])


@pytest.fixture(scope="module")
def main():
    return branch(*[()] * 4)


@pytest.mark.parametrize(
    ("results", "reason"),
    [
        (suite("P", "F"), None),
        (suite("P", unselected=["x"]), None),
        (suite("P", complete=False), "the run is incomplete"),
        (suite("P", shard=Shard(index=1, count=2, plan="x")), "this is only shard 1 of 2: merge them first"),
        (suite("F", "F"), "nothing passed in it"),
        (suite("P", ""), "no scored attempt for t1"),
    ],
)
def test_which_runs_can_be_a_baseline(results, reason):
    unfit = unfit_as_baseline(results)
    assert (unfit and clause(unfit)) == reason


def test_runs_pool_until_they_are_deep_and_the_history_stays_bounded():
    base, depths, sizes = None, [], []
    for _ in range(130):
        base = merged(base, size=2)
        depths.append(pool(base)[1])
        sizes.append(len(base.model_dump_json()))
    assert depths[:6] == [6, 12, 18, 24, 24, 24]
    assert (len(base.history.runs), len(base.tasks[0].history.runs)) == (100, 20)
    assert sizes[-1] < sizes[100] + 100


def test_a_file_with_no_history_starts_one():
    base = merged(suite("P" * 9 + "E", size=12, git_commit="old"), commit="new")
    assert [run.commit for run in base.history.runs] == ["old", "new"]
    assert pool(base) == (15, 15)


def test_an_edit_to_a_task_cuts_its_history_and_one_to_its_agent_does_not():
    def defined(task, agent):
        run = marked(suite("", size=12), fingerprint=task, agent_fingerprint=agent, model=agent)
        return marked(run, 1, fingerprint="same")

    base = merged(None, run=defined("a", "x"))
    assert pool(merged(base, run=defined("a", "y"))) == (12, 12)
    assert [pool(merged(base, run=defined("b", "x")), index) for index in (0, 1)] == [(6, 6), (12, 12)]
    assert pool(merged(base, run=marked(defined("a", "x"), id="renamed"))) == (12, 12)


def test_another_judge_cuts_the_history_of_the_tasks_that_it_judges():
    judged = [Attempt(status="passed", checks=[CheckResult(kind="judge", score=1)])] * 6
    base = merged(suite(judged, "P" * 6, judge_model="a"), run=suite("", "", judge_model="b"))
    assert (pool(base), pool(base, 1)) == ((6, 6), (12, 12))


def test_so_does_another_simulated_user():
    played = [Attempt(status="passed", user_tokens=9)] * 6
    base = merged(suite(played, "P" * 6, user_model="a"), run=suite("", "", user_model="b"))
    assert (pool(base), pool(base, 1)) == ((6, 6), (12, 12))


@pytest.mark.parametrize(
    ("before", "after", "depth"),
    [
        ("P", "F", 6),
        ("P", "PF", 6),
        ("F", "P", 6),
        ("PPPPPF", "PPF", 24),
        ("PPF", "PF", 24),
        ("PPF", "P", 24),
    ],
)
def test_a_change_in_behaviour_cuts_the_pool(before, after, depth):
    assert pool(branch(*[[before]] * 4, [after]))[1] == depth


def test_a_change_that_shows_only_in_the_total_cuts_every_pool(main):
    assert {pooled_as_planned(task).scored for task in branch(["PPPPPF"] * 10, base=main).tasks} == {6}


@pytest.mark.parametrize(
    "patterns", [["F"], ["PF"], ["PPF", "PFP", "FPP"] * 4], ids=["broken", "halved", "broad"]
)
def test_a_drop_that_was_merged_does_not_block_later_pull_requests(main, patterns):
    assert gate(main, *patterns, size=12).outcome == "fail"
    later = gate(
        branch(patterns, base=main), *patterns, size=12, fail_on_task_regression=True, fail_on_drift=True
    )
    assert later.outcome == "pass"


def test_the_exact_rule_reads_only_the_newest_run():
    base = branch(["P"], ["PPPPPF"])
    assert verdict(base, suite("PPPPPF", "P", size=12)).headline == "pass rate held at 98.6%"


def test_the_exact_rule_reads_the_pool_where_the_newest_run_only_erred(main):
    base = branch("E" * 12, base=main)
    assert gate(base, "F", size=12, confidence=None).outcome == "fail"


def test_drift_is_in_every_report_until_the_branch_recovers(main):
    fallen = ["PPF"] * 6
    base = branch(fallen, base=main)
    said = "The baseline branch has drifted down from 100% to 83.3%, between commits c4 and c5."
    assert said in gate(base, *fallen, size=12).notes
    later = branch(*[fallen] * 110, base=base)
    assert said in gate(later, *fallen, size=12).notes
    assert verdict(base, later, fail_on_drift=True, **SURE).outcome == "fail"
    assert branch(*[["PPF"] * 3] * 4, base=later).history.drift.after == pytest.approx(11 / 12)
    recovered = branch((), base=later)
    assert recovered.history.drift is None
    assert branch((), (), base=recovered).history.drift is None
    assert branch(fallen, base=recovered).history.drift.before == 1


def test_a_slide_too_slow_for_any_one_merge_is_drift(main):
    base = main
    for count in range(1, 9):
        patterns = ["PPPPPF"] * count
        assert verdict(base, base := branch(patterns, base=base), **SURE).outcome == "pass"
    assert base.history.drift.before > 0.98


def test_the_level_rises_with_the_branch():
    base = branch(*[["PF"] * 12] * 8, *[()] * 3, ["PPF"] * 6)
    assert (base.history.drift.before, base.history.drift.last_good) == (1, "c11")


def test_a_new_task_that_fails_is_not_drift(main):
    assert merged(main, *"P" * 12, *"F" * 6).history.drift is None


def test_a_fall_with_no_new_commit_is_told_apart(main):
    base = merged(main, *["PF"] * 6, commit="c4")
    assert "with no new commit after c4" in gate(base, *["PF"] * 6, size=12).notes[-1]


def test_an_accepted_drop_is_no_drift_and_is_accepted_once(main):
    def run():
        return suite("", size=12, acceptances=accepting("t0", "t1"))

    assert gate(main, "F", "F", run=run()).outcome == "pass"
    base = merged(main, "F", "PPPPPF", run=run())
    assert (base.history.drift, pool(base), pool(base, 1)) == (None, (0, 6), (5, 6))
    base = merged(merged(base, "F", run=run()), "F", run=run())
    assert gate(base, "F", "F", run=run()).blamed == ("t1",)


def test_an_acceptance_stays_spent_after_main_has_deleted_its_file(main):
    def run():
        return suite("", size=12, acceptances=accepting(*IDS, everything=True))

    base = branch((), (), base=merged(main, run=run()))
    assert base.acceptances == []
    assert gate(base, *"F" * 12, run=run()).outcome == "fail"
    assert merged(base, *"F" * 12, run=run()).history.drift.collapse


def test_a_low_level_that_was_accepted_needs_its_file_no_longer():
    hard = "F" * 11
    assert gate(merged(None, *hard), *hard, size=12).outcome == "inconclusive"
    base = merged(None, *hard, run=suite("", size=12, acceptances=accepting(*IDS, everything=True)))
    assert gate(merged(base, *hard), *hard, size=12).outcome == "pass"


def test_follow_ups_deepen_a_task_and_stay_out_of_the_totals():
    base = merged(None, "PPPPFF" + "P" * 14, "PF", size=2)
    assert [task.history.pool for task in base.tasks] == [(18, 20), (3, 6)]
    assert base.history.runs[-1].pass_rate == pytest.approx((4 / 6 + 3 / 6) / 2)
    assert gate(base, "P", "PF").comparison.before.pass_rate == pytest.approx((4 / 6 + 3 / 6) / 2)


@pytest.mark.parametrize("options", [SURE, {"confidence": None}], ids=["confidence", "exact"])
@pytest.mark.parametrize("down", [11, 12])
def test_a_collapse_does_not_become_the_standard(main, down, options):
    base = branch(*["F" * down] * 3, base=main)
    assert unfit_as_baseline(base) is None
    found = gate(base, *"F" * down, size=12, **options)
    assert (found.outcome, found.blamed) == ("inconclusive", ())
    assert found.headline.startswith("the baseline branch has drifted sharply down from 100% to ")
    assert verdict(base, suite("RR", size=12), **options).outcome == "inconclusive"
    assert gate(base, size=12, **options).outcome == "pass"
    assert branch((), base=base).history.drift is None


def test_accepting_all_makes_a_collapse_the_new_level(main):
    def run():
        return suite("", size=12, acceptances=accepting(*IDS, everything=True))

    base = branch("F" * 9, base=main)
    accepted = gate(base, *"F" * 9, run=run())
    assert (accepted.outcome, accepted.drift) == ("pass", None)
    base = merged(base, *"F" * 9, run=run())
    assert base.history.drift is None
    assert [gate(base, *"F" * down, run=run()).outcome for down in (9, 10)] == ["pass", "fail"]


def test_a_quarantined_task_never_makes_drift():
    def run():
        return marked(marked(suite("", size=4), gate=False), 1, gate=False)

    assert merged(merged(None, run=run()), "F", "F", run=run()).history.drift is None


def test_any_course_of_merges_gives_a_history_that_reads_back():
    random, seen = Random(8), set()
    for _ in range(12):
        base = suite(spread(random.randint(1, 20), 20), DEEP, size=5)
        for number in range(25):
            size, stage = random.choice([4, 5, 5, 6]), random.choice(["P", "P", "PPF", "F"])
            run = suite(*(random.choice(["", "", "RR"]) for _ in range(size)))
            if random.random() < 0.1:
                run.acceptances = accepting("t0", key=str(number), everything=random.random() < 0.3)
            base = merged(base, *(random.choice([stage, stage, "E", "PF"]) for _ in range(size)), run=run)
            assert all(task.history.pool[1] for task in base.tasks if task.history)
            seen.add(base.history.drift and base.history.drift.collapse)
    assert seen == {None, False, True}


@pytest.mark.parametrize(
    "fields",
    [{"runs": "1:7/6"}, {"runs": ""}, {"runs": "1:0/0"}, {"pool": "6"}, {"runs": {}}, {"pool": [7, 6]}],
)
def test_a_damaged_history_is_refused(fields):
    with pytest.raises(ValidationError):
        TaskHistory(**{"runs": "1:6/6", "pool": "6/6"} | fields)
