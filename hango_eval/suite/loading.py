"""Reading a folder of task files. Every fault in it is reported at once."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hango_eval._util import jsonio
from hango_eval._util.text import composed
from hango_eval._util.validation import validate
from hango_eval.errors import UsageError
from hango_eval.suite.task import Defaults, Task, outline_faults
from hango_eval.worker.references import is_live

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


class _Collector:
    """Validates tasks, and keeps their faults until all have been seen."""

    def __init__(self) -> None:
        self.faults: list[str] = []
        self._sources: dict[str, str] = {}

    def validated(self, document: Any, source: str, context: Any = None) -> Task | None:
        try:
            task = validate(Task, document, source, context)
        except UsageError as error:
            self.faults.append(str(error))
            if isinstance(document, dict):
                # Pydantic does not look at the whole until every field is valid.
                hidden = (fault for fault in outline_faults(document) if fault not in str(error))
                self.faults.extend(f"{source}: {fault}" for fault in hidden)
                if isinstance(task_id := document.get("id"), str):
                    self._claim(composed(task_id).strip(), source)
            return None
        self._claim(task.id, source)
        return task

    def _claim(self, task_id: str, source: str) -> None:
        if task_id in self._sources:
            self.faults.append(f"{source}: the id {task_id!r} is also used by {self._sources[task_id]}")
        self._sources[task_id] = source

    def in_order(self, tasks: Iterable[Task]) -> list[Task]:
        ordered = sorted(tasks, key=lambda task: task.id)
        if self.faults:
            raise UsageError("\n".join(self.faults))
        return ordered


class _Loader(_Collector):
    def __init__(self, root: Path) -> None:
        super().__init__()
        self.root = root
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
        except UsageError as error:
            self.faults.append(str(error))
            return None
        if task := self.validated(document, str(path), (path.parent, self.root)):
            task._file = path
        return task


def _as_in_a_file(document: Any) -> Any:
    """Plain JSON, but for the functions and agents that are given in place of their names."""
    if not isinstance(document, Mapping):
        return jsonio.plain(document)
    keys = ("value",) if document.get("kind") == "python" else ("target", "setup", "teardown")
    kept = {key: document[key] for key in keys if is_live(document.get(key))}
    if isinstance(checks := document.get("checks"), list | tuple):
        kept["checks"] = [_as_in_a_file(check) for check in checks]
    return jsonio.plain({key: value for key, value in document.items() if key not in kept}) | kept


def generated_tasks(documents: Iterable[Task | Mapping[str, Any]]) -> list[Task]:
    collector, tasks = _Collector(), []
    for index, document in enumerate(documents):
        try:
            plain = document if isinstance(document, Task) else _as_in_a_file(document)
        except UsageError as error:
            collector.faults.append(str(error))
            continue
        if task := collector.validated(plain, f"tasks[{index}]"):
            tasks.append(task)
    if not (ordered := collector.in_order(tasks)):
        raise UsageError("there are no tasks")
    return ordered


def load_tasks(root: Path, *, may_be_empty: bool = False) -> list[Task]:
    """The tasks in `root` and below, in order of id."""
    if root.is_file():
        raise UsageError(f"{root}: --tasks takes a folder. For one task, use --tasks {root.parent} --only ID")
    if not root.is_dir():
        raise UsageError(f"{root}: no such folder. Name your tasks with --tasks, or run `hango-eval init`.")
    loader = _Loader(root)
    tasks = loader.in_order(loader.walk(root, {}))
    if not tasks and not may_be_empty:
        raise UsageError(
            f"{root}: no tasks here. A task is a .json file whose name starts with neither . nor _"
        )
    return tasks
