"""The suite in evals/tasks, run by the gate against the local server."""

import json
from pathlib import Path

import pytest

import hango_eval.local
from tests.local.outcomes import failures
from tests.support.local_server import SUITE, local_server

TASKS = {path.stem: json.loads(path.read_text()) for path in SUITE.glob("*.json")}
NEED_FILES = {
    *("tool-call", "tool-error-recovery", "plan-with-todos"),
    *("write-file", "edit-file", "search-files", "memory-second-session"),
}


def test_every_task_has_a_cost_ceiling():
    assert 8 <= len(TASKS) <= 12
    for task in TASKS.values():
        assert "max_cost_micro_cents" in [check["kind"] for check in task["checks"]], task["id"]


def test_the_package_links_to_every_task():
    links = (Path(hango_eval.local.__file__).parent / "suite").iterdir()
    assert {link.resolve() for link in links} == {path.resolve() for path in SUITE.glob("*.json")}


def test_the_whole_suite_passes_every_time(cli, server):
    assert failures(cli, server, "--repeat", "3") == {}


@pytest.mark.parametrize(
    ("capability", "broken"),
    [
        ("planning", {"plan-with-todos"}),
        ("subagents", {"delegate-to-subagent"}),
        ("compaction", {"long-conversation-compaction"}),
        ("memory", {"memory-second-session"}),
        ("error-recovery", {"tool-error-recovery"}),
        ("files", NEED_FILES),
        ("tools", NEED_FILES | {"delegate-to-subagent"}),
    ],
)
def test_a_switch_fails_the_tasks_that_need_it_and_no_others(cli, capability, broken):
    with local_server("--without", capability) as server:
        assert set(failures(cli, server)) == broken
        if capability == "compaction":
            assert "do not fit the context window" in server.log_file.read_text()


def test_the_compaction_task_cannot_pass_on_a_window_that_it_never_fills(cli, server, tmp_path):
    task = TASKS["long-conversation-compaction"]
    (tmp_path / "roomy").mkdir()
    roomy = {**task, "agent": {**task["agent"], "context_window": 100_000}}
    (tmp_path / "roomy" / "task.json").write_text(json.dumps(roomy))
    assert failures(cli, server, tasks=tmp_path / "roomy") == {task["id"]: ["final_matches"]}
