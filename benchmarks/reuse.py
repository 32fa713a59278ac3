"""What a pull request costs over its whole life, through the real command line: `python -m benchmarks.reuse`.

It uses the suite, the agent and the seeded local model of `benchmarks.replay`.
"""

import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import click

from benchmarks.replay import RULES, TASKS, Project
from tests.support.scripted_model import ScriptedModel

STEPS = {
    "First push, which edits the prompt": "prompt",
    "A typo in the README": None,
    "A code comment": "code",
    "A second edit of the prompt": "prompt",
    "Re-run": None,
    "Merge queue": None,
}
MERGE = "The merge's recording"
SHARE_THAT_REACH_THE_MODEL = 0.1


def prompt_change(project):
    """By step, the attempts a task that were paid with reuse and without; and whether a step was blocked."""
    paid = {}
    was_blocked = False
    for number, (step, edited) in enumerate(STEPS.items()):
        if edited == "prompt":
            project.prompt = f"Wording {number + 1}. 1"
        if edited:
            project.edit()
        # A run reuses its label's last run, so a new label reuses nothing. Both have the same luck.
        code, reusing = project.run("change", "--replay", *RULES, baseline="main-0", draws=step)
        _, afresh = project.run(f"afresh-{number}", "--replay", *RULES, baseline="main-0", draws=step)
        paid[step] = (reusing, afresh)
        was_blocked |= code != 0
    _, recorded = project.merge(1)
    return paid | {MERGE: (recorded, recorded)}, was_blocked


def unseen_change(project):
    """Attempts a task that are paid for three pushes and a merge, none of which the model sees."""
    paid = 0
    for _ in range(3):
        project.edit()
        paid += project.run("unseen", "--replay", *RULES, baseline="main-1")[1]
    return paid + project.merge(2)[1]


@click.command()
@click.option("--suites", default=3, show_default=True, help="Each has a seed of its own.")
@click.option("--tasks", default=TASKS, show_default=True, help="In each suite.")
def main(suites, tasks):
    steps = defaultdict(list)
    first_baselines = []
    unseen = []
    blocked = 0
    for seed in range(1, suites + 1):
        with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
            project = Project(Path(folder), model, seed, tasks)
            project.edit()
            first_baselines.append(project.merge(0)[1])
            paid, was_blocked = prompt_change(project)
            blocked += was_blocked
            for step, both in paid.items():
                steps[step].append(both)
            unseen.append(unseen_change(project))

    means = {
        step: [statistics.fmean(side) for side in zip(*pairs, strict=True)] for step, pairs in steps.items()
    }
    print("| Step | Paid attempts a task | Without reuse |\n|---|--:|--:|")
    for step, (reusing, afresh) in means.items():
        print(f"| {step} | {reusing:.2f} | {afresh:.2f} |")
    reusing, afresh = (sum(side) for side in zip(*means.values(), strict=True))
    print(f"| Total | {reusing:.2f} | {afresh:.2f} |\n\nRatio: {reusing / afresh:.2f}")
    print(f"Blocked at some step: {blocked} of {suites}")
    print(f"The first baseline: {statistics.fmean(first_baselines):.1f} attempts a task")

    three_pushes = [step for step in STEPS if STEPS[step]]
    seen = sum(means[step][0] for step in (*three_pushes, MERGE))
    other = statistics.fmean(unseen)
    mean = SHARE_THAT_REACH_THE_MODEL * seen + (1 - SHARE_THAT_REACH_THE_MODEL) * other
    print(f"Three pushes and a merge: {seen:.2f} if two pushes edit the prompt, {other:.2f} if none does")
    print(f"If one change in ten is of the first kind: {mean:.2f}. One live trial on each: 4")


if __name__ == "__main__":
    main()
