"""Writing new task files."""

import itertools
import json
from pathlib import Path
from typing import Any

from hango_eval._util import jsonio
from hango_eval._util.redaction import redact
from hango_eval._util.text import digest, slugify
from hango_eval._util.validation import validate
from hango_eval.errors import UsageError
from hango_eval.records.transcript import Message
from hango_eval.starter import starter_agent
from hango_eval.suite.loading import DEFAULTS_FILE, MAX_TASK_MEGABYTES, load_tasks
from hango_eval.suite.task import Task


def draft_from(messages: list[Message]) -> dict[str, Any]:
    """The inputs of a real conversation, and checks that describe what the agent did with them."""
    inputs = [message.content for message in messages if message.role == "user"]
    if not inputs:
        raise UsageError("the run has no user message to make a task from")
    worked = dict.fromkeys(call.name for m in messages for call in m.tool_calls if call.outcome == "ok")
    checks = [{"kind": "tool_called", "value": name, "outcome": "ok"} for name in worked]
    asked = {"input": inputs[0]} if len(inputs) == 1 else {"steps": [{"input": text} for text in inputs]}
    return {**asked, "checks": [{"kind": "run_state", "value": "succeeded"}, *checks]}


def _free_id(text: str, folder: Path, tasks: list[Task]) -> str:
    stem = slugify(" ".join(text.split()[:6]), limit=40) or f"task-{digest(text, 6)}"
    taken = {task.id for task in tasks}
    candidates = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in candidates if name not in taken and not (folder / f"{name}.json").exists())


def _inherited(folder: Path, tasks: list[Task]) -> dict[str, Any]:
    """A new task runs the same agent as its neighbours, unless the folder's defaults supply one."""
    path = folder / DEFAULTS_FILE
    if path.is_file() and jsonio.read_document(path, MAX_TASK_MEGABYTES).keys() & {"agent", "target"}:
        return {}
    if not tasks:
        return {"agent": starter_agent()}
    return {"agent": tasks[0].agent} | tasks[0].model_dump(include={"target"}, exclude_defaults=True)


def add_task(folder: Path, draft: dict[str, Any]) -> Path:
    """Write `draft` as a new task, with an id made from its input. Overwrites nothing."""
    tasks = load_tasks(folder, may_be_empty=True) if folder.is_dir() else []
    draft = jsonio.map_strings(draft, redact)
    task_id = _free_id(draft["steps"][-1]["input"] if "steps" in draft else draft["input"], folder, tasks)
    document, path = {"id": task_id, **_inherited(folder, tasks), **draft}, folder / f"{task_id}.json"
    validate(Task, document, "the new task")
    folder.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(json.dumps(document, indent=2, ensure_ascii=False) + "\n")
    return path
