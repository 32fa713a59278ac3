"""Task files: bad ones are refused before any request, and untidy ones read as clean ones."""

import json
import unicodedata

import pytest

from tests.suite.bad_tasks import BAD
from tests.support.builders import read_results, task, write_json, write_task
from tests.support.process import cap_memory

CLEAN = json.dumps(task("chào", input="Say hello, Hà Nội."), indent=2, ensure_ascii=False)


def test_every_fault_is_reported_together_with_its_file_and_costs_no_request(run, hango, tmp_path):
    write_task(tmp_path, "twin")
    write_task(tmp_path, "twin", folder="other")
    for name, (content, _) in BAD.items():
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / f"evals/tasks/{name}.json").write_bytes(
            text if isinstance(text, bytes) else text.encode()
        )

    done = run(preexec_fn=cap_memory)

    assert done.returncode == 2
    assert hango.requests == [] and not (tmp_path / "evals/results").exists()
    lines = done.stderr.splitlines()
    assert all(line.removeprefix("error: ").startswith("evals/tasks/") for line in lines)
    for name, (_, cause) in BAD.items():
        assert any(f"evals/tasks/{name}.json: " in line and cause in line for line in lines), name
    assert any("tasks/twin.json" in line and "tasks/other/twin.json" in line for line in lines)


def test_other_text_in_braces_stays_literal(run, tmp_path):
    text = "{{name}} {{ user.id }} {{speed}} {{feed.url}} {{once}} {{notice}}"
    write_task(tmp_path, "a", {"kind": "final_contains", "value": text}, input=text, target="echo.py:echo")
    (tmp_path / "evals/tasks/echo.py").write_text("def echo(text):\n    return text\n")

    assert run().returncode == 0
    assert read_results(tmp_path)["tasks"][0]["attempts"][0]["final_text"] == text


def test_a_blank_seed_is_an_error_and_not_a_check_that_cannot_fail(run, tmp_path):
    write_task(tmp_path, "a", {"kind": "final_contains", "value": "{{seed.x}}"}, setup="blank.py:seed")
    (tmp_path / "evals/tasks/blank.py").write_text("def seed(case):\n    return {'x': ''}\n")

    assert run().returncode == 3
    assert "blank text" in read_results(tmp_path)["tasks"][0]["attempts"][0]["reason"]


def test_a_label_and_a_path_in_each_others_place_get_a_hint(run, cli, tmp_path):
    write_task(tmp_path, "hello")
    run("--label", "base")

    for done, hint in [
        (run("--baseline", "base"), "such as evals/results/base.json"),
        (cli("compare", "base", "base"), "such as evals/results/base.json"),
        (cli("show", "hello"), "show LABEL TASK"),
        (run("--tasks", "evals/tasks/hello.json"), "--tasks evals/tasks --only ID"),
    ]:
        assert done.returncode == 2 and hint in done.stderr, done.stderr


def test_a_format_version_in_quotes_is_refused(run, cli, tmp_path):
    write_task(tmp_path)
    run()
    write_json(tmp_path / "new.json", read_results(tmp_path) | {"format_version": "2"})

    done = cli("compare", "new.json", "new.json")

    assert done.returncode == 2 and "new.json: format_version should be a whole number" in done.stderr


def test_a_folder_with_no_tasks_is_refused(run, tmp_path):
    assert "no such folder" in run().stderr
    write_json(tmp_path / "evals/tasks/_draft.json", task())

    done = run()

    assert done.returncode == 2 and "evals/tasks: no tasks" in done.stderr


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.json", CLEAN.encode("utf-8-sig")),
        ("a.json", CLEAN.replace("\n", "\r\n").encode("utf-16")),
        ("a.JSON", CLEAN.encode()),
        ("a.json", unicodedata.normalize("NFD", CLEAN).encode()),
    ],
    ids=["bom", "powershell", "upper-case", "decomposed"],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(run, tmp_path, name, data):
    for folder, file, content in (("clean", "a.json", CLEAN.encode()), ("saved", name, data)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / file).write_bytes(content)
        (tmp_path / folder / "._a.json").write_bytes(b"\x00\x05\x16\x07")
        assert run("--tasks", folder, "--label", folder, "--only", "chào").returncode == 0

    [clean], [saved] = (read_results(tmp_path, label)["tasks"] for label in ("clean", "saved"))
    assert (saved["id"], saved["fingerprint"]) == (clean["id"], clean["fingerprint"])
    assert saved["attempts"][0]["status"] == "passed"


def test_defaults_supply_the_agent_and_checks_to_the_folders_below(run, hango, tmp_path):
    defaults = {
        "agent": {"model": "m", "system_prompt": "top"},
        "checks": [{"kind": "max_turns", "value": 3}],
    }
    write_json(tmp_path / "evals/tasks/_defaults.json", defaults)
    write_json(tmp_path / "evals/tasks/sub/_defaults.json", {"agent": {"system_prompt": "sub"}})
    write_json(tmp_path / "evals/tasks/a.json", {"id": "a", "input": "x", "$schema": "./schema.json"})
    write_task(tmp_path, "b", folder="sub", agent={"model": "own"})

    run()

    agents = {agent.pop("slug")[:-9]: agent for agent in hango.agents.values()}
    assert agents["eval-a"] == {"model": "m", "system_prompt": "top"}
    assert agents["eval-b"] == {"model": "own", "system_prompt": "sub"}
    kinds = [[check["kind"] for check in t["attempts"][0]["checks"]] for t in read_results(tmp_path)["tasks"]]
    assert kinds == [["max_turns"], ["final_contains", "max_turns"]]


def test_a_fault_in_the_defaults_names_that_file(cli, tmp_path):
    write_json(tmp_path / "evals/tasks/_defaults.json", {"agnet": {}})
    write_task(tmp_path)

    assert "_defaults.json: unknown key 'agnet'. Did you mean 'agent'?" in cli("list").stderr


@pytest.mark.parametrize(
    ("arguments", "ids"),
    [
        ([], ["login", "refund-late", "refund-now"]),
        (["billing"], ["refund-late", "refund-now"]),
        (["LATE", "log"], ["login", "refund-late"]),
        (["smoke"], ["login"]),
        (["--only", "login, refund-now"], ["login", "refund-now"]),
        (["billing", "--only", "login,refund-now"], ["refund-now"]),
    ],
)
def test_selection(cli, tmp_path, arguments, ids):
    write_task(tmp_path, "refund-now", folder="billing")
    write_task(tmp_path, "refund-late", folder="billing")
    write_task(tmp_path, "login", tags=["smoke"])

    assert [line.split()[0] for line in cli("list", *arguments).stdout.splitlines()] == ids


@pytest.mark.parametrize("arguments", [["greet", "gret"], ["--only", "greet,gret"]])
def test_a_word_that_matches_nothing_is_refused_with_near_misses(run, hango, tmp_path, arguments):
    write_task(tmp_path, "greet")

    done = run(*arguments)

    assert done.returncode == 2 and "Did you mean 'greet'?" in done.stderr
    assert hango.requests == []
