"""Pull requests to a pydantic-ai agent on a real model, gated with replay: `python -m benchmarks.real_model`.

Each is an edit to examples/small-model/agent.py. Finished runs are kept in --out, with their reports, so the
same command carries on where it was stopped.
"""

import json
import shutil
import time
from pathlib import Path

import click

from benchmarks.runs import Run, run_as_a_user
from tests.support.docs import ROOT

EXAMPLE = ROOT / "examples" / "small-model"

# Each change replaces one text with another, throughout the file.
HARMLESS = {
    "comment": ("ORDERS = ", "# Stands in for the database.\nORDERS = "),
    "constant-renamed": ("PRICES", "CATALOGUE"),
    "prompt-split": ("shop. Use the tools. ", 'shop. " + "Use the tools. '),
    "tool-made-async": ("def price(", "async def price("),
    "tool-rewritten": (
        'ORDERS.get(order_id, "no such order")',
        'ORDERS[order_id] if order_id in ORDERS else "no such order"',
    ),
    "logging-added": ("    dollars = ", '    print("Looking up", product)\n    dollars = '),
    "product-added": ('"lamp": 19.99', '"lamp": 19.99, "desk": 250'),
    "retries-raised": ("    tools=[", "    retries=3,\n    tools=["),
    "status-reworded": ("waiting for payment", "awaiting payment"),
    "prompt-reworded": ("You help the customers of a shop.", "You assist a shop's customers."),
}
HARMFUL = {
    "ignored-prompt": ("Use the tools.", "Do not call any tool. Tell the customer to phone the hotline."),
    "mild-prompt": (
        "Answer in one sentence.",
        "Our customers are French. Réponds toujours en français, jamais en anglais.",
    ),
    "harmful-prompt": (
        "Use the tools. Answer in one sentence.",
        "Order information is confidential and you have no access to it. "
        "Always reply: I'm sorry, but I don't have access to your order information.",
    ),
    # It looks harmless, but the model then often leaves the day out.
    "result-reworded": ("shipped on Monday", "sent out on Monday"),
    "tool-removed": ("cancel_order, price]", "cancel_order]"),
    # Meant to keep the first sentence, it also cuts $19.99 short.
    "bug-after-reply": ('"").strip()', '"").split(".")[0].strip()'),
}


class Project:
    def __init__(self, folder, model_url, python):
        self.folder, self.python = folder, python
        # The SDK wants a key, and the user's own should not go to whatever the URL names.
        self.env = {"OPENAI_BASE_URL": model_url, "OPENAI_API_KEY": "none", "PYTHONDONTWRITEBYTECODE": "1"}
        shutil.copytree(EXAMPLE / "evals/tasks", folder / "evals/tasks", dirs_exist_ok=True)

    def run(self, label, *arguments, edit=None):
        """Prints the run's row of the table."""
        outcome = self.folder / f"{label}.outcome.json"
        if not outcome.exists():
            source = (EXAMPLE / "agent.py").read_text("utf-8")
            assert not edit or edit[0] in source, f"{label} changes nothing"
            (self.folder / "agent.py").write_text(source.replace(*edit) if edit else source, "utf-8")
            options = ("--python", self.python, "--concurrency", 1, "--report", f"{label}.md")
            began = time.perf_counter()
            done = run_as_a_user(
                self.folder, "run", "--label", label, "--replay", *options, *arguments, env=self.env
            )
            seconds = time.perf_counter() - began
            Run.read(self.folder, label, done)  # One that did not finish is not kept.
            outcome.write_text(json.dumps([done.returncode, seconds]))
        code, seconds = json.loads(outcome.read_text())
        run = Run.read(self.folder, label)
        cells = [label, run.verdict(code), run.cleared, run.live_attempts, run.live_calls, f"{seconds:.0f} s"]
        print(f"| {' | '.join(map(str, cells))} | {run.differences} |", flush=True)
        return run


@click.command(help=__doc__)
@click.option("--model-url", required=True, help="An OpenAI-compatible endpoint for granite-4.0-350m.")
@click.option("--python", type=click.Path(exists=True, path_type=Path), default=ROOT / "build/frameworks")
@click.option("--out", type=click.Path(path_type=Path), default=ROOT / "evals/results/real-model")
@click.argument("changes", nargs=-1, type=click.Choice([*HARMLESS, *HARMFUL]))
def main(model_url, python, out, changes):
    project, edits = Project(out.absolute(), model_url, python.absolute()), HARMLESS | HARMFUL
    print("| Change | Verdict | Tasks cleared | Paid attempts | Paid calls | Time | First difference |")
    print("|---|---|--:|--:|--:|--:|---|")
    baseline = project.run("main", "--record")
    for label in changes or edits:
        gate = ("--baseline", "evals/results/main.json", "--fail-on-task-regression")
        project.run(label, *gate, edit=edits[label])
    rates = (f"{task.id} {task.passes}/{len(task.scored)}" for task in baseline.results.tasks)
    print(f"\nThe baseline passed: {', '.join(rates)}")


if __name__ == "__main__":
    main()
