"""`rescore`: stored conversations, graded against edited checks."""

import pytest

from tests.support.builders import attempts_by_task, read_results, write_task


def test_rescore_grades_stored_conversations_with_no_request(cli, run, hango, tmp_path):
    fields = {"input": "Say {{nonce}}.", "script": {"calls": ["ls"]}}
    write_task(tmp_path, "greet", {"kind": "tool_called", "value": "cat"}, **fields)
    run("--repeat", 2, "--label", "old")
    write_task(tmp_path, "greet", {"kind": "final_contains", "value": "{{nonce}}"}, **fields)
    hango.requests.clear()

    assert cli("rescore", "old", "--label", "new", "--fail-under", 1).returncode == 0

    old, new = (attempts_by_task(tmp_path, label)["greet"] for label in ("old", "new"))
    assert [attempt["status"] for attempt in old + new] == ["failed", "failed", "passed", "passed"]
    assert [(a["run_id"], a["cost_micro_cents"]) for a in new] == [(a["run_id"], 5000) for a in old]
    assert hango.requests == []
    assert "contains" in cli("show", "new", "greet").stdout
    assert cli("rescore", "old", "--label", "old").returncode == 2


@pytest.mark.parametrize(
    "edit",
    [
        {"checks": [{"kind": "file_exists", "path": "/a"}]},
        {"checks": [{"kind": "python", "value": "look.py:no_file"}]},
        {"input": "Something else."},
    ],
)
def test_rescore_reports_what_was_not_captured(cli, run, tmp_path, edit):
    (tmp_path / "look.py").write_text("def no_file(attempt): return '/a' not in attempt.files")
    write_task(tmp_path, script={"files": {"/a": ""}})
    run()
    write_task(tmp_path, **edit)
    write_task(tmp_path, "unseen")

    done = cli("rescore", "local", "--label", "new")

    assert done.returncode == 3 and "not captured" in attempts_by_task(tmp_path, "new")["greet"][0]["reason"]
    assert read_results(tmp_path, "new")["unselected"] == ["unseen"] and "unseen" in done.stderr


def test_rescore_does_not_pass_a_never_check_on_text_that_was_redacted(cli, run, hango, tmp_path):
    write_task(
        tmp_path, "greet", {"kind": "final_not_contains", "value": "hg-test"}, script={"text": hango.key}
    )
    run()

    assert cli("rescore", "local", "--label", "new").returncode == 3
