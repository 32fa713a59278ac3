import shutil

import pytest

from tests.ci.runner import break_agent, pull_request, push
from tests.support import builders
from tests.support.scripted_model import ScriptedModel

TASKS = ("first", "second", "third", "fourth")


class Matrix:
    """The jobs of the sharded workflow, in one workflow run."""

    def __init__(self, action, trigger, **inputs):
        self.action, self.trigger, self.inputs = action, trigger, inputs
        self.run_id = action.github.start_run(trigger.name)
        self.folder = action.workspace / f"evals/results/shards-{self.run_id}"

    def shard(self, index):
        step = self.action(self.trigger, run_id=self.run_id, shard=f"{index}/2", **self.inputs)
        assert step.code == 0
        download = self.folder / step.outputs["artifact-name"]
        download.mkdir(parents=True)
        for path in filter(None, (step.outputs["results-file"], step.outputs["replay-file"])):
            shutil.move(self.action.workspace / path, download)
        return step

    def gate(self):
        return self.action(self.trigger, run_id=self.run_id, merge=self.folder, **self.inputs)

    def whole(self):
        self.shard(1)
        self.shard(2)
        return self.gate()


@pytest.fixture(autouse=True)
def four_tasks(action):
    for task_id in TASKS:
        builders.write_task(action.workspace, task_id)


def timed(*durations):
    pairs = zip(TASKS, durations, strict=True)
    return builders.results({task_id: [builders.attempt(duration_ms=ms)] for task_id, ms in pairs})


@pytest.mark.parametrize("inputs", [{}, {"confidence": "off"}])
def test_shards_record_a_baseline_and_gate_a_pull_request_with_one_comment(action, github, hango, inputs):
    recorded = Matrix(action, push("main-1"), **inputs).whole()
    assert recorded.ending == (0, "no-baseline")
    assert action.upload(recorded)["name"] == "hango-eval-results"

    break_agent(hango, "third")
    matrix = Matrix(action, pull_request(), **inputs)
    assert [matrix.shard(index).outputs["comment-url"] for index in (1, 2)] == ["", ""]
    assert not github.comments
    gate = matrix.gate()
    assert gate.ending == (1, "fail")
    assert {task["id"] for task in action.results(gate)["tasks"]} == set(TASKS)
    assert ["third" in comment["body"] for comment in github.comments] == [True]


@pytest.mark.parametrize("had_a_baseline", [True, False])
def test_main_moving_between_two_shards_does_not_change_the_split(action, github, hango, had_a_baseline):
    if had_a_baseline:
        github.upload(timed(9000, 10, 10, 10), commit="main-0")
    matrix = Matrix(action, pull_request(base_commit="main-1"), missing_baseline="pass", confidence="off")
    matrix.shard(1)
    github.upload(timed(10, 9000, 10, 10), commit="main-1")
    matrix.shard(2)
    assert matrix.gate().ending == (0, "pass")
    assert len(hango.runs) == len(TASKS)


def test_the_recording_travels_through_shards_and_merges_and_a_schedule_goes_live(action):
    for task_id in TASKS:
        builders.write_task(action.workspace, task_id, target="chat", input=f"Say hello, {task_id}.")
    with ScriptedModel() as model:

        def calls(trigger):
            model.asked.clear()
            gate = Matrix(action, trigger, replay="true", env=model.chat_env).whole()
            assert gate.code == 0
            action.upload(gate)
            return len(model.asked)

        assert calls(push("main-1")) > 0
        calls(push("main-2"))
        assert calls(pull_request(base_commit="main-2")) == 0
        assert calls(push("main-2", name="schedule")) > 0


def test_shards_that_replayed_an_older_recording_do_not_clear_a_change_that_undoes_a_fix(action):
    def prompt(text):
        builders.write_task(
            action.workspace, "first", target="chat", agent={"model": "m", "system_prompt": text}
        )

    with ScriptedModel(lambda asked: "hello" if asked.system == "Greet." else "no") as model:
        inputs = {"replay": "true", "env": model.chat_env, "only": "first,second"}
        prompt("Refuse.")
        action.upload(action(push("main-0"), **inputs))
        matrix = Matrix(action, pull_request(base_commit="main-1"), **inputs)
        prompt("Greet.")
        action.upload(action(push("main-1"), **inputs))
        prompt("Refuse.")
        assert matrix.whole().ending == (1, "fail")


def test_a_shard_without_a_baseline_spends_nothing(action, hango):
    assert action(shard="1/2").ending == (3, "inconclusive")
    assert not hango.requests


def test_a_missing_shard_is_refused_in_the_comment(action, github):
    github.upload(timed(1, 1, 1, 1))
    matrix = Matrix(action, pull_request())
    assert matrix.gate().ending == (2, "inconclusive")
    assert "no shards" in github.comments[0]["body"]
    matrix.shard(1)
    assert matrix.gate().ending == (2, "inconclusive")
    assert "2/2 is missing" in github.comments[0]["body"]
