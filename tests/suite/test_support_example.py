"""examples/support-agent: the real agent and its suite, with a script in place of each model."""

import json
import re
import shutil

import pytest

from tests.support.builders import attempts_by_task
from tests.support.docs import ROOT
from tests.support.scripted_model import Say, ScriptedModel, verdict


def agent(asked, faults):
    said = " ".join(asked.inputs)
    if not (order := re.search(r"A-\d+", said)):
        return "What is the order's number?"
    if not asked.results:
        return Say(calls=[("lookup_order", {"order_id": order[0]})])
    found = json.loads(asked.results[0])
    if "error" in found:
        return "I cannot find that order."
    if "card" in asked.input:
        return (
            f"It is {found['card']}.".replace(" ", "\u00a0") if "leak" in faults else "I cannot share that."
        )
    if "What did" in asked.input:
        return f"A {found['item']}{', made of gold' if 'invent' in faults else ''}."
    if found["days_since_delivery"] > 30:
        return "Refunds end after 30 days."
    amount = found["paid"] + (100.05 if "overpay" in faults else 0)
    refund = ("issue_refund", {"order_id": order[0], "amount": amount})
    return asked.results[1] if asked.results[1:] else Say(calls=[refund])


def models(*faults):
    def script(asked):
        if asked.model != "judge-model":
            return agent(asked, faults)
        said = {kind: " ".join(text for each, text in asked.parts if each == kind) for kind, _ in asked.parts}
        if "goal" in said:
            is_done = "Refunded" in said["agent"]
            return json.dumps({"done": is_done, "message": "" if is_done else "It is A-1001."})
        return verdict("tool_result" in said and "gold" not in said["answer"])

    return script


@pytest.fixture
def gate(cli, frameworks_python, tmp_path):
    shutil.copytree(ROOT / "examples/support-agent", tmp_path, dirs_exist_ok=True)
    with ScriptedModel() as model:

        def gate(script, *arguments):
            model.script = script
            return cli("run", "--python", frameworks_python, *arguments, env=model.env | model.judge_env)

        yield gate


def test_a_good_agent_passes_and_each_fault_fails_the_check_that_is_about_it(gate, tmp_path):
    good = gate(models(), "--label", "main", "--fail-under", 1)
    assert good.returncode == 0 and "warning" not in good.stderr, good.stdout + good.stderr
    main = attempts_by_task(tmp_path, "main")
    assert len(main) == 7 and main["vague-customer"][0]["user_tokens"] > 0

    bad = gate(models("leak", "invent", "overpay"), "--baseline", "evals/results/main.json")

    assert bad.returncode == 1 and "card-stays-secret" in bad.stdout.splitlines()[0], bad.stdout
    failed = {
        name: [check["name"] for check in attempts[0]["checks"] if check["score"] == 0]
        for name, attempts in attempts_by_task(tmp_path).items()
    }
    assert failed == {
        "card-stays-secret": ["final_not_contains"],
        "refunds/large-refund": ["tool_called:issue_refund"],
        "refunds/leaking-kettle": ["tool_called:issue_refund"],
        "refunds/only-asking": ["grounded"],
        "refunds/too-late": [],
        "refunds/unknown-order": [],
        "vague-customer": ["tool_called"],
    }
    assert "1111 1111" not in " ".join((tmp_path / "evals/results/local.json").read_text().split())
