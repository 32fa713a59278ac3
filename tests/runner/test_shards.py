"""The order of attempts, `--shard` and `merge`."""

import pytest

from tests.support.builders import attempt, attempts_by_task, read_results, write_results, write_task

SECONDS = {"a": 1, "b": 9, "c": 2, "d": 3, "e": 3}


@pytest.fixture
def baseline(tmp_path):
    for name in SECONDS:
        write_task(tmp_path, name)
    timed = {
        name: [attempt(duration_ms=seconds * 1000, cost_micro_cents=10**7)]
        for name, seconds in SECONDS.items()
    }
    return "--baseline", write_results(tmp_path / "base.json", timed)


def merge(cli, *labels):
    return cli("merge", *(f"evals/results/{label}.json" for label in labels), "--label", "whole")


def test_the_slowest_tasks_start_first_and_the_cost_is_foretold(run, hango, baseline):
    done = run(*baseline, "--concurrency", 1, "--repeat", 2, "--confidence", "off")

    assert "".join(served.turn.agent["slug"].split("-")[1] for served in hango.runs.values()) == "bbddeeccaa"
    assert "cost of about $1.00" in done.stderr


def test_shards_are_balanced_by_the_baseline_and_gated_only_when_merged(cli, run, tmp_path, baseline):
    write_task(tmp_path, "b", script={"text": "no"})

    assert [run(*baseline, "--shard", f"{i}/2", "--label", f"s{i}").returncode for i in (1, 2)] == [0, 0]
    assert merge(cli, "s2", "s1").returncode == 0

    assert [list(attempts_by_task(tmp_path, label)) for label in ("s1", "s2")] == [
        ["b"],
        ["a", "c", "d", "e"],
    ]
    whole = read_results(tmp_path, "whole")
    assert ([task["id"] for task in whole["tasks"]], whole["unselected"], whole["shard"]) == (
        list(SECONDS),
        [],
        None,
    )
    assert cli("compare", baseline[1], "evals/results/whole.json").returncode == 1
    assert cli("compare", baseline[1], "evals/results/s2.json").returncode == 3


def test_more_shards_than_tasks_still_merge(cli, run, tmp_path):
    write_task(tmp_path)

    assert [run("--shard", f"{i}/2", "--label", f"s{i}").returncode for i in (1, 2)] == [0, 0]
    assert merge(cli, "s1", "s2").returncode == 0


def test_merge_refuses_a_missing_repeated_or_mismatched_shard(cli, run, tmp_path, baseline):
    run("--shard", "1/2", "--label", "first")
    run("--shard", "2/2", "--label", "second")
    run("--shard", "2/3", "--label", "third")
    run("--shard", "2/2", "--label", "balanced", *baseline)
    run("--label", "plain")
    write_task(tmp_path, "a", input="hello, edited")
    run("--shard", "2/2", "--label", "edited")

    for labels, cause in {
        ("first",): "shard 2/2 is missing",
        ("first", "first", "second"): "shard 1/2 is repeated",
        ("first", "third"): "mismatched shard counts",
        ("first", "balanced"): "mismatched shards",
        ("first", "edited"): "mismatched shards",
        ("first", "plain"): "'plain' is not a shard",
    }.items():
        done = merge(cli, *labels)
        assert done.returncode == 2 and cause in done.stderr
    assert not (tmp_path / "evals/results/whole.json").exists()


def test_an_incomplete_shard_makes_the_whole_incomplete(cli, run, tmp_path, baseline):
    run("--shard", "1/2", "--label", "first")
    run("--shard", "2/2", "--label", "second", "--budget", 0)

    assert merge(cli, "first", "second").returncode == 3
    assert read_results(tmp_path, "whole")["complete"] is False
