"""`run` against a healthy server."""

import stat

from tests.support.builders import read_results, write_task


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
