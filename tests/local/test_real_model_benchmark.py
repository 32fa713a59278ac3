"""The real-model benchmark, with a stand-in for the model, so that it still works when someone needs it."""

import subprocess
import sys

from tests.local.moves import scripted
from tests.support.docs import ROOT
from tests.support.scripted_model import ScriptedModel


def test_it_counts_false_alarms_and_catches_and_does_no_trial_twice(tmp_path):
    with ScriptedModel(scripted, key=None) as endpoint:
        command = [sys.executable, ROOT / "benchmarks" / "real_model.py", "--out", tmp_path]
        command += ["--model-url", endpoint.url, "--model", "stand-in"]
        command += ["--baseline-repeat", "6", "--trials", "1", "--regression-trials", "1"]
        table = subprocess.check_output(command, text=True)
        endpoint.asked.clear()
        assert subprocess.check_output(command, text=True) == table
        assert endpoint.asked == []
    assert "`save-word` 6/6" in table
    assert "| unchanged | `--repeat 3 --confidence off` | 0 of 1 false alarms | 0 | 15.0 |" in table
    assert "| tool-removed | `--repeat 3 --confidence off` | 1 of 1 caught | 0 | 15.0 |" in table
    assert "| tool-removed | `--confidence 0.95` | 1 of 1 caught |" in table
