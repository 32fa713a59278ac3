"""The real-model benchmark, with a stand-in for the model, so that it still works when someone needs it."""

import subprocess
import sys

from benchmarks.real_model import EXAMPLE, HARMFUL, HARMLESS
from tests.support.docs import ROOT
from tests.support.model_replies import Say
from tests.support.scripted_model import ScriptedModel

CALLS = {
    "A17": ("order_status", {"order_id": "A17"}),
    "Z99": ("order_status", {"order_id": "Z99"}),
    "B42": ("cancel_order", {"order_id": "B42"}),
    "lamp": ("price", {"product": "lamp"}),
}


def script(asked):
    calls = [call for word, call in CALLS.items() if word in asked.input]
    return Say(calls=calls) if calls and not asked.results else " ".join(["Well,", *asked.results])


def test_each_change_applies_to_the_example():
    source = (EXAMPLE / "agent.py").read_text("utf-8")
    for old, new in (HARMLESS | HARMFUL).values():
        assert old in source
        compile(source.replace(old, new), "agent.py", "exec")


def test_it_counts_what_reached_the_model_and_makes_no_run_twice(tmp_path, frameworks_python):
    with ScriptedModel(script, key=None) as model:
        command = [sys.executable, "-m", "benchmarks.real_model", "--model-url", f"{model.url}/v1"]
        command += ["--python", frameworks_python, "--out", tmp_path, "comment", "bug-after-reply"]
        table = subprocess.check_output(command, text=True, cwd=ROOT)
        assert subprocess.check_output(command, text=True, cwd=ROOT) == table
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:5]]
    assert [row[:3] for row in rows] == [
        ["main", "recorded", "0"],
        ["comment", "pass", "5"],
        ["bug-after-reply", "fail", "4"],
    ]
    assert sum(int(row[4]) for row in rows) == len(model.asked)
    assert rows[2][-1] == "answer (1)"
