"""Nothing that a task's code does takes the gate, or another attempt, with it."""

import os
import signal

import pytest

from tests.support.builders import attempts_by_task, write_task
from tests.support.process import is_running, wait_until

CODE = """
import ctypes, os, pathlib, re, subprocess, threading, time
def note(name, text=""):
    with open(name, "a") as file: file.write(f"{text}\\n")
note("imports", os.getpid())
FIRST = len(pathlib.Path("imports").read_text().split()) == 1
HERE = threading.Event()

def bystander(text):
    HERE.set()
    if FIRST: time.sleep(600)
    return "hello"
def in_company():
    if FIRST: HERE.wait()
def exits(text):
    in_company()
    os._exit(7)
def segfaults(text):
    in_company()
    ctypes.string_at(0)
def blocks(text):
    in_company()
    ctypes.PyDLL(None).sleep(600)  # It keeps the interpreter's lock, so no other thread runs.
def backtracks(text):
    note("stuck", os.getpid())
    re.match(r"(a+)+$", "a" * 60 + "b")

ALL = threading.Barrier(32)
def together(text):
    ALL.wait()
    return "hello"
def quick(text): return "hello"
def dies(attempt): os._exit(1)
def seed(): return {"order": 17}
def tidy(seed): note("torn-down", seed)
def spawns(text):
    note("children", subprocess.Popen(["sleep", "600"]).pid)
    return "hello"
def waits(text):
    spawns(text)
    time.sleep(600)
def spins(text):
    note("spinning", os.getpid())
    while True: time.sleep(0.01)
def outlives(text):
    [pid] = pathlib.Path("spinning").read_text().split()
    while os.path.exists(f"/proc/{pid}"): time.sleep(0.01)
    return "hello"
"""


@pytest.fixture(autouse=True)
def code(tmp_path):
    (tmp_path / "agent.py").write_text(CODE)


def numbers_in(file):
    return [int(word) for word in file.read_text().split()] if file.exists() else []


def test_32_attempts_at_once_import_the_agent_once(cli, tmp_path):
    write_task(tmp_path, target="agent.py:together")

    assert cli("run", "--repeat", 32, "--concurrency", 32, "--fail-under", 1).returncode == 0
    assert len(numbers_in(tmp_path / "imports")) == 1


@pytest.mark.parametrize(
    ("name", "timeout", "reason", "exception"),
    [
        ("exits", "5m", "failed", "the process exited with code 7"),
        ("segfaults", "5m", "failed", "the process was killed by SIGSEGV"),
        ("blocks", "2s", "timeout", None),
    ],
)
def test_only_the_attempt_that_dies_alone_fails(cli, tmp_path, name, timeout, reason, exception):
    write_task(tmp_path, name, target=f"agent.py:{name}", setup="agent.py:seed", teardown="agent.py:tidy")
    write_task(tmp_path, "bystander", target="agent.py:bystander")

    done = cli("run", "--timeout", timeout)

    graded = attempts_by_task(tmp_path)
    assert [(a["status"], a["reason"], a.get("exception")) for a in graded[name]] == [
        ("failed", reason, exception)
    ]
    assert [attempt["status"] for attempt in graded["bystander"]] == ["passed"]
    assert "retried in separate processes" in done.stderr
    assert (tmp_path / "torn-down").read_text() == "{'order': 17}\n" * 2
    assert not any(map(is_running, numbers_in(tmp_path / "imports")))


def test_a_check_that_ends_its_process_is_an_error(cli, tmp_path):
    write_task(tmp_path, "greet", {"kind": "python", "value": "agent.py:dies"}, target="agent.py:quick")

    assert cli("run").returncode == 3

    first = attempts_by_task(tmp_path)["greet"][0]
    assert (first["status"], first["owner"]) == ("error", "check") and "exited with code 1" in first["reason"]


def test_a_thread_that_ran_out_of_time_is_stopped_while_the_run_goes_on(cli, tmp_path):
    write_task(tmp_path, "a", target="agent.py:spins")
    write_task(tmp_path, "b", target="agent.py:outlives")

    cli("run", "--timeout", "4s", "--concurrency", 1)

    assert [attempts[0]["status"] for attempts in attempts_by_task(tmp_path).values()] == ["failed", "passed"]


def test_a_signal_ends_a_run_whose_target_is_stuck_in_a_pattern(cli, tmp_path):
    write_task(tmp_path, target="agent.py:backtracks")

    with cli.start("run") as process:
        wait_until(lambda: numbers_in(tmp_path / "stuck"))
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=60)

    assert process.returncode == 3 and not is_running(*numbers_in(tmp_path / "stuck"))


def test_what_a_target_starts_ends_with_the_run(cli, tmp_path):
    write_task(tmp_path, target="agent.py:spawns")

    assert cli("run", "--fail-under", 1).returncode == 0
    wait_until(lambda: not is_running(*numbers_in(tmp_path / "children")))


def test_a_gate_that_is_killed_leaves_nothing_running(cli, tmp_path):
    write_task(tmp_path, target="agent.py:waits")

    with cli.start("run") as process:
        wait_until(lambda: numbers_in(tmp_path / "children"))
        os.kill(process.pid, signal.SIGKILL)

    started = numbers_in(tmp_path / "children") + numbers_in(tmp_path / "imports")
    wait_until(lambda: not any(map(is_running, started)))
