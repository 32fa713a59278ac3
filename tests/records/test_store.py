"""A run's files: paid work is kept, one run holds a label, and what is written can be read."""

import json

import pytest

from hango_eval.errors import UsageError
from hango_eval.records.results import Attempt, Results, TaskResult
from hango_eval.records.store import parse_results, read_results, write_results
from tests.support.builders import attempts_by_task, write_task
from tests.support.fake_hango import Answer
from tests.support.process import wait_until
from tests.support.scripted_model import ScriptedModel


def test_a_mistyped_address_or_key_sets_paid_work_aside(cli, run, hango, tmp_path):
    write_task(tmp_path)
    run("--repeat", 5)

    assert run("--base-url", f"{hango.url}/typo").returncode == 3
    assert run(env={"HANGO_EVAL_API_KEY": "wrong-key-123"}).returncode == 3

    assert [a["status"] for a in attempts_by_task(tmp_path, "previous/local")["greet"]] == ["passed"] * 5
    assert "5/5" in cli("show", "local", "--results-dir", "evals/results/previous").stdout


def test_a_recording_is_set_aside_with_its_results(cli, tmp_path):
    write_task(tmp_path, target="chat")
    with ScriptedModel(lambda asked: "hello") as model:
        cli("run", "--replay", "--repeat", 2, env=model.chat_env)
        cli("run", "--replay", env=model.chat_env | {"HANGO_EVAL_CHAT_API_KEY": "wrong-key-123"})
        model.asked.clear()
        done = cli("run", "--replay", "--baseline", "evals/results/previous/local.json", env=model.chat_env)

    assert (done.returncode, model.asked) == (0, [])


def test_every_run_that_is_set_aside_keeps_its_own_recording(cli, model, tmp_path):
    write_task(tmp_path, target="chat")
    results, made = tmp_path / "evals/results", {}
    for repeat in (1, 2, 3):
        cli("run", "--replay", "--repeat", repeat, env=model.chat_env)
        made[(results / "local.json").read_bytes()] = (results / "local.replay").read_bytes()

    kept = {
        file.read_bytes(): file.with_suffix(".replay").read_bytes() for file in results.rglob("local*.json")
    }
    assert kept == made


def test_a_merge_keeps_the_recording_that_it_replaces(cli, model, tmp_path):
    write_task(tmp_path, target="chat")
    cli("run", "--replay", "--repeat", 2, env=model.chat_env)
    before = (tmp_path / "evals/results/local.replay").read_bytes()
    cli("run", "--replay", "--repeat", 2, "--shard", "1/1", "--label", "part", env=model.chat_env)

    assert cli("merge", "evals/results/part.json").returncode == 0
    assert (tmp_path / "evals/results/previous/local.replay").read_bytes() == before


def test_no_results_with_a_score_are_ever_overwritten(run, tmp_path):
    write_task(tmp_path)

    for repeat in (1, 2, 3, 4):
        run("--repeat", repeat)

    files = (tmp_path / "evals/results").rglob("local*.json")
    assert sorted(len(json.loads(file.read_text())["tasks"][0]["attempts"]) for file in files) == [1, 2, 3, 4]
    assert len(attempts_by_task(tmp_path, "previous/local")["greet"]) == 3


def test_a_second_run_on_one_label_is_refused_until_the_first_has_gone(cli, run, hango, tmp_path):
    write_task(tmp_path)
    hango.agent = lambda _: Answer("hello", seconds=600 if len(hango.runs) == 1 else 0)

    with cli.start("run", "--repeat", 2, "--concurrency", 1, env=hango.env) as first:
        wait_until(lambda: len(hango.runs) == 2)
        second, paid = run(), len(hango.runs)
        other = run("--label", "other")
        first.kill()

    assert (second.returncode, paid, other.returncode) == (2, 2, 0)
    assert "another run labelled 'local'" in second.stderr
    assert "Resuming with 1 finished attempt" in run("--repeat", 2, "--resume").stderr


def test_long_answers_give_way_so_that_the_file_can_be_read_back(tmp_path):
    answer = "答" * 4000
    tasks = [
        TaskResult(
            id=f"t{n}", attempts=[Attempt(status="passed", score=1, final_text=answer) for _ in range(20)]
        )
        for n in range(1100)
    ]

    path = write_results(Results(format_version=1, label="main", tasks=tasks), tmp_path)

    attempts = list(read_results(path).attempts())
    assert len(attempts) == 22_000 and path.stat().st_size < 100 * 2**20
    assert all(a.status == "passed" and a.final_text.startswith(answer[:200]) for a in attempts)


def test_a_results_file_reads_the_same_however_it_was_saved():
    text = (
        """{"format_version": 1, "label": "é", "tasks": [{"id": "a", "attempts": [{"status": "failed"}]}]}"""
    )
    clean = parse_results(text.encode(), "clean")

    assert [parse_results(text.encode(saved), saved) for saved in ("utf-8-sig", "utf-16")] == [clean] * 2
    with pytest.raises(UsageError, match="merged: the key 'status' is repeated"):
        parse_results(text.replace('"failed"', '"failed", "status": "passed"').encode(), "merged")
    with pytest.raises(UsageError, match="whole number, without quotes"):
        parse_results(text.replace("1", '"1"').encode(), "quoted")
