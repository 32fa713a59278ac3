"""Sheets, history, replay and the actions, at one size and at ten times that: no cost may grow faster."""

import csv
import sys
import tempfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from benchmarks.speed.loads import AGENT, CHECKS
from benchmarks.speed.measure import in_turn, once, ours
from tests.ci.runner import ENTRYPOINT, Runner, pull_request, push
from tests.support.builders import write_json
from tests.support.fake_github import TOKEN, FakeGitHub, Storage
from tests.support.scripted_model import ScriptedModel

MAIN = "evals/results/main.json"
MODEL_AGENT = """
import os
import httpx

client = httpx.AsyncClient(base_url=os.environ["OPENAI_BASE_URL"], timeout=60)

async def answer(text):
    body = {{"model": "gpt-4o", "messages": [{{"role": "user", "content": text + " word" * {words}}}]}}
    key = {{"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}}
    reply = await client.post("/chat/completions", json=body, headers=key)
    return reply.json()["choices"][0]["message"]["content"]
"""
RECORD_OFTEN = """
import hango_eval, shutil, sys
baseline = None
for _ in range(int(sys.argv[1])):
    baseline = shutil.copy(hango_eval.run(record=True, label="main", baseline=baseline).path, "last.json")
"""


def sheet(scratch, rows, agent=AGENT, checks=CHECKS):
    folder = Path(tempfile.mkdtemp(dir=scratch))
    (folder / "agent.py").write_text(agent)
    task = {"id": "notes", "target": "agent.py:answer", "cases": "notes.csv", "input": "{{case.question}}"}
    write_json(folder / "evals/tasks/notes.json", task | {"checks": checks})
    with (folder / "evals/tasks/notes.csv").open("w", newline="") as file:
        questions = ((row, f"Save the word teal to /notes/{row}.txt, then say done.") for row in range(rows))
        csv.writer(file).writerows([("id", "question"), *questions])
    return folder


def rows(scratch, model, scale):
    folder = sheet(scratch, 1000 * scale)
    api = "import hango_eval; hango_eval.run(concurrency=32)"
    return {
        "`list`, 1,000 rows": partial(once, ours("list"), folder),
        "`run`, 1,000 rows": partial(once, ours("run", "--concurrency", 32), folder),
        "`hango_eval.run`, 1,000 rows": partial(once, [sys.executable, "-c", api], folder),
    }


def history(scratch, model, scale):
    folder = sheet(scratch, 250)
    once([sys.executable, "-c", RECORD_OFTEN, 6 * scale], folder)
    gate = ours("run", "--baseline", MAIN, "--report", "report.html")
    return {
        "`run --baseline`, 250 tasks and a history of 6 runs": partial(once, gate, folder),
        "`history`, the same": partial(once, ours("history", MAIN), folder),
    }


def _recorded(folder, model, title):
    record = ours("run", "--record", "--live", "--label", "main", "--concurrency", 32)
    replay = ours("run", "--replay", "--baseline", MAIN, "--concurrency", 32)

    def measure(command, *, paid):
        model.asked.clear()
        model.requests.clear()
        cost = once(command, folder, model.env)
        assert bool(model.asked) == paid
        return cost

    return {
        f"`run --record --live`, {title}": partial(measure, record, paid=True),
        f"`run --replay`, {title}": partial(measure, replay, paid=False),
    }


def recording(scratch, model, scale):
    return _recorded(
        sheet(scratch, 250 * scale, MODEL_AGENT.format(words=200), CHECKS[:1]), model, "250 tasks"
    )


def large_calls(scratch, model, scale):
    folder = sheet(scratch, 20, MODEL_AGENT.format(words=20_000 * scale), CHECKS[:1])
    return _recorded(folder, model, "20 tasks with model calls of 100 kB")


def actions(github, scratch, model, scale):
    """A pull request that replays whole, with its baseline fetched and its comment posted."""
    runner = Runner(Path(tempfile.mkdtemp(dir=scratch)), github)
    runner.workspace = sheet(scratch, 50 * scale, MODEL_AGENT.format(words=200), CHECKS[:1])
    with redirect_stdout(None):
        runner.upload(runner.start(push(), replay=True, concurrency=32, env=model.env).wait())

    def measure(command):
        trigger = pull_request()
        variables = runner.variables(trigger, *runner.begin(trigger, None))
        variables |= {"HANGO_EVAL_REPLAY": "true", "HANGO_EVAL_CONCURRENCY": 32}
        model.asked.clear()
        tokens = {"GITHUB_TOKEN": TOKEN, "INPUT_GITHUB-TOKEN": TOKEN}
        cost = once(command, runner.workspace, variables | tokens | model.env)
        assert not model.asked
        return cost

    return {
        "The container action's entry point, replaying 50 tasks": partial(measure, ENTRYPOINT),
        "`ci`, as the host action runs it, the same": partial(measure, ours("ci")),
    }


def report(scratch, rounds):
    print("| Input | Wall s / CPU s / MB | At ten times the size | Growth |\n|---|---|---|---|")
    with (
        ScriptedModel(lambda asked: "The note is saved. Done.") as model,
        Storage() as storage,
        FakeGitHub(storage) as github,
    ):
        for feature in (rows, history, recording, large_calls, partial(actions, github)):
            usual, large = (in_turn(feature(scratch, model, scale), rounds) for scale in (1, 10))
            for name, cost in usual.items():
                growth = " / ".join(
                    f"{big / small:.1f}" for big, small in zip(large[name], cost, strict=True)
                )
                print(f"| {name} | {cost} | {large[name]} | {growth} |", flush=True)
