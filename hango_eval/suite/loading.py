"""Reading a folder of task files, with every fault in it reported at once, and selecting among its tasks."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from hango_eval._util import jsonio
from hango_eval._util.log import log
from hango_eval._util.text import composed, well_formed
from hango_eval.errors import UsageError, did_you_mean
from hango_eval.records.results import TaskResult
from hango_eval.suite import sheets
from hango_eval.suite.building import Builder, Source, merged
from hango_eval.suite.files import YAML_SUFFIXES, Files, TaskFile
from hango_eval.suite.task import Task
from hango_eval.worker.references import is_live

SUFFIXES = (".json", *YAML_SUFFIXES)
DEFAULTS_FILES = tuple(f"_defaults{suffix}" for suffix in SUFFIXES)

_TASK_KEYS = frozenset({"id", "input", "steps", "checks", "cases"})
_SPREADSHEETS = (".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx", ".xls", ".ods")
_NEAR_SUFFIX = re.compile(r"\.(json|ya?ml|jsno|josn|yam|ymal)[^.]*(\.\w+)?$|\.(json|ya?ml)\W")
_CHECKS_KEY = re.compile(rb"""^[\s-]*checks *[:=]|"checks" *:|\[\[checks]]""", re.MULTILINE)
_NEVER_TASKS = (".py", ".pyc", ".md", ".js", ".mjs", ".ts")
_MOST_WARNINGS = 10


def _why_unread(path: Path) -> str | None:
    """What to tell someone who may think that this file runs."""
    name = path.name.lower()
    if name.startswith("_"):
        if name.startswith("_defau"):
            return f"defaults are read from {' or '.join(DEFAULTS_FILES[:2])}"
        return None
    if name.endswith(_SPREADSHEETS):
        return f"no task names it in 'cases', which takes {sheets.KINDS}"
    if name.endswith(YAML_SUFFIXES):
        return "it has no id, input or checks"
    with suppress(OSError):
        if not name.endswith(_NEVER_TASKS) and path.is_file():
            with path.open("rb") as file:
                if _NEAR_SUFFIX.search(name) or _CHECKS_KEY.search(file.read(8192)):
                    return "a task file's name ends in .json, .yaml or .yml"
    return None


def _is_other_yaml(file: TaskFile) -> bool:
    """Whether the file is YAML that holds no task, such as a compose file or the agent's settings."""
    holds_a_task = any(isinstance(each, dict) and each.keys() & _TASK_KEYS for each in file.documents)
    return file.is_yaml and not holds_a_task


def _named_sheets(source: Source) -> set[Path]:
    """The real paths of the files that its tasks name as `cases`."""
    names = {str(each.get("cases")) for each in source.file.documents if _names_a_sheet(each)}
    found = set()
    for name in names:
        with suppress(ValueError):  # The builder reports it.
            found.add(Files().find(name, source.folders[:1]).resolve())
    return found - {Path(source.file.name).resolve()}


def _names_a_sheet(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("cases"), str)


class _Loader:
    """One walk over a tasks folder. It reads every file before it builds any task.

    A JSON or YAML file there may also be another task's rows or prompt, and only that task can say so.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._builder = Builder()
        self._visited: set[Path] = set()
        self._found: list[tuple[Path, Source, dict[str, Any]]] = []
        """The files that may hold tasks, each with its folder's defaults."""
        self._unread: list[Path] = []
        self._faults: dict[Path, list[str]] = {}
        """They are reported only if no task turns out to use the file for something else."""

    def load(self) -> list[Task]:
        self._walk(self._root, {})
        sheets_in_use = set[Path]().union(*(_named_sheets(source) for _, source, _ in self._found))
        for path, source, defaults in self._found:
            if not sheets_in_use or path.resolve() not in sheets_in_use:
                self._build(path, source, defaults)
        used = self._builder.files.used | sheets_in_use
        self._builder.faults += [
            fault
            for path, faults in sorted(self._faults.items())
            if path.resolve() not in used
            for fault in faults
        ]
        reasons = [(path, _why_unread(path)) for path in self._unread]
        unread = [(path, why) for path, why in reasons if why and path.resolve() not in used]
        for path, why in unread[:_MOST_WARNINGS]:
            log.warning("%s is not read: %s. If that is meant, start its name with _", path, why)
        if len(unread) > _MOST_WARNINGS:
            log.warning("%d more files like these are not read", len(unread) - _MOST_WARNINGS)
        return self._builder.finish()

    def _walk(self, folder: Path, defaults: dict[str, Any]) -> None:
        real = folder.resolve()
        if real in self._visited:
            return
        self._visited.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            self._builder.faults.append(f"{folder}: cannot be read: {error.strerror}")
            return
        folders = (folder, self._root)
        suite = composed("/".join(folder.relative_to(self._root).parts))
        found = [folder / entry.name for entry in entries if entry.name.lower() in DEFAULTS_FILES]
        if len(found) > 1:
            self._builder.faults.append(f"{found[0]}: {found[1].name} is beside it. Keep one of the two")
        if found and (file := self._read(found[0])):
            defaults = merged(defaults, self._builder.defaults(Source(file, folders)))
        for entry in entries:
            name = entry.name.lower()
            path = folder / entry.name
            if name.startswith((".", "~$")) or name in DEFAULTS_FILES:
                continue
            if entry.is_dir():
                if not name.startswith("_"):
                    self._walk(path, defaults)
            elif name.startswith("_") or not name.endswith(SUFFIXES):
                self._unread.append(path)
            else:
                self._add_file(path, folders, suite, defaults)

    def _read(self, path: Path) -> TaskFile | None:
        try:
            return TaskFile.read(path)
        except UsageError as error:
            self._builder.faults.append(str(error))
            return None

    def _add_file(self, path: Path, folders: tuple[Path, ...], suite: str, defaults: dict[str, Any]) -> None:
        try:
            file = TaskFile.read(path)
        except UsageError as error:
            self._faults[path] = [str(error)]
            return
        if _is_other_yaml(file):
            self._unread.append(path)
        else:
            self._found.append((path, Source(file, folders, suite), defaults))

    def _build(self, path: Path, source: Source, defaults: dict[str, Any]) -> None:
        faults = self._builder.faults
        earlier = len(faults)
        self._builder.add_file(source, defaults)
        if len(faults) > earlier:
            self._faults[path] = faults[earlier:]
            del faults[earlier:]


def load_tasks(root: Path, *, may_be_empty: bool = False) -> list[Task]:
    """The tasks in `root` and below, in order of id."""
    if root.is_file():
        raise UsageError(f"{root}: --tasks takes a folder. For one task, use --tasks {root.parent} --only ID")
    if not root.is_dir():
        raise UsageError(f"{root}: no such folder. Name your tasks with --tasks, or run `hango-eval init`.")
    tasks = _Loader(root).load()
    if not tasks and not may_be_empty:
        raise UsageError(
            f"{root}: no tasks here. They are .json or .yaml files whose names start with neither . nor _"
        )
    return tasks


def _as_json(value: Any) -> Any:
    try:
        return to_jsonable_python(
            jsonio.map_strings(value, well_formed), fallback=repr, inf_nan_mode="strings"
        )
    except (ValueError, TypeError, RuntimeError):
        return well_formed(repr(value))


def _as_in_a_file(document: Any) -> Any:
    """Plain JSON, but for the functions and agents that are given in place of their names."""
    if not isinstance(document, Mapping):
        return _as_json(document)
    keys = ("value",) if document.get("kind") == "python" else ("target", "setup", "teardown")
    kept = {key: document[key] for key in keys if is_live(document.get(key))}
    for key in ("checks", "steps"):
        items = document.get(key)
        if isinstance(items, list | tuple):
            kept[key] = [_as_in_a_file(item) for item in items]
    return _as_json({key: value for key, value in document.items() if key not in kept}) | kept


def generated_tasks(documents: Iterable[Task | Mapping[str, Any]]) -> list[Task]:
    """The tasks that the Python API was given, in order of id."""
    builder = Builder()
    for index, document in enumerate(documents):
        plain = document if isinstance(document, Task) else _as_in_a_file(document)
        builder.add(plain, Source(TaskFile(f"tasks[{index}]", plain)), {})
    tasks = builder.finish()
    if not tasks:
        raise UsageError("there are no tasks")
    return tasks


def _matches(task: Task | TaskResult, selector: str) -> bool:
    word = selector.casefold().replace("\\", "/")
    return word in f"{task.folder}/{task.id}".casefold() or word in map(str.casefold, task.tags)


def select(tasks: Sequence[Task], selectors: Sequence[str], only: Sequence[str]) -> list[Task]:
    """Tasks that match any selector and are in `only`. A word that matches nothing is a mistake.

    In `only`, the id of a task with `cases` stands for all its rows.
    """
    ids = {name for task in tasks for name in (task.id, task.family)}
    wanted = set(only)
    faults = [
        f"--only: no task has the id {name!r}.{did_you_mean(name, ids)}" for name in only if name not in ids
    ]
    for selector in selectors:
        if not any(_matches(task, selector) for task in tasks):
            words = ids.union(*({task.folder, *task.tags} for task in tasks))
            faults.append(
                f"no task matches {selector!r}.{did_you_mean(selector, words, cutoff=0.45, most=3)}"
            )
    chosen = [
        task
        for task in tasks
        if (not only or task.id in wanted or task.family in wanted)
        and (not selectors or any(_matches(task, word) for word in selectors))
    ]
    if faults or not chosen:
        raise UsageError("\n".join(faults) or "no task matches both the selectors and --only")
    return chosen


def dropped_from_selection(
    suite: Sequence[Task], before: Sequence[TaskResult], selectors: Sequence[str]
) -> set[str]:
    """The ids of the tasks that the selectors took before, and that have lost that tag or folder since."""

    def taken(tasks: Sequence[Task | TaskResult]) -> set[str]:
        return {task.id for word in selectors for task in tasks if _matches(task, word)}

    return taken(before) - taken(suite)
