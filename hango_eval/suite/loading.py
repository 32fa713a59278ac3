"""Reading a folder of task files. Every fault in it is reported at once."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hango_eval import jsonio, usercode
from hango_eval.errors import UsageError
from hango_eval.suite.task import Defaults, Task
from hango_eval.text import composed
from hango_eval.validation import validate

MAX_TASK_MEGABYTES = 16
DEFAULTS_FILE = "_defaults.json"


def _merged(defaults: dict[str, Any], own: Any) -> Any:
    """The nearer file wins, key by key in `agent`; checks and tags add up."""
    if not defaults or not isinstance(own, dict):
        return own
    merged = defaults | own
    if "agent" in defaults and isinstance(own.get("agent"), dict):
        merged["agent"] = defaults["agent"] | own["agent"]
    for key in ("checks", "tags"):
        if key in defaults and isinstance(own.get(key), list):
            merged[key] = own[key] + defaults[key]
    return merged


class _Loader:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.faults: list[str] = []
        self._visited: set[Path] = set()

    def walk(self, folder: Path, defaults: dict[str, Any]) -> Iterator[Task]:
        if (real := folder.resolve()) in self._visited:
            return
        self._visited.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            for entry in entries:
                if entry.name.lower() == DEFAULTS_FILE:
                    defaults = _merged(defaults, self._defaults(folder / entry.name))
        except OSError as error:
            self.faults.append(f"{folder}: cannot be read: {error.strerror}")
            return
        suite = composed("/".join(folder.relative_to(self.root).parts))
        for entry in entries:
            if entry.name.startswith((".", "_")):
                continue
            if entry.is_dir():
                yield from self.walk(folder / entry.name, defaults)
            elif entry.name.lower().endswith(".json") and (task := self._task(folder / entry.name, defaults)):
                task._folder = suite
                yield task

    def _defaults(self, path: Path) -> dict[str, Any]:
        try:
            document = jsonio.read_document(path, MAX_TASK_MEGABYTES)
            model = validate(Defaults, document, str(path), (path.parent, self.root))
        except UsageError as error:
            self.faults.append(str(error))
            return {}
        return {key: getattr(model, key) for key in model.model_fields_set - {"schema_url"}}

    def _task(self, path: Path, defaults: dict[str, Any]) -> Task | None:
        try:
            document = _merged(defaults, jsonio.read_document(path, MAX_TASK_MEGABYTES))
            task = validate(Task, document, str(path), (path.parent, self.root))
        except UsageError as error:
            self.faults.append(str(error))
            return None
        task._file = path
        return task


def _in_order(tasks: Iterable[Task], faults: list[str]) -> list[Task]:
    by_id: dict[str, Task] = {}
    for task in tasks:
        if task.id in by_id:
            faults.append(f"{task.source}: the id {task.id!r} is also used by {by_id[task.id].source}")
        by_id[task.id] = task
    if faults:
        raise UsageError("\n".join(faults))
    return [by_id[task_id] for task_id in sorted(by_id)]


def generated_tasks(documents: Iterable[Task | Mapping[str, Any]]) -> list[Task]:
    tasks, faults = [], []
    for index, document in enumerate(documents):
        try:
            is_task = isinstance(document, Task)
            tasks.append(validate(Task, document if is_task else jsonio.plain(document), f"tasks[{index}]"))
        except UsageError as error:
            faults.append(str(error))
    return _in_order(tasks, faults if tasks or faults else ["there are no tasks"])


def load_tasks(root: Path, *, may_be_empty: bool = False) -> list[Task]:
    """The tasks in `root` and below, in order of id."""
    if not root.is_dir():
        raise UsageError(f"{root}: no such folder. Name your tasks with --tasks, or run `hango-eval init`.")
    loader = _Loader(root)
    tasks = _in_order(loader.walk(root, {}), loader.faults)
    if not tasks and not may_be_empty:
        raise UsageError(
            f"{root}: no tasks here. A task is a .json file whose name starts with neither . nor _"
        )
    return tasks


def import_functions(tasks: Iterable[Task]) -> None:
    """Import the tasks' Python code now, so that a fault in it costs no request."""
    faults, users = [], {name: task for task in tasks for name in task.functions}
    for reference, task in users.items():
        try:
            usercode.load(reference)
        except usercode.UserCodeError as error:
            faults.append(f"{task.source}: {reference} cannot be loaded: {error}")
    if faults:
        raise UsageError("\n".join(faults))
