"""Help with writing task files: drafting a new one, and the schema that editors complete from."""

import itertools
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from hango_eval._util import jsonio
from hango_eval._util.redaction import redact
from hango_eval._util.text import digest, slugify
from hango_eval.errors import UsageError
from hango_eval.records.transcript import Message
from hango_eval.starter import starter_agent
from hango_eval.suite.building import Builder, Source
from hango_eval.suite.columns import CELL
from hango_eval.suite.files import PREFIX, Files, TaskFile
from hango_eval.suite.loading import DEFAULTS_FILES, load_tasks
from hango_eval.suite.task import Task

_ONE_CELL = {"type": "string", "pattern": r"^\{\{\s*case\..+\}\}$"}


def draft_from(messages: list[Message]) -> dict[str, Any]:
    """The inputs of a real conversation, and checks that describe what the agent did with them."""
    said = (message.content for message in messages if message.role == "user")
    inputs = [f" {text}" if text.startswith(PREFIX) else text for text in said]  # So that it names no file.
    if not inputs:
        raise UsageError("the run has no user message to make a task from")
    worked = dict.fromkeys(call.name for m in messages for call in m.tool_calls if call.outcome == "ok")
    checks = [{"kind": "tool_called", "value": name, "outcome": "ok"} for name in worked]
    asked = {"input": inputs[0]} if len(inputs) == 1 else {"steps": [{"input": text} for text in inputs]}
    return {**asked, "checks": [{"kind": "run_state", "value": "succeeded"}, *checks]}


def _free_id(text: str, folder: Path, tasks: list[Task]) -> str:
    stem = slugify(" ".join(text.split()[:6]), limit=40) or f"task-{digest(text, 6)}"
    taken = {task.family for task in tasks}
    candidates = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in candidates if name not in taken and not (folder / f"{name}.json").exists())


def _agent_as_written(task: Task) -> dict[str, Any]:
    """A prompt that is kept in a file stays there, and is not copied."""
    assert task.file
    written = TaskFile.read(task.file).document
    for document in written if isinstance(written, list) else [written]:
        prompt = str((document.get("agent") or {}).get("system_prompt"))
        if document["id"] == task.family and prompt.startswith(PREFIX) and not CELL.search(prompt):
            with suppress(ValueError):  # One that is found in the tasks folder is found from there again.
                prompt = PREFIX + Files().find(prompt, (Path(), task.file.parent)).as_posix()
            return task.agent | {"system_prompt": prompt}
    return task.agent


def agent_of_new_tasks(folder: Path, target: str | None, *, may_start_afresh: bool = True) -> dict[str, Any]:
    """A new task runs `target`, else what the folder's defaults supply, else what its neighbours run."""
    if target is not None:
        return {"target": target}
    for path in filter(Path.is_file, (folder / name for name in DEFAULTS_FILES)):
        defaults = TaskFile.read(path).document
        if isinstance(defaults, dict) and defaults.keys() & {"agent", "target"}:
            return {}
    tasks = load_tasks(folder, may_be_empty=True) if folder.is_dir() else []
    if not tasks and not may_start_afresh:
        raise UsageError(f"{folder} has no task that says which agent to run. Name it with --target")
    if not tasks:
        return {"agent": starter_agent()}
    written = tasks[0].model_dump(include={"target"}, exclude_defaults=True)
    agent = _agent_as_written(tasks[0])
    return written if written and not agent else {"agent": agent} | written


def validate_new_task(document: dict[str, Any], folder: Path) -> None:
    """Raises UsageError."""
    builder = Builder()
    builder.add(document, Source(TaskFile("the new task", document), (folder,)), {})
    builder.finish()


def add_task(folder: Path, draft: dict[str, Any], target: str | None = None) -> Path:
    """Write `draft` as a new task, with an id made from its input. Overwrites nothing."""
    tasks = load_tasks(folder, may_be_empty=True) if folder.is_dir() else []
    draft = jsonio.map_strings(draft, redact)
    task_id = _free_id(draft["steps"][-1]["input"] if "steps" in draft else draft["input"], folder, tasks)
    document = {"id": task_id, **agent_of_new_tasks(folder, target), **draft}
    validate_new_task(document, folder)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{task_id}.json"
    with path.open("x", encoding="utf-8") as file:
        file.write(json.dumps(document, indent=2, ensure_ascii=False) + "\n")
    return path


def file_schema() -> dict[str, Any]:
    """The JSON Schema of a task file, for editors."""
    schema = Task.model_json_schema()
    for model in (schema, *schema["$defs"].values()):
        for name, field in model.get("properties", {}).items():
            if name != "kind" and (field.get("type") == "boolean" or "enum" in field or name == "repeat"):
                notes = {key: field.pop(key) for key in ("title", "description", "default") if key in field}
                model["properties"][name] = notes | {"anyOf": [field, _ONE_CELL]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "type": ["object", "array"],
        "items": {"$ref": "#", "type": "object"},
        "if": {"type": "object"},
        "then": {"oneOf": [{"required": ["input"]}, {"required": ["steps"]}]},
    }
