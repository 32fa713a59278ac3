"""`make bench`: prints Markdown tables whose cells are wall seconds / CPU seconds / peak MB."""

import argparse
import compileall
import tempfile

from benchmarks.speed import commands, features, loads
from benchmarks.speed.measure import ROOT

PARTS = ("loads", "start-up", "large-inputs", "features")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--part", choices=PARTS, action="append", help="default: all")
parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many")
parser.add_argument("--without-inspect", action="store_true", help="it takes most of the time")
arguments = parser.parse_args()
parts = arguments.part or PARTS

# As an install would. The peers' are compiled, and PYTHONDONTWRITEBYTECODE would keep ours from being so.
compileall.compile_dir(ROOT / "hango_eval", quiet=1)

with tempfile.TemporaryDirectory() as scratch:
    if "loads" in parts:
        peers = [name for name in loads.PEERS if name != "inspect-ai" or not arguments.without_inspect]
        loads.report(scratch, arguments.rounds, peers)
    if "start-up" in parts:
        commands.start_up(scratch, arguments.rounds)
    if "large-inputs" in parts:
        commands.large_inputs(scratch, arguments.rounds)
    if "features" in parts:
        features.report(scratch, arguments.rounds)
