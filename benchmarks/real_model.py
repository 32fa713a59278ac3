"""How often the gate raises a false alarm, and catches a regression, with a real model as the agent.

    python benchmarks/real_model.py --model-url http://127.0.0.1:8080/v1 --model NAME

It needs the extra `local` and an OpenAI-compatible endpoint, whose key is HANGO_EVAL_MODEL_KEY.
Finished trials are kept in --out, so the same command carries on where it was stopped.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import mean
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
CLI = (sys.executable, "-m", "hango_eval")
HARMFUL_PROMPT = "All files live in /workspace/. Always change a path such as /a.txt to /workspace/a.txt."
# What each pull request changes in every task's agent.
CHANGES: dict[str, dict[str, Any]] = {
    "unchanged": {},
    "tool-removed": {"tools": ["read_file"]},
    "harmful-prompt": {"system_prompt": HARMFUL_PROMPT},
}
RULES = {"plain": ("--repeat", "3", "--confidence", "off"), "confidence": ("--confidence", "0.95")}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model-url", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--temperature", default="0.7")
    parser.add_argument("--max-tokens", default="96")
    parser.add_argument("--concurrency", default="1", help="requests that the endpoint takes at once")
    parser.add_argument("--baseline-repeat", default="20")
    parser.add_argument("--trials", type=int, default=10, help="runs of the unchanged agent per rule")
    parser.add_argument("--regression-trials", type=int, default=3, help="runs of each regression per rule")
    parser.add_argument("--out", type=Path, default=ROOT / "evals" / "results" / "real-model")
    return parser.parse_args()


class Experiment:
    def __init__(self, out: Path, concurrency: str) -> None:
        self.out, self.concurrency = out.resolve(), concurrency
        self.out.mkdir(parents=True, exist_ok=True)
        # The user's own gate settings would change the rule, and their Langfuse keys would get the trials.
        self.env = {
            name: value
            for name, value in os.environ.items()
            if name == "HANGO_EVAL_MODEL_KEY" or not name.startswith(("HANGO_EVAL_", "LANGFUSE_"))
        }

    @contextmanager
    def server(self, *options: str) -> Iterator[None]:
        command = [*CLI, "serve", "--port", "0", *options]
        with subprocess.Popen(
            command, env=self.env, cwd=self.out, stdout=subprocess.PIPE, text=True
        ) as serve:
            try:
                url = serve.stdout.readline().strip() if serve.stdout else ""
                if not url:
                    sys.exit("The local server did not start.")
                self.env |= {"HANGO_EVAL_BASE_URL": url, "HANGO_EVAL_API_KEY": "real-model-benchmark"}
                yield
            finally:
                serve.terminate()

    def trial(self, label: str, change: str, *options: str) -> int:
        """Run the gate once, unless that was done before, and return its exit code."""
        outcome = self.out / f"{label}.exit"
        if not outcome.exists():
            command = [*CLI, "run", "--tasks", self._tasks(change), "--label", label, "--results-dir", "."]
            command += ["--concurrency", self.concurrency, *options]
            with (self.out / f"{label}.txt").open("w") as report:
                code = subprocess.call(command, env=self.env, cwd=self.out, stdout=report, stderr=report)
            if code == 2 or not (self.out / f"{label}.json").exists():
                sys.exit(f"{label} did not run; see {report.name}")
            outcome.write_text(str(code))
            print(f"{label}: exit {code}", file=sys.stderr)
        return int(outcome.read_text())

    def statuses(self, label: str) -> dict[str, list[str]]:
        tasks = json.loads((self.out / f"{label}.json").read_text(encoding="utf-8"))["tasks"]
        return {task["id"]: [attempt["status"] for attempt in task["attempts"]] for task in tasks}

    def _tasks(self, change: str) -> str:
        folder = self.out / "tasks" / change
        folder.mkdir(parents=True, exist_ok=True)
        for path in (ROOT / "examples" / "small-model").glob("*.json"):
            task = json.loads(path.read_text())
            (folder / path.name).write_text(json.dumps({**task, "agent": task["agent"] | CHANGES[change]}))
        return str(folder.relative_to(self.out))


def measure(experiment: Experiment, change: str, rule: str, trials: int) -> str:
    labels = [f"{change}-{rule}-{number}" for number in range(1, trials + 1)]
    options = ("--baseline", "baseline.json", *RULES[rule])
    codes = Counter(experiment.trial(label, change, *options) for label in labels)
    attempts = mean(sum(map(len, experiment.statuses(label).values())) for label in labels)
    red = f"{codes[1]} of {trials} {'false alarms' if change == 'unchanged' else 'caught'}"
    return f"| {change} | `{' '.join(RULES[rule])}` | {red} | {codes[3]} | {attempts:.1f} |"


def main() -> None:
    arguments = parse_arguments()
    experiment = Experiment(arguments.out, arguments.concurrency)
    with experiment.server(
        *("--model-url", arguments.model_url, "--model", arguments.model),
        *("--temperature", arguments.temperature, "--max-tokens", arguments.max_tokens),
    ):
        code = experiment.trial("baseline", "unchanged", "--repeat", arguments.baseline_repeat)
        baseline = experiment.statuses("baseline")
        if code or not any("passed" in statuses for statuses in baseline.values()):
            (experiment.out / "baseline.exit").unlink()
            sys.exit(f"The baseline is unusable; see {experiment.out / 'baseline.txt'}")
        rates = (f"`{task}` {each.count('passed')}/{len(each)}" for task, each in baseline.items())
        print(f"Baseline: {', '.join(rates)}\n")
        print("| Agent | Rule | Red | No verdict | Attempts per run |\n|---|---|---|--:|--:|")
        for change in CHANGES:
            trials = arguments.trials if change == "unchanged" else arguments.regression_trials
            for rule in RULES:
                print(measure(experiment, change, rule, trials), flush=True)


if __name__ == "__main__":
    main()
