"""The gate as users meet it: through `compare` and `run`."""

import json

import pytest

from tests.support.builders import (
    attempt,
    attempts_by_task,
    read_results,
    results,
    write_json,
    write_results,
    write_task,
)
from tests.support.fake_hango import Answer

IDS = [f"task-{letter}" for letter in "abcdefghij"]
SURE = ("--confidence", "0.95")


def all_of(series, **changed):
    return dict.fromkeys(IDS, series) | {f"task-{letter}": other for letter, other in changed.items()}


@pytest.mark.parametrize(
    ("base", "candidate", "options", "code", "text"),
    [
        (all_of("P"), all_of("P", a="F"), (), 1, "is not statistically significant"),
        (all_of("P"), all_of("P", a="F"), ("--max-regression", "10"), 0, "from 100% to 90%"),
        (all_of("P", b="F"), all_of("P", a="F"), ("--fail-on-task-regression",), 1, "passing to failing"),
        (all_of("P", a="F"), all_of("P", a="F"), ("--fail-under", "0.9"), 0, "meets the floor"),
        (all_of("P"), all_of([attempt(cost_micro_cents=None)]), ("--max-cost-increase", "5"), 3, "no cost"),
        (all_of("P"), {"task-a": "PEEE"}, (), 3, "1 of 4 scored"),
        (all_of("P"), all_of("P"), SURE, 0, "held at 100%"),
        (all_of("P" * 6), all_of("PPP", a="F"), SURE, 3, " per task would settle it"),
        (all_of("P" * 20), all_of("PPP", a="FFF"), SURE, 1, "task-a regressed, from 20/20 to 0/3"),
    ],
)
def test_compare(cli, tmp_path, base, candidate, options, code, text):
    files = write_results(tmp_path / "base.json", base), write_results(tmp_path / "new.json", candidate)
    done = cli("compare", *files, *options, "--format", "json")
    assert done.returncode == code
    assert json.loads(done.stdout)["verdict"] == {0: "pass", 1: "fail", 3: "inconclusive"}[code]
    assert text in done.stdout


@pytest.mark.parametrize(
    ("depth", "passes", "code", "spent"),
    [
        (20, lambda number: number > 0, 0, range(5, 20)),
        (20, lambda number: number % 2, 1, range(4, 30)),
        (1, lambda number: False, 1, range(4, 30)),
    ],
    ids=["unlucky once", "halved", "broken against one attempt"],
)
def test_run_spends_on_the_task_in_doubt_and_compare_agrees(
    cli, run, hango, tmp_path, depth, passes, code, spent
):
    for task_id in IDS:
        write_task(tmp_path, task_id)
    base = write_results(tmp_path / "base.json", all_of("P" * depth))
    hango.agent = lambda turn: Answer(
        "hello" if "task-a" not in turn.agent["slug"] or passes(turn.number) else "no"
    )

    done = run("--baseline", base, "--max-attempts", "30")

    assert done.returncode == code, done.stdout
    made = {task_id: len(attempts) for task_id, attempts in attempts_by_task(tmp_path).items()}
    assert made.pop("task-a") in spent
    assert max(made.values()) <= (6 if depth > 1 else 10)
    assert cli("compare", base, "evals/results/local.json").returncode == code


@pytest.fixture
def broken(hango, tmp_path):
    """The letters of the tasks that the agent fails."""
    letters = set()
    for task_id in IDS:
        write_task(tmp_path, task_id)
    hango.agent = lambda turn: Answer(
        "no" if any(f"task-{x}" in turn.agent["slug"] for x in letters) else "hello"
    )
    return letters


def on(label):
    return "--baseline", f"evals/results/{label}.json"


def test_compare_takes_the_rules_of_a_gated_run_unless_told_otherwise(cli, run, broken, tmp_path):
    base = write_results(tmp_path / "base.json", all_of("P" * 20))
    broken.add("a")
    ran = run("--baseline", base, "--max-regression", "12.5")
    assert (ran.returncode, "task-a" in ran.stdout) == (0, True)
    assert "Running 40 attempts of 10 tasks to begin with. The baseline suggests a cost of" in ran.stderr
    files = base, "evals/results/local.json"
    assert cli("compare", *files).returncode == 0
    assert cli("compare", *files, "--max-regression", "1").returncode == 1

    assert run("--baseline", base, "--confidence", "off").returncode == 1
    assert {len(attempts) for attempts in attempts_by_task(tmp_path).values()} == {1}
    assert cli("compare", *files).returncode == 1
    assert cli("compare", *files, "--confidence", "0.9999").returncode != 1
    assert "nor 'off'" in run("--confidence", "95").stderr


def test_a_branch_is_recorded_drifts_and_is_accepted(cli, run, broken, tmp_path):
    assert run("--record", "--label", "m1").returncode == 0
    broken.update("abc")
    assert run("--record", "--label", "quiet", *on("m1")).returncode == 0
    scheduled = run("--record", "--fail-on-drift", "--label", "m2", *on("m1"))
    assert scheduled.returncode == 1
    assert read_results(tmp_path, "m2")["tasks"][3]["history"] == {
        "runs": "1:6/6 2:6/6",
        "follow_ups": "1:14/14",
        "pool": "6/6",
    }
    innocent = run("--fail-on-drift", *on("m2"))
    assert (innocent.returncode, "from 100% to 70%" in " ".join(innocent.stdout.split())) == (0, True)

    assert cli("accept", "--all", "--reason", "A cheaper model").returncode == 0
    assert run("--record", "--fail-on-drift", "--label", "m3", *on("m2")).returncode == 0
    assert "drift" not in read_results(tmp_path, "m3")["history"]
    broken.add("d")
    assert run(*on("m3")).returncode == 1


def test_each_acceptance_is_a_file_of_its_own_and_its_reason_is_shown(cli, run, broken, tmp_path):
    base = write_results(tmp_path / "base.json", all_of("P" * 20))
    broken.add("a")
    (tmp_path / "evals/tasks/task-b.json").unlink()
    strict = "--baseline", base, "--fail-on-task-regression"
    first = cli("accept", "task-a", "--reason", "Greetings are over")
    assert run(*strict).returncode == 1
    second = cli("accept", "task-b", "--reason", "Greetings are over")
    assert "accepts its removal" in second.stderr
    done = run(*strict)
    assert (done.returncode, "Greetings are over" in " ".join(done.stdout.split())) == (0, True)

    paths = [tmp_path / each.stdout.strip() for each in (first, second)]
    assert sorted(paths) == sorted((tmp_path / "evals/tasks/_accepted").iterdir())
    paths[0].write_text('{"tasks": ["task-a"]}')
    damaged = run(*strict)
    assert (damaged.returncode, paths[0].name in damaged.stderr, "reason" in damaged.stderr) == (
        2,
        True,
        True,
    )
    assert [
        cli("accept", *words).returncode for words in (["--reason", "x"], ["task-a", "--reason", " "])
    ] == [2, 2]


def test_the_keys_of_a_task_reach_the_gate(run, broken, tmp_path):
    write_task(tmp_path, "task-a", gate=False, repeat=2)
    write_task(tmp_path, "task-b", critical=True)
    broken.add("a")
    assert run("--fail-under", "1").returncode == 0
    assert [len(attempts) for attempts in attempts_by_task(tmp_path).values()][:2] == [2, 1]
    broken.add("b")
    assert [run(*options).returncode for options in ([], ["--record"])] == [1, 1]
    write_task(tmp_path, "task-b", critical=True, gate=False)
    assert "a critical task cannot" in run().stderr


def test_a_quarantined_pass_does_not_make_a_useless_baseline_serve(cli, tmp_path):
    document = results({"quarantined": "P", "task-a": "F"})
    document["tasks"][0]["gate"] = False
    done = cli("compare", *[write_json(tmp_path / "run.json", document)] * 2)
    assert (done.returncode, "nothing passed in the baseline" in done.stdout) == (3, True)


def test_a_task_that_is_taken_out_of_the_selection_counts_as_removed(run, broken, tmp_path):
    write_task(tmp_path, "task-a", tags=["smoke"], critical=True)
    write_task(tmp_path, "task-b", tags=["smoke"])
    assert run("--record", "--label", "main").returncode == 0
    assert run("smoke", *on("main")).returncode == 0

    write_task(tmp_path, "task-a", critical=True)
    done = run("smoke", *on("main"))
    assert (done.returncode, "1 task removed or quarantined: task-a" in done.stdout) == (1, True)


def test_a_sheets_id_accepts_the_rows_that_left_it(cli, run, tmp_path):
    def write_sheet(*words):
        write_task(tmp_path, input="hello {{case.word}}", cases=[{"word": w} for w in words], critical=True)

    write_sheet("Ada", "Grace")
    assert run("--record", "--label", "main").returncode == 0
    write_sheet("Ada", "Edsger")
    assert run(*on("main")).returncode == 1
    assert cli("accept", "greet", "--reason", "Another name").returncode == 0
    assert run(*on("main")).returncode == 0


def test_rescoring_with_the_same_checks_gives_the_same_verdict(cli, run, hango, broken, tmp_path):
    """The errors were made up for, and are more than a tenth of the attempts."""
    base = write_results(tmp_path / "base.json", all_of("P" * 20))
    outage = Answer(state="failed", error="Anthropic answered: Error code: 529")
    hango.agent = lambda turn: Answer("hello") if turn.number else outage
    assert run("--baseline", base).returncode == 0
    assert cli("rescore", "local", "--label", "again", "--baseline", base).returncode == 0


def test_the_history_survives_shards_and_a_run_that_was_stopped(cli, run, broken, tmp_path):
    assert run("--record", "--label", "m1").returncode == 0
    assert not (tmp_path / "evals/results/previous").exists()
    broken.update("abcdefghi")
    for index in (1, 2):
        assert run("--record", *on("m1"), "--shard", f"{index}/2", "--label", index).returncode == 0
    assert cli("merge", "evals/results/1.json", "evals/results/2.json", "--label", "m2").returncode == 0
    assert run(*on("m2")).returncode == 3

    recording = "--record", "--fail-on-drift"
    assert run(*recording, *on("m2"), "--label", "stopped", "--budget", "0.0001").returncode == 3
    assert run(*on("stopped")).returncode == 3
    assert run(*recording, *on("stopped"), "--label", "m3").returncode == 1
    assert read_results(tmp_path, "m3")["tasks"][9]["history"]["runs"] == "1:6/6 2:6/6 3:6/6"


def test_errors_in_quarantined_tasks_do_not_stop_the_run(run, tmp_path):
    outage = {"state": "failed", "error": "Error code: 529"}
    write_task(
        tmp_path, "a", input="{{case.n}}", cases=[{"n": n} for n in range(17)], gate=False, script=outage
    )
    write_task(tmp_path, "b")
    assert run("--concurrency", "1").returncode == 0


@pytest.mark.parametrize("selection", [("--only", "task-a"), ("task-a",)], ids=["only", "select"])
def test_recording_some_tasks_keeps_the_others_history(run, broken, tmp_path, selection):
    assert run("--record", "--label", "m1").returncode == 0
    assert run("--record", *selection, *on("m1"), "--label", "m2").returncode == 0
    assert run("--record", *selection, *on("m2"), "--label", "m3").returncode == 0
    assert "not selected" not in run(*selection, *on("m3")).stdout

    assert run("--record", *on("m3"), "--label", "m4").returncode == 0
    runs = [task["history"]["runs"] for task in read_results(tmp_path, "m4")["tasks"]]
    assert runs[:2] == ["1:6/6 2:6/6 3:6/6 4:6/6", "1:6/6 4:6/6"]
    broken.add("b")
    assert run(*on("m3")).returncode == 1


def test_recording_some_tasks_in_shards_does_not_end_a_drift_in_the_others(cli, run, broken, tmp_path):
    assert run("--record", "--label", "m1").returncode == 0
    broken.update("abc")
    assert run("--record", *on("m1"), "--label", "m2").returncode == 0
    for index in (1, 2):
        some = "--only", "task-a", "--only", "task-j", "--shard", f"{index}/2"
        assert run("--record", *on("m2"), *some, "--label", index).returncode == 0
    assert cli("merge", "evals/results/1.json", "evals/results/2.json", "--label", "m3").returncode == 0
    history = read_results(tmp_path, "m3")["history"]
    assert (history["drift"]["after"], history["runs"][-1]["pass_rate"]) == (0.7, 0.7)


def test_a_task_that_a_recording_leaves_out_is_still_accepted_or_made_private(cli, run, broken, tmp_path):
    assert run("--record", "--label", "m1").returncode == 0
    broken.add("b")
    cli("accept", "task-b", "--reason", "Greetings are over")
    write_task(tmp_path, "task-c", private=True)
    assert run("--record", "--only", "task-a", *on("m1"), "--label", "m2").returncode == 0
    carried = {task["id"]: json.dumps(task) for task in read_results(tmp_path, "m2")["carried"]}
    assert "hello" in carried["task-d"] and "hello" not in carried["task-c"]
    assert run(*on("m2")).returncode == 0
    broken.add("c")
    assert run(*on("m2")).returncode == 1


@pytest.mark.parametrize("rule", [(), ("--confidence", "off")], ids=["confidence", "exact"])
def test_a_baseline_that_was_never_seen_to_work_is_no_standard(cli, run, broken, tmp_path, rule):
    base = write_results(tmp_path / "base.json", all_of("F", j="P"))
    broken.update("abcdefghi")
    done = run("--baseline", base, *rule)
    assert (done.returncode, "accept --all" in done.stdout) == (3, True), done.stdout
    assert "the baseline passes only 10%" in " ".join(done.stdout.split())
    assert cli("compare", base, "evals/results/local.json").returncode == 3
    # Nor does recording it make it one.
    assert run("--record", "--baseline", base, "--label", "m1", *rule).returncode == 0
    assert run(*on("m1"), *rule).returncode == 3

    broken.clear()
    assert run("--baseline", base, *rule).returncode == 0


def test_a_hard_suite_is_gated_once_its_level_is_accepted(cli, run, broken):
    broken.update("abcdefghi")
    assert cli("accept", "--all", "--reason", "These are hard").returncode == 0
    assert run("--record", "--label", "m1").returncode == 0
    assert run(*on("m1")).returncode == 0
    broken.add("j")
    assert run(*on("m1")).returncode == 1


@pytest.mark.parametrize(
    ("series", "fields", "told", "row"),
    [
        ("PPPF" + "PPF" * 11 + "PFF", {}, "6/6 → 26/40", "100% → 65%"),
        ("PPPP" + "PF" * 3, {"critical": True}, "failed 3 of 10 attempts", "100% → 70%"),
        ("PPPF" + "P" * 6, {}, "failed in 1 of 10 attempts", "100% → 90%"),
    ],
    ids=["in doubt", "critical", "let go"],
)
def test_a_tasks_row_agrees_with_the_counts_that_are_told(cli, tmp_path, series, fields, told, row):
    base = write_results(tmp_path / "base.json", all_of("P" * 6))
    document = results(all_of("PPPP", a=series))
    for task in document["tasks"]:
        task["planned"] = 4
    document["tasks"][0] |= fields
    said = cli("compare", base, write_json(tmp_path / "new.json", document), *SURE).stdout
    assert told in " ".join(said.split())
    assert row in next(line for line in said.splitlines() if "task-a" in line and "→" in line and "$" in line)


def test_a_recording_goes_on_from_its_own_file_and_only_a_sound_one_replaces_it(run, hango, broken, tmp_path):
    again = "--record", *on("main"), "--label", "main"
    assert [run(*again).returncode for _ in range(2)] == [0, 0]
    kept = read_results(tmp_path, "main")
    assert kept["tasks"][0]["history"]["runs"] == "1:6/6 2:6/6"

    assert run(*again, "--shard", "1/2").returncode == 2
    assert run(*again, env={"HANGO_EVAL_API_KEY": "mistyped"}).returncode in (2, 3)
    stopped = run(*again, "--budget", "0.0001")
    assert (stopped.returncode, "unfit/main.json" in stopped.stdout + stopped.stderr) == (3, True)
    assert read_results(tmp_path, "main") == kept
    assert not read_results(tmp_path, "unfit/main")["complete"]

    assert run(*again, "--resume").returncode == 0
    assert read_results(tmp_path, "main")["tasks"][0]["history"]["runs"] == "1:6/6 2:6/6 3:6/6"
    assert read_results(tmp_path, "previous/main") == kept
