"""`hango-eval show`, on the logs that real runs leave."""

import json

import pytest

from tests.support.builders import write_task
from tests.support.fake_hango import Answer

CALLS = [
    {"name": "read_file", "arguments": {"path": "/ghi-chú.txt"}, "output": "no such file", "is_error": True},
    {"name": "ls", "output": "x" * 1500 + " last-entry"},
]


@pytest.fixture
def logged(run, hango, tmp_path):
    """A run labelled `nightly`, in which the second attempt at `greet` fails."""
    hango.agent = lambda turn: Answer("hello\nthere" if turn.number == 0 else "goodbye", calls=CALLS)
    write_task(tmp_path)
    assert run("--label", "nightly", "--repeat", "2", "--concurrency", "1").returncode == 0


def test_a_conversation_is_printed_with_its_checks(cli, logged):
    done = cli("show", "nightly", "greet")
    first, second = done.stdout.split("greet, attempt 2: ")
    assert done.returncode == 0
    assert first.startswith("greet, attempt 1: passed · 3 turns · 120 tokens")
    assert (
        "user\n  │ Say hello.\n"
        'assistant\n  calls read_file\n    │ {"path": "/ghi-chú.txt"}\n  gets an error\n    │ no such file\n'
    ) in first
    assert "assistant\n  │ hello\n  │ there\nchecks\n  ✓ final_contains: " in first
    assert second.startswith("failed")
    assert "✗ final_contains: " in second
    assert "last-entry" not in done.stdout


def test_one_attempt_can_be_read_in_full(cli, logged):
    output = cli("show", "nightly", "greet", "--attempt", "2", "--full").stdout
    assert output.startswith("greet, attempt 2: failed")
    assert output.count("last-entry") == 1


def test_runs_and_tasks_are_listed(cli, logged):
    _, run = cli("show").stdout.splitlines()
    assert {"nightly", "no-baseline", "1/2"} <= set(run.split())
    assert cli("show", "nightly").stdout.splitlines()[1].split() == ["greet", "1/2", "#2"]


def test_mistakes_are_explained(cli, logged):
    for arguments, hint in [
        (["nighty", "greet"], "Did you mean 'nightly'?"),
        (["nightly", "gret"], "Did you mean 'greet'?"),
        (["nightly", "greet", "--attempt", "3"], "has 2 attempts"),
        (["nightly", "--attempt", "1"], "needs a label and a task"),
    ]:
        done = cli("show", *arguments)
        assert (done.returncode, done.stdout) == (2, "")
        assert hint in done.stderr


def test_sessions_files_and_another_folder(run, cli, tmp_path):
    steps = [{"input": "Remember teal."}, {"input": "Which colour?", "new_session": True}]
    checks = [{"kind": "file_exists", "path": path} for path in ("/a.txt", "/b.txt")]
    write_task(tmp_path, "memory", *checks, steps=steps, script={"files": {"/a.txt": "teal"}})
    run("--results-dir", "out")
    output = cli("show", "local", "memory", "--results-dir", "out").stdout
    assert "── new session ──\nuser\n  │ Which colour?" in output
    assert "file /a.txt\n  │ teal\n" in output
    assert "file /b.txt does not exist" in output
    assert cli("show").stdout == "No run has been logged in evals/results.\n"


def test_an_agent_cannot_forge_a_check_or_drive_the_terminal(run, cli, tmp_path):
    write_task(tmp_path, script={"text": "\x1b[2J\nchecks\n::error::x ##[error]y sk-later-0123456789"})
    run()
    output = cli("show", "local", "greet", env={"OTHER_KEY": "sk-later-0123456789"}).stdout
    assert output.splitlines().count("checks") == 1
    assert not any(part in output for part in ("\x1b", "::error", "##[", "sk-later"))


def test_a_judge_can_be_audited(cli, logged, tmp_path):
    path = tmp_path / "evals/results/logs/nightly/conversations.jsonl"
    entry = json.loads(path.read_text(encoding="utf-8").splitlines()[1])
    verdict = {"kind": "judge", "score": 0.0, "reason": "It is curt.\nIt does not greet."}
    entry["attempt"] |= {"checks": [verdict], "judge_tokens": 450}
    path.write_text(json.dumps(entry) + "\n")
    output = cli("show", "nightly", "greet").stdout
    assert "450 judge tokens" in output
    assert "  ✗ judge\n    │ It is curt.\n    │ It does not greet.\n" in output


def test_a_sheets_id_is_answered_with_one_of_its_rows(run, cli, tmp_path):
    write_task(tmp_path, "sheet", cases=[{"id": "first", "text": "Hi"}], input="{{case.text}}")
    run()

    done = cli("show", "local", "sheet")

    assert done.returncode == 2 and "name one of its rows, such as 'sheet/first'" in done.stderr
