"""Among noisy tasks, a report names only what is established, and says what to do about it."""

import json
import random
import re
from xml.etree import ElementTree

import pytest

from hango_eval.gate.pairing import pooled
from hango_eval.settings import REPORT_FORMATS
from hango_eval.stats.shift import ShiftTest
from tests.report import noisy, scenes
from tests.report.rendering import Comment
from tests.report.scenes import errored, failed, passed, rendered, results, task

TASK_ID = re.compile(r"\b(?:billing|orders|returns|search)-\d+")


def comment(scene):
    return Comment(noisy.rendered(scene, "markdown"))


def document(scene):
    return json.loads(noisy.rendered(scene, "json"))


def first_line(base, candidate, format="markdown"):
    return rendered(format, base, candidate).splitlines()[0]


def test_noise_is_no_news():
    visible, tasks = comment(noisy.unchanged).visible, document(noisy.unchanged)["tasks"]
    assert sum(entry["delta"]["pass_rate"] < 0 for entry in tasks) >= 10
    assert {entry["change"] for entry in tasks} == {"same"}
    assert visible.startswith("✅ Agent evals: no significant change")
    assert re.search("120 tasks with no significant change · main's last 12 runs [▁-█]{12}\n", visible)
    assert not TASK_ID.search(visible)
    assert len(visible) < 500
    assert not re.search("[▼▲▽]|worse|better|Improved", noisy.rendered(noisy.unchanged, "text"))
    assert not ElementTree.fromstring(noisy.rendered(noisy.unchanged, "junit")).findall(".//failure")


def test_one_broken_task_is_the_only_one_named():
    shown = comment(noisy.one_broken)
    assert re.match(r"❌ Agent evals: returns-7 regressed, from (\d+)/\1 to 0/\d\n", shown.visible)
    assert set(TASK_ID.findall(shown.visible)) == {"returns-7"}
    assert "check_policy was never called" in shown.visible
    assert "run --only returns-7 --baseline evals/results/main.json\n" in shown.visible
    assert "On purpose? hango-eval accept returns-7 --reason …" in shown.visible
    assert re.fullmatch(r"[\d.]+% → [\d.]+% \([+−]?[\d.]+ ± [\d.]+\)", shown.open_rows[-1][1])
    changed = {e["id"]: e["change"] for e in document(noisy.one_broken)["tasks"] if e["change"] != "same"}
    assert changed == {"returns-7": "worse"}


def test_a_decline_in_one_folder_is_told_by_its_folder():
    visible, groups = comment(noisy.one_folder).visible, document(noisy.one_folder)["groups"]
    assert ", led by the folder billing" in visible.splitlines()[0]
    assert "The folder billing fell from" in visible
    assert not re.search("orders|returns|search", visible)
    assert {(g["kind"], g["name"]): g["change"] for g in groups} == {
        ("folder", "billing"): "worse",
        **{("folder", name): "same" for name in noisy.FOLDERS[1:]},
        ("tag", "smoke"): "same",
    }
    billing, truth = groups[0], sum(noisy.RATES.values()) / len(noisy.RATES)
    assert billing["baseline_interval"][0] < billing["baseline_pass_rate"] < billing["baseline_interval"][1]
    assert billing["interval"][0] < 0.7 * truth < billing["interval"][1]


def test_checks_have_rates_of_their_own():
    checks = {entry["name"]: entry for entry in document(noisy.one_folder)["checks"]}
    assert (checks["final_contains"]["baseline_pass_rate"], checks["final_contains"]["pass_rate"]) == (1, 1)
    assert checks["tool_called"]["pass_rate"] < 0.85


@pytest.mark.parametrize("format", REPORT_FORMATS)
def test_an_outage_says_nothing_about_the_change(format):
    output = noisy.rendered(noisy.outage, format)
    assert "This says nothing about the change. Run it again when the provider is back." in output
    assert "529 Overloaded" in output
    assert not re.search('Improved|fixed|🟢|▲|: ?"better"', output)


@pytest.mark.parametrize("format", REPORT_FORMATS)
def test_an_accepted_drop_gives_its_reason_and_is_no_failure(format):
    output = noisy.rendered(noisy.accepted, format)
    assert "now skip the policy check" in output
    assert not re.search("🔻|▼|<failure|On purpose\\?", output)


@pytest.mark.parametrize("format", REPORT_FORMATS)
def test_drift_is_in_every_report_with_its_commits(format):
    verdict, _ = noisy.drift()
    output = noisy.rendered(noisy.drift, format)
    assert verdict.exit_code == 0
    assert re.search(r"drifted down from 8\d(\.\d)?% to 7\d(\.\d)?%", output)
    assert f"git log {verdict.drift.last_good[:7]}..{verdict.drift.first_bad[:7]}" in output


def test_json_has_drift_only_when_there_is_some():
    assert document(noisy.unchanged)["drift"] is None
    assert document(noisy.drift)["drift"]["before"] > document(noisy.drift)["drift"]["after"]


@pytest.mark.parametrize("format", ["text", "markdown"])
def test_the_first_line_tells_what_the_total_leaves_out(format):
    base = results(
        *(task(name, passed(), fingerprint=name) for name in ("kept", "edited", "gone-1", "gone-2")),
    )
    candidate = results(
        task("kept", passed(), fingerprint="kept"),
        task("edited", passed(), fingerprint="other"),
        task("added", failed()),
        *(task(f"more-{number}", passed()) for number in range(11)),
    )
    assert first_line(base, candidate, format).endswith(
        "pass rate held at 100%; 2 tasks removed or quarantined; 1 task edited: edited; "
        "1 new task failing: added; 11 tasks not compared"
    )
    assert "gone-1 and gone-2" in rendered(format, base, candidate)


@pytest.mark.parametrize(
    ("base", "candidate", "rules", "step"),
    [
        ([passed()], [errored("HTTP 502")], {}, "when the cause of the errors is gone"),
        ([passed()], [errored() | {"owner": "check"}], {}, "Fix the check"),
        ([errored()], [passed()], {}, "Record the baseline again: hango-eval run --record"),
        (None, [failed(reason="failed", exception="KeyError: 'x'")], {}, "hango-eval doctor"),
        ([passed()], [failed()], {}, "hango-eval accept t --reason …"),
        (None, [failed()], {"fail_under": 1}, "or lower --fail-under."),
        ([passed()], [passed(cost_micro_cents=10**7)], {"max_cost_increase": 5}, "raise --max-cost-increase"),
        ([passed()], [passed(cost_micro_cents=None)], {"max_cost_increase": 5}, "cost reported"),
    ],
)
def test_a_report_that_is_not_green_ends_in_a_next_step(base, candidate, rules, step):
    sides = base and results(task("t", *base)), results(task("t", *candidate))
    assert step in rendered("text", *sides, scenes.exact(**rules)).split("\n\n")[-1]


def test_a_critical_failure_cannot_be_accepted_and_an_ungated_one_is_no_failure():
    base = results(task("vital", passed(), critical=True), task("aside", passed(), gate=False))
    candidate = results(task("vital", failed(), critical=True), task("aside", failed(), gate=False))
    visible = Comment(rendered("markdown", base, candidate, scenes.exact(max_regression=100))).visible
    assert "vital went from 1/1 to 0/1 · critical" in visible
    assert "accept" not in visible
    cases = ElementTree.fromstring(rendered("junit", base, candidate)).iter("testcase")
    assert {case.get("name"): case[0].tag for case in cases} == {"vital": "failure", "aside": "skipped"}


def test_tasks_that_erred_and_tasks_that_never_ran_are_told_apart():
    candidate = results(task("down", errored()), task("waiting"), complete=False, stop_reason="stopped")
    output = rendered("text", None, candidate)
    assert "2 tasks: all not scored." in output
    assert "1 task never ran: waiting" in output


@pytest.mark.parametrize("format", REPORT_FORMATS)
def test_a_crash_is_in_every_report_even_when_the_rate_hides_it(format):
    crash = failed(reason="failed", exception="KeyError: order")
    base, candidate = (results(task("t", passed(), last)) for last in (failed(), crash))
    output = rendered(format, base, candidate)
    assert "KeyError: order" in (Comment(output).visible if format == "markdown" else output)


def test_one_attempt_improves_nothing():
    base = results(task("t", *[failed()] * 200), task("u", passed()))
    for attempts, change in ((1, "same"), (6, "better")):
        candidate = results(task("t", *[passed()] * attempts), task("u", passed()))
        assert json.loads(rendered("json", base, candidate))["tasks"][0]["change"] == change
        assert ("t is fixed" in first_line(base, candidate)) == (change == "better")


@pytest.mark.parametrize(
    ("before", "after", "told"),
    [
        (
            passed(),
            passed(cost_micro_cents=1_640_000),
            "passes, but differently: cost $0.0041 → $0.016 (+300%)",
        ),
        (passed(), passed(turns=12), "passes, but differently: turns 3 → 12 (+9)"),
        (failed(score=0.9), failed(score=0.1), "fails, and by more: score 0.90 → 0.10 (−0.80)"),
    ],
)
def test_a_large_move_is_told_once_it_is_established(before, after, told):
    for repeats in (1, 4):
        sides = (results(task("t", *[each] * repeats), task("u", passed())) for each in (before, after))
        assert (told in rendered("text", *sides)) == (repeats > 1)


@pytest.mark.parametrize("tasks", [1, 12, 120])
def test_noisy_costs_seldom_show_a_move(tasks):
    chance, alarms = random.Random(tasks), 0
    for _ in range(200):
        spreads = [chance.choice([0.05, 0.3, 0.8]) for _ in range(tasks)]
        suite = [[[chance.gauss(0, spread) for _ in range(size)] for size in (6, 3)] for spread in spreads]
        # As in a report, where four measures share the error rate.
        alarms += any(map(ShiftTest(suite, 4 * tasks, 0.1).is_significant, suite))
    assert alarms <= 10


def test_an_edit_to_the_agent_is_not_put_down_to_the_task_file():
    sides = (results(task("t", each, agent_fingerprint=each["status"])) for each in (passed(), failed()))
    assert "Its agent was edited: the target's code, a prompt file or" in rendered("text", *sides)


def test_ids_are_in_natural_order():
    listed = json.loads(rendered("json", None, results(*(task(f"t{n}", passed()) for n in (10, 9, 100)))))
    assert [entry["id"] for entry in listed["tasks"]] == ["t9", "t10", "t100"]


def test_history_prints_the_trend_and_the_tasks_that_cost_most(cli, tmp_path):
    recorded = noisy.drift()[0].comparison.base
    folder = tmp_path / "evals/results"
    assert "no recorded run" in cli("history").stderr
    folder.mkdir(parents=True)
    (folder / "main.json").write_text(recorded.model_dump_json())
    (folder / "report.json").write_text("{}")

    done = cli("history")

    assert (done.returncode, done.stdout) == (0, cli("history", "evals/results/main.json").stdout)
    assert "drifted down from" in done.stdout
    assert all(run.commit[:7] in done.stdout for run in recorded.history.runs)
    flakiest, dearest = (TASK_ID.findall(part) for part in done.stdout.split("Most expensive tasks"))
    assert len(flakiest) == len(dearest) == 10
    distances = {task.id: abs(pooled(task).rate - 0.5) for task in recorded.tasks}
    assert [distances[task_id] for task_id in flakiest] == sorted(distances.values())[:10]


def test_history_of_a_run_that_was_not_recorded(cli, tmp_path):
    output = cli("history", scenes.write(tmp_path, *scenes.clean())[0]).stdout
    assert "This file holds one run" in output
    assert "No task is flaky" in output
    assert re.search(r"Share\nread-and-summarise +\$0.0055 +17%\n", output)
