"""Each feature, at one size and at ten times that: no cost may grow faster."""

import csv
import json
import sys
import tempfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.commands import write_pair
from benchmarks.speed.loads import AGENT, CHECKS
from benchmarks.speed.measure import in_turn, once, ours, print_heading, print_row
from tests.ci.runner import ENTRYPOINT, Runner, pull_request, push
from tests.support.builders import write_json
from tests.support.fake_github import REPOSITORY, TOKEN, FakeGitHub, Storage
from tests.support.model_replies import Say
from tests.support.scripted_model import ScriptedModel

MAIN = "evals/results/main.json"
MODEL_AGENT = """
import os
import httpx

client = httpx.AsyncClient(base_url=os.environ["OPENAI_BASE_URL"], timeout=60)

async def answer(text):
    body = {{"model": "gpt-4o", "messages": [{{"role": "user", "content": text + " word" * {words}}}]}}
    body["tools"] = [{{"type": "function", "function": {{"name": name}}}} for name in {tools}]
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


class Bench(NamedTuple):
    """What every feature is measured with: a folder to write in, and stand-ins that answer at once."""

    scratch: str
    model: ScriptedModel
    github: FakeGitHub

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.scratch))


def reply(asked):
    if "look_up" in asked.tools and not asked.results:
        return Say(calls=[("look_up", {"note": 1})])
    return "The note is saved. Done."


def model_agent(words=200, tools=("write_file",)):
    return MODEL_AGENT.format(words=words, tools=tools)


def sheet(bench, rows, agent=AGENT, checks=CHECKS, **keys):
    folder = bench.new_folder()
    (folder / "agent.py").write_text(agent)
    task = {"id": "notes", "target": "agent.py:answer", "cases": "notes.csv", "input": "{{case.question}}"}
    write_json(folder / "evals/tasks/notes.json", task | {"checks": checks} | keys)
    with (folder / "evals/tasks/notes.csv").open("w", newline="") as file:
        questions = ((row, f"Save the word teal to /notes/{row}.txt, then say done.") for row in range(rows))
        csv.writer(file).writerows([("id", "question"), *questions])
    return folder


def rows(bench, scale):
    folder = sheet(bench, 1000 * scale)
    api = "import hango_eval; hango_eval.run(concurrency=32)"
    return {
        "`list`, 1,000 rows": partial(once, ours("list"), folder),
        "`run`, 1,000 rows": partial(once, ours("run", "--concurrency", 32), folder),
        "`hango_eval.run`, 1,000 rows": partial(once, [sys.executable, "-c", api], folder),
    }


def history(bench, scale):
    folder = sheet(bench, 250)
    once([sys.executable, "-c", RECORD_OFTEN, 3 * scale], folder)
    gate = ours("run", "--baseline", MAIN, "--report", "report.html")
    return {
        "`run --baseline`, 250 tasks and a history of 3 runs": partial(once, gate, folder),
        "`history`, the same": partial(once, ours("history", MAIN), folder),
    }


def with_model(bench, folder, command, *, paid, env=None):
    """Measure `command`, and see that it called the model if and only if it should have."""
    bench.model.asked.clear()
    bench.model.requests.clear()
    cost = once(command, folder, bench.model.env | (env or {}))
    assert bool(bench.model.asked) == paid, command
    return cost


def record_and_replay(bench, folder, title):
    record = ours("run", "--record", "--live", "--label", "main", "--concurrency", 32, "--max-attempts", 6)
    replay = ours("run", "--replay", "--baseline", MAIN, "--concurrency", 32)
    return {
        f"`run --record`, {title}": partial(with_model, bench, folder, record, paid=True),
        f"`run --replay`, {title}": partial(with_model, bench, folder, replay, paid=False),
    }


def recording(bench, scale):
    folder = sheet(bench, 100 * scale, model_agent(), CHECKS[:1])
    api = f"import hango_eval; hango_eval.run(replay=True, baseline={MAIN!r}, concurrency=32, label='api')"
    return record_and_replay(bench, folder, "100 tasks") | {
        "`hango_eval.run(replay=True)`, 100 tasks": partial(
            with_model, bench, folder, [sys.executable, "-c", api], paid=False
        ),
        "`audit`, 100 tasks": partial(once, ours("audit", "main"), folder),
    }


def large_calls(bench, scale):
    folder = sheet(bench, 20, model_agent(words=20_000 * scale), CHECKS[:1])
    return record_and_replay(bench, folder, "20 tasks with model calls of 100 kB")


def reuse(bench, scale):
    """A second push of a change that edited the prompt."""
    folder = sheet(bench, 50 * scale, model_agent(), CHECKS[:1])
    record = ours("run", "--record", "--label", "main", "--concurrency", 32, "--max-attempts", 6)
    with_model(bench, folder, record, paid=True)
    (folder / "agent.py").write_text(model_agent(words=201))
    gate = ours("run", "--replay", "--baseline", MAIN, "--concurrency", 32)
    with_model(bench, folder, gate, paid=True)
    return {"`run --replay` that reuses, 50 tasks": partial(with_model, bench, folder, gate, paid=False)}


def stubs(bench, scale):
    checks = [{"kind": "tool_called", "value": "look_up", "outcome": "ok"}]
    stub = {"tool": "look_up", "returns": {"text": "teal"}}
    folder = sheet(bench, 250 * scale, model_agent(tools=["look_up"]), checks, stubs=[stub])
    command = ours("run", "--concurrency", 32, "--fail-under", 1)
    return {"`run`, 250 tasks with a stubbed call": partial(with_model, bench, folder, command, paid=True)}


def conversation(number):
    arguments = json.dumps({"order": f"A{number}"})
    call = {"id": "c1", "type": "function", "function": {"name": "look_up", "arguments": arguments}}
    return [
        {"role": "system", "content": "You help with orders. " * 50},
        {"role": "user", "content": f"Where is order A{number}?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": json.dumps({"status": "shipped", "items": number})},
        {"role": "assistant", "content": "It has shipped."},
        {"role": "user", "content": "When will it arrive?"},
        {"role": "assistant", "content": "On Tuesday."},
    ]


def importing(bench, scale):
    log = bench.new_folder() / "conversations.jsonl"
    log.write_text("\n".join(json.dumps({"messages": conversation(n)}) for n in range(1000 * scale)))
    folders = []

    def add():
        folders.append(bench.new_folder())
        (folders[-1] / "agent.py").write_text(AGENT)
        return once(ours("add", "--from", log, "--target", "agent.py:answer"), folders[-1])

    return {
        "`add --from`, 1,000 conversations": add,
        "`list`, the tasks that it wrote": lambda: once(ours("list"), folders[-1]),
    }


def variants(bench, scale):
    folder = bench.new_folder()
    write_pair(folder, 500 * scale)
    (folder / "third.json").write_bytes((folder / "new.json").read_bytes())
    command = ours("compare", "base.json", "new.json", "third.json")
    return {"`compare`, three variants of 500 × 4": partial(once, command, folder)}


def actions(bench, scale):
    """A pull request that replays whole, with its baseline fetched and its comment posted."""
    runner = Runner(bench.new_folder(), bench.github)
    runner.workspace = sheet(bench, 50 * scale, model_agent(), CHECKS[:1])
    with redirect_stdout(None):
        first = runner.start(push(), replay=True, concurrency=32, max_attempts=6, env=bench.model.env)
        runner.upload(first.wait())

    def pull_requests_job(command):
        trigger = pull_request()
        variables = runner.variables(trigger, *runner.begin(trigger, None))
        variables |= {"HANGO_EVAL_REPLAY": "true", "HANGO_EVAL_CONCURRENCY": 32}
        variables |= {"GITHUB_TOKEN": TOKEN, "INPUT_GITHUB-TOKEN": TOKEN}
        return with_model(bench, runner.workspace, command, paid=False, env=variables)

    def fetch():
        env = {"GITHUB_API_URL": bench.github.api_url, "GITHUB_REPOSITORY": REPOSITORY, "GITHUB_TOKEN": TOKEN}
        return once(ours("fetch"), bench.new_folder(), env)

    return {
        "The container action's entry point, replaying 50 tasks": partial(pull_requests_job, ENTRYPOINT),
        "`ci`, as the host action runs it, the same": partial(pull_requests_job, ours("ci")),
        "`fetch`, that baseline": fetch,
    }


FEATURES = {
    "rows": rows,
    "history": history,
    "recording": recording,
    "large-calls": large_calls,
    "reuse": reuse,
    "stubs": stubs,
    "importing": importing,
    "variants": variants,
    "actions": actions,
}
"""Each takes a `Bench` and a scale, and returns the functions that measure it, by title."""


def report(names, scratch, rounds):
    print_heading("Input", "Wall s / CPU s / MB", "At ten times the size", "Growth")
    with ScriptedModel(reply) as model, Storage() as storage, FakeGitHub(storage) as github:
        bench = Bench(scratch, model, github)
        for name in names:
            usual = in_turn(FEATURES[name](bench, 1), rounds)
            large = in_turn(FEATURES[name](bench, 10), rounds)
            for title, cost in usual.items():
                print_row(title, cost, large[title], large[title].ratio_to(cost))
