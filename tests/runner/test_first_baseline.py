"""A first recording says what its depth will cost, and buys only as much of it as the budget allows."""

from tests.support.builders import read_results, write_task
from tests.support.fake_hango import Answer

DOLLAR = 100_000_000


def test_a_budget_that_covers_the_planned_attempts_still_gives_a_baseline(run, hango, tmp_path):
    write_task(tmp_path, "greet")
    hango.agent = lambda turn: Answer("hello", cost=DOLLAR)
    done = run("--record", "--budget", 11)
    assert done.returncode == 0 and "up to 14 more each" in done.stderr
    assert read_results(tmp_path)["tasks"][0]["history"]["pool"] == "10/10"
    assert "Paid for 10 attempts ($10.00), of which 4 ($4.00) only deepened" in " ".join(done.stdout.split())


def test_a_mistyped_baseline_is_refused_and_a_first_recording_is_not(run, hango, tmp_path):
    write_task(tmp_path, "greet")

    def record(label, baseline):
        return run("--record", "--max-attempts", 1, "--label", label, "--baseline", baseline)

    first = record("main", "evals/results/main.json")
    assert first.returncode == 0 and "starts a new history" in first.stderr
    for typo in ("evals/results/mian.json", "evals/results/main", "evals/result/main.json", "main.json"):
        refused = record("next", typo)
        assert refused.returncode == 2 and "Did you mean evals/results/main.json" in refused.stderr
    assert len(hango.runs) == 1

    assert record("main-b", "evals/results/main-b.json").returncode == 0
    assert record("main", "baseline/main.json").returncode == 0
