"""Python checks, setup and teardown, and Python targets."""

import re
import shlex
import signal
import sys

import pytest

from tests.support.builders import attempts_by_task, write_task
from tests.support.docs import ROOT
from tests.support.fake_hango import Answer
from tests.support.process import wait_until

CODE = """
import asyncio, os, pathlib, sys, time
from hango_eval import AttemptError

def yes(): return True
async def half(attempt):
    await asyncio.sleep(0)
    return 0.5, "halfway"
def skip(attempt): return None
def boom(attempt): raise ValueError("no good")
async def exits(attempt): sys.exit(0)
def too_much(attempt): return 7
def text(attempt): return "yes"
def nan(attempt): return float("nan")
def unsure(attempt): raise AttemptError("cannot tell")
def hangs(*_):
    pathlib.Path("hanging").touch()
    time.sleep(600)
def sees(attempt):
    print("from the check")
    [call] = attempt.tool_calls
    seen = call.name, call.outcome, dict(attempt.files), attempt.usage.tokens, attempt.task.id, attempt.seed
    return seen == ("write_file", "ok", {"/a": "A", "/b": "B"}, 120, "greet", {"word": "a.c", "n": 4})

def seed(case): return {"word": "a.c", "n": 4}
def no_seed(): raise OSError("the database is down")
def note(seed):
    with open("torn-down", "a") as file: file.write(f"{seed}\\n")

def agent(text, folder):
    found = os.listdir(folder)
    (folder / "out.txt").write_text(text)
    (folder / "link").symlink_to(pathlib.Path("code.py").resolve())
    return f"hello, I found {found}"
def crashes(text): raise RuntimeError("the agent broke")
def counts(text): return {"text": "hello", "tool_calls": [], "cost_micro_cents": 3}
"""


def python(name, **fields):
    return {"kind": "python", "value": f"code.py:{name}", **fields}


@pytest.fixture(autouse=True)
def code(tmp_path):
    (tmp_path / "code.py").write_text(CODE)


def test_what_a_check_may_return(run, tmp_path):
    expected = {
        ("yes", "skip"): ("passed", 1, [1, None]),
        ("yes", "half"): ("failed", 0.75, [1, 0.5]),
        ("yes", "boom", "yes", "exits"): ("failed", 0.5, [1, 0, 1, 0]),
        ("skip",): ("failed", 0, [None]),
        ("too_much", "text", "nan"): ("failed", 0, [0, 0, 0]),
        ("yes", "unsure"): ("error", None, [1, None]),
        ("hangs",): ("error", None, [None]),
    }
    for names in expected:
        write_task(tmp_path, "-".join(names), *map(python, names))

    run("--timeout", "2s")

    graded = attempts_by_task(tmp_path)
    for names, outcome in expected.items():
        [attempt] = graded["-".join(names)]
        assert (
            attempt["status"],
            attempt["score"],
            [check["score"] for check in attempt["checks"]],
        ) == outcome
    assert graded["yes-half"][0]["checks"][1]["reason"] == "halfway"
    assert graded["yes-boom-yes-exits"][0]["checks"][1]["reason"] == "boom raised ValueError: no good"


def test_a_check_sees_the_attempt_and_the_seed_fills_inputs_and_patterns(run, hango, tmp_path):
    script = {
        "calls": [{"name": "write_file", "arguments": {"file_path": "/a"}}],
        "files": {"/a": "A", "/b": "B"},
    }
    pattern = {"kind": "final_matches", "value": "^{{seed.word}} {{seed.n}}$"}
    fields = {"setup": "code.py:seed", "teardown": "code.py:note", "input": "{{seed.word}} {{ seed.n }}"}
    write_task(tmp_path, "greet", python("sees", files=["/b"]), pattern, script=script, **fields)
    write_task(tmp_path, "literal", pattern, script={"text": "abc 4"}, **fields)

    done = run()

    assert [attempts[0]["status"] for attempts in attempts_by_task(tmp_path).values()] == ["passed", "failed"]
    assert {served.turn.input for served in hango.runs.values()} == {"a.c 4"}
    assert (tmp_path / "torn-down").read_text() == "{'word': 'a.c', 'n': 4}\n" * 2
    assert "from the check" not in done.stdout


def test_a_setup_that_fails_is_an_error_costs_no_run_and_is_torn_down(run, hango, tmp_path):
    write_task(tmp_path, "raises", setup="code.py:no_seed", teardown="code.py:note")
    write_task(
        tmp_path, "lacks", {"kind": "final_not_contains", "value": "{{seed.other}}"}, setup="code.py:seed"
    )

    assert run().returncode == 3

    [lacks], [raises] = attempts_by_task(tmp_path).values()
    assert (raises["status"], raises["reason"]) == ("error", "setup raised OSError: the database is down")
    assert lacks["status"] == "error" and "no 'other'" in lacks["reason"]
    assert hango.runs == {} and (tmp_path / "torn-down").read_text() == "None\n"


def test_a_signal_tears_down_and_does_not_wait_for_a_function_that_hangs(cli, tmp_path):
    write_task(tmp_path, target="code.py:hangs", teardown="code.py:note")

    with cli.start("run") as process:
        wait_until((tmp_path / "hanging").exists)
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=5)

    assert process.returncode == 3 and (tmp_path / "torn-down").exists()


@pytest.mark.parametrize(
    ("source", "cause"), [("def other(): ...", "no attribute 'f'"), ("import gone", "gone")]
)
def test_code_that_cannot_be_loaded_is_refused_before_any_request(run, hango, tmp_path, source, cause):
    (tmp_path / "broken.py").write_text(source)
    write_task(tmp_path, "greet", {"kind": "python", "value": "broken.py:f"})

    done = run()

    assert (done.returncode, hango.requests) == (2, [])
    assert "greet.json: broken.py:f" in done.stderr and cause in done.stderr


def test_a_python_target_needs_no_server_and_gets_a_fresh_folder(cli, tmp_path):
    checks = (
        {"kind": "final_contains", "value": "[]"},
        {"kind": "file_contains", "path": "/out.txt", "value": "Say"},
    )
    write_task(tmp_path, "fresh", *checks, target="code.py:agent")
    write_task(tmp_path, "outside", {"kind": "file_exists", "path": "link"}, target="code.py:agent")
    write_task(tmp_path, "unseen", {"kind": "tool_not_called", "value": "rm"}, target="code.py:agent")
    write_task(tmp_path, "counts", target="code.py:counts", steps=[{"input": "a"}, {"input": "b"}])
    write_task(tmp_path, "crashes", target="code.py:crashes")
    write_task(tmp_path, "hangs", target="code.py:hangs")
    write_task(tmp_path, "served")

    assert cli("run").returncode == 2
    cli("run", "--only", "fresh,outside,unseen,counts,crashes,hangs", "--repeat", 2, "--timeout", "2s")

    graded = attempts_by_task(tmp_path)
    assert {name: {attempt["status"] for attempt in attempts} for name, attempts in graded.items()} == {
        **{name: {"passed"} for name in ("fresh", "counts")},
        **{name: {"failed"} for name in ("outside", "crashes", "hangs")},
        "unseen": {"error"},
    }
    assert [graded[name][0]["reason"] for name in ("crashes", "hangs")] == ["failed", "timeout"]
    assert [graded[name][0]["cost_micro_cents"] for name in ("counts", "fresh")] == [6, None]


@pytest.mark.parametrize(("site", "exit_code"), [("Quarry", 0), ("Meadow", 1)])
def test_the_needle_example(run, hango, site, exit_code):
    hango.agent = lambda turn: Answer(re.search(rf"code of {site} is (\w+)", turn.input)[1])

    assert run("--tasks", ROOT / "examples/needle", "--repeat", 2, "--fail-under", 1).returncode == exit_code
    first, second = (served.turn.input.splitlines() for served in hango.runs.values())
    assert sum(a != b for a, b in zip(first, second, strict=True)) == 1


@pytest.mark.parametrize(
    ("program", "exit_code"),
    [("open('notes.txt', 'w').write('We received it.')", 0), ("print('no')", 1), (None, 3)],
)
def test_the_command_line_agent_example(cli, program, exit_code):
    env = {"AGENT_COMMAND": shlex.join([sys.executable, "-c", program]) if program else ""}

    done = cli("run", "--tasks", ROOT / "examples/command-line-agent", "--fail-under", 1, env=env)

    assert done.returncode == exit_code
