"""`make bench`: prints Markdown tables whose cells are wall seconds / CPU seconds / peak MB."""

import argparse
import tempfile

from benchmarks.speed import commands, loads

PARTS = ("loads", "start-up", "large-inputs")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--part", choices=PARTS, action="append", help="default: all")
parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many")
parser.add_argument("--without-inspect", action="store_true", help="it takes most of the time")
arguments = parser.parse_args()
parts = arguments.part or PARTS

with tempfile.TemporaryDirectory() as scratch:
    if "loads" in parts:
        peers = [name for name in loads.PEERS if name != "inspect-ai" or not arguments.without_inspect]
        loads.report(scratch, arguments.rounds, peers)
    if "start-up" in parts:
        commands.start_up(scratch, arguments.rounds)
    if "large-inputs" in parts:
        commands.large_inputs(scratch, arguments.rounds)
