"""Files that a release wrote or accepted open, whole, in every later one. The samples are never edited."""

import json
import shutil
from pathlib import Path

import pytest

from hango_eval.records.store import read_results
from tests.support import builders
from tests.support.local_server import local_server
from tests.support.scripted_model import ScriptedModel

VERSIONS = sorted(path for path in Path(__file__).parent.iterdir() if path.name.isdecimal())


def with_the_keys_of(stored, read):
    if isinstance(stored, dict):
        return {key: with_the_keys_of(value, read[key]) for key, value in stored.items()}
    if isinstance(stored, list):
        return [with_the_keys_of(*pair) for pair in zip(stored, read, strict=True)]
    return read


@pytest.mark.parametrize("sample", VERSIONS, ids=lambda path: path.name)
def test_stored_results_lose_nothing(sample):
    path = sample / "results.json"
    stored = json.loads(path.read_text())

    assert with_the_keys_of(stored, read_results(path).model_dump()) == stored


@pytest.mark.parametrize("sample", VERSIONS, ids=lambda path: path.name)
def test_stored_tasks_still_pass_and_count_as_unchanged(run, sample, tmp_path):
    done = run("--tasks", sample / "tasks", "--baseline", sample / "results.json", "--fail-under", 1)

    assert done.returncode == 0
    [then], [now] = read_results(sample / "results.json").tasks, builders.read_results(tmp_path)["tasks"]
    assert (now["fingerprint"], now["agent_fingerprint"]) == (then.fingerprint, then.agent_fingerprint)


def test_the_first_manuals_examples_still_pass_and_count_as_unchanged(cli, tmp_path):
    manual = Path(__file__).parent / "manual"
    shutil.copytree(manual / "evals", tmp_path / "evals")

    with local_server() as server, ScriptedModel() as model:
        done = cli("run", "--fail-under", 1, env=server.env | model.chat_env | model.judge_env)

    assert done.returncode == 0 and "warning" not in done.stderr, done.stdout + done.stderr
    now = {
        t["id"]: [t["fingerprint"], t["agent_fingerprint"]] for t in builders.read_results(tmp_path)["tasks"]
    }
    assert now == json.loads((manual / "fingerprints.json").read_text())
