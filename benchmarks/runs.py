"""What a finished run with `--replay` paid for, and why."""

import subprocess
from collections import Counter
from dataclasses import dataclass

import click

from hango_eval.records.results import Results
from tests.support.process import Cli


def run_as_a_user(folder, *arguments, env):
    """In a new interpreter, so that its time includes starting up."""
    with Cli(folder).start(*arguments, env=env) as process:
        stdout, stderr = process.communicate()
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def _named(difference):
    return difference.part if difference.name in ("", "system") else f"{difference.part} `{difference.name}`"


@dataclass
class Run:
    results: Results

    @classmethod
    def read(cls, folder, label, process=None):
        """Stops the benchmark, with what `process` printed, unless the run finished and scored every task."""
        path = folder / "evals/results" / f"{label}.json"
        results = Results.model_validate_json(path.read_bytes()) if path.exists() else None
        finished = results and results.complete and all(task.scored for task in results.tasks)
        if process and (process.returncode == 2 or not finished):
            raise click.ClickException(f"{label} did not finish:\n{process.stdout}{process.stderr}")
        return cls(results)

    def verdict(self, code):
        return (
            "recorded" if self.results.history and not code else {0: "pass", 1: "fail", 3: "no verdict"}[code]
        )

    @property
    def cleared(self):
        return sum(task.cleared for task in self.results.tasks)

    @property
    def live_attempts(self):
        return sum(attempt.origin == "live" for attempt in self.results.attempts())

    @property
    def live_calls(self):
        return sum(attempt.turns or 0 for attempt in self.results.attempts() if attempt.origin == "live")

    @property
    def differences(self):
        """Each reason to go live that the results give, with the number of its tasks."""
        reasons = Counter(
            ", ".join(_named(each) for each in replay.differences) or replay.live_because
            for task in self.results.tasks
            if (replay := task.replay).live_because
        )
        return "; ".join(f"{reason} ({count})" for reason, count in reasons.most_common())
