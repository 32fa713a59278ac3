"""A task's code is imported as plain `python` would import it, under the interpreter that the user names."""

import subprocess
import sys

import pytest

from tests.support.builders import attempts_by_task, write_task
from tests.support.process import clean_environment


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def statuses(root):
    return {name: attempts[0]["status"] for name, attempts in attempts_by_task(root).items()}


def test_packages_siblings_and_names_that_the_gate_uses_too(cli, tmp_path):
    relative = "from .tools import WORD\ndef answer(text): return WORD"
    write(
        tmp_path,
        {
            **{f"{package}/__init__.py": "" for package in ("app", "app/inner", "src/shop")},
            **{f"{package}/agent.py": relative for package in ("app/inner", "loose", "src/shop")},
            **{f"{package}/tools.py": "WORD = 'hello'" for package in ("app/inner", "loose", "src/shop")},
            "bot/github.py": "WORD = 'hello'",
            "bot/main.py": "import github\ndef answer(text): return github.WORD",
            "evals/tasks/near.py": "def answer(text): return 'hello'",
            "script.py": (
                "import asyncio, contextvars, signal, sys\n"
                "WORD = contextvars.ContextVar('word')\nWORD.set('hello')\n"
                "asyncio.run(asyncio.sleep(0)), signal.signal(signal.SIGUSR1, signal.SIG_IGN)\n"
                "assert sys.stdin.read() == '' and sys.argv[1:] == []\n"
                "if __name__ == '__main__': raise SystemExit\n"
                "async def answer(text): return WORD.get()"
            ),
        },
    )
    places = ["app/inner/agent.py", "app.inner.agent", "loose/agent.py", "loose.agent", "shop.agent"]
    places += ["src/shop/agent.py", "bot/main.py", "near", "script.py"]
    for number, place in enumerate(places):
        write_task(tmp_path, str(number), target=f"{place}:answer")

    done = cli("run")

    assert list(statuses(tmp_path).values()) == ["passed"] * len(places), done.stderr


@pytest.mark.parametrize("statement", ["import orders", "from evals.tasks import orders"])
@pytest.mark.parametrize("late", [False, True])
def test_the_agent_and_the_setup_share_one_module(cli, tmp_path, statement, late):
    body = "def answer(text):\n" + f"    {statement}\n" * late + "    return orders.WORDS[0]"
    setup = "WORDS = []\ndef create(): WORDS.append('hello')"
    write(tmp_path, {"agent.py": f"{statement}\n" * (not late) + body, "evals/tasks/orders.py": setup})
    write_task(tmp_path, target="agent.py:answer", setup="orders.py:create")

    assert cli("run", "--fail-under", 1).returncode == 0


def test_an_interpreter_with_nothing_installed_has_the_documented_names(cli, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    source = """
import importlib.util, sys
from hango_eval import AttemptError, Case, CheckContext
def answer(text, case):
    assert isinstance(case, Case) and sys.prefix.endswith("bare") and not importlib.util.find_spec("pydantic")
    return {"text": "hello", "tool_calls": [{"name": "look"}], "input_tokens": 3, "output_tokens": 4}
def sees(attempt):
    assert isinstance(attempt, CheckContext) and attempt.transcript.messages[0].content == attempt.inputs[0]
    seen = attempt.tool_calls[0].outcome, attempt.usage.tokens, attempt.task.agent["model"]
    return seen == ("ok", 7, "test-model")
def unsure(text): raise AttemptError("cannot tell")
"""
    write(tmp_path, {"agent.py": source})
    write_task(tmp_path, "sees", {"kind": "python", "value": "agent.py:sees"}, target="agent.py:answer")
    write_task(tmp_path, "unsure", target="agent.py:unsure")

    cli("run", "--python", "bare")

    assert statuses(tmp_path) == {"sees": "passed", "unsure": "error"}
    assert attempts_by_task(tmp_path)["unsure"][0]["reason"] == "cannot tell"


def test_each_target_that_cannot_be_loaded_is_named_with_its_cause(cli, tmp_path):
    source = (
        "NUMBER = 3\nclass Agent: ...\ndef answer(t): ...\ndef greedy(a, b, c, d): ...\ndef check(a): ..."
    )
    write(tmp_path, {"agent.py": source, "typo.py": "def f(:", "quits.py": "raise SystemExit('no config')"})
    causes = {
        "nowhere.agent:answer": "No module named 'nowhere'",
        "agent.py:anwser": "no attribute 'anwser'. Did you mean 'answer'?",
        "agent.py:NUMBER": "it is of type int, not a function or an agent",
        "agent.py:Agent": "it is a class",
        "agent.py:greedy": "missing a required argument: 'd'",
        "typo.py:f": "SyntaxError",
        "quits.py:f": "no config",
    }
    for number, target in enumerate(causes):
        write_task(tmp_path, str(number), target=target)
    check = {"kind": "python", "value": "agent.py:check", "with": {"limit": 3}}
    write_task(tmp_path, "with", check, target="agent.py:answer")

    done = cli("run")

    assert done.returncode == 2 and not (tmp_path / "evals/results/local.json").exists()
    for target, cause in (causes | {"agent.py:check": "unexpected keyword argument 'limit'"}).items():
        [line] = [line for line in done.stderr.splitlines() if f".json: {target} cannot be loaded" in line]
        assert cause in line


@pytest.mark.parametrize(
    ("source", "python", "message"),
    [
        (
            "import os; os._exit(4)",
            sys.executable,
            "agent.py:f cannot be loaded: the process exited with code 4",
        ),
        ("", "no-such-python", "--python: no-such-python cannot be started: No such file"),
        ("", "false", "--python: false exited with code 1; it should be Python 3.10 or later"),
    ],
)
def test_a_worker_that_does_not_start_is_named(cli, tmp_path, source, python, message):
    write(tmp_path, {"agent.py": source})
    write_task(tmp_path, target="agent.py:f")

    done = cli("list", "--python", python)

    assert done.returncode == 2 and message in done.stderr


CALLER = """
import asyncio, os, pathlib, hango_eval

def statuses(target, **more):
    task = {"id": "a", "target": target, "input": "hi", "checks": [{"kind": "final_equals", "value": "one"}]}
    return [attempt.status for attempt in hango_eval.run([task | more], repeat=2).results.attempts()]

for word, status in (("one", "passed"), ("two", "failed")):
    pathlib.Path("words.py").write_text(f"WORD = {word!r}")
    pathlib.Path("agent.py").write_text("import words\\ndef answer(text): return words.WORD")
    assert statuses("agent.py:answer") == [status] * 2

seen = []
def answer(text, case):
    seen.append((os.getpid(), case.seed))
    return "one"
async def answer_later(text): return "two"
checks = [{"kind": "python", "value": lambda attempt: attempt.seed is seen}]
assert statuses(answer, setup=lambda: 5) == ["passed"] * 2 and seen == [(os.getpid(), 5)] * 2
assert statuses(answer_later) == ["failed"] * 2
assert statuses(answer_later, setup=lambda: seen, checks=checks) == ["passed"] * 2

async def notebook():
    assert statuses(answer) == ["passed"] * 2 and statuses("agent.py:answer") == ["failed"] * 2
asyncio.run(notebook())

import httpx
assert callable(httpx.main)
"""


@pytest.mark.process
def test_the_api_runs_edited_code_and_callables_also_inside_a_running_loop(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", CALLER], cwd=tmp_path, env=clean_environment(), capture_output=True, text=True
    )

    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
