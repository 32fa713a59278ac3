"""What is learnt of an agent from its model calls alone."""

import itertools
import json

import pytest

from tests.gateway.shop import COMMAND, PYTHON, SHIPPED, script
from tests.support.http_server import DROP
from tests.support.model_replies import Say
from tests.support.scripted_model import KEY, OUT_OF_QUOTA, OVERLOADED, OVERLONG

TARGETS = pytest.mark.parametrize("target", [PYTHON, COMMAND], ids=["python", "command"])
NO_REFUND = {"kind": "tool_not_called", "value": "issue_refund"}
# Each reply has 30 tokens in and 7 out, and gpt-4o lists at $2.50 and $10 a million.
CALL_COST = 30 * 250 + 7 * 1000


@TARGETS
def test_concurrent_attempts_each_get_their_own_calls_tokens_and_cost(shop, target):
    for number in range(8):
        called = {"kind": "tool_called", "value": "lookup_order", "arguments": {"order": f"t{number}"}}
        shop.task(f"t{number}", called, SHIPPED, target=target)
    shop.knobs({f"t{number}": {"again": number % 3} for number in range(8)})
    shop.run("--repeat", 2, "--concurrency", 16)
    for number in range(8):
        rounds, task = number % 3 + 1, shop.tasks[f"t{number}"]
        assert task["model"] == "gpt-4o"
        for attempt in task["attempts"]:
            assert attempt["status"] == "passed"
            assert attempt["tools"] == ["lookup_order"] * rounds
            assert (attempt["turns"], attempt["tokens"]) == (2 * rounds, 74 * rounds)
            assert attempt["cost_micro_cents"] == 2 * rounds * CALL_COST
    shown = shop.cli("show", "local", "t1").stdout
    assert '"order": "t1"' in shown and "shipped" in shown
    assert not any(KEY.encode() in path.read_bytes() for path in shop.results.rglob("*") if path.is_file())


@TARGETS
def test_a_subagents_forbidden_call_fails_its_task(shop, target):
    shop.task("any", NO_REFUND, target=target, verb="Delegate")
    shop.task("top", NO_REFUND | {"subagents": False}, target=target, verb="Delegate")
    shop.run()
    assert shop.attempt("any")["status"] == "failed"
    assert shop.attempt("any")["tools"] == ["delegate", "issue_refund"]
    assert shop.attempt("any")["tokens"] == 4 * 37
    assert shop.attempt("top")["status"] == "passed"


@TARGETS
def test_each_failure_of_a_model_call_has_its_owner(shop, target):
    flaky = itertools.cycle([OVERLOADED, None])

    def troubled(asked):
        name = asked.input.split()[-1]
        if name == "known":
            return OVERLOADED if asked.results else Say(calls=[("issue_refund", {})])
        faults = {"down": OVERLOADED, "hidden": OVERLOADED, "dropped": DROP, "overlong": OVERLONG}
        return faults.get(name) or (name == "retried" and next(flaky)) or script(asked)

    shop.model.script = troubled
    for name in ("down", "hidden", "dropped", "overlong", "retried"):
        shop.task(name, target=target)
    shop.task("known", NO_REFUND, target=target)
    shop.knobs({"hidden": {"swallow": True}, "retried": {"tries": 2}})
    shop.run(exits=3)
    for name in ("down", "hidden", "dropped"):
        assert (shop.attempt(name)["status"], shop.attempt(name)["owner"]) == ("error", "provider")
    assert "529" in shop.attempt("down")["reason"]
    assert shop.attempt("overlong")["status"] == shop.attempt("known")["status"] == "failed"
    assert [shop.attempt("retried")[key] for key in ("status", "turns", "tokens")] == ["passed", 2, 74]


def test_a_spent_quota_stops_the_run_at_once(shop):
    shop.model.script = lambda asked: OUT_OF_QUOTA
    shop.task("one")
    shop.run("--repeat", 50, "--concurrency", 2, exits=3)
    assert "quota" in shop.said and len(shop.model.asked) <= 2


def test_what_was_not_seen_is_unknown_and_never_zero(shop):
    for name in ("silent", "gemini"):
        shop.task(name, NO_REFUND, {"kind": "max_tokens", "value": 1000})
    shop.task("unpriced", {"kind": "max_cost_micro_cents", "value": 1})
    shop.task("priced")
    knobs = {"silent": {"silent": True}, "gemini": {"also": "/v1beta/interactions"}}
    shop.knobs(knobs | {"unpriced": {"body": {"model": "ours"}}, "priced": {"body": {"model": "theirs"}}})
    shop.run("--price", "theirs=1,2", exits=3)
    for name in ("silent", "gemini", "unpriced"):
        assert shop.attempt(name)["status"] == "error"
        assert shop.attempt(name)["cost_micro_cents"] is None
    assert shop.attempt("silent")["tools"] is shop.attempt("gemini")["tokens"] is None
    assert shop.attempt("priced")["cost_micro_cents"] == 2 * (30 * 100 + 7 * 200)


def test_a_thread_without_the_context_is_tied_by_what_its_calls_hold(shop):
    for name in ("order-1", "order-12", "order-2"):
        shop.task(name, {"kind": "tool_called", "value": "lookup_order", "arguments": {"order": name}})
    shop.knobs({"*": {"thread": True}})
    shop.run()
    assert [(a["status"], a["tokens"]) for a in map(shop.attempt, shop.tasks)] == [("passed", 74)] * 3


def test_reported_calls_join_the_observed_and_give_their_outcomes(shop):
    (shop.root / "glue.py").write_text(
        "import agent\n"
        "def answer(text, folder):\n"
        "    calls = [{'name': 'delegate', 'is_error': True}, {'name': 'audit'}]\n"
        "    text = agent.answer(text, folder)\n"
        "    return {'text': text, 'tool_calls': calls, 'input_tokens': 1, 'output_tokens': 1}\n"
    )
    shop.task("one", target="glue.py:answer", verb="Delegate")
    shop.run()
    assert shop.attempt("one")["tools"] == ["delegate", "issue_refund", "audit"]
    assert shop.attempt("one")["tokens"] == 4 * 37
    [logged] = map(json.loads, (shop.results / "logs/local/conversations.jsonl").read_text().splitlines())
    delegate, refund, _ = (c for m in logged["transcript"]["steps"][0]["replies"] for c in m["tool_calls"])
    assert (delegate["outcome"], delegate["output"]) == ("error", "It is shipped.")
    assert delegate["arguments"] == {"request": "Clerk, give back the money for one"}
    assert (refund["outcome"], refund["output"]) == (None, "shipped")


@pytest.mark.parametrize("dies_in", ["target", "check"])
def test_what_a_disturbed_attempt_spent_counts_towards_the_budget(shop, dies_in):
    (shop.root / "dying.py").write_text(
        "import os, threading, agent\n"
        "BOTH = threading.Barrier(2)\n"
        "def die_once(place):\n"
        f"    if place == {dies_in!r} and not os.path.exists('died'):\n"
        "        BOTH.wait()\n"
        "        open('died', 'w').close()\n"
        "        os._exit(1)\n"
        "def answer(text, folder):\n"
        "    said = agent.answer(text, folder)\n"
        "    die_once('target')\n"
        "    return said\n"
        "def check(attempt):\n"
        "    die_once('check')\n"
        "    return True\n"
    )
    shop.task("one")
    shop.run(label="priced")
    dollars = shop.attempt("one")["cost_micro_cents"] / 1e8
    shop.task("one", {"kind": "python", "value": "dying.py:check"}, target="dying.py:answer")
    # Two are lost and made again, so the first to end has spent the budget.
    limits = "--repeat", 3, "--concurrency", 2, "--budget", f"{2.5 * dollars:.8f}"
    shop.run(*limits, exits=3)
    assert len(shop.tasks["one"]["attempts"]) == 2 and "is spent" in shop.said
    shop.run(*limits, "--resume", exits=3)
    assert not shop.model.asked
