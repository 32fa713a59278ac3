"""What was not measured is never green, and the verdict says what the total leaves out."""

from random import Random

import pytest

from hango_eval.gate import findings
from hango_eval.records.results import Attempt, CheckResult
from hango_eval.report.wording import clause
from tests.gate.scenes import DEEP, SURE, accepting, gate, marked, spread, suite, task, verdict

STEADY = suite(DEEP, size=12)
STRICT = {"fail_on_task_regression": True}
BOTH_RULES = pytest.mark.parametrize("options", [SURE, {"confidence": None}], ids=["confidence", "exact"])


def blank(size=12, **fields):
    return suite("", size=size, **fields)


def in_headline(found):
    return [clause(finding) for finding in found.findings[1:] if finding.in_headline]


def test_a_task_that_keeps_erring_leaves_no_verdict():
    found = gate(suite(DEEP, size=100), "EEEEP", size=100)
    assert found.outcome == "inconclusive"
    assert found.headline.startswith("errors kept coming in task t0 (")
    assert found.headline.endswith("HTTP 503)")
    assert verdict(STEADY, suite("EEEEP", "P" * 5, size=12)).outcome == "inconclusive"


@BOTH_RULES
def test_errors_that_pass_leave_a_verdict(options):
    assert gate(STEADY, *["EEE" + "P" * 99] * 12, repeat=3, **options).outcome == "pass"


def test_one_tasks_errors_do_not_hide_anothers_break():
    found = gate(STEADY, "E", "F", size=12)
    assert (found.outcome, found.blamed) == ("fail", ("t1",))
    assert any(note.startswith("No scored attempt for t0") for note in found.notes)


@BOTH_RULES
@pytest.mark.parametrize("allowed", ["0", "50"])
def test_a_check_that_has_stopped_applying_is_named(options, allowed):
    found = gate(STEADY, "S", size=12, max_regression=allowed, **options)
    assert found.outcome == "inconclusive"
    assert found.headline.startswith("the check python has stopped applying in task t0")


def test_a_check_that_applies_only_now_and_then_may_go_on_so():
    assert gate(suite("PPS" * 7, DEEP, size=12), "SPP", size=12).outcome == "pass"
    assert gate(suite("S" * 20, DEEP, size=12), "S", size=12).outcome == "pass"
    assert gate(STEADY, "S" + "P" * 99, size=12).outcome == "pass"
    assert gate(suite("PPPPS" * 4, DEEP, size=12), "S", size=12).outcome == "inconclusive"


def test_an_agent_that_crashes_on_every_attempt_has_no_verdict_without_a_baseline():
    found = verdict(None, suite("C", size=3))
    assert (found.exit_code, found.headline) == (3, "the agent crashed in every attempt: KeyError: 'id'")
    assert verdict(None, suite("C", "F")).exit_code == 0
    assert verdict(None, suite("C"), fail_under="1").exit_code == 1
    assert gate(STEADY, *"C" * 12).exit_code == 1


@pytest.mark.parametrize("seed", range(4))
def test_a_clearly_broken_agent_is_never_green_however_its_failures_are_disguised(seed):
    random = Random(seed)
    for _ in range(100):
        size, depth = random.choice([1, 3, 12, 40]), random.choice([6, 20])
        everywhere, share = random.random() < 0.5, random.choice([0, 1, random.random(), random.random()])
        disguises = random.choice(["E", "C", "S", "ECS"])
        # One broken task never passes. In a broken suite, an attempt may now and then.
        luck = 0.1 if everywhere and size > 3 else 0
        weights = [luck, (1 - luck) * (1 - share), *[(1 - luck) * share / len(disguises)] * len(disguises)]
        patterns = [
            "".join(random.choices("PF" + disguises, weights, k=60)) for _ in range(size if everywhere else 1)
        ]
        options = {
            "confidence": random.choice(["0.95", "0.95", "0.99", None]),
            "fail_on_task_regression": random.random() < 0.5,
        }
        found = gate(suite("P" * depth, size=size), *patterns, size=size, **options)
        assert found.exit_code, (size, depth, patterns, options)


def test_the_headline_has_what_was_removed_edited_new_and_failing_or_not_compared():
    base = marked(suite(DEEP, size=4), 1, fingerprint="old")
    run = marked(marked(blank(5), id="added"), 1, fingerprint="weakened")
    found = gate(base, "F", run=marked(run, 2, gate=False))
    assert found.outcome == "pass"
    assert in_headline(found) == [
        "2 tasks removed or quarantined: t0 and t2",
        "1 task edited: t1",
        "1 new task failing: added",
        "1 task not compared: t4",
    ]
    assert in_headline(gate(suite(DEEP), size=12)) == ["11 tasks not compared: t1, t10, t11 and 8 others"]
    selection = gate(STEADY, run=blank(1, unselected=[f"t{n}" for n in range(1, 12)]))
    assert selection.headline == "pass rate held at 100%; 11 tasks not selected"


@BOTH_RULES
def test_a_renamed_task_is_still_compared(options):
    base = marked(suite(DEEP, size=12), fingerprint="f")
    found = gate(base, "F", run=marked(blank(), id="new", fingerprint="f"), **options | STRICT)
    assert (found.outcome, found.blamed) == ("fail", ("new",))
    assert not any(isinstance(finding, findings.SuiteChange) for finding in found.findings)
    assert "Renamed, and still compared: t0 to new." in found.notes


def test_tasks_that_differ_only_in_their_agent_are_told_apart_when_renamed():
    def twins(prefix, series):
        tasks = [
            task(prefix + a, s, fingerprint="f", agent_fingerprint=a)
            for a, s in zip("xy", series, strict=True)
        ]
        return suite().model_copy(update={"tasks": tasks})

    rows = verdict(twins("old-", "PF"), twins("new-", "PF")).comparison.rows
    assert [(row.renamed_from, row.change) for row in rows] == [("old-x", 0), ("old-y", 0)]


@BOTH_RULES
@pytest.mark.parametrize("edit", [{"id": "other"}, {"gate": False}], ids=["removed", "quarantined"])
def test_under_the_task_rule_a_passing_task_leaves_the_gate_only_by_acceptance(edit, options):
    def outcome(base, **fields):
        return gate(base, "F", run=marked(blank(**fields), **edit), **options | STRICT).outcome

    assert outcome(STEADY) == "fail"
    assert outcome(STEADY, acceptances=accepting("t0")) == "pass"
    assert outcome(suite(spread(5, 20), DEEP, size=12)) == "pass"
    assert outcome(marked(suite(DEEP, size=12), gate=False)) == "pass"


@BOTH_RULES
def test_an_accepted_task_stays_out_of_the_total(options):
    found = gate(STEADY, "F", run=blank(acceptances=accepting("t0")), **options | STRICT)
    assert found.findings[0].after == 1
    assert in_headline(found) == ["accepted on purpose for task t0: We dropped refunds"]
    assert gate(STEADY, "F", "F", run=blank(acceptances=accepting("t0")), **options).blamed == ("t1",)
    spent = suite(DEEP, size=12, acceptances=accepting("t0"))
    assert gate(spent, "F", run=blank(acceptances=accepting("t0")), **options).blamed == ("t0",)


def test_the_rows_of_a_removed_sheet_are_accepted_by_its_id():
    base, run = marked(suite(DEEP, size=13), 12, id="refunds/7"), blank(acceptances=accepting("refunds"))
    assert gate(base, run=run, **STRICT).outcome == "pass"


@pytest.mark.parametrize("letter", "FEC")
def test_a_quarantined_task_decides_nothing(letter):
    base, options = marked(suite(DEEP, size=12), gate=False), {"fail_under": "1", **STRICT}
    found = gate(base, letter, run=marked(blank(), gate=False), **options)
    assert (found.outcome, found.comparison.after.pass_rate) == ("pass", 1)


@pytest.mark.parametrize("base", [None, STEADY])
def test_one_failed_attempt_at_a_critical_task_fails_the_gate(base):
    run = marked(suite("PPPF", "PPPP", size=12, acceptances=accepting("t0")), critical=True)
    found = verdict(base, run, max_regression="50", **SURE)
    assert (found.outcome, clause(found.findings[0])) == ("fail", "critical task t0 failed 1 of 4 attempts")
    run.complete = False
    assert verdict(base, run, **SURE).outcome == "fail"


@pytest.mark.parametrize(
    "edit", [{"fingerprint": "new"}, {"id": "x", "fingerprint": "x"}, {"critical": False}]
)
def test_a_critical_task_is_changed_only_by_acceptance(edit):
    base = marked(suite(DEEP, size=12), critical=True, fingerprint="old")
    fields = {"critical": True, "fingerprint": "old"}
    assert gate(base, run=marked(blank(), **fields)).outcome == "pass"
    found = gate(base, run=marked(blank(), **fields | edit))
    assert (found.outcome, type(found.findings[0])) == ("fail", findings.NeedsAcceptance)
    assert gate(base, run=marked(blank(acceptances=accepting("t0")), **fields | edit)).outcome == "pass"


def test_another_timeout_is_named_as_a_possible_cause_of_a_drop():
    base = suite(DEEP, size=12, judge_model="a", timeout=300)
    note = "The timeout changed from 300 s to 8 s, which may be the cause."
    assert note in gate(base, "F", run=blank(judge_model="b", timeout=8)).notes
    assert note not in gate(base, run=blank(judge_model="b", timeout=8)).notes
    played = gate(suite(DEEP, size=12, user_model="a"), "F", run=blank(user_model="b"))
    assert "The simulated user changed from a to b, which may be the cause." in played.notes


def test_tasks_that_replay_cleared_count_at_the_baselines_rate_and_are_not_tested():
    base = suite(DEEP, spread(10, 20), size=200)
    cleared = verdict(base, suite("RR", size=200), **SURE)
    assert (cleared.headline, cleared.comparison.total.margin) == ("no change reaches the model", 0)
    assert cleared.comparison.after.pass_rate == cleared.comparison.before.pass_rate
    assert verdict(base, suite("FF", "RR", size=200), **SURE).blamed == ("t0",)
    assert verdict(base, suite("FF", "PF", size=200), **SURE).blamed == ()
    assert verdict(base, suite("F" * 9, "RR", size=200), max_regression="1", **SURE).outcome == "pass"


@BOTH_RULES
def test_a_significant_drop_is_in_the_headline_whatever_else_decides(options):
    critical = marked(suite("F", "F" * 6, "P", size=12), critical=True)
    assert "t1" in verdict(STEADY, critical, **options).headline
    assert "t1" in verdict(STEADY, suite("P", "F" * 6, "P", size=12), max_regression="50", **options).headline


def test_quarantining_every_task_needs_an_acceptance():
    run = marked(marked(suite("F", "F"), gate=False), 1, gate=False)
    assert verdict(suite(DEEP, DEEP), run, **SURE).blamed == ("t0", "t1")
    run.acceptances = accepting("t0", "t1")
    assert verdict(suite(DEEP, DEEP), run, **SURE).outcome == "pass"


def test_a_task_whose_checks_never_gated_is_not_newly_quarantined():
    informing = Attempt(status="passed", checks=[CheckResult(kind="judge", score=0, gate=False)])
    run = marked(suite([informing], "P"), gate=False)
    assert verdict(suite([informing], "P"), run, fail_on_task_regression=True).outcome == "pass"


@pytest.mark.parametrize(
    ("pattern", "outcome"), [("PPUPPPPP", "inconclusive"), ("PPEPPPPP", "pass")], ids=["unknown", "provider"]
)
def test_an_error_that_may_be_the_agents_own_never_helps_a_run_to_pass(pattern, outcome):
    assert gate(suite(DEEP, size=12), *[pattern] * 12).outcome == outcome


def test_nor_does_it_help_a_critical_task():
    found = gate(suite(DEEP), "U" + "P" * 99, run=marked(suite(""), critical=True))
    assert found.outcome == "inconclusive"
    assert found.headline.startswith(
        "the gate cannot tell whether the agent or its provider failed in task t0"
    )
