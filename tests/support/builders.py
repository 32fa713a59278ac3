"""Task and results files for tests."""

import json


def write_json(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document), encoding="utf-8")
    return path


def task(task_id="greet", *checks, script=None, **fields):
    """A task that the stand-in's echoing agent passes, unless `script` or `checks` say otherwise."""
    document = {
        "id": task_id,
        "agent": {"model": "test-model"} | ({"script": script} if script else {}),
        "input": "Say hello.",
        "checks": list(checks) or [{"kind": "final_contains", "value": "hello"}],
    } | fields
    if "steps" in fields:
        del document["input"]
    return document


def write_task(root, task_id="greet", *checks, folder="", **fields):
    """Write a task under `root`/evals/tasks, the default folder."""
    return write_json(root / "evals/tasks" / folder / f"{task_id}.json", task(task_id, *checks, **fields))


def attempt(status="passed", **fields):
    """An attempt with only the fixed keys of the format."""
    score = {"passed": 1.0, "failed": 0.0, "error": None}[status]
    checks = [] if status == "error" else [{"kind": "final_contains", "score": score, "reason": "checked"}]
    return {
        "status": status,
        "score": score,
        "reason": "HTTP 503" if status == "error" else None,
        "checks": checks,
        "run_id": "run-1",
        "trace_id": "0" * 31 + "1",
        "turns": 2,
        "tokens": 120,
        "cost_micro_cents": 5000,
        "duration_ms": 840,
    } | fields


def results(tasks, label="run", **fields):
    """`tasks` maps an id to a list of attempts, or to letters: P passed, F failed, E error."""
    statuses = {"P": "passed", "F": "failed", "E": "error"}
    listed = [
        {
            "id": task_id,
            "model": "test-model",
            "attempts": [attempt(statuses[item]) if isinstance(item, str) else item for item in attempts],
        }
        for task_id, attempts in tasks.items()
    ]
    return {"format_version": 1, "label": label, "git_commit": "4f1c" * 10, "tasks": listed} | fields


def write_results(path, tasks, **fields):
    return write_json(path, results(tasks, **{"label": path.stem} | fields))


def read_results(root, label="local"):
    return json.loads((root / "evals/results" / f"{label}.json").read_text(encoding="utf-8"))


def attempts_by_task(root, label="local"):
    return {entry["id"]: entry["attempts"] for entry in read_results(root, label)["tasks"]}
