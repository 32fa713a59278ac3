"""`run` against a healthy server."""

import json
import os
import pty
import stat
import subprocess
from contextlib import suppress

import pytest

from tests.support.builders import attempts_by_task, read_results, write_task
from tests.support.fake_hango import Answer


def test_a_run_writes_the_results_file(run, hango, tmp_path):
    write_task(tmp_path, "greet", script={"text": "hello there", "calls": ["ls"], "seconds": 0.05})

    done = run("--label", "base")

    assert done.returncode == 0, done.stderr
    results = read_results(tmp_path, "base")
    [task], [served] = results["tasks"], hango.runs.values()
    [attempt] = task["attempts"]
    assert (results["format_version"], results["label"], results["complete"]) == (1, "base", True)
    assert (task["id"], task["model"], task["file"]) == ("greet", "test-model", "evals/tasks/greet.json")
    assert (attempt["status"], attempt["score"], attempt["reason"]) == ("passed", 1.0, None)
    assert (attempt["run_id"], attempt["trace_id"]) == (served.id, served.trace_id)
    assert (attempt["turns"], attempt["tokens"], attempt["cost_micro_cents"]) == (2, 120, 5000)
    assert (attempt["final_text"], attempt["tools"]) == ("hello there", ["ls"])
    assert attempt["duration_ms"] >= 50
    assert stat.S_IMODE((tmp_path / "evals/results/base.json").stat().st_mode) == 0o644
    assert "greet" in done.stdout
    assert done.stderr.count("Langfuse") == 1
    assert (tmp_path / done.stderr.splitlines()[-1].removeprefix("Log: ")).is_file()


def test_repeats_are_separate_sessions_and_runs_of_one_agent(run, hango, tmp_path):
    write_task(tmp_path, "greet", input="Say hello to {{nonce}}.")

    run("--repeat", 5)

    assert len(hango.sessions) == len(hango.runs) == 5
    assert len({served.turn.input for served in hango.runs.values()}) == 5
    assert hango.names == ["eval-greet"]


def test_the_agent_is_passed_through_with_its_slug_forced_and_replaces_no_other(run, hango, tmp_path):
    agent = {
        "slug": "prod",
        "model": "m",
        "subagents": [{"name": "e\u0302"}],
        "anything": {"{{nonce}}": None},
    }
    write_task(tmp_path, "greet", agent={"model": "old"})
    run("--namespace", "pr-7")
    write_task(tmp_path, "greet", agent=agent)

    run("--namespace", "pr-7")

    old, new = hango.agents
    assert hango.names == ["eval-greet-pr-7"] * 2
    assert hango.agents == {old: {"model": "old", "slug": old}, new: agent | {"slug": new}}


def test_steps_add_up_and_a_second_session_gets_an_agent_of_its_own(run, hango, tmp_path):
    steps = [{"input": "one"}, {"input": "two"}, {"input": "hello", "new_session": True}]
    write_task(tmp_path, "greet", steps=steps, script={"calls": ["ls"]})
    hango.page_size = 3

    run("--repeat", 2, "--namespace", "ns")

    for attempt in attempts_by_task(tmp_path)["greet"]:
        assert (attempt["status"], attempt["final_text"]) == ("passed", "hello")
        assert (attempt["turns"], attempt["tokens"], attempt["cost_micro_cents"]) == (6, 360, 15000)
        assert attempt["tools"] == ["ls"] * 3
    assert sorted(len(session["runs"]) for session in hango.sessions.values()) == [1, 1, 2, 2]
    slugs = {session["agent"]["slug"] for session in hango.sessions.values()}
    assert len(slugs) == 2 and all(slug.startswith("eval-greet-ns-") for slug in slugs)
    assert hango.agents == {}


def test_an_earlier_steps_answer_is_never_the_final_text(run, hango, tmp_path):
    write_task(tmp_path, "greet", steps=[{"input": "hello"}, {"input": "again"}])
    hango.agent = lambda turn: Answer(None if turn.history else "hello")

    run()

    assert attempts_by_task(tmp_path)["greet"][0]["status"] == "failed"


def test_a_step_that_fails_ends_the_attempt_even_if_that_state_was_asked_for(run, hango, tmp_path):
    check = {"kind": "run_state", "value": "failed"}
    write_task(tmp_path, "greet", check, steps=[{"input": "a"}, {"input": "b"}], script={"state": "failed"})

    run()

    assert attempts_by_task(tmp_path)["greet"][0]["status"] == "failed"
    assert len(hango.runs) == 1


@pytest.mark.parametrize("state", ["failed", "awaiting_approval"])
def test_a_state_that_was_not_asked_for_fails_whatever_the_checks_say(run, tmp_path, state):
    write_task(tmp_path, "greet", script={"state": state})

    # A run in which the agent only ever crashed has no verdict.
    assert run().returncode == (3 if state == "failed" else 0)

    [attempt] = attempts_by_task(tmp_path)["greet"]
    assert (attempt["status"], attempt["reason"], attempt["score"]) == ("failed", state, 0.0)


def test_a_run_that_outlasts_the_timeout_is_cancelled_and_fails(run, hango, tmp_path):
    ceiling = {"kind": "max_cost_micro_cents", "value": 9}
    write_task(tmp_path, "greet", ceiling, script={"seconds": 600, "tokens": 0, "cost": 0})

    run("--timeout", "200ms")

    [attempt] = attempts_by_task(tmp_path)["greet"]
    assert (attempt["status"], attempt["reason"], attempt["cost_micro_cents"]) == ("failed", "timeout", None)
    assert [served.state for served in hango.runs.values()] == ["cancelled"]


def test_attempts_overlap_up_to_the_concurrency(run, hango, tmp_path):
    write_task(tmp_path, "greet", script={"seconds": 0.5})

    run("--repeat", 7, "--concurrency", 3)

    assert hango.most_live == 3


def test_two_failures_keep_their_two_reasons(run, hango, tmp_path):
    write_task(tmp_path, "greet")
    states = ["failed", "awaiting_approval"]
    hango.agent = lambda turn: Answer(state=states[turn.number])

    run("--repeat", 2)

    assert {attempt["reason"] for attempt in attempts_by_task(tmp_path)["greet"]} == set(states)


def test_a_baseline_decides_the_exit_code(run, tmp_path):
    write_task(tmp_path, "greet")
    write_task(tmp_path, "other")
    run("--label", "base")
    write_task(tmp_path, "greet", script={"text": "no"})
    baseline = ("--baseline", "evals/results/base.json")

    assert run().returncode == 0
    assert run(*baseline).returncode == 1
    assert run(*baseline, "--max-regression", 50).returncode == 0
    assert run("--fail-under", 0.6).returncode == 1
    refused = run(*baseline, "--label", "base")
    assert refused.returncode == 2 and "overwrite its own baseline" in refused.stderr


def test_any_label_is_one_flat_file_of_its_own(run, tmp_path):
    write_task(tmp_path)
    labels = ["feature/x y", "feature-x-y", "../../up", "nhánh " + "x" * 300]

    for label in labels:
        run("--label", label)

    files = list((tmp_path / "evals/results").glob("*.json"))
    assert sorted(json.loads(file.read_text())["label"] for file in files) == sorted(labels)


def test_the_logs_and_journal_stay_out_of_git(run, tmp_path):
    write_task(tmp_path)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)

    run("--results-dir", "out")

    status = subprocess.check_output(
        ["git", "status", "--porcelain", "-uall", "out"], cwd=tmp_path, text=True
    )
    assert status.split() == ["??", "out/local.json"]


def test_an_agent_that_writes_to_its_memory_serves_no_later_attempt_or_run(run, hango, tmp_path):
    script = {"calls": [{"name": "edit_file", "arguments": {"file_path": "/memories/AGENTS.md"}}]}
    write_task(tmp_path, script=script)
    assert run("--repeat", 3, "--concurrency", 1).stderr.count('"isolate": true') == 1

    write_task(tmp_path, script=script, isolate=True)
    assert "isolate" not in run("--repeat", 3).stderr
    assert len({session["agent"]["slug"] for session in hango.sessions.values()}) == 6
    assert hango.agents == {}


def test_a_terminal_gets_a_progress_bar(cli, hango, tmp_path):
    write_task(tmp_path, script={"seconds": 0.3})
    ours, theirs = pty.openpty()

    with cli.start("run", "--repeat", 2, env=hango.env | {"TERM": "xterm"}, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk

    assert process.returncode == 0
    assert "━".encode() in shown and b"2/2" in shown
