"""Running commands in turn and keeping the median of what each cost."""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tests.support.process import clean_environment

ROOT = Path(__file__).resolve().parents[2]
QUIET = {"DO_NOT_TRACK": "1", "LOGFIRE_SEND_TO_LOGFIRE": "false", "OTEL_SDK_DISABLED": "true"}

# A child's peak memory starts at its parent's, so commands are started from a process that stays tiny.
# The system adds up the CPU of a command's own children, such as workers, but not their memory.
_LAUNCHER = """
import json, os, sys, threading, time
began = time.perf_counter()
peaks = {}
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)

def watch_children():
    while True:
        time.sleep(0.02)
        try:
            for child in open(f"/proc/{pid}/task/{pid}/children").read().split():
                if open(f"/proc/{child}/cmdline").read() == open(f"/proc/{pid}/cmdline").read():
                    continue  # Until it starts its own program, it shows its parent's memory.
                peaks[child] = int(open(f"/proc/{child}/status").read().partition("VmHWM:")[2].split()[0])
        except (OSError, IndexError):
            pass

threading.Thread(target=watch_children, daemon=True).start()
_, status, used = os.wait4(pid, 0)
wall = time.perf_counter() - began
kilobytes = used.ru_maxrss + sum(peaks.values())
cost = wall, used.ru_utime + used.ru_stime, kilobytes / 1024
print(json.dumps([os.waitstatus_to_exitcode(status), *cost]))
"""


class Cost(NamedTuple):
    """What one run of a command took, its workers included."""

    wall: float
    cpu: float
    megabytes: float

    def __str__(self):
        return f"{self.wall:.2f} / {self.cpu:.2f} / {self.megabytes:.0f}"

    def ratio_to(self, other):
        return " / ".join(f"{own / others:.2f}" for own, others in zip(self, other, strict=True))


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_heading(*titles):
    print_row(*titles)
    print("|---" * len(titles) + "|")


def ours(*arguments):
    return [Path(sys.executable).with_name("hango-eval"), *arguments]


def peer_python(name):
    return Path(os.environ.get("BENCH_PEERS", ROOT / "build/peers")) / name / "bin/python"


def once(command, folder, env=None, expect=0):
    done = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)],
        cwd=folder,
        env=clean_environment(QUIET | (env or {})),
        capture_output=True,
        text=True,
        check=True,
    )
    code, *cost = json.loads(done.stdout)
    if code != expect:
        sys.exit(f"{' '.join(map(str, command))} exited with {code}:\n{done.stderr}")
    return Cost(*cost)


def middle(costs):
    return Cost(*map(median, zip(*costs, strict=True)))


def in_turn(contenders, rounds):
    """`contenders` maps a name to a function that measures it once. Turns share the machine's moods."""
    turns = [{name: measure() for name, measure in contenders.items()} for _ in range(rounds)]
    return {name: middle([turn[name] for turn in turns]) for name in contenders}
