"""Files that a release wrote or accepted open, whole, in every later one. The samples are never edited."""

import json
from pathlib import Path

import pytest

from hango_eval.records.store import read_results
from tests.support import builders

VERSIONS = sorted(path for path in Path(__file__).parent.iterdir() if path.name.isdecimal())


@pytest.mark.parametrize("sample", VERSIONS, ids=lambda path: path.name)
def test_stored_results_lose_nothing(sample):
    path = sample / "results.json"

    assert read_results(path).model_dump(exclude_unset=True) == json.loads(path.read_text())


@pytest.mark.parametrize("sample", VERSIONS, ids=lambda path: path.name)
def test_stored_tasks_still_pass_and_count_as_unchanged(run, sample, tmp_path):
    done = run("--tasks", sample / "tasks", "--baseline", sample / "results.json", "--fail-under", 1)

    assert done.returncode == 0
    [then], [now] = read_results(sample / "results.json").tasks, builders.read_results(tmp_path)["tasks"]
    assert (now["fingerprint"], now["agent_fingerprint"]) == (then.fingerprint, then.agent_fingerprint)
