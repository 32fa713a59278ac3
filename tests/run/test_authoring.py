"""`add`, `schema` and `rescore`."""

import json

import jsonschema
import pytest

from tests.run.test_task_files import BAD
from tests.support.builders import attempts_by_task, read_results, task, write_json, write_task
from tests.support.docs import ROOT


def added(tmp_path, done):
    return json.loads((tmp_path / done.stdout.strip()).read_text())


def test_add_makes_an_id_from_the_input_and_borrows_the_agent(cli, tmp_path):
    write_task(tmp_path, "greet", agent={"model": "ours"})

    first, second = (
        added(tmp_path, cli("add", "Đổi màu gì?", "--rubric", "Names a colour.")) for _ in range(2)
    )

    assert (first["id"], second["id"]) == ("doi-mau-gi", "doi-mau-gi-2")
    assert (first["input"], first["agent"]) == ("Đổi màu gì?", {"model": "ours"})
    assert {"kind": "judge", "value": "Names a colour."} in first["checks"]
    assert cli("list").returncode == 0


def test_add_leaves_the_agent_to_the_defaults_and_refuses_a_blank_input(cli, tmp_path):
    write_json(tmp_path / "evals/tasks/_defaults.json", {"agent": {"model": "shared"}})

    assert "agent" not in added(tmp_path, cli("add", "你好"))
    assert [cli("add", *arguments).returncode for arguments in ([" "], [])] == [2, 2]


def test_add_drafts_a_task_from_a_real_run(cli, run, hango, tmp_path):
    steps = [{"input": "First."}, {"input": f"Use {hango.key} now."}, {"input": "Later."}]
    write_task(tmp_path, "greet", steps=steps, script={"calls": ["ls", {"name": "rm", "is_error": True}]})
    run()

    draft = added(tmp_path, cli("add", "--from-run", list(hango.runs)[1], env=hango.env))

    assert draft["steps"] == [{"input": "First."}, {"input": "Use [redacted] now."}]
    assert [check["value"] for check in draft["checks"]] == ["succeeded", "ls"]
    assert run("--only", draft["id"], "--fail-under", 1).returncode == 0
    assert cli("add", "--from-run", "gone", env=hango.env).returncode == 3


def test_the_schema_accepts_the_suite_and_refuses_typos(cli):
    validator = jsonschema.Draft202012Validator(json.loads(cli("schema").stdout))

    validator.check_schema(validator.schema)
    for path in (ROOT / "evals/tasks").glob("*.json"):
        validator.validate(json.loads(path.read_text()))
    for limit in (6, "6"):
        validator.validate(task("a", {"kind": "max_turns", "value": limit}) | {"$schema": "x"})
    for name in ("key", "check-key", "kind", "no-id", "no-input", "both", "state"):
        assert not validator.is_valid(BAD[name][0]), name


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
