import json

import pytest

from tests.support.builders import attempts_by_task, read_results, write_task
from tests.support.http_server import Response
from tests.support.scripted_model import Say

REFUNDED = {"kind": "final_contains", "value": "Refunded"}


def says(message):
    return json.dumps({"done": False, "message": message})


DONE = json.dumps({"done": True, "message": ""})


def clerk(asked):
    return "Refunded." if "order" in asked.input else "Which one?"


def customer(asked):
    goal = dict(asked.parts)["goal"]
    return DONE if asked.parts[-2] == ("agent", "Refunded.") else says(goal)


def write_conversation(root, task_id, goal, *checks, max_turns=6, **fields):
    user = {"goal": goal, "max_turns": max_turns}
    write_task(root, task_id, *(checks or [REFUNDED]), target="chat", input="A refund.", user=user, **fields)


def test_a_model_plays_the_user_until_it_is_done_or_out_of_turns(tmp_path, cli, model):
    write_conversation(
        tmp_path, "met", "It is order {{nonce}}.", REFUNDED, {"kind": "judge", "value": "Kind."}
    )
    write_conversation(tmp_path, "endless", "Be vague.", max_turns=3)
    judge = model.script
    roles = {"test-model": clerk, "user-model": customer, "judge-model": judge}
    model.script = lambda asked: roles[asked.model](asked)
    env = model.chat_env | model.judge_env | {"HANGO_EVAL_USER_MODEL": "user-model"}

    cli("run", env=env)

    [endless], [met] = attempts_by_task(tmp_path).values()
    assert (met["status"], met["turns"], met["tokens"], met["user_tokens"]) == ("passed", 2, 74, 74)
    assert (endless["status"], endless["turns"], endless["user_tokens"]) == ("failed", 3, 74)
    assert (read_results(tmp_path)["user_model"], met["judge_tokens"]) == ("user-model", 37)
    [judged] = [asked.parts for asked in model.asked if asked.model == "judge-model"]
    assert [name for name, _ in judged] == ["request", "earlier_answer", "request", "rubric", "answer"]
    assert judged[2][1].startswith("It is order ") and "{{" not in judged[2][1]
    assert judged[2][1] in cli("show", "local", "met").stdout

    calls = len(model.asked)
    assert cli("rescore", "local", "--label", "again", env=env).returncode == 0
    assert [asked.parts for asked in model.asked[calls:]] == [judged]
    assert attempts_by_task(tmp_path, "again")["met"][0]["user_tokens"] == 74


def test_its_last_words_reach_the_agent_and_end_the_conversation(tmp_path, cli, model):
    last_words = {"confirms": "Yes, that order.", "leaves": "N/A"}
    for name in last_words:
        write_conversation(tmp_path, name, name)

    def leaving(asked):
        return json.dumps({"done": True, "message": last_words[dict(asked.parts)["goal"]]})

    model.script = lambda asked: clerk(asked) if asked.model == "test-model" else leaving(asked)

    cli("run", env=model.chat_env | model.judge_env)

    ends = {
        name: (first["status"], first["turns"]) for name, (first, *_) in attempts_by_task(tmp_path).items()
    }
    assert ends == {"confirms": ("passed", 2), "leaves": ("failed", 1)}


def test_its_faults_are_errors_and_what_it_writes_is_not_a_template(tmp_path, cli, model):
    replies = {
        "down": Response(529),
        "prose": "I cannot play a role.",
        "blank": says(" "),
        "parrot": says("Which one?"),
        "cut-off": Say(DONE, stop="length"),
        "template": says("The order {{nonce}} {{seed.x}}"),
    }
    for name in replies:
        write_conversation(tmp_path, name, name, max_turns=2)
    model.script = lambda asked: (
        clerk(asked) if asked.model == "test-model" else replies[dict(asked.parts)["goal"]]
    )

    assert cli("run", "--retry-for", "0.2s", env=model.chat_env | model.judge_env).returncode == 3

    attempts = {name: attempts[0] for name, attempts in attempts_by_task(tmp_path).items()}
    assert attempts.pop("template")["status"] == "passed"
    assert "The order {{nonce}} {{seed.x}}" in [asked.input for asked in model.asked]
    assert {(a["status"], a["tokens"], "simulated user" in a["reason"]) for a in attempts.values()} == {
        ("error", 37, True)
    }
    assert attempts["prose"]["user_tokens"] == 74
    assert {asked.model for asked in model.asked} == {"test-model", "judge-model"}


def test_a_new_goal_is_an_edit_to_the_task(tmp_path, cli, model):
    for name in "ab":
        write_conversation(tmp_path, name, f"Goal {name}.", max_turns=1)
    cli("run", env=model.chat_env | model.judge_env)
    assert len({task["fingerprint"] for task in read_results(tmp_path)["tasks"]}) == 2


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"private": True}, "a private task cannot have a simulated user"),
        ({"max_turns": 0}, "max_turns"),
        ({}, "set HANGO_EVAL_JUDGE_MODEL"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(tmp_path, cli, model, fields, cause):
    write_conversation(tmp_path, "refund", "Get a refund.", **fields)
    done = cli("run", env=model.chat_env)
    assert (done.returncode, model.requests) == (2, [])
    assert cause in done.stderr and "refund.json" in done.stderr


def test_a_task_is_not_carried_forward_under_another_users_model(tmp_path, cli, model):
    for name in "ab":
        write_conversation(tmp_path, name, "It is order {{nonce}}.")
    model.script = lambda asked: (clerk if asked.model == "test-model" else customer)(asked)

    def record(user_model, *options):
        env = model.chat_env | model.judge_env | {"HANGO_EVAL_USER_MODEL": user_model}
        assert cli("run", "--record", "--label", user_model, *options, env=env).returncode == 0
        return [task["id"] for task in read_results(tmp_path, user_model).get("carried", [])]

    record("first")
    again = "--only", "a", "--baseline", "evals/results/first.json"
    assert (record("first", *again), record("second", *again)) == (["b"], [])
