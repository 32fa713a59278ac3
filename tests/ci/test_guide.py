"""docs/guide.md, followed from its first command to the green check at its end."""

import sys
from pathlib import Path

import pytest

from tests.ci.laptop import Laptop
from tests.ci.runner import Runner, pull_request, push
from tests.report.rendering import Comment
from tests.support.docs import ROOT, files_in
from tests.support.scripted_model import using

GUIDE = files_in("docs/guide.md")
AGENT = (ROOT / "tests/support/guide_agent.py").read_text(encoding="utf-8")
RULE = "Look up an order before you refund it."
LOOK_UP = ("lookup_order", {"order": "A17"})
REFUND = ("issue_refund", {"order": "A17"})


def support_model(asked):
    if "refund" in asked.input:
        calls = [LOOK_UP, REFUND] if RULE in asked.system else [REFUND]
        return using(*calls, then="Your refund is R-77.")(asked)
    if "A17" in asked.input:
        return using(LOOK_UP, then="It was shipped on Monday.")(asked)
    return "I can help with orders."


def assert_shown(title, output):
    assert [line for line in GUIDE[title].splitlines() if line not in output] == []


@pytest.mark.process
def test_the_guide_leads_to_a_red_check_and_its_fix(tmp_path, github, model):
    model.script = support_model
    action = Runner(tmp_path, github)
    laptop = Laptop(action.workspace, github)
    laptop.env |= model.env
    (laptop.folder / ".venv").symlink_to(Path(sys.prefix))

    def save(path, text):
        (laptop.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (laptop.folder / path).write_text(text, encoding="utf-8")

    def type_in(title):
        done = laptop("set -e\n" + GUIDE[title])
        assert done.returncode == 0
        return done.stdout

    def run_workflow(trigger):
        step = action(trigger, env=model.env, replay="true", fail_on_task_regression="true")
        action.upload(step)
        return step.ending

    save("app/support.py", AGENT)
    save("evals/target.py", GUIDE["evals/target.py"])
    assert "The gate can use this agent." in type_in("connect.sh")

    for path in ("evals/tasks/_defaults.yaml", "evals/tasks/orders.yaml"):
        save(path, GUIDE[path])
    assert "2 tasks: all passing" in type_in("run.sh")
    assert_shown("audit.txt", type_in("audit.sh"))
    assert_shown("try.txt", type_in("try.sh"))
    run_workflow(push())

    save("app/support.py", AGENT.replace(RULE, ""))
    assert laptop(GUIDE["try.sh"].splitlines()[1]).returncode == 1
    assert run_workflow(pull_request()) == (1, "fail")
    comment = Comment(github.comments[0]["body"]).visible
    assert_shown("comment.txt", comment)
    assert_shown("reproduce.sh", comment)

    laptop.results("main.json").unlink()
    assert laptop("set -e\n" + GUIDE["reproduce.sh"]).returncode == 1
    save("app/support.py", AGENT)
    assert "PASS" in type_in("reproduce.sh")
    assert run_workflow(pull_request("change-2")) == (0, "pass")
