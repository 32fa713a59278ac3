"""Every other command and format, small and large, and the action and the API around a run."""

import random
import sys
import time
from contextlib import redirect_stdout
from functools import partial
from statistics import median

from benchmarks.speed.loads import make_suite, our_run, served
from benchmarks.speed.measure import in_turn, once, ours, peer_python
from tests.ci.runner import Runner, push
from tests.support.builders import attempt, write_results, write_task
from tests.support.fake_github import FakeGitHub, Storage
from tests.support.fake_hango import FakeHango


def write_pair(folder, count):
    """Results of 4 attempts a task, in which a tenth of the tasks get worse."""
    chance = random.Random(count)
    for name in ("base", "new"):
        tasks = {
            f"task-{index:04}": [
                attempt(
                    "failed"
                    if chance.random() < (0.7 if name == "new" and index % 10 == 0 else 0.03)
                    else "passed",
                    final_text=f"The note {index} is saved. " * 8,
                    tools=["ls", "write_file"],
                    duration_ms=chance.randrange(500, 9000),
                )
                for _ in range(4)
            ]
            for index in range(count)
        }
        write_results(folder / f"{name}.json", tasks)


def start_up(scratch, rounds):
    folder = make_suite(scratch, 12)
    write_pair(folder, 12)
    costs = in_turn(
        {
            "import pydantic_evals": partial(
                once, [peer_python("pydantic-evals"), "-c", "import pydantic_evals"], folder
            ),
            "--help": partial(once, ours("--help"), folder),
            "list": partial(once, ours("list"), folder),
            "compare": partial(once, ours("compare", "base.json", "base.json"), folder),
        },
        rounds * 3,
    )
    yardstick = costs["import pydantic_evals"].wall
    walls = {name: cost.wall for name, cost in costs.items()}
    walls["the action, beyond `run`"], calls = action_overhead(folder, rounds * 3)
    print("| With 12 tasks | Seconds | Ratio to the import |\n|---|--:|--:|")
    for name, wall in walls.items():
        print(f"| {name} | {wall:.3f} | {wall / yardstick:.2f} |")
    print(f"\nThe action made {calls} GitHub API calls for a baseline and a comment.\n")


def action_overhead(folder, rounds):
    with Storage() as storage, FakeGitHub(storage) as github, FakeHango() as hango, redirect_stdout(None):
        action = Runner(folder, github, hango)
        extra = []
        for index in range(12):
            write_task(action.workspace, f"task-{index}")
        action.upload(action.start(push()).wait())
        for _ in range(rounds):
            github.requests.clear()
            began = time.perf_counter()
            assert action.start(repeat=3).wait().ending == (0, "pass")
            took = time.perf_counter() - began
            extra.append(took - once(ours("run", "--repeat", 3), action.workspace, hango.env).wall)
        return median(extra), len(github.requests)


def large_inputs(scratch, rounds):
    many = make_suite(scratch, 5000)
    long = make_suite(scratch, 1, padding=10**7, counts_calls=True)
    chatty = make_suite(scratch, 1, events=10**5, seconds=0.001, counts_calls=True)
    write_pair(many, 5000)
    compare = ("compare", "base.json", "new.json")
    api = "import hango_eval; exit(hango_eval.run(repeat=4, concurrency=32, fail_under=1).verdict.exit_code)"
    contenders = {
        "`run`, a 10 MB conversation": our_run(long, 1, 1),
        "`run`, 40 of them, 2 at a time": our_run(long, 40, 2),
        "`show`, one of the 40": partial(once, ours("show", "local", "task-0000", "--attempt", 40), long),
        "`rescore`, all 40": partial(once, ours("rescore", "local", "--label", "again"), long),
        "`run`, a stream of 100,000 events": our_run(chatty, 1, 1),
        "`hango_eval.run`, 500 × 4": partial(served, [sys.executable, "-c", api], make_suite(scratch, 500)),
        "`run`, 5,000 × 4": our_run(many, 4, 32),
        "`list`, 5,000 tasks": partial(once, ours("list"), many),
        **{
            f"`compare --format {name}`, 5,000 × 4": partial(
                once, ours(*compare, "--format", name), many, expect=1
            )
            for name in ("text", "markdown", "json", "html", "junit")
        },
        "`compare --confidence 0.95`, 5,000 × 4": partial(
            once, ours(*compare, "--confidence", 0.95), many, expect=1
        ),
    }
    print("| Large input | Wall s / CPU s / MB |\n|---|---|")
    for name, cost in in_turn(contenders, rounds).items():
        print(f"| {name} | {cost} |")
