"""A report's words fit its figures and its verdict."""

import json
import re
from fractions import Fraction

import pytest

from hango_eval.settings import Rules, Settings
from tests.report.rendering import Comment
from tests.report.scenes import failed, passed, rendered, results, task
from tests.support.builders import write_task
from tests.support.fake_hango import Answer

TESTED = Settings()


def attempts(passes, scored, **fields):
    return [passed(**fields)] * passes + [failed(**fields)] * (scored - passes)


def folders(failures):
    """Each folder has 20 tasks of five attempts, among which its failures are spread evenly."""
    tasks = [
        task(f"{folder}-{number}", *attempts(5 - len(range(number, count, 20)), 5), folder=folder)
        for folder, count in failures.items()
        for number in range(20)
    ]
    return results(*tasks)


def comment(base, candidate, **context):
    return Comment(rendered("markdown", base, candidate, TESTED, **context))


@pytest.mark.parametrize(
    ("drops", "where"),
    [
        ([15, 19, 18, 38, -3], "led by the folder d"),
        ([0, 30, 0, 0, 40], "led by the folder e and the folder b"),
        ([18, 20, 19, 21, 17], "about alike in every folder"),
    ],
)
def test_a_broad_decline_names_its_worst_folders_first(drops, where):
    base = folders(dict.fromkeys("abcde", 5))
    candidate = folders({folder: 5 + drop for folder, drop in zip("abcde", drops, strict=True)})
    shown = comment(base, candidate)
    worst = "abcde"[drops.index(max(drops))]
    assert shown.visible.strip().splitlines()[0].endswith(where)
    assert re.search(r"The folder (\w) fell", shown.visible)[1] == worst
    assert shown.open_rows[0][0] == f"🔻 folder {worst}"
    assert "no significant change" not in shown.text
    assert "100 tasks: the suite fell, though no single task" in rendered("html", base, candidate, TESTED)


@pytest.mark.parametrize(
    ("before", "after", "told"),
    [
        (attempts(3, 4, score=0.9), attempts(0, 3, score=0), "t went from 3/4 to 0/3: score"),
        (attempts(0, 2), attempts(2, 3, turns=30), "t went from 0/2 to 2/3: turns"),
    ],
)
def test_still_is_said_only_of_what_was_true_before(before, after, told):
    others = [task(f"other-{number}", *attempts(2, 4, score=0.5)) for number in range(30)]
    output = comment(results(task("t", *before), *others), results(task("t", *after), *others)).visible
    assert told in output
    assert "still" not in output


def test_a_row_counts_every_attempt_and_the_total_only_the_first():
    base = results(task("t", *attempts(12, 20)), task("u", *attempts(20, 20)))
    candidate = results(task("t", failed(), *attempts(4, 4), planned=1), task("u", passed(), planned=1))
    rates = {row[0].split()[0]: row[1] for row in comment(base, candidate).rows}
    assert rates["t"] == "60% → 80% (+20)"
    assert rates["Total"].startswith("80% → 50%")


def test_a_first_baseline_is_remarked_on_once_and_only_a_tested_change_in_duration_is_shown():
    base = results(*(task(f"t{number}", *attempts(6, 6)) for number in range(36)))
    durations = [42_000, *range(3200, 5300, 60)]
    candidate = results(
        *(task(f"t{n}", *attempts(3, 3, duration_ms=each)) for n, each in enumerate(durations))
    )
    shown = comment(base, candidate)
    assert shown.text.count("can be missed") == 1
    assert "shallow" not in shown.text
    assert [row[0] for row in shown.rows if len(row) == 7 and "→" in row[-1]] == ["Total", "t0"]


def test_the_answer_of_the_step_that_failed_is_quoted(run, cli, hango, tmp_path):
    check = {"kind": "final_contains", "value": "A17"}
    steps = [{"input": "Hi."}, {"input": "Which order?", "checks": [check]}, {"input": "Say hello."}]
    write_task(tmp_path, steps=steps)
    hango.agent = lambda turn: Answer(f"To “{turn.input}” I say hello")

    output = run("--report", "r.json").stdout

    assert "Answer at step 2: “To “Which order?” I say hello”" in output
    assert "Which order?" in json.loads((tmp_path / "r.json").read_bytes())["tasks"][0]["excerpt"]


def test_results_without_that_answer_do_not_pass_off_the_last_one_for_it():
    assert "Last answer: “I saved" in rendered("text", None, results(task("t", failed("step 2: no A17"))))


@pytest.mark.parametrize(
    ("before", "after", "told"),
    [("a, b", "a", None), ("b", "a, b", None), ("a, b", "a, c", "The model changed from b to c in 1 task")],
)
def test_a_model_has_changed_only_when_another_takes_its_place(before, after, told):
    output = rendered("text", *(results(task("t", passed(), model=model)) for model in (before, after)))
    assert re.findall("The model changed.*", output) == ([told] if told else [])


def test_a_replayed_task_with_a_slow_live_attempt_is_not_called_slower():
    recorded = {"replay": {"recording": "abc"}}
    base = results(task("t", passed(), passed(), **recorded))
    attempts = [passed(replayed=True, duration_ms=None), passed(duration_ms=50_000)]
    candidate = results(task("t", *attempts, cleared_by="abc", **recorded))
    output = rendered("text", base, candidate, Rules(confidence=Fraction("0.95")))
    assert re.search(r"(?m)^= +t .* \$0.0041 +50.0s$", output), output


@pytest.mark.parametrize("format", ["text", "markdown", "html"])
def test_a_run_that_called_a_model_at_import_is_not_free(format):
    recorded = {"replay": {"recording": "abc"}}
    base = results(task("t", passed(), **recorded))
    candidate = results(task("t", passed(replayed=True), cleared_by="abc", **recorded))
    assert "Cost: nothing" in rendered(format, base, candidate)
    candidate["other_calls"] = {"count": 2, "tokens": 900, "cost_micro_cents": 1_000_000}
    output = rendered(format, base, candidate)
    assert re.search(r"2 model calls outside attempts · 900 agent tokens · \\?\$0.010", output)
    assert not re.search("Cost: nothing|no change reaches|no model call", output)


def test_a_green_heading_names_what_the_last_run_failed_on_but_not_what_was_edited():
    base, candidate = (
        results(task("t", passed()), task("u", passed(), fingerprint=version)) for version in ("old", "new")
    )
    heading = comment(base, candidate, blamed_before=("t", "u")).visible.strip().splitlines()[0]
    assert heading.endswith("task t is fixed since the last run")


def test_a_green_report_tells_of_uncalled_tools_and_of_calls_that_no_stub_fitted():
    base = results(task("t", passed(offered_tools={"refund": "1"})))
    attempt = passed(offered_tools={"refund": "2", "cancel": "1"}, unmatched_stubs=["write_file"])
    assert rendered("text", base, results(task("t", attempt))).splitlines()[1:3] == [
        "This change adds cancel and edits refund, which no task calls. "
        "Add a task: hango-eval add 'A request that needs cancel'",
        "A call of write_file fitted no stub, or the model was not offered that tool, "
        "so it got an error, in t.",
    ]
