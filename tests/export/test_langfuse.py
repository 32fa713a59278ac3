from datetime import UTC, datetime, timedelta

import pytest

from tests.export.files import check, on_version_3, on_version_4, trace, write_run
from tests.support.builders import attempt
from tests.support.http_server import DROP, Response


def test_each_check_and_the_task_are_scored_on_the_agents_trace(tmp_path, push, langfuse):
    checks = [check("tool_called", 1.0, name="tool_called:ls"), check("python", 0.5), check("python", None)]
    push(
        write_run(tmp_path / "main.json", {"plan": [attempt("failed", score=0.75, checks=checks)]}), langfuse
    )

    assert langfuse.scores_on(trace(1)) == [("python", 0.5), ("task_score", 0.75), ("tool_called:ls", 1.0)]
    assert {score["comment"] for score in langfuse.scores.values()} >= {"python was checked", "failed"}
    assert list(langfuse.datasets) == ["hango-eval"]
    assert langfuse.readable == [("main", "hango-eval:plan", trace(1))]
    assert langfuse.items["hango-eval:plan"]["input"] == {"task": "plan"}


@on_version_3
def test_checks_without_names_get_distinct_ones(tmp_path, push, langfuse):
    checks = [check("a", None), check("a", 1.0), check("a_2", 0.0), check("task_score", 0.25)]
    push(write_run(tmp_path / "main.json", {"plan": [attempt(checks=checks)]}), langfuse)
    expected = [("a_2", 1.0), ("a_2_2", 0.0), ("task_score", 1.0), ("task_score_2", 0.25)]
    assert langfuse.scores_on(trace(1)) == expected


def test_every_repeat_can_be_read_back_and_the_link_shows_them_all(tmp_path, push, langfuse):
    done = push(write_run(tmp_path / "main.json", {"plan": "PFP"}), langfuse)

    runs = ["main", "main (repeat 2)", "main (repeat 3)"]
    assert langfuse.readable == [(run, "hango-eval:plan", trace(n)) for n, run in enumerate(runs, 1)]
    assert list(langfuse.items) == ["hango-eval:plan"]
    first, second, third = (run_id for run_id, *_ in sorted(langfuse.links, key=lambda link: link[1]))
    page = f"experiments/results?baseline={first}&c={second}&c={third}"
    if langfuse.legacy_writes:
        page = f"datasets/dataset-1/compare?runs={first}&runs={second}&runs={third}"
    assert done.stdout == f"Langfuse dataset run: {langfuse.url}/project/project-1/{page}\n"


def test_an_error_is_linked_but_not_scored(tmp_path, push, langfuse):
    push(write_run(tmp_path / "main.json", {"plan": [attempt("error", checks=[check("a", 1.0)])]}), langfuse)
    assert len(langfuse.readable) == 1
    assert not langfuse.scores


def test_an_attempt_with_no_trace_gets_one(tmp_path, push, langfuse):
    attempts = [attempt(trace_id=None, final_text="Hello."), attempt("failed", trace_id="0" * 32)]
    push(write_run(tmp_path / "main.json", {"chat": attempts}), langfuse)

    first, second = (trace_id for *_, trace_id in langfuse.readable)
    assert langfuse.scores_on(first) == [("final_contains", 1.0), ("task_score", 1.0)]
    assert langfuse.scores_on(second) == [("final_contains", 0.0), ("task_score", 0.0)]
    if langfuse.legacy_writes:
        assert langfuse.traces[first]["output"] == "Hello."
    else:
        [span] = [span for span in langfuse.spans.values() if span["traceId"] == first]
        assert span["observation.output"] == "Hello."
        assert "parentSpanId" not in span


@on_version_4
def test_the_span_is_no_second_root_and_carries_the_scores(tmp_path, push, langfuse):
    push(write_run(tmp_path / "main.json", {"plan": "P"}), langfuse)
    [span] = langfuse.spans.values()
    assert span["parentSpanId"] not in ("", span["spanId"])
    assert {score["observationId"] for score in langfuse.scores.values()} == {span["spanId"]}
    assert not langfuse.posts("/dataset-run-items")


def test_pushing_twice_duplicates_nothing(tmp_path, push, langfuse):
    path = write_run(tmp_path / "a.json", {"plan": "PF", "chat": [attempt(trace_id=None)]}, label="pr/7 é?#")
    first, second = push(path, langfuse), push(path, langfuse)
    assert (len(langfuse.scores), len(langfuse.links), len(langfuse.posts("/dataset-items"))) == (6, 3, 2)
    assert first.stdout == second.stdout


@on_version_4
def test_a_file_with_no_date_keeps_the_date_of_its_first_push(tmp_path, push, langfuse):
    path = write_run(tmp_path / "main.json", {"plan": "P"}, created_at=None)
    push(path, langfuse)
    # Langfuse hides a score that is over an hour older than its trace.
    [dated] = {score["timestamp"] for score in langfuse.scores.values()}
    assert timedelta(0) <= datetime.now(UTC) - dated < timedelta(minutes=65)

    [key] = metadata = langfuse.datasets["hango-eval"]["metadata"]
    metadata[key] = "2026-01-01T00:00:00+00:00"
    langfuse.scores.clear()
    push(path, langfuse)
    assert {score["timestamp"] for score in langfuse.scores.values()} == {datetime(2026, 1, 1, tzinfo=UTC)}


@on_version_3
@pytest.mark.parametrize("fault", [DROP, Response(502)])
@pytest.mark.parametrize("stored", [True, False])
def test_a_lost_reply_leaves_one_run_item(tmp_path, push, langfuse, fault, stored):
    langfuse.fail("/dataset-run-items", fault, times=1, after_serving=stored)
    push(write_run(tmp_path / "main.json", {"plan": "P"}), langfuse)
    assert len(langfuse.run_items) == 1


@on_version_4
def test_two_runs_under_one_label_stay_apart(tmp_path, push, langfuse):
    push(write_run(tmp_path / "main.json", {"plan": "P"}), langfuse)
    push(write_run(tmp_path / "main.json", {"plan": "F"}, first_trace=2, created_at="2026-03-02"), langfuse)
    assert [trace_id for *_, trace_id in langfuse.readable] == [trace(1), trace(2)]


@on_version_4
def test_the_version_can_be_given_for_a_server_in_legacy_write_mode(tmp_path, push, langfuse):
    langfuse.legacy_writes = True
    push(write_run(tmp_path / "main.json", {"plan": "P"}), langfuse, env={"HANGO_EVAL_LANGFUSE_VERSION": "3"})
    assert len(langfuse.readable) == 1


@on_version_4
def test_a_server_that_names_no_version_is_not_guessed_at(tmp_path, push, langfuse):
    langfuse.version = None
    done = push(write_run(tmp_path / "main.json", {"plan": "P"}), langfuse, expect=3)
    assert "set HANGO_EVAL_LANGFUSE_VERSION" in done.stderr


@on_version_3
def test_item_ids_fit_and_stay_distinct_across_datasets(tmp_path, push, langfuse):
    path = write_run(tmp_path / "main.json", dict.fromkeys(["a/b", "a b", "é" * 300, "x" * 120], "P"))
    push(path, langfuse)
    push(path, langfuse, env={"HANGO_EVAL_LANGFUSE_DATASET": "y" * 120})
    assert len(langfuse.items) == 8


def test_partial_rejections_are_counted(tmp_path, push, langfuse):
    langfuse.rejects = lambda score: score["value"] == 0
    done = push(write_run(tmp_path / "main.json", {"plan": "PFF"}), langfuse, expect=3)
    assert "no such config" in done.stderr
    assert "Not delivered: 4 of 6 scores." in done.stderr
    assert (len(langfuse.scores), len(langfuse.readable)) == (2, 3)


def test_the_scores_of_2000_attempts_take_tens_of_requests(tmp_path, push, langfuse):
    push(write_run(tmp_path / "main.json", {f"task-{n}": "P" * 100 for n in range(20)}), langfuse)
    assert (len(langfuse.scores), len(langfuse.readable)) == (4000, 2000)
    assert len(langfuse.posts("/ingestion", "/scores")) == 8
    if not langfuse.legacy_writes:
        assert len(langfuse.requests) < 40


@on_version_4
def test_known_items_are_found_on_every_page(tmp_path, push, langfuse):
    path = write_run(tmp_path / "main.json", {f"task-{n}": "E" for n in range(130)})
    push(path, langfuse)
    push(path, langfuse)
    assert len(langfuse.posts("/dataset-items")) == 130
