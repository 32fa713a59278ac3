"""A change cannot hide a drop by switching its checks off, and one that edits them says so at the top."""

import pytest

from tests.support.builders import write_task

pytestmark = pytest.mark.process

HELLO = {"kind": "final_contains", "value": "hello"}


def test_checks_that_are_switched_off_or_replaced(cli, tmp_path):
    def run(answer, checks, *arguments):
        (tmp_path / "agent.py").write_text(f"def answer(text):\n    return {answer!r}\n")
        for task_id, own in checks.items():
            write_task(tmp_path, task_id, target="agent.py:answer", input=task_id, checks=own)
        return cli("run", *arguments)

    same = dict.fromkeys("abcdefg", (HELLO,))
    assert run("hello", same, "--label", "main").returncode == 0
    against = "--baseline", "evals/results/main.json", "--report", "comment.md"

    switched_off = run("no", dict.fromkeys(same, (HELLO | {"gate": False},)), *against)
    assert switched_off.returncode == 1 and "quarantined, with no acceptance" in switched_off.stdout

    anything = {"kind": "final_matches", "value": ".*"}
    assert run("hello", dict.fromkeys(same, (anything,)) | {"g": [HELLO, anything]}, *against).returncode == 0
    top = (tmp_path / "comment.md").read_text().splitlines()[0]
    assert "checks were loosened or replaced in a, b, c, d, e and f; 1 task edited: g" in top
