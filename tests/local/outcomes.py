"""Runs the gate against a local server and tells what failed."""

import json
import tempfile
from pathlib import Path

from tests.support.local_server import SUITE


def failures(cli, server, *options, tasks=SUITE):
    """The kinds of check that scored 0, for each task with an attempt that failed."""
    with tempfile.TemporaryDirectory() as folder:
        done = cli(
            "run", "--tasks", tasks, "--results-dir", folder, "--label", "run", *options, env=server.env
        )
        assert done.returncode == 0, done.stderr
        results = json.loads((Path(folder) / "run.json").read_text())["tasks"]
    assert len(results) == len(list(tasks.glob("*.json")))
    attempts = [(task["id"], attempt) for task in results for attempt in task["attempts"]]
    assert "error" not in {attempt["status"] for _, attempt in attempts}
    return {
        task: [check["kind"] for check in attempt["checks"] if check["score"] == 0]
        for task, attempt in attempts
        if attempt["status"] == "failed"
    }
