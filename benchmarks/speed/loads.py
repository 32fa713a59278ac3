"""Whole runs, beside the peers and at sizes that only we try."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.speed.measure import in_turn, once, ours, peer_python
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


def our_run(folder, repeat, concurrency):
    command = ours("run", "--repeat", repeat, "--concurrency", concurrency, "--fail-under", 1)
    return partial(served, command, folder)


def race(folder, repeat, concurrency, rounds, peers):
    contenders = {"hango-eval": our_run(folder, repeat, concurrency)}
    for name in peers:
        environment, script = PEERS[name]
        command = [peer_python(environment), HERE / "peers" / script, "evals/tasks", repeat, concurrency]
        contenders[name] = partial(served, command, folder)
    return in_turn(contenders, rounds)


def reported_duration(folder):
    tasks = json.loads((folder / "evals/results/local.json").read_bytes())["tasks"]
    return median(attempt["duration_ms"] for task in tasks for attempt in task["attempts"]) / 1000


def report(scratch, rounds, peers):
    print(f"| Load | hango-eval | {' | '.join(peers)} | Ratio to the best peer |")
    print("|---" * (len(peers) + 3) + "|")
    small, large = make_suite(scratch, 12), make_suite(scratch, 500)
    usual, crowded = make_suite(scratch, 40, seconds=1), make_suite(scratch, 500, seconds=1)
    ran = {}
    for title, folder, repeat, concurrency, turns in (
        ("Server, 12 × 3, concurrency 8", small, 3, 8, rounds * 3),
        ("Server, 500 × 4, concurrency 32", large, 4, 32, rounds),
        ("Python, 12 × 3, concurrency 8", make_suite(scratch, 12, python=True), 3, 8, rounds * 3),
        ("Python, 500 × 4, concurrency 32", make_suite(scratch, 500, python=True), 4, 32, rounds),
        ("Server, 40 × 3, 1 s a run, concurrency 8", usual, 3, 8, rounds),
        ("Server, 500 × 4, 1 s a run, concurrency 200", crowded, 4, 200, rounds),
    ):
        costs = race(folder, repeat, concurrency, turns, peers)
        ran[folder] = costs["hango-eval"]
        best = map(min, zip(*(costs[name] for name in peers if name != "bare glue"), strict=True))
        ratios = " / ".join(f"{own / other:.2f}" for own, other in zip(ran[folder], best, strict=True))
        print(f"| {title} | {' | '.join(map(str, costs.values()))} | {ratios} |", flush=True)
    print()
    for folder, ideal in ((usual, 15), (crowded, 10)):
        print(
            f"Waiting: {ran[folder].wall / ideal:.3f} of the ideal {ideal} s; "
            f"the median reported duration is {reported_duration(folder):.3f} of the true 1 s."
        )
    huge = in_turn({"": our_run(make_suite(scratch, 5000), 4, 32)}, rounds)[""]
    growth = " / ".join(f"{big / small:.1f}" for big, small in zip(huge, ran[large], strict=True))
    print(f"5,000 × 4: {huge}, which is {growth} times 500 × 4.\n")
