"""Results files whose attempts each have a trace of their own."""

import pytest

from tests.export.fake_langfuse import VERSIONS
from tests.support import builders

STARTED = "2026-03-01T10:00:00.000000+00:00"

on_version_3 = pytest.mark.parametrize("langfuse", VERSIONS[:1], indirect=True)
on_version_4 = pytest.mark.parametrize("langfuse", VERSIONS[1:2], indirect=True)


def trace(number):
    return f"{number:032x}"


def check(kind, score, **fields):
    return {"kind": kind, "score": score, "reason": f"{kind} was checked"} | fields


def write_run(path, tasks, *, private=(), first_trace=1, **fields):
    """Traces are numbered in order, except where an attempt sets its own."""
    document = builders.results(tasks, **{"label": path.stem, "created_at": STARTED} | fields)
    attempts = (attempt for task in document["tasks"] for attempt in task["attempts"])
    for number, attempt in enumerate(attempts, first_trace):
        if attempt["trace_id"] == trace(1):
            attempt["trace_id"] = trace(number)
    for task in document["tasks"]:
        task["private"] = task["id"] in private
    return builders.write_json(path, document)
