"""Whole runs, beside the peers and another build of hango-eval."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.measure import Cost, in_turn, once, ours, peer_python, print_heading, print_row
from tests.support.builders import write_task

HERE = Path(__file__).parent
CHECKS = [
    {"kind": "final_contains", "value": "Done"},
    {"kind": "tool_called", "value": "write_file"},
    {"kind": "max_cost_micro_cents", "value": 2_000_000},
]
PEERS = {
    "pydantic-evals": ("pydantic-evals", "with_pydantic_evals.py"),
    "inspect-ai": ("inspect-ai", "with_inspect_ai.py"),
    "bare glue": ("pydantic-evals", "bare.py"),
}
AGENT = """
async def answer(text):
    call = {"name": "write_file", "arguments": {"file_path": "/a.txt", "content": "teal"}}
    usage = {"input_tokens": 90, "output_tokens": 30, "cost_micro_cents": 5000}
    return {"text": "The note is saved. Done.", "tool_calls": [call], **usage}
"""
OTHER_BUILD = "the other build"


class Load(NamedTuple):
    """A suite, and how it is run."""

    title: str
    tasks: int
    repeat: int
    concurrency: int
    agent: dict
    """Keywords for `make_suite`."""


INSTANT = (
    Load("Server", 12, 3, 8, {}),
    Load("Server that counts its model calls", 12, 3, 8, {"counts_calls": True}),
    Load("Server", 500, 4, 32, {}),
    Load("Server that counts its model calls", 500, 4, 32, {"counts_calls": True}),
    Load("Python", 12, 3, 8, {"python": True}),
    Load("Python", 500, 4, 32, {"python": True}),
)
SLOW = (
    Load("Server, 1 s a run", 40, 3, 8, {"seconds": 1}),
    Load("Server, 1 s a run", 500, 4, 200, {"seconds": 1}),
)


def make_suite(scratch, count, *, python=False, **agent):
    folder = Path(tempfile.mkdtemp(dir=scratch))
    (folder / "agent.py").write_text(AGENT)
    target = {"target": "agent.py:answer"} if python else {}
    for index in range(count):
        text = f"Save the word teal to /notes/{index}.txt, then say done."
        write_task(
            folder, f"task-{index:04}", *CHECKS, agent={"model": "bench", **agent}, input=text, **target
        )
    return folder


def served(command, folder):
    """Measure `command` against a stand-in of its own, so that none inherits another's agents."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, HERE / "stand_in.py"], **pipes) as server:
        env = {
            "HANGO_EVAL_BASE_URL": server.stdout.readline().strip(),
            "HANGO_EVAL_API_KEY": "bench-key-123456",
        }
        return once(command, folder, env | {"XDG_DATA_HOME": folder, "XDG_CACHE_HOME": folder})


def run_arguments(repeat, concurrency):
    return ["run", "--repeat", repeat, "--concurrency", concurrency, "--fail-under", 1]


def our_run(folder, repeat, concurrency):
    return partial(served, ours(*run_arguments(repeat, concurrency)), folder)


def race(load, scratch, rounds, peers, other_build):
    """Each contender has a suite of its own, so that none meets another's results."""
    commands = {"hango-eval": ours(*run_arguments(load.repeat, load.concurrency))}
    if other_build:
        commands[OTHER_BUILD] = [other_build, *run_arguments(load.repeat, load.concurrency)]
    for name in peers:
        environment, script = PEERS[name]
        glue = HERE / "peers" / script
        commands[name] = [peer_python(environment), glue, "evals/tasks", load.repeat, load.concurrency]
    contenders = {
        name: partial(served, command, make_suite(scratch, load.tasks, **load.agent))
        for name, command in commands.items()
    }
    # A short run's time varies most, and costs least to repeat.
    return in_turn(contenders, rounds * 3 if load.tasks < 20 else rounds)


def report(loads, scratch, rounds, peers, other_build):
    others = [OTHER_BUILD] if other_build else []
    ratios = [f"Ratio to {name}" for name in (*others, "the best peer")]
    print_heading("Load", "hango-eval", *others, *peers, *ratios)
    for load in loads:
        costs = race(load, scratch, rounds, peers, other_build)
        best_peer = Cost(*map(min, zip(*(costs[name] for name in peers if name != "bare glue"), strict=True)))
        yardsticks = [*(costs[name] for name in others), best_peer]
        title = f"{load.title}, {load.tasks} × {load.repeat}, concurrency {load.concurrency}"
        print_row(title, *costs.values(), *(costs["hango-eval"].ratio_to(each) for each in yardsticks))
    print()
