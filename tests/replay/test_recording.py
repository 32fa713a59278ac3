"""The recording's file: its bound on size."""

import random
from datetime import UTC, datetime

from hango_eval.records.results import Results, TaskReplay, TaskResult
from hango_eval.replay import recording
from hango_eval.replay.recording import Entry, RecordedAttempt, RecordedTask

MEGABYTE = 1024 * 1024


def entry(task_id, size):
    """Random bytes do not compress."""
    salt = random.Random(size).randbytes(size).hex()
    timing = {"duration_ms": 0, "slowest_call_ms": 0, "model_ms": []}
    attempts = [RecordedAttempt(id="", status="passed", tools="", set_up="", salt=salt, **timing)]
    task = RecordedTask(
        task=task_id,
        recorded_at=datetime.now(UTC),
        conditions={},
        inputs="",
        failed=False,
        keys=[],
        attempts=attempts,
    )
    return Entry.of(task.model_dump_json().encode() + b"\n")


def test_the_largest_tasks_are_left_out_of_a_full_file(monkeypatch):
    monkeypatch.setattr(recording, "MAX_RECORDING_MEGABYTES", 1)
    entries = {name: entry(name, size) for name, size in {"a": 600_000, "b": 400_000, "c": 100}.items()}
    tasks = [TaskResult(id=name, attempts=[], replay=TaskReplay()) for name in entries]
    results = Results(format_version=1, label="main", tasks=tasks)

    data = b"".join(recording.pack(entries, results))

    assert len(data) <= MEGABYTE
    assert recording.read(data, results).entries.keys() == {"b", "c"}
    assert [task.replay.not_recorded for task in results.tasks] == ["too_large", None, None]
