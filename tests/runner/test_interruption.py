"""Signals, kills, budgets and `--resume`."""

import json
import os
import random
import signal
import subprocess
import sys
import time

import pytest

from tests.support.builders import attempts_by_task, read_results, write_json, write_task
from tests.support.fake_hango import Answer, FakeHango, error, scripted
from tests.support.faults import Faults, on, stable
from tests.support.process import clean_environment, wait_until

DOLLAR = 100_000_000
JOURNAL = "evals/results/journal/local.jsonl"


def stop_after_two_of_four(cli, hango, tmp_path, stop, **fields):
    write_task(tmp_path, "greet", **fields)
    hango.agent = lambda turn: Answer("hello", cost=DOLLAR, seconds=600 if len(hango.runs) == 2 else 0)
    with cli.start("run", "--repeat", 4, "--concurrency", 1, env=hango.env) as process:
        wait_until(lambda: len(hango.runs) == 3)
        process.send_signal(stop)
        process.communicate(timeout=5)
    return process


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_live_runs_and_writes_what_there_is(cli, hango, tmp_path, stop):
    process = stop_after_two_of_four(cli, hango, tmp_path, stop, isolate=True)

    results = read_results(tmp_path)
    assert (process.returncode, results["complete"], len(results["tasks"][0]["attempts"])) == (3, False, 2)
    assert [served.state for served in hango.runs.values()] == ["succeeded", "succeeded", "cancelled"]
    assert hango.agents == {}


def test_a_signal_ends_the_run_even_when_the_server_hangs(cli, hango, tmp_path):
    write_task(tmp_path, script={"seconds": 600}, isolate=True)
    hango.intercept = lambda request, serve: (hango.runs and hango.stopping.wait(), serve(request))[1]

    with cli.start("run", env=hango.env) as process:
        wait_until(lambda: hango.runs)
        process.send_signal(signal.SIGINT)
        time.sleep(0.2)
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=5)

    assert (process.returncode, read_results(tmp_path)["complete"]) == (3, False)


def test_an_incomplete_file_is_never_green_on_either_side(cli, run, hango, tmp_path):
    stop_after_two_of_four(cli, hango, tmp_path, signal.SIGINT)
    run("--label", "whole")
    files = ["evals/results/local.json", "evals/results/whole.json"]

    assert [cli("compare", *order).returncode for order in (files, files[::-1])] == [3, 3]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_resume_repeats_no_finished_attempt_even_after_a_torn_line(cli, run, hango, tmp_path, stop):
    stop_after_two_of_four(cli, hango, tmp_path, stop)
    with (tmp_path / JOURNAL).open("a") as journal:
        journal.write('{"task": "greet", "ke')

    assert run("--repeat", 4, "--resume").returncode == 0

    attempts = attempts_by_task(tmp_path)["greet"]
    assert sum(attempt["cost_micro_cents"] for attempt in attempts) == 4 * DOLLAR
    assert len(hango.runs) == 5
    conversations = (tmp_path / "evals/results/logs/local/conversations.jsonl").read_text().splitlines()
    assert [json.loads(line)["attempt"]["id"] for line in conversations] == [a["id"] for a in attempts]


def test_resume_reruns_changed_tasks_and_errors_only(run, hango, tmp_path):
    for name in ("same", "input", "agent", "check"):
        write_task(tmp_path, name)
    write_task(tmp_path, "erred", {"kind": "file_exists", "path": "/a"})
    on(hango, "/files", lambda _: error(400, "no"))
    assert run().returncode == 3
    on(hango, "/files", lambda normal: normal)
    write_task(tmp_path, "same", description="Reworded.")
    write_task(tmp_path, "input", input="hello!")
    write_task(tmp_path, "agent", agent={"model": "new"})
    write_task(tmp_path, "check", {"kind": "max_turns", "value": 1})

    assert run("--resume").returncode == 0

    again = sorted(served.turn.agent["slug"][:-9] for served in list(hango.runs.values())[5:])
    assert again == ["eval-agent", "eval-check", "eval-erred", "eval-input"]
    assert [len(attempts) for attempts in attempts_by_task(tmp_path).values()] == [1] * 5


def test_resume_keeps_only_attempts_at_the_same_thing_and_a_wrong_resume_loses_none(
    cli, run, hango, tmp_path
):
    stop_after_two_of_four(cli, hango, tmp_path, signal.SIGKILL)
    write_json(tmp_path / "p.json", {"routes": {"events": None}})
    stopped = ("--repeat", 4, "--resume", "--budget", 0)

    with FakeHango() as other:
        for changed in (("--base-url", other.url), ("--timeout", "9s"), ("--api-profile", "p.json")):
            run(*stopped, *changed)
            assert attempts_by_task(tmp_path) == {"greet": []}
    run(*stopped)

    assert len(attempts_by_task(tmp_path)["greet"]) == 2


@pytest.mark.parametrize("in_git", [True, False])
def test_resume_notices_an_edit_to_a_module_that_the_agent_imports(cli, tmp_path, in_git):
    (tmp_path / "words.py").write_text("WORD = 'hello'")
    agent = "import words\ndef answer(_): return {'text': words.WORD, 'cost_micro_cents': 10**8}"
    (tmp_path / "agent.py").write_text(agent)
    write_task(tmp_path, target="agent.py:answer")
    for command in ("init -q", "add .", "-c user.name=t -c user.email=t@example.com commit -qm t") * in_git:
        subprocess.run(["git", *command.split()], cwd=tmp_path, check=True)

    def answers(budget):
        cli("run", "--repeat", 3, "--concurrency", 1, "--resume", "--budget", budget)
        return [attempt["final_text"] for attempt in attempts_by_task(tmp_path)["greet"]]

    assert answers(budget=1) == ["hello"]
    (tmp_path / "notes.txt").write_text("The agent may write files as it runs.")
    assert answers(budget=0) == ["hello"]
    (tmp_path / "words.py").write_text("WORD = 'goodbye'")
    assert answers(budget=9) == ["goodbye"] * 3


@pytest.mark.parametrize("variable", ["OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL"])
def test_resume_keeps_no_attempt_that_was_made_at_another_provider(cli, model, tmp_path, variable):
    (tmp_path / "agent.py").write_text("def answer(_): return {'text': 'hello', 'cost_micro_cents': 10**8}")
    write_task(tmp_path, target="agent.py:answer")
    options = ("run", "--repeat", 3, "--concurrency", 1, "--resume", "--budget")

    cli(*options, 1, env={variable: f"{model.url}/one"})
    cli(*options, 0, env={variable: f"{model.url}/another"})

    assert attempts_by_task(tmp_path) == {"greet": []}


@pytest.mark.process
def test_a_run_works_inside_a_running_event_loop_and_stops_on_an_interrupt(hango, tmp_path):
    write_task(tmp_path)
    hango.agent = lambda _: Answer("hello", seconds=600 if hango.runs else 0)
    cell = (
        "import asyncio, signal, hango_eval\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # A background job inherits it ignored.
        "async def cell():\n"
        "    print(hango_eval.run(fail_under=1).verdict.outcome)\n"
        "    try: hango_eval.run()\n"
        "    except KeyboardInterrupt: print('interrupted')\n"
        "asyncio.new_event_loop().run_until_complete(cell())"
    )
    options = {"cwd": tmp_path, "env": clean_environment(hango.env), "stdout": subprocess.PIPE, "text": True}

    with subprocess.Popen([sys.executable, "-c", cell], **options) as notebook:
        wait_until(lambda: len(hango.runs) == 2 or notebook.poll() is not None)
        notebook.send_signal(signal.SIGINT)
        assert notebook.communicate()[0].split() == ["pass", "interrupted"]

    assert [served.state for served in hango.runs.values()] == ["succeeded", "cancelled"]
    assert not read_results(tmp_path)["complete"]


def test_a_stopped_run_sets_the_labels_whole_results_aside(run, tmp_path):
    write_task(tmp_path)
    run()

    for _ in range(2):
        assert run(env={"HANGO_EVAL_API_KEY": "wrong-key-123"}).returncode == 3

    assert (read_results(tmp_path)["complete"], read_results(tmp_path, "previous/local")["complete"]) == (
        False,
        True,
    )


def test_an_attempt_is_kept_when_the_signal_comes_in_its_teardown(cli, hango, tmp_path):
    (tmp_path / "slow.py").write_text("import time\ndef down(): open('tearing', 'w'); time.sleep(600)")
    write_task(tmp_path, teardown="slow.py:down")

    with cli.start("run", env=hango.env) as process:
        wait_until((tmp_path / "tearing").exists)
        process.terminate()
        process.communicate(timeout=5)

    assert [attempt["status"] for attempt in attempts_by_task(tmp_path)["greet"]] == ["passed"]


def test_runs_that_erred_count_against_the_budget_even_after_a_resume(run, hango, tmp_path):
    write_task(tmp_path, script={"state": "paused"})

    for _ in range(2):
        assert run("--repeat", 9, "--concurrency", 1, "--budget", 2, "--resume").returncode == 3

    assert len(hango.runs) == 1


def test_nothing_is_reused_without_resume_or_from_a_run_that_finished(run, hango, tmp_path):
    write_task(tmp_path)
    run()
    run()
    run("--resume")

    assert (len(hango.runs), len(attempts_by_task(tmp_path)["greet"])) == (3, 1)


def test_a_spent_budget_stops_the_run_and_counts_resumed_attempts(run, hango, tmp_path):
    write_task(tmp_path, script={"cost": DOLLAR})
    five = ("--repeat", 5, "--concurrency", 1, "--resume", "--budget")

    stopped = run(*five, "2")
    assert (stopped.returncode, len(hango.runs), read_results(tmp_path)["complete"]) == (3, 2, False)
    assert "budget of $2.00 is spent" in stopped.stderr
    assert (run(*five, "$2.50").returncode, len(hango.runs)) == (3, 3)
    assert (run(*five, "5").returncode, len(hango.runs)) == (0, 5)


def test_a_budget_is_not_kept_on_faith_when_the_cost_is_unknown(run, hango, tmp_path):
    write_task(tmp_path, script={"cost": None})

    done = run("--repeat", 5, "--concurrency", 1, "--budget", 1)

    assert (done.returncode, len(hango.runs)) == (3, 1) and "cost is unknown" in done.stderr


def test_a_soak_with_every_fault_and_random_kills_scores_each_attempt_once(cli, run, hango, tmp_path):
    """For a longer soak, set SOAK_REPEAT=20, and SOAK_SEED for other faults and kills."""
    tasks = 250
    repeat = int(os.environ.get("SOAK_REPEAT", 4))
    concurrency = 64
    chance = random.Random(int(os.environ.get("SOAK_SEED", 3)))
    checks = [{"kind": "tool_called", "value": "ls"}, {"kind": "max_cost_micro_cents", "value": 200}]
    for index in range(tasks):
        script = {"text": f"answer {index}", "calls": ["ls"][: index % 2], "cost": index}
        write_task(tmp_path, f"t{index}", *checks, script=script)
    hango.agent = scripted
    run("--label", "clean")
    clean, hango.runs = attempts_by_task(tmp_path, "clean"), {}
    hango.intercept = Faults(hango, seed=chance.random())
    arguments = ("--repeat", repeat, "--concurrency", concurrency, "--resume")
    journalled, kills = set(), sorted(chance.sample(range(tasks * repeat - 200), 6))

    for started in kills:
        with cli.start("run", *arguments, env=hango.env) as process:
            wait_until(lambda started=started: len(hango.runs) >= started, seconds=300)
            process.send_signal(chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
            process.communicate()
        lines = (tmp_path / JOURNAL).read_text().split("\n")[:-1] if (tmp_path / JOURNAL).exists() else []
        journalled |= {json.loads(line)["attempt"]["run_id"] for line in lines}
    assert run(*arguments, timeout=600).returncode == 0

    soaked = attempts_by_task(tmp_path)
    for task_id, [expected] in clean.items():
        assert list(map(stable, soaked[task_id])) == [stable(expected)] * repeat
    run_ids = {attempt["run_id"] for attempts in soaked.values() for attempt in attempts}
    assert len(run_ids) == tasks * repeat and journalled <= run_ids
    # Only attempts that were in flight at a kill are paid for again.
    assert len(hango.runs) <= tasks * repeat + len(kills) * concurrency


@pytest.mark.process
def test_a_disk_that_fills_stops_the_run_and_keeps_what_was_stored(hango, tmp_path):
    write_task(tmp_path, input="Say hello. " * 4000)
    command = ["bash", "-c", 'ulimit -f 300; exec "$0" -m hango_eval run --repeat 40 --concurrency 2']

    env = clean_environment(hango.env)
    done = subprocess.run([*command, sys.executable], cwd=tmp_path, env=env, capture_output=True, text=True)

    assert done.returncode == 3 and "File too large" in done.stderr and "Traceback" not in done.stderr
    assert not read_results(tmp_path)["complete"]
    assert 0 < len(attempts_by_task(tmp_path)["greet"]) < len(hango.runs) < 40
