"""A suite of Python targets and checks, which needs no server, through the action."""

import shutil

from tests.ci.runner import pull_request, push
from tests.support.docs import write_files

AGENT = "evals/tasks/my_agent.py"


def test_a_change_that_breaks_an_in_process_agent_is_red(action, github):
    shutil.rmtree(action.workspace / "evals")
    write_files("docs/python.md", action.workspace)
    for name in ("brief", "order"):
        (action.workspace / f"evals/tasks/{name}.json").unlink()
    (action.workspace / "evals/tasks/_defaults.json").write_text(
        '{"checks": [{"kind": "python", "value": "style.py:is_brief"}]}'
    )
    action.inputs = {}
    action.upload(action(push()))
    source = (action.workspace / AGENT).read_text()
    (action.workspace / AGENT).write_text(source.replace('"Noted."', '"Noted. " * 30'))

    step = action(pull_request())

    assert step.ending == (1, "fail")
    assert "the answer has 30 words" in step.summary
