"""What replay saves and what it catches, through the real command line: `python -m benchmarks.replay`.

The suite has 80 tasks whose true pass rates come from Beta(0.15, 0.18), which fits public runs of real
agents. The agent uses OpenAI's SDK and one tool, so an attempt is two model calls. A local endpoint passes or
fails each attempt by a seeded draw, and counts the attempts that reach it.
"""

import itertools
import random
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import click

from benchmarks.runs import run_as_a_user
from tests.support.builders import write_json
from tests.support.model_replies import Say
from tests.support.scripted_model import ScriptedModel

TASKS = 80
RULES = ("--fail-on-task-regression",)

AGENT = """
from openai import AsyncOpenAI

PROMPT, BROKEN, REVISION = {prompt!r}, {broken!r}, {revision}
TOOLS = [{{"type": "function", "function": {{"name": "look_up", "description": "Finds a case."}}}}]
client = AsyncOpenAI()

async def answer(text):
    messages = [{{"role": "system", "content": PROMPT}}, {{"role": "user", "content": text}}]
    while True:
        reply = await client.chat.completions.create(model="gpt-4o", messages=messages, tools=TOOLS)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        result = str(BROKEN.get(text, 1))
        messages += [message, {{"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": result}}]
"""


class Project:
    """The model multiplies a task's rate by the number that ends the prompt, and by the tool's result."""

    def __init__(self, folder, model, seed, tasks=TASKS):
        rng = random.Random(seed)
        self.rates = {f"task-{number}": rng.betavariate(0.15, 0.18) for number in range(tasks)}
        self.folder, self.model, self.seed, self.delay = folder, model, seed, 0
        self.prompt, self.revisions = "Wording 0. 1", itertools.count()
        model.script = self.reply
        check = {"kind": "final_contains", "value": "solved"}
        tasks = [
            {"id": name, "target": "agent.py:answer", "input": name, "checks": [check]} for name in self.rates
        ]
        write_json(folder / "evals/tasks/suite.json", tasks)

    def reply(self, asked):
        time.sleep(self.delay)
        if not asked.results:
            return Say(calls=[("look_up", {"case": asked.input})])
        rate = self.rates[asked.input] * float(asked.system.split()[-1]) * float(asked.results[0])
        draw = random.Random(f"{self.seed} {self.draws} {asked.input} {next(self.counts[asked.input])}")
        return "solved" if draw.random() < rate else "stuck"

    def edit(self, prompt=None, broken=None):
        source = AGENT.format(
            prompt=prompt or self.prompt, broken=broken or {}, revision=next(self.revisions)
        )
        (self.folder / "agent.py").write_text(source)

    def run(self, label, *arguments, baseline=None, draws=None):
        """The exit code, and the paid attempts for each task. The same `draws` give the same luck."""
        self.draws, self.counts = draws or label, {name: itertools.count() for name in self.rates}
        self.model.asked.clear()
        self.model.requests.clear()
        against = ("--baseline", f"evals/results/{baseline}.json") if baseline else ()
        env = self.model.env | {"PYTHONDONTWRITEBYTECODE": "1"}
        done = run_as_a_user(self.folder, "run", "--label", label, *against, *arguments, env=env)
        assert done.returncode in (0, 1, 3), done.stderr
        return done.returncode, sum(not asked.results for asked in self.model.asked) / len(self.rates)

    def merge(self, number):
        baseline = f"main-{number - 1}" if number else None
        return self.run(f"main-{number}", "--record", "--replay", baseline=baseline)


def history(project, changes):
    """One change in ten rewords the prompt, harmlessly. Returns the label of the last run on main."""
    project.edit()
    number = 0
    project.merge(number)
    gates, merges, blocked = [], [], defaultdict(list)
    for change in range(changes):
        if reaches_the_model := change % 10 == 4:
            project.prompt = f"Wording {change}. 1"
        project.edit()
        code, paid = project.run(f"change-{change}", "--replay", *RULES, baseline=f"main-{number}")
        gates.append(paid)
        blocked[reaches_the_model].append(code != 0)
        merges.append(project.merge(number := number + 1)[1])
    gate, merge = statistics.fmean(gates), statistics.fmean(merges)
    print(f"Paid attempts a task: {gate:.2f} for a pull request, {gate + merge:.2f} with its merge")
    for reaches, words in ((False, "that the model never sees"), (True, "that it sees, all harmless")):
        print(f"Blocked, of changes {words}: {sum(blocked[reaches])} of {len(blocked[reaches])}")
    return f"main-{number}"


def regressions(project, baseline, trials):
    steady = [name for name, rate in project.rates.items() if rate > 0.9]
    rng = random.Random(project.seed)
    labels = itertools.count()
    kinds = {
        "one task broken by a tool": lambda: {"broken": {rng.choice(steady): 0}},
        "one task halved by a tool": lambda: {"broken": {rng.choice(steady): 0.5}},
        "every task × 0.8 by the prompt": lambda: {"prompt": "Wording. 0.8"},
    }
    print(
        "\n| Regression | Caught with replay | Without | Paid with replay | Without |\n|---|--:|--:|--:|--:|"
    )
    for kind, change in kinds.items():
        outcomes = defaultdict(list)
        for trial in range(trials):
            project.edit(**change())
            for flags in (("--replay",), ()):
                label = f"bad-{next(labels)}"  # A label's last run would be reused.
                outcomes[flags].append(
                    project.run(label, *flags, *RULES, baseline=baseline, draws=f"{kind} {trial}")
                )
        caught = [f"{sum(code == 1 for code, _ in each)} of {trials}" for each in outcomes.values()]
        paid = [f"{statistics.fmean(paid for _, paid in each):.2f}" for each in outcomes.values()]
        print(f"| {' | '.join([kind, *caught, *paid])} |")


@click.command()
@click.option("--changes", default=20, show_default=True, help="Pull requests, each merged.")
@click.option("--trials", default=5, show_default=True, help="Of each kind of regression.")
@click.option("--seed", default=1, show_default=True)
def main(changes, trials, seed):
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        project = Project(Path(folder), model, seed)
        baseline = history(project, changes)
        if trials:
            regressions(project, baseline, trials)


if __name__ == "__main__":
    main()
