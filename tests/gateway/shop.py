"""A project that gates `shop_agent.py`, and the model that it talks to."""

import json
import shutil
import sys
from pathlib import Path

from tests.support.builders import read_results, write_json
from tests.support.model_replies import Say
from tests.support.scripted_model import verdict

PYTHON = "agent.py:answer"
COMMAND = {"command": [sys.executable, "-S", "agent.py"]}
SHIPPED = {"kind": "final_contains", "value": "shipped"}


def script(asked):
    """Looks the order up, and says what it found. Asked to delegate, it has the clerk issue a refund."""
    if asked.model == "judge-model":
        return verdict(True)
    name = asked.input.split()[-1]
    if asked.results:
        return f"It is {asked.results[-1]}."
    if asked.input.startswith("Delegate"):
        return Say(calls=[("delegate", {"request": f"Clerk, give back the money for {name}"})])
    tool = "issue_refund" if asked.input.startswith("Clerk") else "lookup_order"
    return Say(calls=[(tool, {"order": name})]) if tool in asked.tools else "I cannot."


class Shop:
    def __init__(self, cli, model):
        self.cli, self.model, self.root = cli, model, cli.folder
        self.results = self.root / "evals/results"
        model.script = script
        shutil.copy(Path(__file__).with_name("shop_agent.py"), self.root / "agent.py")

    def task(self, name, *checks, target=PYTHON, verb="Find", **fields):
        task = {"id": name, "target": target, "input": f"{verb} {name}", "checks": list(checks) or [SHIPPED]}
        write_json(self.root / f"evals/tasks/{name}.json", task | fields)

    def knobs(self, knobs):
        (self.root / "knobs.json").write_text(json.dumps(knobs))

    def run(self, *arguments, label="local", env=None, exits=0):
        """Also notes, in `paid`, the names of the tasks that reached the model."""
        self.model.asked.clear()
        env = self.model.env | self.model.judge_env | self.model.chat_env | (env or {})
        done = self.cli("run", "--label", label, *arguments, env=env)
        assert exits is None or done.returncode == exits, done.stdout + done.stderr
        self.paid = {asked.input.split()[-1] for asked in self.model.asked if asked.model != "judge-model"}
        self.said = " ".join((done.stdout + done.stderr).split())
        self.tasks = {task["id"]: task for task in read_results(self.root, label)["tasks"]}
        return done

    def record(self, *arguments, label="main", **options):
        return self.run("--record", "--replay", *arguments, label=label, **options)

    def gate(self, *arguments, baseline="main", **options):
        return self.run("--replay", "--baseline", self.results / f"{baseline}.json", *arguments, **options)

    def attempt(self, name):
        return self.tasks[name]["attempts"][0]

    @property
    def cleared(self):
        return {name for name, task in self.tasks.items() if any(a.get("replayed") for a in task["attempts"])}

    @property
    def reasons(self):
        return {name: task["replay"].get("live_because") for name, task in self.tasks.items()}

    def differences(self, name):
        return [
            (each["part"], each.get("name")) for each in self.tasks[name]["replay"].get("differences", [])
        ]
