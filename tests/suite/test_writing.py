"""`add` and `schema`."""

import json

import jsonschema

from tests.suite.bad_tasks import BAD
from tests.support.builders import task, write_json, write_task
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


def test_add_writes_no_empty_agent_beside_a_target(cli, tmp_path):
    cli("init", "--target", "http://127.0.0.1:1/chat")

    assert added(tmp_path, cli("add", "Hi")).keys() == {"id", "target", "input", "checks"}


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
