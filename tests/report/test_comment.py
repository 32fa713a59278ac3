"""The Markdown: what shows, what folds, and that it always fits."""

import random
from fractions import Fraction

import pytest

from hango_eval import report
from hango_eval.gate.comparison import Baseline
from hango_eval.records.results import Results
from hango_eval.report.markdown import render_error
from hango_eval.report.prose import Context
from hango_eval.settings import Rules
from tests.report import scenes
from tests.report.rendering import Comment
from tests.report.scenes import failed, judged, passed, rendered, results, task


def test_a_clean_pull_request_gets_a_short_comment():
    comment = Comment(rendered("markdown", *scenes.clean()))
    assert comment.visible.startswith("✅ Agent evals: pass rate held at 100%")
    assert [row[0] for row in comment.open_rows] == ["Total"]
    assert "10 tasks with no significant change" in comment.visible
    assert len(comment.visible) < 500
    assert len(comment.rows) == 11


def test_a_row_gives_each_figure_with_its_change():
    assert Comment(rendered("markdown", *scenes.one_regression())).open_rows[0] == [
        "🔻 plan-with-todos",
        "100% → 0% (−100)",
        "1.00 → 0.50 (−0.50)",
        "3 → 2 (−1)",
        "2.1k → 1.2k (−43%)",
        "$0.0041 → $0.0022 (−46%)",
        "4.2s → 2.9s (−31%)",
    ]


@pytest.mark.parametrize(
    ("before", "after", "cell"),
    [
        (0, 0, "$0.00 → $0.00"),
        (0, 1, "$0.00 → $0.00000001 (+$0.00000001)"),
        (1, 0, "$0.00000001 → $0.00 (−100%)"),
        (None, 1, "– → $0.00000001"),
        (None, None, "–"),
    ],
)
def test_a_cost_of_zero_or_unknown(before, after, cell):
    sides = (results(task("t", passed(cost_micro_cents=cost))) for cost in (before, after))
    assert Comment(rendered("markdown", *sides)).rows[0][5] == cell


def test_one_failure_in_thousands_does_not_read_as_perfect():
    candidate = results(task("t", *[passed()] * 2499, failed()))
    row = Comment(rendered("markdown", results(task("t", passed())), candidate)).rows[0]
    assert row[1] == "100% → 99.96% (−0.04)"


def test_tasks_are_marked():
    base = results(
        *(
            task(task_id, *[passed()] * 20, fingerprint="1")
            for task_id in ("changed", "gone", "left", "quiet")
        ),
        task("shaky", *[passed()] * 15, *[failed()] * 5),
        task("thin", passed()),
    )
    candidate = results(
        *(task(task_id, passed()) for task_id in ("added", "shaky", "thin")),
        task("changed", passed(), fingerprint="2"),
        task("quiet", passed(), private=True),
        unselected=["left"],
    )
    comment = Comment(rendered("markdown", base, candidate, Rules(confidence=Fraction(95, 100))))
    assert {row[0].removeprefix("🟢 ") for row in comment.rows} == {
        "added new",
        "changed edited",
        "gone removed",
        "left unselected",
        "quiet private",
        "shaky flaky: 75% (53–89%)",
        "thin",
        "Total of 4 compared",
    }


def test_improvements_and_large_moves_get_a_line():
    base, candidate = scenes.broad()
    assert "fixed" not in rendered("markdown", base, candidate)
    base["tasks"][0]["attempts"] = [failed()] * 20
    candidate["tasks"][0]["attempts"] *= 3
    visible = Comment(rendered("markdown", base, candidate)).visible
    assert "task delegate-to-subagent is fixed, from 0/20 to 9/9" in visible.splitlines()[0]
    assert "tool-call still passes, but differently: cost $0.0027 → $0.0099 (+261%); tools were" in visible


def test_reordered_tools_and_small_moves_are_not_news():
    candidate = results(
        task("t", passed(tools=["write_file", "write_todos"], turns=4, cost_micro_cents=500_000))
    )
    assert "differently" not in rendered("markdown", results(task("t", passed())), candidate)


def test_the_comment_names_its_baseline_and_what_was_spent():
    base, candidate = scenes.broad()
    baseline = Baseline(
        Results.model_validate(base), "main", ("Run 7 was passed over.",), "https://ci.example/6"
    )
    context = {"baseline": baseline, "notes": ("The judge differs.",), "trace_url": None}
    comment = Comment(
        rendered("markdown", base, candidate, links=(("Run", "https://ci.example/8"),), **context)
    )
    assert "Run 7 was passed over." in comment.visible
    assert "The judge differs." in comment.visible
    assert (
        "pr-42 at a41c7d2 against main at 16199e8 · 33 attempts · 57.0k agent tokens · at least $0.13"
        " · 1.3k judge tokens"
    ) in comment.visible
    assert comment.links == ["https://ci.example/8", "https://ci.example/6"]


def test_with_no_baseline_the_failures_come_first():
    comment = Comment(rendered("markdown", *scenes.no_baseline()))
    assert "3 tasks failed in the same way" in comment.visible.splitlines()[1]
    assert comment.open_rows[0][:2] == ["❌ read-and-summarise", "0% (0/3)"]
    assert "5 passing tasks" in comment.visible


def test_two_thousand_failures_fit_with_the_verdict_and_the_count():
    ids = [f"việc-{number:04d}" for number in range(2000)]
    base = results(*(task(task_id, passed()) for task_id in ids))
    candidate = results(*(task(task_id, failed(f"thiếu {task_id} " * 50)) for task_id in ids))
    markdown = rendered("markdown", base, candidate)
    comment = Comment(markdown)
    assert 50_000 < len(markdown.encode()) <= 65_000
    assert all(part in comment.visible for part in ("❌", "2,000 tasks: all lower", "Shortened to fit"))
    assert "1,950 more tasks failed in other ways" in comment.visible
    assert comment.open_rows[0][0] == "▽ việc-0000"


def test_any_limit_is_kept_and_the_worst_survives():
    verdict, context = judged(*scenes.broad())
    whole = report.render(verdict, context, "markdown")
    assert "Shortened" not in whole
    for limit in [*range(40), *random.Random(1).sample(range(40, len(whole.encode())), 120)]:
        markdown = report.render(verdict, context, "markdown", limit=limit)
        assert len(markdown.encode()) <= limit
        comment = Comment(markdown)
        assert limit < 20 or "❌" in comment.visible
        if limit >= 1000:
            assert "5 lower" in comment.visible
            assert "Shortened to fit" in comment.visible
            assert comment.open_rows[0][0] == "▽ read-and-summarise"


def test_an_error_comment_keeps_lines_and_fits():
    context = Context(links=(("Run", "https://ci.example/8"),))
    comment = Comment(render_error("Add this:\n\npermissions:\n  actions: read", context))
    assert "INCONCLUSIVE" in comment.text
    assert "permissions:\n  actions: read" in comment.text
    assert comment.links == ["https://ci.example/8"]
    for separator in " \n":
        markdown = render_error(f"tệp_{separator}" * 100_000, context)
        assert "tệp_" in markdown
        assert len(markdown.encode()) <= 65_000


def test_a_task_with_very_many_reasons_is_still_explained():
    def checks(attempt):
        return [{"kind": f"judge-{n}", "score": 0.0, "reason": f"{attempt} " + "語" * 500} for n in range(25)]

    candidate = results(task("t", *(failed(checks=checks(attempt)) for attempt in range(45))))
    visible = Comment(rendered("markdown", results(task("t", passed())), candidate)).visible
    assert "judge-0 failed in 45 of 45 attempts" in visible
    assert "hango-eval run --only t" in visible


def test_a_long_reason_for_stopping_keeps_its_remedy():
    reason = "the server refused. " * 30 + "Use the service's label."
    assert "Use the service's label." in rendered(
        "markdown", None, results(complete=False, stop_reason=reason)
    )
