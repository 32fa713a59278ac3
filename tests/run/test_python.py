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
from concurrent.futures import ThreadPoolExecutor
from hango_eval import AttemptError

def yes(): return True
async def half(attempt):
    await asyncio.sleep(0)
    return 0.5, "halfway"
def skip(attempt): return None
def boom(attempt): raise ValueError("no good")
async def exits(attempt): sys.exit(0)
def too_much(attempt): return 1.5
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
def silent(text): return None
def textless(text): return {"text": None}
def big(text, folder):
    with open(folder / "big", "wb") as file: file.truncate(17 * 2**20)
    return "hello"
def numbered(): return {"orders": {17: "teal"}}
def numbered_call(text): return {"text": "hello", "tool_calls": [{"name": "f", "arguments": {17: "teal"}}]}
def wanders(text, folder):
    os.chdir(folder)
    time.sleep(0.1)
    return "hello"

async def blocks(text):
    pathlib.Path("hanging").touch()
    time.sleep(600)
async def blocks_soon(text):
    await asyncio.sleep(0.3)
    await asyncio.create_task(blocks(text))
async def innocent(text):
    await asyncio.sleep(0.8)
    return "hello"
async def swallows(text):
    try: await asyncio.sleep(600)
    except asyncio.CancelledError: return "hello"
async def delegates(text): await asyncio.to_thread(time.sleep, 600)
def pools(text): ThreadPoolExecutor().submit(time.sleep, 600).result()
async def tidies(text):
    try: await asyncio.sleep(600)
    finally:
        await asyncio.sleep(0.05)
        pathlib.Path("tidied").touch()
async def cancels(text): raise asyncio.CancelledError
LOOPS = set()
async def one_loop(text):
    LOOPS.add(asyncio.get_running_loop())
    return "hello" if len(LOOPS) == 1 else "another loop"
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
    too_much, text, _ = graded["too_much-text-nan"][0]["checks"]
    assert "returned 1.5" in too_much["reason"] and "returned a str" in text["reason"]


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


@pytest.mark.parametrize("name", ["hangs", "blocks"])
def test_a_signal_tears_down_and_does_not_wait_for_a_function_that_hangs(cli, tmp_path, name):
    write_task(tmp_path, target=f"code.py:{name}", teardown="code.py:note")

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
    assert [graded[name][0]["tools"] for name in ("counts", "fresh")] == [[], None]
    assert [graded[name][0]["cost_micro_cents"] for name in ("counts", "fresh")] == [6, None]


def outcomes(root):
    return {name: (first["status"], first["reason"]) for name, [first, *_] in attempts_by_task(root).items()}


def test_a_target_is_stopped_at_the_timeout_and_never_holds_the_process(cli, tmp_path):
    late = ("swallows", "delegates", "pools", "tidies")
    for name in (*late, "cancels", "one_loop"):
        write_task(tmp_path, name, target=f"code.py:{name}")
    write_task(tmp_path, "steps", target="code.py:one_loop", steps=[{"input": "a"}, {"input": "b"}])

    cli("run", "--timeout", "1s", timeout=60)

    assert outcomes(tmp_path) == {
        **dict.fromkeys(late, ("failed", "timeout")),
        **dict.fromkeys(("one_loop", "steps"), ("passed", None)),
        "cancels": ("failed", "failed"),
    }
    assert (tmp_path / "tidied").exists()


def test_an_async_target_that_blocks_times_out_and_its_neighbour_is_not_blamed(cli, tmp_path):
    for name in ("blocks_soon", "innocent"):
        write_task(tmp_path, name, target=f"code.py:{name}")

    cli("run", "--timeout", "2s", "--concurrency", 2, timeout=60)

    assert outcomes(tmp_path) == {
        "blocks_soon": ("failed", "timeout"),
        "innocent": ("error", "code.py:innocent ran out of time while another async function blocked"),
    }


def test_odd_things_that_a_python_target_may_do(cli, tmp_path):
    for name in ("silent", "textless"):
        write_task(tmp_path, name, target=f"code.py:{name}")
    write_task(tmp_path, "numbered", target="code.py:numbered_call", setup="code.py:numbered")
    write_task(tmp_path, "exists", {"kind": "file_exists", "path": "big"}, target="code.py:big")
    write_task(
        tmp_path, "holds", {"kind": "file_contains", "path": "big", "value": "MB"}, target="code.py:big"
    )
    checks = {"kind": "run_state", "value": "failed"}, {"kind": "tool_not_called", "value": "rm"}
    write_task(tmp_path, "unseen", *checks, target="code.py:crashes")

    cli("run")

    assert {name: status for name, (status, _) in outcomes(tmp_path).items()} == {
        **dict.fromkeys(("silent", "textless"), "failed"),
        **dict.fromkeys(("numbered", "exists"), "passed"),
        **dict.fromkeys(("holds", "unseen"), "error"),
    }


def test_changing_the_working_directory_loses_nothing(cli, tmp_path):
    (tmp_path / "moves.py").write_text("import os\nos.chdir('evals')\ndef yes(): return True")
    checks = {"kind": "python", "value": "moves.py:yes"}, python("yes")
    write_task(tmp_path, "greet", *checks, target="code.py:wanders")

    assert cli("run", "--repeat", 6, "--concurrency", 3, "--fail-under", 1).returncode == 0
    assert [attempt["status"] for attempt in attempts_by_task(tmp_path)["greet"]] == ["passed"] * 6


@pytest.mark.parametrize(
    "source",
    [
        "import helper\ndef check(): return helper.OK",
        "def check():\n    from helper import OK\n    return OK",
    ],
)
def test_two_helpers_of_one_name_are_refused(cli, tmp_path, source):
    for name in "ab":
        check = {"kind": "python", "value": "own.py:check"}
        folder = write_task(tmp_path, name, check, folder=name, target="code.py:counts").parent
        (folder / "own.py").write_text(source)
        (folder / "helper.py").write_text(f"OK = {name == 'a'}")

    done = cli("run")

    assert done.returncode == 2 and "would both be the module 'helper'; rename one" in done.stderr
    assert cli("run", "--only", "b", "--fail-under", 1).returncode == 1
    (folder / "own.py").write_text("def check(): return True")
    assert cli("run", "--fail-under", 1).returncode == 0


LOUD = """
import os, sys
def shout(when):
    print("::error::" + when, os.environ["MY_TOKEN"], file=sys.stderr)
    for letter in f"{when} {os.environ['MY_TOKEN']}\\n": print(letter, end="", flush=True)
    sys.stdout.buffer.write(b"\\x1b[2J")
shout("importing")
def check():
    shout("checking")
    return True
"""


def test_what_a_function_prints_is_redacted_inert_and_on_stderr(cli, tmp_path):
    (tmp_path / "loud.py").write_text(LOUD)
    write_task(tmp_path, "greet", {"kind": "python", "value": "loud.py:check"}, target="code.py:counts")

    for command in (["run"], ["rescore", "local", "--label", "again"]):
        done = cli(*command, env={"MY_TOKEN": "teal-plum-42"})

        for when in ("importing", "checking"):
            assert f": :error::{when} [redacted]\n{when} [redacted]\n" in done.stderr
            assert when not in done.stdout
        assert "teal-plum" not in done.stderr and "\x1b" not in done.stderr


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
