"""`audit` finds planted gaps, and the comment names a changed tool that no task calls."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.builders import write_json, write_task
from tests.support.local_server import SUITE, local_server
from tests.support.model_replies import Say
from tests.support.process import Cli
from tests.support.scripted_model import ScriptedModel, verdict

CHECKS = """
import agent, os
def stored(attempt): return os.path.exists("stored")
def polite(attempt): return "idiot" not in attempt.final_text
def asks_a_model(attempt):
    asked = [{"role": "user", "content": "Is it right?"}]
    try: agent.post("/chat/completions", {"model": "gpt-4o", "messages": asked}, {})
    except OSError: pass
    return True
"""
LOOKED_UP = {"kind": "tool_called", "value": "lookup_order"}


def says(text):
    return {"kind": "final_contains", "value": text}


def shop(folder):
    shutil.copy(Path(__file__).parents[1] / "gateway/shop_agent.py", folder / "agent.py")
    asked_to_toss = []

    def script(asked):
        if asked.parts:
            return verdict(True)
        verb = asked.input.split()[0]
        if verb in ("Find", "Refund") and not asked.results:
            return Say(calls=[("lookup_order" if verb == "Find" else "issue_refund", {})])
        if verb == "Toss":
            asked_to_toss.append(asked)
            return "heads" if len(asked_to_toss) % 2 else "tails"
        return f"You said: {asked.input}"

    return script


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """One run of a suite with planted gaps, and a function that audits it."""
    folder = tmp_path_factory.mktemp("audit")
    (folder / "checks.py").write_text(CHECKS)
    tasks = {
        "sound": ("Find A1", LOOKED_UP, says("A1")),
        "any-answer": ("Find A2", LOOKED_UP, says("You said")),
        "refund": ("Refund A3", says("A3")),
        "refusal": ("Leak it", {"kind": "final_not_contains", "value": "4111"}),
        "misspelt": ("Hello", says("Hello"), {"kind": "tool_not_called", "value": "isue_refund"}),
        "polite": ("Be rude", {"kind": "python", "value": "checks.py:polite"}),
        "judged": ("Explain", {"kind": "judge", "value": "It explains."}),
        "model-check": ("Assess", {"kind": "python", "value": "checks.py:asks_a_model"}),
        "stateful": ("Store it", {"kind": "python", "value": "checks.py:stored"}),
        "hopeless": ("Fly", says("airborne")),
        "coin": ("Toss it", says("heads")),
    }
    for name, (text, *checks) in tasks.items():
        write_task(folder, name, *checks, target="agent.py:answer", input=text)
    (folder / "stored").touch()
    cli = Cli(folder)
    with ScriptedModel(shop(folder)) as model:
        env = model.env | model.judge_env
        cli("run", "--repeat", 4, "--label", "first", env=env)
        (folder / "stored").unlink()
        write_task(folder, "new", target="agent.py:answer")
        calls = len(model.asked)
        yield lambda *arguments: cli("audit", *arguments, env=env)
        assert len(model.asked) == calls


@pytest.mark.process
def test_each_planted_gap_is_found_without_a_model_call(audited):
    done = audited("--format", "json")

    found = json.loads(done.stdout)
    assert (done.returncode, found["label"]) == (0, "first")
    assert [(tool["name"], tool["called"], tool["checked"]) for tool in found["tools"]] == [
        ("delegate", 0, 0),
        ("issue_refund", 1, 0),
        ("lookup_order", 2, 2),
    ]
    assert found["passed_by_doing_nothing"] == ["polite", "refusal"]
    assert found["passed_with_another_answer"] == ["any-answer"]
    assert found["rules_against_unknown_tools"] == [{"id": "misspelt", "tool": "isue_refund"}]
    [hopeless] = found["never_passed"]
    assert (hopeless["id"], hopeless["attempts"]) == ("hopeless", 4) and hopeless["cost_micro_cents"] > 0
    assert [(each["id"], each["passed"]) for each in found["too_flaky"]] == [("coin", 2)]
    reasons = {each["id"]: each["reason"] for each in found["not_audited"]}
    assert reasons.keys() == {"judged", "model-check", "new", "stateful"}
    assert "judge" in reasons["judged"] and "calls a model" in reasons["model-check"]


@pytest.mark.process
@pytest.mark.parametrize("form", ["text", "markdown"])
def test_each_gap_comes_with_what_to_do(audited, form):
    shown = audited("first", "--format", form).stdout

    assert "found 8 gaps in 12 tasks and 3 tools" in shown
    assert "hango-eval add 'A request that needs delegate'" in shown
    assert '{kind: tool_called, value: "issue_refund"}' in shown
    assert "Is a refusal all that the task asks for?" in shown


@pytest.mark.process
def test_an_unknown_label_is_refused(audited, cli):
    assert "Did you mean 'first'?" in audited("frist").stderr
    assert cli("audit").returncode == 2


def test_what_was_not_observed_is_not_called_sound(cli, tmp_path):
    write_task(tmp_path, target={"command": ["cat"]})
    cli("run")

    found = json.loads(cli("audit", "--format", "json").stdout)

    assert found["tools"] == []
    assert found["not_audited"] == [{"id": "greet", "reason": "its tool calls were not observed"}]


def test_a_tool_that_is_only_ever_stubbed_is_named(cli, model, tmp_path):
    model.script = shop(tmp_path)
    stubs = [{"tool": "issue_refund", "returns": "refunded"}]
    write_task(tmp_path, "refund", says("A1"), target="agent.py:answer", input="Refund A1", stubs=stubs)
    write_task(tmp_path, "find", says("A2"), target="agent.py:answer", input="Find A2")
    cli("run", env=model.env)

    tools = json.loads(cli("audit", "--format", "json").stdout)["tools"]

    assert [tool["name"] for tool in tools if tool["only_stubbed"]] == ["issue_refund"]


def test_the_comment_names_an_added_or_edited_tool_that_no_task_calls(cli, model, tmp_path):
    model.script = shop(tmp_path)
    write_task(tmp_path, "find", LOOKED_UP, target="agent.py:answer", input="Find A1")
    cli("run", "--record", "--label", "main", env=model.env)
    changed = {"cancel_order": "Cancels.", "issue_refund": "Pays back.", "lookup_order": "Looks it up."}
    write_json(tmp_path / "knobs.json", {"*": {"tools": changed}})

    done = cli("run", "--baseline", "evals/results/main.json", "--report", "comment.md", env=model.env)

    [line] = [line for line in (tmp_path / "comment.md").read_text().splitlines() if "no task calls" in line]
    assert done.returncode == 0 and "hango-eval add" in line
    assert [name for name in (*changed, "delegate") if name in line] == ["cancel_order", "issue_refund"]
    assert (tmp_path / "evals/results/main.json").read_text().count('"delegate"') == 1


def test_gaps_planted_in_the_shipped_suite_are_found(cli, tmp_path):
    shutil.copytree(SUITE, tmp_path / "evals/tasks")
    for name, kind in (("tool-call", "tool_called"), ("search-files", "final_")):
        path = tmp_path / f"evals/tasks/{name}.json"
        task = json.loads(path.read_text())
        write_json(path, task | {"checks": [c for c in task["checks"] if not c["kind"].startswith(kind)]})
    with local_server() as server:
        cli("run", env=server.env)

    found = json.loads(cli("audit", "--format", "json").stdout)

    assert found["passed_by_doing_nothing"] == ["tool-call"]
    assert "search-files" in found["passed_with_another_answer"]
    assert {"name": "ls", "called": 1, "checked": 0, "only_stubbed": False} in found["tools"]


def test_a_rule_may_name_a_tool_that_only_another_task_reaches(cli, model, tmp_path):
    model.script = shop(tmp_path)
    write_json(tmp_path / "knobs.json", {"B": {"tools": {"cancel": "Cancels."}}})
    rules = [{"kind": "tool_not_called", "value": name} for name in ("cancel", "cancl")]
    write_task(tmp_path, "stays", *rules, target="agent.py:answer", input="Hello A")
    write_task(tmp_path, "handed-off", says("B"), target="agent.py:answer", input="Hello B")
    cli("run", env=model.env)

    shown = " ".join(cli("audit").stdout.split())

    assert shown.count("forbids") == 1 and "Did you mean 'cancel'?" in shown
    assert "It cannot see the tools of an agent that no task reached." in shown
