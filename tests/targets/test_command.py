"""A program as the agent."""

import dataclasses
import shutil
import sys
import threading

import pytest

from tests.support.builders import attempts_by_task, write_task
from tests.support.docs import ROOT
from tests.support.model_replies import Say
from tests.support.process import is_running, wait_until

AGENT = """
import os, pathlib, subprocess, sys, time
mode, text = sys.argv[1], sys.stdin.buffer.read().decode() if sys.argv[1] != "deaf" else ""
folder = pathlib.Path(os.environ["HANGO_EVAL_FOLDER"])
if mode == "echo":
    (folder / "given.txt").write_text(repr([text, *sys.argv[2:]]))
    print("key:", os.environ["MY_TOKEN"], file=sys.stderr)
    sys.stdout.buffer.write(text.encode() + b"\\r\\n")
elif mode == "remember":
    memory = folder / os.environ["HANGO_EVAL_SESSION"]
    memory.write_text((memory.read_text() if memory.exists() else "") + text)
    print(memory.read_text())
elif mode in ("leaves", "hangs"):
    with open("children", "a") as file: print(subprocess.Popen(["sleep", "600"]).pid, file=file)
    print("hello", flush=True)
    time.sleep(600 * (mode == "hangs"))
elif mode == "crashes":
    print("hello")
    raise ValueError("no such order")
elif mode == "limited": sys.exit("OpenAI error: 429 Rate limit reached")
elif mode == "floods":
    while True: print("x" * 100_000)
else: print("hello")
"""
HOSTILE = "Say hello; $(touch owned) `touch owned` {input} {session} 'é\n中文"


def command(*words):
    return {"command": [sys.executable, "agent.py", *words]}


def test_input_answer_sessions_files_and_failures(cli, tmp_path):
    (tmp_path / "agent.py").write_text(AGENT)
    given = {"kind": "file_contains", "path": "given.txt", "value": repr([HOSTILE, "$HOME {input} *"])}
    write_task(tmp_path, "echo", given, target=command("echo", "$HOME {input} *"), input=HOSTILE)
    steps = [
        {"input": "a"},
        {"input": "b", "checks": [{"kind": "final_equals", "value": "ab"}]},
        {"input": "c", "new_session": True},
    ]
    last = {"kind": "final_equals", "value": "c"}
    write_task(tmp_path, "remember", last, target=command("remember"), steps=steps)
    write_task(tmp_path, "deaf", target=command("deaf"), input="x" * 1_000_000)
    write_task(tmp_path, "unseen", {"kind": "tool_not_called", "value": "rm"}, target=command("plain"))
    for name in ("leaves", "crashes", "limited", "floods"):
        write_task(tmp_path, name, target=command(name))

    done = cli("run", env={"MY_TOKEN": "teal-plum-42"})

    first = {name: attempts[0] for name, attempts in attempts_by_task(tmp_path).items()}
    assert {name: attempt["status"] for name, attempt in first.items()} == {
        **dict.fromkeys(("echo", "remember", "deaf", "leaves"), "passed"),
        **dict.fromkeys(("unseen", "limited", "floods"), "error"),
        "crashes": "failed",
    }
    assert first["echo"]["final_text"] == HOSTILE and not (tmp_path / "owned").exists()
    assert first["crashes"]["exception"] == "ValueError: no such order (the command exited with code 1)"
    assert first["limited"]["owner"] == "unknown" and "limit of 16 MB" in first["floods"]["reason"]
    [logged] = (path.read_text() for path in tmp_path.glob("evals/results/logs/local/*.log"))
    assert "echo: key: [redacted]" in logged and "teal-plum" not in logged + done.stderr
    assert not is_running(int((tmp_path / "children").read_text()))


def test_a_command_that_runs_out_of_time_dies_with_its_children(cli, tmp_path):
    write_task(
        tmp_path, target={"command": ["sh", "-c", "sleep 600 & echo $! > child; trap '' TERM; sleep 600"]}
    )

    cli("run", "--timeout", "2s")

    assert attempts_by_task(tmp_path)["greet"][0]["reason"] == "timeout"
    wait_until(lambda: not is_running(int((tmp_path / "child").read_text())))


def test_a_command_that_cannot_run_is_refused(cli, tmp_path):
    (tmp_path / "plain.sh").write_text("echo hello")
    causes = {
        "there is no program 'no-such-program'": ["no-such-program"],
        "each word of the command is an item of its own": ["node agent.mjs"],
        "there is no file 'agent.py'": [sys.executable, "agent.py"],
        "'./plain.sh' is not executable": ["./plain.sh"],
    }
    for number, words in enumerate(causes.values()):
        write_task(tmp_path, str(number), target={"command": words})

    done = cli("run")

    assert done.returncode == 2 and all(cause in done.stderr for cause in causes)
    write_task(tmp_path, "text", target={"command": "node agent.mjs"})
    assert (
        'text.json: target.command: should be a list of words, such as ["node", "agent.mjs"]'
        in cli("list").stderr
    )


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_16_attempts_at_once_of_the_node_example_get_exact_calls_tokens_and_cost(cli, model, tmp_path):
    shutil.copytree(ROOT / "examples/command-line-agent", tmp_path, dirs_exist_ok=True)
    everyone = threading.Barrier(16, timeout=120)

    def script(asked):
        everyone.wait()
        order = asked.input.split()[-1].strip("?")
        said = Say(asked.results[0]) if asked.results else Say(calls=[("lookup_order", {"order": order})])
        return dataclasses.replace(said, input_tokens=100 + int(order[1:]))

    model.script = script
    for number in range(15):
        called = {"kind": "tool_called", "value": "lookup_order", "arguments": {"order": f"B{number}"}}
        write_task(
            tmp_path, str(number), called, target={"command": ["node", "agent.mjs"]}, input=f"B{number}"
        )

    assert cli("run", "--concurrency", 16, "--fail-under", 1, env=model.env).returncode == 0

    for name, [attempt] in attempts_by_task(tmp_path).items():
        given = 117 if name == "order-status" else 100 + int(name)
        assert (attempt["tools"], attempt["turns"], attempt["tokens"]) == (
            ["lookup_order"],
            2,
            2 * (given + 7),
        )
        assert attempt["cost_micro_cents"] == 2 * (given * 250 + 7 * 1000)  # gpt-4o's list price


def test_terminal_codes_are_no_part_of_the_answer_or_the_error(cli, tmp_path):
    shown = r"\033[?25lStep 1\r\033[KThe "
    shown += r"\033]8;;https://a.test/7\033\\total\033]8;;\007 is \033[1;36m42\033(B\033[0m"
    write_task(
        tmp_path, "answer", {"kind": "final_number", "value": 42}, target={"command": ["printf", shown]}
    )
    crash = r"printf '\033[1;35mValueError\033[0m: no order\nbye' >&2; exit 1"
    write_task(tmp_path, "crash", target={"command": ["sh", "-c", crash]})

    cli("run")

    attempts = attempts_by_task(tmp_path)
    assert (attempts["answer"][0]["status"], attempts["answer"][0]["final_text"]) == (
        "passed",
        "The total is 42",
    )
    assert attempts["crash"][0]["exception"].startswith("ValueError: no order")
