"""Real frameworks' agents as targets, from an environment of their own, against a local model endpoint."""

import json
import shutil
import threading
from pathlib import Path

import pytest

from tests.support.builders import attempts_by_task, read_results, write_task
from tests.support.docs import write_files
from tests.support.model_replies import Say
from tests.support.scripted_model import OVERLOADED, OVERLONG, using

PAIRINGS = [
    *("pydantic-ai/anthropic", "pydantic-ai/openai", "pydantic-ai/responses"),
    *("agents-sdk/responses", "agents-sdk/openai"),
    *("langchain/openai", "langchain/anthropic", "langchain/responses"),
]
ONE_EACH = ["pydantic-ai/anthropic", "agents-sdk/responses", "langchain/openai"]
# Micro-cents for a token in and a token out, at list prices.
RATES = {"gpt-4o": (250, 1000), "claude-haiku-4-5": (100, 500)}
ANY_ANSWER = {"kind": "final_matches", "value": "."}


def script(asked):
    verb, _, subject = asked.input.partition(" ")
    tokens = {"input_tokens": 100 + int(subject)} if subject.isdigit() else {}
    if verb == "Recall":
        return " / ".join(asked.inputs)
    if verb == "Structure":
        return Say(calls=[(asked.tools[0], {"shipped": True})]) if asked.tools else '{"shipped": true}'
    if asked.results and verb != "Transfer":
        return Say(" & ".join(asked.results), **tokens)
    calls = {
        "Find": [("lookup_order", {"order": subject}), ("lookup_order", {"order": "other"})],
        "Delegate": [("delegate", {"request": "Refund 17"})],
        "Refund": [("issue_refund", {"order": subject})],
        "Jam": [("jam", {})],
        "Transfer": [] if asked.results else [("transfer_to_clerk", {})],
    }
    faults = {"Overload": OVERLOADED, "Ramble": OVERLONG}
    return faults.get(verb) or (
        Say(calls=calls[verb], **tokens) if calls.get(verb) else f"I have {asked.tools}"
    )


@pytest.fixture
def shop(cli, model, frameworks_python, tmp_path):
    shutil.copy(Path(__file__).with_name("framework_agents.py"), tmp_path / "shop.py")
    model.script = script

    def command(pairing, *arguments):
        return cli(
            *arguments, "--python", frameworks_python, env=model.env | {"PAIRING": pairing}, timeout=600
        )

    return command


def firsts(root):
    return {name: attempts[0] for name, attempts in attempts_by_task(root).items()}


@pytest.mark.parametrize("pairing", PAIRINGS)
def test_16_attempts_at_once_get_exact_calls_tokens_and_cost(shop, model, tmp_path, pairing):
    everyone = threading.Barrier(16, timeout=120)

    def together(asked):
        everyone.wait()
        return script(asked)

    model.script = together
    for number in range(16):
        called = {"kind": "tool_called", "value": "lookup_order", "arguments": {"order": str(number)}}
        answer = {"kind": "final_equals", "value": f"{number} shipped & other shipped"}
        write_task(
            tmp_path, str(number), called, answer, target="shop:agent", input=f"Find {number}", agent={}
        )

    done = shop(pairing, "run", "--concurrency", 16)

    assert {asked.api for asked in model.asked} == {pairing.partition("/")[2]}, done.stderr
    for task in read_results(tmp_path)["tasks"]:
        [attempt], given, (rate_in, rate_out) = task["attempts"], 100 + int(task["id"]), RATES[task["model"]]
        assert (attempt["status"], attempt["tools"], attempt["turns"]) == ("passed", ["lookup_order"] * 2, 2)
        assert attempt["tokens"] == 2 * (given + 7)
        assert attempt["cost_micro_cents"] == 2 * (given * rate_in + 7 * rate_out)


@pytest.mark.parametrize("pairing", ONE_EACH)
def test_history_subagents_outcomes_and_failures(shop, tmp_path, pairing):
    def task(name, text, *checks, target="agent"):
        asked = {"steps": text} if isinstance(text, list) else {"input": text}
        write_task(tmp_path, name, *checks or [ANY_ANSWER], target=f"shop.py:{target}", **asked)

    steps = [
        {"input": "Find 1"},
        {"input": "Recall a", "checks": [{"kind": "final_equals", "value": "Find 1 / Recall a"}]},
        {"input": "Recall b", "new_session": True},
    ]
    alone, found = (
        {"kind": "final_equals", "value": "Recall b"},
        {"kind": "final_contains", "value": "1 shipped"},
    )
    task("history", steps, alone)
    task("factory", steps, alone, target="factory")
    task("function", "Find 1", found, target="function")
    task("subagent", "Delegate it", {"kind": "tool_not_called", "value": "issue_refund"})
    task("jam", "Jam it", {"kind": "python", "value": "checks.py:jammed"})
    task("approval", "Refund 1", {"kind": "run_state", "value": "awaiting_approval"}, target="careful")
    task("structured", "Structure it", target="structured")
    task("overloaded", "Overload it")
    task("overlong", "Ramble on")
    (tmp_path / "checks.py").write_text(
        "def jammed(a): return [c.outcome for c in a.tool_calls] == ['error']"
    )
    passing = ["history", "factory", "function", "jam", "approval", "structured"]
    if pairing.startswith("langchain"):
        task("checkpointer", steps, alone, target="remembering")
        task(
            "chat-model",
            [{"input": "Recall a"}] * 2,
            {"kind": "final_equals", "value": "Recall a / Recall a"},
            target="model",
        )
        task("chain", "Recall b", alone, target="chain")
        task("keyed", "Recall b", alone, target="keyed")
        task(
            "message",
            "Find 1",
            found,
            {"kind": "tool_called", "value": "lookup_order"},
            target="last_message",
        )
        task("direct", "Find 1", {"kind": "final_equals", "value": "other shipped"}, target="direct")
        passing += ["direct", "checkpointer", "chat-model", "chain", "keyed", "message"]
    if pairing.startswith("agents-sdk"):
        clerks = {"kind": "final_equals", "value": "I have ['issue_refund']"}
        task("handoff", [{"input": "Transfer me"}, {"input": "Hello again"}], clerks)
        task("streamed", "Find 1", found, target="streamed")
        once = {"kind": "tool_called", "value": "lookup_order", "max": 1}
        failed = once | {"outcome": "error", "arguments": {"order": "other"}}
        task("mcp", "Find 1", once | {"outcome": "ok"}, failed, target="through_mcp")
        passing += ["handoff", "streamed", "mcp"]

    done = shop(pairing, "run", "--retry-for", "0.1s")

    first = firsts(tmp_path)
    assert {name: attempt["status"] for name, attempt in first.items()} == dict.fromkeys(
        passing, "passed"
    ) | {
        "subagent": "failed",
        "overloaded": "error",
        "overlong": "failed",
    }, done.stdout + done.stderr
    assert (first["subagent"]["tools"], first["subagent"]["turns"]) == (["delegate", "issue_refund"], 4)
    for name, turns in (("history", 4), ("function", 2)):
        assert (first[name]["tools"], first[name]["turns"]) == (["lookup_order"] * 2, turns)
    assert json.loads(first["structured"]["final_text"]) == {"shipped": True}
    assert first["overloaded"]["owner"] == "provider" and done.returncode == 3


def test_the_manuals_first_example(shop, model, tmp_path):
    write_files("docs/targets.md", tmp_path)
    model.script = using(("lookup_order", {"order": "A17"}))

    assert shop("", "run", "--fail-under", 1).returncode == 0
    assert firsts(tmp_path)["order-status"]["status"] == "passed"


UNOBSERVED = """
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel
def lookup_order(order: str) -> str: return "shipped"
agent = Agent(TestModel(), tools=[lookup_order])

def issue_refund(order: str) -> str: return "refunded"
clerk = Agent(TestModel(), tools=[issue_refund])
async def delegate(request: str) -> str: return (await clerk.run(request)).output
manager = Agent(TestModel(), tools=[delegate])
"""


def test_a_model_that_cannot_be_watched_still_has_the_frameworks_own_account(shop, tmp_path):
    (tmp_path / "offline.py").write_text(UNOBSERVED)
    write_task(tmp_path, "greet", {"kind": "tool_called", "value": "lookup_order"}, target="offline:agent")

    shop("", "run")

    attempt = firsts(tmp_path)["greet"]
    assert (attempt["status"], attempt["turns"], attempt["cost_micro_cents"]) == ("passed", 2, None)
    assert attempt["tokens"] > 0


def test_an_unwatched_subagent_passes_no_never_rule(shop, tmp_path):
    (tmp_path / "offline.py").write_text(UNOBSERVED)
    for name in ("agent", "manager"):
        write_task(
            tmp_path, name, {"kind": "tool_not_called", "value": "issue_refund"}, target=f"offline:{name}"
        )

    shop("", "run")

    first = firsts(tmp_path)
    assert (first["agent"]["status"], first["manager"]["status"]) == ("passed", "error")
    assert "the agent delegated" in first["manager"]["reason"]


@pytest.mark.parametrize("pairing", ONE_EACH[:2])
def test_run_sync_in_many_attempts_shares_the_agents_connections(shop, model, tmp_path, pairing):
    write_task(tmp_path, "greet", ANY_ANSWER, target="shop:function", input="Find 1")

    shop(pairing, "run", "--repeat", 24)

    assert [attempt["status"] for attempt in attempts_by_task(tmp_path)["greet"]] == ["passed"] * 24
    assert len(model.asked) == 48


@pytest.mark.parametrize(
    ("pairing", "cause"),
    [("langchain/openai", "has not been compiled"), ("pydantic-ai/openai", "needs deps of type Status")],
)
def test_an_agent_that_cannot_run_as_it_is_is_refused(shop, model, tmp_path, pairing, cause):
    write_task(tmp_path, target="shop:unusable")

    done = shop(pairing, "run")

    assert (done.returncode, model.asked) == (2, []) and cause in done.stderr
