"""The gate's own calls are recorded and replayed like the agent's."""

import json

import pytest

from tests.support.http_server import Response
from tests.support.scripted_model import Say, verdict

TWICE = ("--repeat", 2, "--max-attempts", 2)
NO_KEYS = dict.fromkeys(["OPENAI_API_KEY", "HANGO_EVAL_JUDGE_API_KEY", "HANGO_EVAL_CHAT_API_KEY"], "")


@pytest.mark.parametrize("api", ["openai", "responses", "anthropic"])
def test_a_judged_conversation_with_a_simulated_user_replays_with_no_key(shop, model, api):
    def script(asked):
        if asked.model == "m":
            return "It has shipped." if "order" in asked.input else "Which one?"
        if "response_format" in asked.body:  # So that the first calls differ from the later ones.
            return Response(400, {"error": {"message": "Unknown parameter: response_format"}})
        if "goal" in dict(asked.parts):
            done = "shipped" in asked.input
            return json.dumps({"done": done, "message": "" if done else "The order 7."})
        return verdict(True) if "Think briefly" in asked.system else Say(stop="length")

    model.script = script
    rubric = {"kind": "judge", "value": "It helps."}
    shop.task("talk", rubric, target="chat", agent={"model": "m"}, user={"goal": "Track {{nonce}}."})
    env = {"HANGO_EVAL_JUDGE_API": api, "HANGO_EVAL_CHAT_API": api}

    shop.record(*TWICE, env=env)
    assert (shop.attempt("talk")["status"], shop.attempt("talk")["turns"]) == ("passed", 2)
    shop.gate(*TWICE, env=env | NO_KEYS)
    assert (shop.cleared, model.asked) == ({"talk"}, [])
    shop.gate(*TWICE, env=env | {"HANGO_EVAL_USER_MODEL": "another"})
    assert shop.cleared == set()


def test_a_mask_reaches_the_tool_results_that_the_judge_is_shown(shop):
    shop.task("one", {"kind": "judge", "value": "It is grounded.", "tools": True})
    script = shop.model.script
    shop.model.script = lambda asked: "Shipped." if asked.results else script(asked)
    options = (*TWICE, "--replay-ignore", r"\d\d:\d\d")
    shop.knobs({"one": {"result": "shipped at 10:15"}})
    shop.record(*options)
    assert "10:15" in shop.model.asked[-1].input
    shop.knobs({"one": {"result": "shipped at 11:40"}})
    shop.gate(*options)
    assert shop.cleared == {"one"}
