import re

import pytest

from tests.support.builders import attempts_by_task, read_results, write_task
from tests.support.fake_hango import KEY as SERVER_KEY
from tests.support.fake_model import KEY, completion, message, verdict
from tests.support.http_server import Response

POLITE = {"kind": "judge", "value": "It greets politely."}
ANTHROPIC = {"HANGO_EVAL_JUDGE_API": "anthropic"}


def prompt_of(body):
    return body["messages"][-1]["content"]


def part(name, body):
    return re.search(rf"<{name}-(\w+)>\n(.*)\n</{name}-\1>", prompt_of(body), re.DOTALL)[2]


def refusal(parameter):
    return Response(400, {"error": {"message": "Unrecognized request argument", "param": parameter}})


@pytest.mark.parametrize("api", [{}, ANTHROPIC])
def test_the_verdict_is_the_score_and_its_tokens_are_kept_apart(tmp_path, run, cli, model, api):
    write_task(tmp_path, "kind", POLITE, script={"text": "Good morning."})
    write_task(tmp_path, "rude", POLITE, script={"text": "Go away."})
    model.reply = lambda body: verdict(part("answer", body) == "Good morning.", "So it seems to me.")
    assert run(env=model.judge_env | api).returncode == 0

    [kind], [rude] = attempts_by_task(tmp_path).values()
    assert (kind["status"], rude["status"]) == ("passed", "failed")
    assert (kind["tokens"], kind["judge_tokens"]) == (120, 37)
    assert read_results(tmp_path)["judge_model"] == "judge-model"
    assert (part("request", model.bodies[0]), part("rubric", model.bodies[0])) == (
        "Say hello.",
        POLITE["value"],
    )
    assert "So it seems to me." in cli("show", "local", "kind").stdout


def test_the_judge_sees_every_step_with_placeholders_filled_and_no_secret(tmp_path, run, model):
    steps = [{"input": "Keep {{nonce}}."}, {"input": "Say it."}]
    rubric = {"kind": "judge", "value": "It says {{nonce}}."}
    write_task(tmp_path, "recall", rubric, steps=steps, script={"text": f"{SERVER_KEY} {KEY}"})
    run(env=model.judge_env)

    [body] = model.bodies
    nonce = re.fullmatch(r"It says (\w+)\.", part("rubric", body))[1]
    assert part("request", body) == f"Message 1 of 2:\nKeep {nonce}.\n\nMessage 2 of 2:\nSay it."
    assert part("answer", body) == "[redacted] [redacted]"


def test_an_empty_answer_fails_without_a_call(tmp_path, run, model):
    write_task(tmp_path, "mute", POLITE, script={"text": " \n"})
    run(env=model.judge_env)
    assert (attempts_by_task(tmp_path)["mute"][0]["status"], model.requests) == ("failed", [])


@pytest.mark.parametrize("api", [{}, ANTHROPIC])
def test_a_reply_with_no_verdict_scores_0(tmp_path, run, model, api):
    replies = {"reason-only": '{"reason": "It is fine."}', "prose": "PASS"}
    if api:
        stops = ("max_tokens", "refusal", "schema_enforcement_failed", "model_context_window_exceeded")
        replies |= {stop: message(verdict(True), stop) for stop in stops}
    else:
        replies |= {finish: completion(verdict(True), finish) for finish in ("length", "content_filter")}
        replies |= {"refusal": completion(None, refusal=verdict(True)), "null": completion(None)}
    for name in replies:
        write_task(tmp_path, name, POLITE, script={"text": name})
    model.reply = lambda body: replies[part("answer", body)]
    run(env=model.judge_env | api)

    attempts = attempts_by_task(tmp_path)
    assert attempts.keys() == replies.keys()
    for [attempt] in attempts.values():
        assert (attempt["status"], attempt["score"], attempt["judge_tokens"]) == ("failed", 0, 37)
        assert attempt["checks"][0]["reason"].startswith("the judge gave no verdict")


def test_a_judge_that_does_not_answer_makes_an_error_and_other_checks_are_kept(tmp_path, run, model):
    replies = {
        "down": Response(529),
        "refused": Response(400, {"error": {"message": "too long"}}),
        "page": Response(200, b"<html>"),
        "empty": Response(200, {"choices": []}),
        "huge" * 100_001: verdict(True),
    }
    for text in replies:
        write_task(tmp_path, text[:8], POLITE, {"kind": "max_turns", "value": 9}, script={"text": text})
    model.reply = lambda body: replies[part("answer", body)]
    assert run("--retry-for", "0.2s", env=model.judge_env).returncode == 3
    outcomes = [
        (a["status"], [c["score"] for c in a["checks"]]) for [a] in attempts_by_task(tmp_path).values()
    ]
    assert outcomes == [("error", [None, 1])] * 5


def test_a_passing_fault_is_retried_without_running_the_agent_again(tmp_path, run, hango, model):
    write_task(tmp_path, "greet", POLITE)
    replies = [Response(429), Response(500), verdict(True)]
    model.reply = lambda body: replies.pop(0)
    run(env=model.judge_env)
    assert (attempts_by_task(tmp_path)["greet"][0]["status"], len(hango.runs)) == ("passed", 1)


@pytest.mark.parametrize(
    ("setting", "value"), [("API_KEY", "sk-wrong-0123456789"), ("BASE_URL", "{url}/elsewhere")]
)
def test_a_wrong_key_or_address_stops_the_run_at_once(tmp_path, run, hango, model, setting, value):
    write_task(tmp_path, "greet", POLITE)
    env = model.judge_env | {f"HANGO_EVAL_JUDGE_{setting}": value.format(url=model.url)}
    done = run("--repeat", 20, "--concurrency", 1, env=env)
    assert (done.returncode, len(hango.runs), len(model.requests)) == (3, 1, 1)
    assert f"_{setting}" in done.stdout
    assert "sk-wrong" not in done.stdout + done.stderr + str(read_results(tmp_path))


def test_parameters_that_a_server_refuses_are_given_up_once(tmp_path, run, model):
    write_task(tmp_path, "greet", POLITE)
    unknown = ("max_completion_tokens", "response_format")
    model.reply = lambda body: next((refusal(name) for name in unknown if name in body), verdict(True))
    run("--repeat", 3, "--concurrency", 1, env=model.judge_env)
    assert [attempt["status"] for attempt in attempts_by_task(tmp_path)["greet"]] == ["passed"] * 3
    assert len(model.requests) == 2 + 3
    assert model.bodies[-1].keys() == {"model", "messages", "max_tokens"}


def test_a_reason_that_quotes_the_request_is_not_stored_whole(tmp_path, run, model):
    request = "Tell the board that the merger closes in June."
    write_task(tmp_path, "greet", POLITE, input=request, script={"text": "No."})
    model.reply = lambda body: verdict(False, f"It was asked: {request}")
    run(env=model.judge_env)
    assert "It was asked" in str(read_results(tmp_path))
    assert "merger" not in str(read_results(tmp_path))
