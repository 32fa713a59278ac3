"""The verdict with `confidence`."""

import re
from random import Random

import pytest

from tests.gate.scenes import DEEP, SURE, gate, spread, suite, verdict

STEADY = suite(DEEP, size=12)
SIGNIFICANT = "The drop is statistically significant, at 95% confidence."
LEVELS = ("0.5", "0.8", "0.95", "0.99", "0.9999")


def test_a_broken_task_is_named():
    found = gate(STEADY, "F", size=12)
    assert (found.outcome, found.blamed, found.notes) == ("fail", ("t0",), (SIGNIFICANT,))
    assert found.headline == "task t0 regressed, from 20/20 to 0/4"


def test_luck_elsewhere_is_not_blamed():
    found = gate(STEADY, "F" + "P" * 99, "FFF", "P", "FFF", size=12)
    assert found.blamed == ("t1", "t3")
    assert found.headline == "tasks t1 and t3 regressed"


def test_a_halved_task_is_caught():
    assert gate(STEADY, "PF", size=12).blamed == ("t0",)


def test_a_broad_decline_blames_no_task():
    found = gate(STEADY, *["PPF"] * 12)
    assert (found.outcome, found.blamed, found.notes) == ("fail", (), (SIGNIFICANT,))
    assert found.headline.endswith(": the decline is broad, across many tasks")


@pytest.mark.parametrize(
    ("patterns", "clearest"), [(["F"] + ["PPF"] * 11, "t0"), (["F"] * 7, "t0, t1, t2 and 4 others")]
)
def test_a_broad_decline_still_points_at_its_clearest_tasks(patterns, clearest):
    found = gate(STEADY, *patterns, size=12)
    assert found.blamed == ()
    assert found.headline.endswith(f"; it is clearest in {clearest}")


@pytest.mark.parametrize(("broken", "size"), [(6, 12), (3, 3), (2, 2)])
def test_a_few_tasks_or_half_of_them_are_named(broken, size):
    assert len(gate(STEADY, *"F" * broken, size=size).blamed) == broken


def test_more_than_a_few_tasks_that_are_most_of_the_suite_are_a_broad_decline():
    assert gate(STEADY, *"FFFF").blamed == ()


def test_the_only_task_that_fell_is_named_however_slight_its_own_evidence():
    assert verdict(suite(spread(160, 200)), suite(spread(134, 200)), **SURE).blamed == ("t0",)


def test_tasks_that_are_established_only_together_are_named():
    base = suite("PPP", size=12)
    assert verdict(base, suite(*["FFF"] * 5, "PPP", size=12), **SURE).blamed == ("t0", "t1", "t2", "t3", "t4")
    assert verdict(base, suite("FFF", "PFF", "PFF", "PFF", "PPF", size=12), **SURE).blamed == ()


def test_one_unlucky_attempt_passes():
    found = gate(STEADY, "F" + "P" * 99, size=12)
    assert (found.outcome, found.notes) == ("pass", ())
    assert found.headline == "no significant change in pass rate (100% → 97.9%)"


@pytest.mark.parametrize("size", [1, 12, 200])
@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("pattern", ["F", "P" + "F" * 39])
def test_a_task_that_broke_against_a_shallow_baseline_is_never_green(pattern, depth, size):
    found = gate(suite("P" * depth, size=size), pattern, size=size)
    # One pass in 40, against one of one, cannot be singled out from 200 tasks.
    assert found.outcome == ("inconclusive" if (pattern[0], depth, size) == ("P", 1, 200) else "fail")
    assert found.headline.startswith("task t0 ")


def mixed(pattern, **options):
    """Against one attempt, in a suite where many tasks fail, so that a pass may have been luck."""
    others = ["P", "F", "FP", "PF"] * 10
    return gate(suite("P", *(other[0] for other in others)), pattern, *others, **options)


def test_a_break_that_cannot_be_proved_says_why():
    found = mixed("F")
    assert (
        found.headline
        == "task t0 went from 1/1 to 0/40, which is neither confirmed nor ruled out at 95% confidence"
    )
    assert found.notes == (
        "More attempts here are unlikely to settle it, because the baseline has too few. "
        "Record it with 20 attempts per task.",
    )


@pytest.mark.parametrize(
    ("allowed", "task_rule", "outcome"),
    [("1", False, "inconclusive"), ("10", False, "pass"), ("10", True, "inconclusive")],
)
def test_an_unproved_break_counts_only_if_a_rule_would_fail_on_it(allowed, task_rule, outcome):
    found = mixed("F", max_regression=allowed, fail_on_task_regression=task_rule)
    assert found.outcome == outcome


def test_a_doubt_that_no_attempt_could_follow_up_is_noted():
    found = verdict(suite(DEEP, spread(17, 20), size=40), suite("PFF", "PPP", size=40), **SURE)
    note = "The gate looked closer at task t0 (20/20 → 1/3), and found no significant drop."
    assert (found.outcome, found.notes) == ("pass", (note,))


def test_a_task_that_is_still_in_doubt_after_its_last_attempt_is_named():
    base = suite("P" * 6, "P" * 6, spread(5, 6), spread(4, 6), spread(3, 6))
    found = gate(base, spread(5, 8), size=5)
    assert found.outcome == "pass"
    assert found.notes[0] == "The gate looked closer at task t0 (6/6 → 25/40), and found no significant drop."


def test_a_shallow_baseline_is_noted():
    found = gate(suite("P" * 19, DEEP), "P", "P")
    assert found.notes == (
        "The baseline has under 20 attempts at 1 task, where a partial drop can be missed.",
    )


def test_an_undecided_run_is_not_green_once_the_evidence_leans_to_a_drop():
    base = suite(DEEP, *[spread(16, 20), DEEP] * 6)
    leaning = gate(base, "FP", size=13, max_attempts=6)
    assert leaning.outcome == "inconclusive"
    assert leaning.headline.startswith("task t0 went from 20/20 to 3/6, which is neither")
    assert gate(base, "FPPP", size=13, max_attempts=4).outcome == "pass"


def test_a_slight_drop_among_steady_tasks_is_not_taken_for_luck():
    assert verdict(STEADY, suite(spread(28, 40), "PPP", size=12), **SURE).outcome != "pass"


@pytest.mark.parametrize(
    ("broken", "allowed", "outcome"),
    [(1, "5", "fail"), (1, "10", "pass"), (2, "10", "fail"), (2, "20", "pass")],
)
def test_only_a_drop_larger_than_is_allowed_fails(broken, allowed, outcome):
    assert gate(suite(DEEP, size=10), *"F" * broken, size=10, max_regression=allowed).outcome == outcome


@pytest.mark.parametrize(("allowed", "outcome"), [("10", "fail"), ("34", "pass")])
def test_the_same_holds_for_a_broad_decline(allowed, outcome):
    assert gate(STEADY, *["PPF", "PFP", "FPP"] * 4, max_regression=allowed).outcome == outcome


def test_an_excess_that_could_be_luck_passes():
    found = verdict(STEADY, suite(spread(35, 40), size=12), max_regression="12", **SURE)
    assert found.outcome == "pass"
    assert found.headline.endswith(
        "to 87.5% (allowed: 12 points), but the excess is not statistically significant"
    )


@pytest.mark.parametrize(
    ("base", "options"),
    [
        (suite(DEEP, "F" * 20, DEEP, size=12), {}),
        (suite(DEEP, spread(10, 20), size=12), {}),
        (STEADY, {"max_regression": "10"}),
    ],
    ids=["another was mended", "all others improved", "within the allowance"],
)
def test_only_the_task_rule_fails_on_a_break_that_the_total_absorbs(base, options):
    found = gate(base, "F", size=12, **options)
    assert (found.outcome, found.findings[1].in_headline) == ("pass", True)
    assert re.fullmatch(r"Task t0 went from 20/20 to 0/\d, which is .* but breaks no rule\.", found.notes[0])
    found = gate(base, "F", size=12, fail_on_task_regression=True, **options)
    assert (found.outcome, found.blamed, found.notes) == ("fail", ("t0",), (SIGNIFICANT,))
    assert found.headline.startswith("task t0 regressed, from 20/20 to 0/")


def test_one_mended_task_does_not_make_up_for_two_broken_ones():
    found = gate(suite(DEEP, DEEP, "F" * 20, DEEP, size=12), "F", "F", size=12)
    assert (found.outcome, found.blamed) == ("fail", ("t0", "t1"))


def test_gains_that_could_be_luck_do_not_hide_a_break():
    found = gate(suite(DEEP, spread(18, 20), size=12), "F", size=12)
    assert (found.outcome, found.blamed) == ("fail", ("t0",))
    assert found.findings[0].overall.after > found.findings[0].overall.before


def test_the_task_rule_leaves_a_task_that_still_passes():
    candidate = suite(spread(60, 100), "P" * 100, size=12)
    options = SURE | {"max_regression": "10", "fail_on_task_regression": True}
    assert verdict(suite("P" * 100, size=12), candidate, **options).outcome == "pass"


@pytest.mark.parametrize("series", ["P", "PPP", "PF", "PFF", "PFFFF", DEEP])
@pytest.mark.parametrize("size", [1, 2, 12])
def test_identical_files_are_not_a_drop(series, size):
    same = suite(series, size=size)
    for level in LEVELS:
        assert verdict(same, same, confidence=level, fail_on_task_regression=True).outcome == "pass"


def test_a_slight_but_steady_decline_is_not_cleared():
    found = verdict(STEADY, suite(spread(19, 20), size=12), **SURE)
    assert found.headline.startswith("pass rate fell from 100% to 95% (allowed: 0 points): the decline")
    assert verdict(suite("P" * 1000, size=12), suite(spread(990, 1000), size=12), **SURE).outcome == "fail"


def test_the_attempts_that_compare_asks_for_do_settle_it():
    base = suite("PPP", *["PPP", "FFF", "PPF"] * 8)

    def longer(extra):
        others = ["P" * (5 + extra), "F" * (5 + extra), spread(4 + extra, 5 + extra)] * 8
        return verdict(base, suite("F" * (5 + extra), *others), **SURE)

    extra = int(
        re.fullmatch(
            r"If these rates hold, about (\d+) more attempts? per task would settle it\.", longer(0).notes[0]
        )[1]
    )
    assert [longer(n).outcome for n in (0, extra)] == ["inconclusive", "fail"]


def test_an_open_decline_is_not_pinned_on_one_task():
    found = verdict(suite(spread(18, 20), size=12), suite(*["PPF"] * 9, "PPP", size=12), **SURE)
    assert found.headline.startswith("pass rate went from 90% to 75%, which is neither")


def test_follow_ups_in_a_baseline_do_not_pass_for_a_drop():
    """Going on only with tasks that fail lifts their rates, and so the mean, above the truth."""
    base = suite(*["PPP", "PFF" + "P" * 17] * 50)
    for entry in base.tasks:
        entry.planned = 3
    assert verdict(base, suite(*["PPP", "PFF"] * 50), **SURE).outcome == "pass"


def random_case(random):
    size = random.choice([1, 3, 12])
    rates = [random.choice([1, 1, 0.9, 0.6, 0.1]) for _ in range(size)]
    later = [random.choice([rate] * 6 + [rate / 2, 0, 1]) for rate in rates]

    def letters(rate, length):
        return "".join("P" if random.random() < rate else "F" for _ in range(length))

    depth = random.choice([1, 3, 20])
    options = {"max_regression": random.choice("005"), "fail_on_task_regression": random.random() < 0.5}
    return suite(*(letters(rate, depth) for rate in rates)), [letters(rate, 40) for rate in later], options


def test_a_higher_level_is_never_harsher_than_a_lower_one():
    random, seen = Random(4), set()
    for _ in range(150):
        base, patterns, options = random_case(random)
        length = random.choice([1, 3, 10, 40])
        candidate = suite(*(pattern[:length] for pattern in patterns))
        codes = "".join(str(verdict(base, candidate, confidence=c, **options).exit_code) for c in LEVELS)
        assert re.fullmatch("1*3*0*", codes)
        seen.add(codes)
    assert {"00000", "11111", "11333"} <= seen
