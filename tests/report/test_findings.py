"""What the reports say about why a task failed."""

import shlex
from fractions import Fraction
from pathlib import Path

import pytest

from hango_eval.report.terminal import annotations
from hango_eval.settings import Rules, Settings
from tests.report import scenes
from tests.report.rendering import Comment
from tests.report.scenes import errored, failed, judged, passed, rendered, results, task


def text_for(before, after, **context):
    return rendered("text", results(task("t", *before)), results(task("t", *after)), **context)


def test_the_verdict_comes_first_and_the_cause_next():
    first, _luck, _, *cause = rendered("text", *scenes.one_regression()).splitlines()[:9]
    assert first.startswith("FAIL: pass rate fell from 100% to 90%")
    assert cause == [
        "plan-with-todos went from 3/3 to 0/3",
        "  - tool_called failed in 3 of 3 attempts: write_todos was never called",
        "  - Tools on main: [write_todos] → write_file",
        "  - Tools here: [write_file]",
        "  - Answer: “I saved the notes. All done.”",
        "  - Trace: https://traces.example.com/trace-1",
    ]
    assert rendered("text", *scenes.one_regression()).splitlines()[-3:] == [
        "Get the baseline: hango-eval fetch",
        "Rerun: hango-eval run --only plan-with-todos --baseline evals/results/main.json --confidence off "
        "--repeat 3",
        "On purpose? hango-eval accept plan-with-todos --reason …",
    ]


@pytest.mark.parametrize("format", ["text", "markdown", "json", "html", "junit"])
def test_three_reasons_are_all_kept(format):
    reasons = ["too curt", "wrong city", "made up a price"]
    candidate = results(task("t", *(failed(reason, "judge") for reason in reasons)))
    output = rendered(format, results(task("t", passed())), candidate)
    assert all(reason in output for reason in reasons)


@pytest.mark.parametrize("format", ["text", "markdown"])
def test_one_broken_task_among_fifty_is_named_first(format):
    ids = [f"task-{number:02d}" for number in range(50)]
    after = [task(task_id, *[passed()] * 5) for task_id in ids]
    after[37] = task(ids[37], *[failed("broken")] * 5)
    for number in (1, 2, 3):
        after[number]["attempts"][:2] = [failed("shaky")] * 2
    output = rendered(format, results(*(task(task_id, *[passed()] * 5) for task_id in ids)), results(*after))
    assert output[output.index("task-") :].startswith("task-37")


def test_two_checks_of_one_kind_count_an_attempt_once():
    checks = [{"kind": "final_contains", "score": 0.0, "reason": f"lacks {word}"} for word in "ab"]
    output = text_for([passed()], [failed(checks=checks)])
    assert "final_contains failed in 1 of 1 attempt:\n    - lacks a\n    - lacks b\n" in output


def test_tasks_that_broke_alike_are_grouped_and_others_are_not():
    after = [
        task("a", failed("cost 900 is over 500", "max_cost_micro_cents")),
        task("b", failed("cost 1,200 is over 700", "max_cost_micro_cents")),
        task("c", failed("lacks '17'")),
        task("d", failed("lacks '42'")),
        task("e", failed("lacks x", reason="timeout")),
        task("f", failed("lacks y", reason="timeout")),
    ]
    output = rendered("text", results(*(task(entry["id"], passed()) for entry in after)), results(*after))
    assert "2 tasks failed in the same way: a (1/1 → 0/1), b (1/1 → 0/1)" in output
    assert "2 tasks failed in the same way: e (1/1 → 0/1), f (1/1 → 0/1)\n  - Run outcome in 2 of 2" in output
    assert "c went from 1/1 to 0/1" in output
    assert "--only a,b,c,d,e,f " in output


@pytest.mark.parametrize(
    ("old", "new", "shown_old", "shown_new"),
    [
        ("a b c", "a x c", "a → [b] → c", "a → [x] → c"),
        ("a b", "a", "a → [b]", "a → (stops)"),
        ("a", "", "[a]", "none"),
        ("a a b", "a a a b", "[a ×2] → b", "[a ×3] → b"),
        (
            "a b c d e f g h i j k l m n",
            "a b c d e f g x",
            "(4 earlier) → e → f → g → [h] → i → j → k → l → (2 more)",
            "a → b → c → d → e → f → g → [x]",
        ),
    ],
)
def test_paths_are_marked_where_they_part(old, new, shown_old, shown_new):
    output = text_for([passed(tools=old.split())], [failed(tools=new.split())])
    assert f"Tools on main: {shown_old}\n  - Tools here: {shown_new}\n" in output


def test_the_path_and_answer_are_those_of_the_usual_failure():
    after = [failed(tools=["odd"], final_text="rare"), *[failed(tools=["x"], final_text="usual")] * 2]
    output = text_for([passed(), failed(tools=["y"]), passed()], [*after, *[passed()] * 3])
    assert "Tools on main: [write_todos] → write_file\n  - Tools here: [x]\n  - Answer: “usual”" in output


def test_a_changed_model_is_named():
    output = rendered("text", results(task("t", passed())), results(task("t", failed(), model="other")))
    assert "The model changed from claude-haiku-4-5 to other" in output


def test_the_rerun_command_survives_a_shell():
    task_id = "it's $(odd) one"
    output = rendered(
        "text", None, results(task(task_id, failed())), settings=Settings(tasks=Path("my evals"))
    )
    command = output.split("Rerun: ")[1].splitlines()[0]
    assert shlex.split(command)[2:] == ["--only", task_id, "--fail-under", "1", "--tasks", "my evals"]


@pytest.mark.parametrize(
    ("template", "trace_id", "links"),
    [
        (
            "https://t.example/{trace_id}?r={run_id}",
            "a/b) c#{run_id}",
            ["https://t.example/a%2Fb%29%20c%23%7Brun_id%7D?r=run-1"],
        ),
        ("https://t.example/{trace_id}", None, []),
        ("javascript:alert({trace_id})", "1", []),
        ("{trace_id}", "https://elsewhere.example", []),
        ("https://user:password@t.example/{trace_id}", "1", []),
    ],
)
def test_trace_links_are_web_addresses_with_quoted_ids(template, trace_id, links):
    candidate = results(task("t", failed(trace_id=trace_id)))
    assert Comment(rendered("markdown", None, candidate, trace_url=template)).links == links


@pytest.mark.parametrize("format", ["text", "markdown", "html", "junit"])
def test_errors_are_shown_with_their_reasons(format):
    candidate = results(task("t", passed(), errored("HTTP 502"), errored("HTTP 502"), errored("stream cut")))
    output = rendered(format, results(task("t", passed())), candidate)
    assert all(part in output for part in ("INCONCLUSIVE", "1 of 4 scored", "HTTP 502 (×2)", "stream cut"))


@pytest.mark.parametrize("format", ["text", "markdown", "json", "html", "junit"])
def test_a_task_made_private_hides_what_the_baseline_still_holds(format):
    base = results(task("t", passed(final_text="patient record"), failed("names the patient")))
    candidate = results(task("t", failed("names the patient", final_text="patient record"), private=True))
    output = rendered(format, base, candidate)
    assert "patient" not in output
    assert "private" in output


def test_an_old_failure_is_explained_only_when_it_breaks_the_floor():
    same = results(task("old", failed()), task("fine", passed()))
    assert "never called" not in Comment(rendered("markdown", same, same)).visible
    assert (
        "never called"
        in Comment(rendered("markdown", same, same, scenes.exact(fail_under=Fraction(9, 10)))).visible
    )
    assert "never called" in next(
        line for line in rendered("text", same, same).splitlines() if " old " in line
    )


def test_a_drop_that_confidence_cleared_stays_out_of_the_way():
    base = results(task("t", *[passed()] * 34, *[failed()] * 6))
    candidate = results(task("t", *[passed()] * 33, *[failed()] * 7))
    rules = Rules(confidence=Fraction(95, 100))
    comment = Comment(rendered("markdown", base, candidate, rules))
    assert "PASS" in comment.visible
    assert "never called" not in comment.text
    assert annotations(*judged(base, candidate, rules)) == []


def test_annotations_name_the_files_of_the_worst_tasks():
    [note] = annotations(*judged(*scenes.one_regression()))
    assert (note.file, note.title) == (
        "evals/tasks/plan-with-todos.json",
        "plan-with-todos went from 3/3 to 0/3",
    )
    assert note.message.startswith("- tool_called failed in 3 of 3 attempts: write_todos was never called\n")
    assert len(annotations(*judged(*scenes.large(60, 2)))) == 10
