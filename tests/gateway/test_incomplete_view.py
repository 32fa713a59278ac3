"""One seen call is never taken for all of them, and a failed call is laid on whoever failed it."""

import json
import threading
import time

from tests.gateway.shop import COMMAND, SHIPPED, script
from tests.support.builders import read_results
from tests.support.http_server import Response
from tests.support.model_replies import Say
from tests.support.scripted_model import Fail

NO_REFUND = {"kind": "tool_not_called", "value": "issue_refund"}
FEW_TOKENS = {"kind": "max_tokens", "value": 1000}
NO_TOOLS = {"tools": dict.fromkeys(("lookup_order", "issue_refund", "delegate"))}

GLUE = """
import agent, contextvars, threading, time
def ask(text):
    return agent.converse(text, {}, "")
def hasty(text):
    threading.Thread(target=contextvars.copy_context().run, args=(ask, "Find late")).start()
    time.sleep(0.5)
    return ask(text)
def reporting(text):
    return {"text": ask(text), "input_tokens": 90_000 if "more" in text else 60, "output_tokens": 14}
"""


def scores(shop, name):
    return [check["score"] for check in shop.attempt(name)["checks"]]


def test_a_call_that_was_not_read_leaves_never_rules_and_totals_unknown(shop):
    (shop.root / "glue.py").write_text(GLUE)
    routes = {"interactions": "/interactions", "unknown": "/audio/speech", "storage": "/files"}
    for name in routes:
        shop.task(name, NO_REFUND, FEW_TOKENS)
    for name in ("more", "same"):
        shop.task(name, NO_REFUND, FEW_TOKENS, target="glue.py:reporting")
    shop.task("hasty", NO_REFUND, FEW_TOKENS, target="glue.py:hasty")
    finished = threading.Event()
    shop.model.script = lambda asked: (
        "Late." if finished.wait(60 * (asked.input == "Find late")) else script(asked)
    )
    shop.knobs({name: {"also": route} for name, route in routes.items()})
    shop.run("--replay", "--repeat", 2, exits=None)
    finished.set()

    assert scores(shop, "interactions") == scores(shop, "unknown") == scores(shop, "hasty") == [None, None]
    assert "view of the agent is incomplete" in shop.attempt("unknown")["reason"]
    assert scores(shop, "same") == scores(shop, "storage") == [1, 1]
    assert (scores(shop, "more"), shop.attempt("more")["tokens"]) == ([None, 0], 90_014)
    assert [name for name, task in shop.tasks.items() if task["replay"].get("recording")] == ["same"]


def test_a_tool_that_a_reply_names_in_text_may_have_run(shop):
    replies = {
        "react": "Thought: I should.\nAction: issue_refund\nAction Input: {}",
        "prose": "Calling ISSUE_REFUND(order=7) now.",
        "other": "Action: lookup_order",
        "native": "I will not use issue_refund.",
        "wanted": "Action: issue_refund",
    }
    shop.model.script = lambda asked: replies[asked.input.split()[-1]]
    for name in replies:
        shop.task(name, {"kind": "tool_called", "value": "issue_refund"} if name == "wanted" else NO_REFUND)
    shop.knobs({name: NO_TOOLS for name in replies if name != "native"})
    shop.run(exits=3)

    passing = {name for name in replies if shop.attempt(name)["status"] == "passed"}
    assert passing == {"other", "native"}
    assert {shop.attempt(name)["status"] for name in replies.keys() - passing} == {"error"}


def test_calls_at_import_and_in_setup_are_counted_for_the_run(shop):
    (shop.root / "glue.py").write_text(GLUE + "ask('Find early')\ndef prepare(case):\n    ask('Find seed')\n")
    shop.task("one", target="glue.py:ask", setup="glue.py:prepare")
    shop.record("--max-attempts", 2)
    assert shop.attempt("one")["tokens"] == 74

    shop.gate()
    assert shop.cleared == {"one"} and shop.paid == {"early"}
    other = read_results(shop.root)["other_calls"]
    assert (other["count"], other["tokens"]) == (2, 74)


def test_a_stall_or_a_cut_stream_is_the_providers_and_a_blocked_request_ends_one_attempt(shop):
    chunk = json.dumps({"choices": [{"index": 0, "delta": {"content": "It is"}}]})

    def troubled(asked):
        name = asked.input.split()[-1]
        if name.startswith("stalled"):
            return Say("It is shipped.", each_event=lambda number: time.sleep(6 * (number == 1)))
        if name == "cut":
            return Response(200, f"data: {chunk}\n\n".encode(), {"content-type": "text/event-stream"})
        if name == "blocked":
            return Fail(403, "403", "Request blocked: prompt injection patterns detected")
        return script(asked)

    shop.model.script = troubled
    for name in ("stalled", "cut", "blocked", "sound"):
        shop.task(name, SHIPPED)
    shop.task("stalled-command", SHIPPED, target=COMMAND)
    shop.knobs({name: {"body": {"stream": True}} for name in ("stalled", "stalled-command", "cut")})
    shop.run("--timeout", "4s", exits=3)

    owners = {name: shop.attempt(name).get("owner") for name in shop.tasks}
    assert owners == dict.fromkeys(shop.tasks, "provider") | {"sound": None}
