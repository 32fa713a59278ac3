"""Stubs hold in real frameworks and SDKs, against a model that is as strict as the vendors are."""

import shutil
from pathlib import Path

import pytest

from tests.support.builders import attempts_by_task, write_task
from tests.support.scripted_model import Say
from tests.support.strict_model import StrictModel

APIS = {
    "pydantic_ai": ("openai", "responses", "anthropic", "gemini"),
    "langchain": ("openai", "responses", "anthropic"),
    "agents_sdk": ("openai", "responses", "unstored", "chained", "kept"),
}
WHOLE = [*(f"{framework}_{api}" for framework, apis in APIS.items() for api in apis), "google_genai"]
AGENTS = [*WHOLE, *(f"{name}_streamed" for name in WHOLE), "converse"]
STUBS = [
    {"tool": "lookup_order", "arguments": {"order": "A17"}, "returns": {"status": "delivered"}},
    {"tool": "issue_refund", "error": "It timed out.", "times": 1},
    {"tool": "issue_refund", "returns": "R-77"},
]
LOOKUP = ("lookup_order", {"order": "A17"})
REFUND = ("issue_refund", {"order": "A17"})
NOTE = ("take_note", {"text": "Refunding."})
# By the number of results so far: stubs alone, then beside a real call, then alone again.
REPLIES = {
    0: Say("Let me look.", [LOOKUP], "First the order."),
    1: Say("", [REFUND, NOTE, LOOKUP], "Then all at once."),
    4: Say("", [REFUND], "Once more."),
}
RESULTS = '{"status": "delivered"}|It timed out.|real take_note|{"status": "delivered"}|R-77'


def script(asked):
    results = [text.removeprefix("Error: ") for role, text in asked.messages if role == "tool"]
    if len(asked.inputs) == 2 and not asked.results:
        return Say("", [LOOKUP], "To be sure.")
    return REPLIES.get(len(results)) or "|".join(results)


@pytest.fixture
def strict():
    with StrictModel(script, key=None) as model:
        yield model


@pytest.fixture
def run_agents(tmp_path, cli, strict, frameworks_python):
    for name in ("framework_agents.py", "converse_agent.py", "refund_tools.py"):
        shutil.copy(Path(__file__).with_name(name), tmp_path)
    env = strict.env | strict.gemini_env | strict.bedrock_env
    options = ("--python", frameworks_python, "--max-attempts", 1)
    return lambda: cli("run", *options, env=env)


def test_stubs_hold_across_steps_and_beside_real_calls(tmp_path, strict, run_agents):
    checks = [
        {"kind": "tool_called", "value": "issue_refund", "outcome": "ok", "max": 1},
        {"kind": "tool_called", "value": "issue_refund", "outcome": "error", "max": 1},
        {"kind": "final_equals", "value": RESULTS, "step": 1},
        {"kind": "final_equals", "value": RESULTS + '|{"status": "delivered"}'},
    ]
    for name in AGENTS:
        steps = [{"input": f"Refund A17, {name}."}, {"input": "Are you sure?"}]
        target = "converse_agent.py:converse" if name == "converse" else f"framework_agents.py:{name}"
        write_task(tmp_path, name, *checks, target=target, input=None, steps=steps, stubs=STUBS)

    done = run_agents()

    assert (strict.refusals, done.returncode) == ([], 0), done.stdout + done.stderr
    attempts = {name: first for name, (first,) in attempts_by_task(tmp_path).items()}
    assert {name: each for name, each in attempts.items() if each["status"] != "passed"} == {}, done.stderr
    tools = ["lookup_order", "issue_refund", "take_note", "lookup_order", "issue_refund", "lookup_order"]
    for name in AGENTS:
        assert (sorted(attempts[name]["tools"]), attempts[name]["turns"]) == (sorted(tools), 6), name
    assert attempts["pydantic_ai_gemini_streamed"]["tokens"] == 6 * 37
    assert (tmp_path / "ran.txt").read_text().split() == ["take_note"] * len(AGENTS)
    assert sum(asked.streamed for asked in strict.asked) == 6 * len(WHOLE)


def test_a_signed_request_is_refused_before_any_tool_runs(tmp_path, strict, run_agents):
    write_task(tmp_path, "signed", target="converse_agent.py:signed_converse", stubs=STUBS, repeat=1)

    done = run_agents()

    assert done.returncode == 3
    assert "signs its model calls" in " ".join((done.stdout + done.stderr).split())
    assert not strict.asked and not (tmp_path / "ran.txt").exists()
