"""`doctor` on targets that are not agent servers."""

import sys

from tests.support.builders import write_task
from tests.support.scripted_model import using

AGENT = """
import openai
def watched(text):
    messages = [{"role": "user", "content": text}]
    reply = openai.OpenAI().chat.completions.create(model="gpt-4o", messages=messages)
    return reply.choices[0].message.content or "hello"
"""


def lines(done):
    return [" ".join(line.split()) for line in done.stdout.splitlines()]


def test_it_says_what_is_observed_and_pays_for_one_attempt(cli, model, tmp_path):
    (tmp_path / "agent.py").write_text(AGENT)
    model.script = using(("lookup_order", {}))
    for name in "ab":
        write_task(tmp_path, name, {"kind": "judge", "value": "It is kind."}, target="agent:watched")

    done = cli("doctor", env=model.env)

    assert (done.returncode, len(model.asked)) == (0, 1) and not (tmp_path / "evals/results").exists()
    assert lines(done)[-6:] == [
        "ok watch the model gpt-4o answered",
        "ok see tool calls lookup_order",
        "ok count turns 1 turn",
        "ok count tokens 37 tokens",
        "ok know the cost $0.00015",
        "The gate can use this agent.",
    ]


def test_what_is_unknown_is_a_problem_only_if_a_check_needs_it(cli, tmp_path):
    greets = {"command": [sys.executable, "-c", "print('hello')"]}
    write_task(tmp_path, "a", target=greets)

    done = cli("doctor")
    assert done.returncode == 0 and "unsure see tool calls unknown; no check needs it" in lines(done)

    write_task(tmp_path, "b", {"kind": "tool_not_called", "value": "rm"}, target=greets)
    write_task(tmp_path, "c", target={"command": [sys.executable, "-c", "exit('no config')"]})
    done = cli("doctor")
    assert done.returncode == 3 and "found 2 problems" in done.stderr
    assert (
        "problem see tool calls unknown, so tool_not_called in evals/tasks/b.json cannot be judged"
        in lines(done)
    )
    assert "problem get an answer the run failed: no config (the command exited with code 1)" in lines(done)
