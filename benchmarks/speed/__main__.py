"""`make bench`: prints Markdown tables whose cells are wall seconds / CPU seconds / peak MB."""

import argparse
import compileall
import tempfile
from pathlib import Path

from benchmarks.speed import commands, features, loads, verdict
from benchmarks.speed.measure import ROOT

PARTS = ("loads", "slow-agents", "verdict", "start-up", "large-inputs", *features.FEATURES)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--part", choices=PARTS, action="append", help="default: all")
parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many")
parser.add_argument("--without-inspect", action="store_true", help="it takes most of the time")
parser.add_argument("--against", type=Path, help="another build's hango-eval command, to race on the loads")
arguments = parser.parse_args()
parts = arguments.part or PARTS
peers = [name for name in loads.PEERS if name != "inspect-ai" or not arguments.without_inspect]
other_build = arguments.against and arguments.against.absolute()

# As an install would. The peers' are compiled, and PYTHONDONTWRITEBYTECODE would keep ours from being so.
compileall.compile_dir(ROOT / "hango_eval", quiet=1)

with tempfile.TemporaryDirectory() as scratch:
    if "loads" in parts:
        loads.report(loads.INSTANT, scratch, arguments.rounds, peers, other_build)
    if "slow-agents" in parts:
        loads.report(loads.SLOW, scratch, arguments.rounds, peers, other_build)
    if "verdict" in parts:
        verdict.report(scratch)
    if "start-up" in parts:
        commands.start_up(scratch, arguments.rounds)
    if "large-inputs" in parts:
        commands.large_inputs(scratch, arguments.rounds)
    if chosen := [name for name in features.FEATURES if name in parts]:
        features.report(chosen, scratch, arguments.rounds)
