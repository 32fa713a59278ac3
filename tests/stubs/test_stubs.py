"""Stubs through the command line, with the shop's agent as a function, a command and a server."""

import pytest

from hango_eval.records.transcript import NOT_OFFERED
from tests.gateway.shop import COMMAND, PYTHON, Shop, script
from tests.gateway.test_servers import ROUTE, port, server  # noqa: F401
from tests.support import docs
from tests.support.builders import write_json
from tests.support.http_server import Response
from tests.support.scripted_model import OVERLOADED, OVERLOADED_IN_A_200, Say, in_turn, using
from tests.support.strict_model import StrictModel

ONCE = ("--max-attempts", 1)
LOST = [{"tool": "lookup_order", "returns": "lost"}]
REFUND = ("issue_refund", {"order": "A17"})


def says(text):
    return {"kind": "final_equals", "value": text}


@pytest.fixture
def shop(cli):
    """A tool that really runs answers "shipped"."""
    with StrictModel() as model:
        yield Shop(cli, model)
        assert model.refusals == []


@pytest.mark.usefixtures("server")
def test_each_kind_of_target_and_its_subagents(shop, port, request):  # noqa: F811
    refunded = [{"tool": "issue_refund", "returns": "refunded"}]
    for name, target in {"python": PYTHON, "command": COMMAND, "server": ROUTE}.items():
        shop.task(name, says("It is lost."), target=target, stubs=LOST)
        shop.task(
            f"nested-{name}", says("It is It is refunded.."), target=target, verb="Delegate", stubs=refunded
        )
        shop.task(f"real-{name}", target=target)

    shop.run("--gateway", port, *ONCE, env={"HANGO_EVAL_BASE_URL": request.getfixturevalue("server").url})

    assert {name: shop.attempt(name)["status"] for name in shop.tasks} == dict.fromkeys(shop.tasks, "passed")
    assert [shop.attempt("command")[key] for key in ("turns", "tokens", "tools")] == [2, 74, ["lookup_order"]]
    assert "lookup_order [stubbed]" in shop.cli("show", "local", "python").stdout


def test_which_stub_answers(shop):
    (shop.root / "order.txt").write_text("from a file, {{nonce}}")
    other = {"tool": "lookup_order", "arguments": {"order": "other"}, "returns": "lost"}
    answers = {
        "first": (
            [other, {"tool": "lookup_order", "returns": {"n": [1.5, None]}}, *LOST],
            '{"n": [1.5, null]}',
        ),
        "file": ([{"tool": "lookup_order", "returns": "file://order.txt"}], "from a file, {{nonce}}"),
        "failing": ([{"tool": "*", "error": "down"}], "Error: down"),
        "allowed": ([{"tool": "lookup_order", "real": True}, {"tool": "*", "error": "no"}], "shipped"),
        "unfit": ([other], "Error: The tool is not available with these arguments."),
        "removed": ([{"tool": "send_mail", "returns": ""}], "shipped"),
    }
    for name, (stubs, result) in answers.items():
        shop.task(name, says(f"It is {result}."), stubs=stubs)
    rows = {
        "input": "Find {{case.id}}",
        "cases": [{"id": "a", "status": "late"}, {"id": "b", "status": "gone"}],
    }
    stubs = [{"tool": "lookup_order", "arguments": {"order": "{{case.id}}"}, "returns": "{{case.status}}"}]
    shop.task("rows", says("It is {{case.status}}."), stubs=stubs, **rows)
    write_json(shop.root / "evals/tasks/sub/_defaults.json", {"stubs": LOST})
    shop.task("sub/own", says("It is own."), stubs=[{"tool": "lookup_order", "returns": "own"}])
    shop.task("sub/default", says("It is lost."), stubs=[other])

    shop.run(*ONCE)

    assert {name: shop.attempt(name)["status"] for name in shop.tasks} == dict.fromkeys(shop.tasks, "passed")
    assert [name for name in shop.tasks if shop.attempt(name).get("unmatched_stubs")] == ["unfit"]
    assert "A call of lookup_order fitted no stub" in shop.said
    assert "it has a stub for 'send_mail', but no task in this run was offered that tool" in shop.said


def test_the_manuals_example_holds_when_the_agent_retries_a_failed_call(shop):
    docs.write_files("docs/stubs.md", shop.root)
    lookup = ("lookup_order", {"order": "A17"})
    failures = [OVERLOADED, OVERLOADED_IN_A_200]
    steps = using(lookup, REFUND, REFUND)
    shop.model.script = lambda asked: failures.pop() if failures and len(asked.results) == 2 else steps(asked)
    shop.knobs({"*": {"tries": 3}})

    shop.run(*ONCE)

    attempt = shop.attempt("refund-after-an-outage")
    assert (attempt["status"], attempt["tools"]) == (
        "passed",
        ["lookup_order", "issue_refund", "issue_refund"],
    )
    assert shop.model.asked[-1].results == [
        '{"status": "delivered", "total": 49.9}',
        "Error: The payment service timed out.",
        '{"refund": "R-77"}',
    ]
    assert "lookup_order (stubbed)" in shop.cli("doctor", env=shop.model.env).stdout


def test_a_stub_answers_only_a_tool_that_the_request_offered(shop):
    def insists(asked):
        return f"It is {asked.results[-1]}." if asked.results else Say(calls=[REFUND])

    refund = {"type": "function", "name": "issue_refund"}
    knobs = {
        "offered": {},
        "removed": {"tools": {"issue_refund": None}},
        "grouped": {"body": {"tools": [{"type": "namespace", "name": "shop", "tools": [refund]}]}},
    }
    shop.model.script = insists
    shop.knobs(knobs)
    for name in knobs:
        called = {"kind": "tool_called", "value": "issue_refund"}
        shop.task(name, called, stubs=[{"tool": "issue_refund", "returns": "refunded"}])

    shop.run(*ONCE)

    assert [shop.attempt(name)["status"] for name in knobs] == ["passed", "failed", "passed"]
    assert "the model was not offered that tool, so it got an error, in removed" in shop.said
    assert {result for asked in shop.model.asked for result in asked.results} == {
        "refunded",
        f"Error: {NOT_OFFERED}",
    }


def test_a_default_stub_is_warned_of_only_if_no_task_was_offered_its_tool(shop):
    stubs = [{"tool": name, "returns": "ok"} for name in ("issue_refund", "send_mail", "cancel")]
    write_json(shop.root / "evals/tasks/sub/_defaults.json", {"stubs": stubs})
    shop.task("sub/a")
    shop.task("sub/b", target=COMMAND)
    shop.task("unstubbed")
    shop.knobs({"sub/a": {"tools": {"issue_refund": None}}, "unstubbed": {"tools": {"cancel": "Cancels."}}})

    shop.run(*ONCE)

    assert shop.said.count("it has a stub for") == shop.said.count("it has a stub for 'send_mail'") == 1
    assert "it has a stub for" not in shop.cli("doctor", env=shop.model.env).stderr


def test_the_hidden_loop_ends(shop):
    def forced_or_stuck(asked):
        is_forced = asked.body.get("tool_choice")
        return Say(calls=[REFUND]) if is_forced or asked.input.endswith("stuck") else "Done."

    shop.model.script = forced_or_stuck
    for name in ("forced", "stuck"):
        shop.task(name, says("Done."), stubs=[{"tool": "issue_refund", "returns": "ok"}])
    choice = {"type": "function", "function": {"name": "issue_refund"}}
    shop.knobs({"forced": {"body": {"tool_choice": choice}}, "stuck": {"swallow": True, "tries": 2}})

    shop.run(*ONCE)

    assert [shop.attempt("forced")[key] for key in ("status", "turns")] == ["passed", 2]
    assert [shop.attempt("stuck")[key] for key in ("status", "turns")] == ["failed", 50]
    assert "only stubbed tools" in shop.attempt("stuck")["exception"]


NO_TOOLS = {"tools": dict.fromkeys(("lookup_order", "issue_refund", "delegate"))}
WEB_SEARCH = {"body": {"tools": [{"type": "web_search"}]}}


@pytest.mark.parametrize(
    ("stub", "knobs", "model_script", "said"),
    [
        ("lookup_ordre", {}, script, "no tool 'lookup_ordre'. Did you mean 'lookup_order'?"),
        ("issueRefund", {}, script, "no tool 'issueRefund'. Did you mean 'issue_refund'?"),
        ("*", WEB_SEARCH, script, "the provider runs 'web_search' itself"),
        ("lookup_order", NO_TOOLS, in_turn("Action: lookup_order"), "calls 'lookup_order' in its text"),
        ("search", NO_TOOLS, in_turn("I will look.\nTOOL: search"), "calls 'search' in its text"),
        ("lookup_order", {"also": "/v1beta/interactions"}, script, "cannot read or add to a model call"),
        ("lookup_order", {"silent": True}, script, "the gate saw no model call"),
    ],
)
def test_the_run_stops_at_the_first_attempt_where_stubs_would_not_hold(shop, stub, knobs, model_script, said):
    for name in ("a", "b", "c"):
        shop.task(name, stubs=[{"tool": stub, "returns": "lost"}])
    shop.knobs({"*": knobs | {"swallow": True}})
    shop.model.script = model_script

    shop.run(exits=3)

    assert said in shop.said
    assert len(shop.paid) <= 1
    assert not any(task["attempts"] for task in shop.tasks.values())


def test_talking_about_a_tool_is_not_calling_it(shop):
    shop.model.script = in_turn("I could search, or use lookup_order. It has shipped.")
    shop.task("offered", stubs=LOST)
    shop.task("word", stubs=[{"tool": "search", "returns": ""}])
    shop.knobs({"word": NO_TOOLS})

    shop.run(*ONCE)

    assert [shop.attempt(name)["status"] for name in shop.tasks] == ["passed", "passed"]


def test_stubs_that_cannot_work_are_refused_before_anything_runs(shop):
    faults = {
        "a stub needs exactly one of": {"stubs": [{"tool": "a"}, {"tool": "a", "returns": 1, "error": "b"}]},
        "It is not a pattern": {"stubs": [{"tool": "get_*", "returns": 1}]},
        "Did you mean 'returns'?": {"stubs": [{"tool": "a", "return": 1}]},
        "behind --gateway": {"stubs": LOST, "target": ROUTE},
        "the chat target runs no tools": {"stubs": LOST, "target": "chat", "agent": {"model": "m"}},
    }
    env = shop.model.chat_env | {"HANGO_EVAL_BASE_URL": shop.model.url}
    for said, fields in faults.items():
        shop.task("a", **fields)
        done = shop.cli("run", env=env)
        assert done.returncode == 2 and "a.json" in done.stderr and said in done.stderr, done.stderr
    assert not shop.model.requests


def test_a_stubbed_task_replays_until_its_stub_is_edited(shop):
    for name in ("kept", "edited"):
        shop.task(name, {"kind": "final_contains", "value": "lost"}, stubs=LOST)
    shop.knobs({"*": {"result": "{uuid}"}})
    shop.record("--repeat", 2, "--max-attempts", 2)
    before = shop.tasks["edited"]["fingerprint"]
    shop.task(
        "edited", {"kind": "final_contains", "value": "lost"}, stubs=[LOST[0] | {"returns": "lost again"}]
    )

    shop.gate("--repeat", 2, "--max-attempts", 2)

    assert (shop.cleared, shop.paid) == ({"kept"}, {"edited"})
    assert shop.tasks["edited"]["fingerprint"] != before


def test_an_agent_whose_calls_are_not_seen_is_not_retried_after_an_error(shop):
    (shop.root / "unseen.py").write_text(
        "from hango_eval import AttemptError\n"
        "def answer(text):\n"
        "    with open('refunds.txt', 'a') as refunds:\n"
        "        refunds.write('paid\\n')\n"
        "    raise AttemptError('the provider is busy')\n"
    )
    shop.task("a", target="unseen.py:answer", stubs=LOST)

    shop.run("--record", exits=3)

    assert (shop.root / "refunds.txt").read_text() == "paid\n"
    assert "the gate saw no model call" in shop.said and "the provider is busy" in shop.said


def test_a_stored_prompt_offers_the_tools_that_the_reply_lists(shop):
    (shop.root / "stored.py").write_text(
        "from agent import post\n"
        "def answer(text):\n"
        "    body = {'model': 'gpt-4o', 'prompt': {'id': text.split()[-1]}, 'input': text}\n"
        "    return str(post('/responses', body, {})['output'])\n"
    )
    stored = {"kept": ["issue_refund"], "removed": ["lookup_order"], "unlisted": []}
    serve = shop.model.handle

    def with_stored_tools(request):
        response = serve(request)
        tools = [{"type": "function", "name": name} for name in stored[request.json["prompt"]["id"]]]
        return Response(200, response.body | {"tools": tools})

    shop.model.handle = with_stored_tools
    shop.model.script = lambda asked: "Done." if asked.results else Say(calls=[REFUND])
    for name in stored:
        called = {"kind": "tool_called", "value": "issue_refund"}
        shop.task(name, called, target="stored.py:answer", stubs=[{"tool": "issue_refund", "returns": "ok"}])

    shop.run(*ONCE)

    assert [shop.attempt(name)["status"] for name in stored] == ["passed", "failed", "passed"]
