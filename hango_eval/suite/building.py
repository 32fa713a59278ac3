"""From a document to its tasks: one, or one for each row of its `cases`. Faults are kept, not raised."""

import re
from collections import defaultdict
from collections.abc import Set
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from hango_eval._util import jsonio, redaction
from hango_eval._util.log import log
from hango_eval._util.text import composed, counted
from hango_eval._util.validation import InvalidValueError, Location, faults_in
from hango_eval.errors import UsageError
from hango_eval.suite import sheets
from hango_eval.suite.columns import CELL, as_structure
from hango_eval.suite.files import MAX_SHEET_MEGABYTES, Files, TaskFile
from hango_eval.suite.sheets import Sheet, SheetRow
from hango_eval.suite.task import NO_CHECKS, Defaults, Origin, Task, outline_faults
from hango_eval.suite.template import Template, as_written

_MAX_FAULTY_ROWS = 200
_MAX_FAULTS_PER_SHEET = 20


class Source(NamedTuple):
    """Where a document stands."""

    file: TaskFile
    folders: tuple[Path, ...] = ()
    """Its own folder and the tasks folder, in which the files that it names are sought."""
    suite: str = ""
    within: Location = ()

    def at(self, location: Location = ()) -> str:
        return self.file.place(self.within, location)


def merged(defaults: dict[str, Any], own: Any) -> Any:
    """The nearer file wins, key by key in `agent` and `metadata`; checks, stubs and tags add up."""
    if not defaults or not isinstance(own, dict):
        return own
    both = defaults | own
    for key in ("agent", "metadata"):
        if isinstance(defaults.get(key), dict) and isinstance(own.get(key), dict):
            both[key] = defaults[key] | own[key]
    for key in ("checks", "stubs", "tags"):
        if key in defaults and isinstance(own.get(key), list):
            both[key] = own[key] + defaults[key]
    return both


def _written_inputs(document: dict[str, Any]) -> list[Any]:
    steps = document.get("steps") or [document]
    if isinstance(steps, list):
        return [step.get("input") for step in steps if isinstance(step, dict)]
    return []


def _names_a_cell(item: Any) -> bool:
    return isinstance(item, dict) and CELL.search(str(item)) is not None


def _tags(cell: Any) -> list[Any]:
    cell = as_structure(cell)
    return cell if isinstance(cell, list) else re.findall(r"[^\s,;|]+", str(cell))


def _for_rows(places: list[str], sheet: Sheet) -> str:
    """The end of a message about a fault that these rows share."""
    more = f" and {counted(len(places) - 1, 'more row')}" if places[1:] else ""
    return f" (for {places[0]}{more}{f' of {sheet.path}' if sheet.path else ''})"


class Builder:
    """Gathers the tasks of one suite and every fault in them, so that all faults are reported at once."""

    def __init__(self) -> None:
        self.faults: list[str] = []
        self.files = Files()
        self._tasks: list[Task] = []
        self._owners: dict[str, tuple[Source, str | None]] = {}

    def finish(self) -> list[Task]:
        """The tasks in order of id. Raises UsageError with every fault."""
        if self.faults:
            raise UsageError("\n".join(self.faults))
        for agent in {repr(task.agent): task.agent for task in self._tasks}.values():
            redaction.register_named(agent)  # A server's error may repeat the definition.
        return sorted(self._tasks, key=lambda task: task.id)

    def defaults(self, source: Source) -> dict[str, Any]:
        """Checks and stubs that name a cell are kept as written, for each task with `cases` to fill."""
        document = source.file.document
        written = {}
        try:
            if isinstance(document, dict):
                document = Template(document, self.files, source.folders).shared
                written = {
                    key: document[key] for key in ("checks", "stubs") if type(document.get(key)) is list
                }
                for key, items in written.items():
                    document[key] = [item for item in items if not _names_a_cell(item)]
            model = Defaults.model_validate(document, context=source.folders)
        except (ValidationError, InvalidValueError) as error:
            self._report(source, faults_in(error) if isinstance(error, ValidationError) else [error])
            return {}
        fields = {key: getattr(model, key) for key in model.model_fields_set - {"schema_url"}}
        for key, items in written.items():
            validated = iter(fields[key])
            fields[key] = [item if _names_a_cell(item) else next(validated) for item in items]
        return fields

    def add_file(self, source: Source, defaults: dict[str, Any]) -> None:
        """The file holds one task, or a list of them."""
        document = source.file.document
        if not isinstance(document, list):
            self.add(document, source, defaults)
        elif not document:
            self.faults.append(f"{source.at()}: its list of tasks is empty")
        else:
            for index, each in enumerate(document):
                self.add(each, source._replace(within=(index,)), defaults)

    def add(self, document: Any, source: Source, defaults: dict[str, Any]) -> None:
        try:
            if isinstance(document, Task):
                self._keep(document, source)
            elif not isinstance(document, dict):
                raise InvalidValueError((), "a task should be an object, with an id, an input and checks")
            elif document.get("cases") is None:
                self._add_single(document, source, defaults)
            else:
                self._add_rows(merged(defaults, document), source)
        except InvalidValueError as fault:
            self._report(source, [fault])

    def _report(self, source: Source, faults: list[InvalidValueError]) -> None:
        self.faults += [f"{source.at(fault.location)}: {fault}" for fault in faults]

    def _keep(self, task: Task, source: Source, row: str | None = None) -> None:
        self._claim(task.id, source, row)
        self._tasks.append(task)

    def _claim(self, task_id: str, source: Source, row: str | None = None) -> None:
        """Report an id that is already taken."""
        if owner := self._owners.get(task_id):
            here, there = (place or by.at(("id",)) for by, place in ((source, row), owner))
            self.faults.append(f"{here}: the id {task_id!r} is also used by {there}")
        self._owners[task_id] = source, row

    def _validated(self, fields: dict[str, Any], source: Source) -> Task | list[InvalidValueError]:
        try:
            return Task.model_validate(fields, context=source.folders)
        except ValidationError as error:
            faults = faults_in(error)
        # Pydantic does not look at the whole until every field is valid.
        said = "\n".join(map(str, faults))
        return faults + [
            InvalidValueError((), fault) for fault in outline_faults(fields) if fault not in said
        ]

    def _add_single(self, document: dict[str, Any], source: Source, defaults: dict[str, Any]) -> None:
        fields = document
        if source.file.may_hold("file:"):
            fields = Template(document, self.files, source.folders).shared
        if source.file.may_hold("case.") and (cell := CELL.search(str(fields))):
            log.warning("%s: %s is sent as it is, because the task has no 'cases'", source.at(), cell[0])
        if any(map(_names_a_cell, defaults.get("stubs", ()))):
            # Leaving it out, as is done with a check, would let the real tool run.
            raise InvalidValueError(
                (), "one of its folder's default stubs names a cell, but it has no 'cases'"
            )
        if any(isinstance(check, dict) for check in defaults.get("checks", ())):
            defaults = defaults | {"checks": [c for c in defaults["checks"] if not isinstance(c, dict)]}
        task = self._validated(merged(defaults, fields), source)
        if isinstance(task, Task):
            task.place(Origin(source.file.path, source.suite, _written_inputs(document)))
            self._keep(task, source)
            return
        self._report(source, task)
        task_id = document.get("id")
        if isinstance(task_id, str):
            self._claim(composed(task_id).strip(), source)

    def _add_rows(self, document: dict[str, Any], source: Source) -> None:
        document = dict(document)
        cases = document.pop("cases")
        family = document.get("id")
        if not isinstance(family, str) or not family.strip() or CELL.search(family):
            cause = "a task with 'cases' needs a plain 'id'. Each row adds its own, from the column 'id'"
            raise InvalidValueError((), cause, "id")

        def validated_once(check: Any) -> Any:
            alone = self._validated({"id": "-", "input": "-", "checks": [check]}, source)
            return alone.checks[0] if isinstance(alone, Task) else check  # Its faults come with each row's.

        template = Template(document, self.files, source.folders, validated_once)
        if not template.columns:
            raise InvalidValueError(
                ("cases",), "the task uses none of its cells. Name one as {{case.column}}"
            )
        if sheet := self._sheet(cases, template.columns, source):
            template.refuse_near_misses(sheet.columns)
            family = composed(family).strip()
            origin = Origin(source.file.path, source.suite, _written_inputs(document), family, sheet.path)
            self._add_each_row(template, sheet, source, origin)

    def _add_each_row(self, template: Template, sheet: Sheet, source: Source, origin: Origin) -> None:
        name = str(sheet.path or source.at(("cases",)))
        shared = dict(template.shared)
        settled = None
        faulty: dict[tuple[Location, str], list[str]] = defaultdict(list)
        for row in sheet.rows:
            task_id = f"{origin.family}/{template.row_id(row)}"
            task = self._row_task(template, row, shared | {"id": task_id}, source)
            if not isinstance(task, Task):
                for fault in task:
                    faulty[fault.location, str(fault)].append(row.place)
                if sum(map(len, faulty.values())) >= _MAX_FAULTY_ROWS:
                    break
                continue
            if settled is None:
                # The other rows share these objects, which may be large, and need not validate them again.
                settled = {key: getattr(task, key) for key in ("agent", "metadata") if shared.pop(key, None)}
                shared |= {"target": task.target} if "target" in shared else {}
            vars(task).update(settled)
            task.place(Origin(*origin[:-1], cells=row.cells))
            self._keep(task, source, f"{name}: {row.place}")
        for (location, cause), places in list(faulty.items())[:_MAX_FAULTS_PER_SHEET]:
            is_shared = location and location[0] in template.shared.keys() - {"id", "tags"}
            rows = "" if is_shared else _for_rows(places, sheet)
            self.faults.append(f"{source.at(location)}: {cause}{rows}")

    def _row_task(
        self, template: Template, row: SheetRow, fields: dict[str, Any], source: Source
    ) -> Task | list[InvalidValueError]:
        if "id" not in row.cells and (twin := self._owners.get(fields["id"])):
            return [InvalidValueError((), f"it asks the same as {twin[1]}. Remove one, or give each an 'id'")]
        try:
            fields |= template.fill(row)
        except InvalidValueError as fault:
            return [fault]
        if "tags" in row.cells and isinstance(tags := fields.get("tags", []), list):
            fields["tags"] = tags + [tag for tag in _tags(row.cells["tags"]) if tag not in tags]
        task = self._validated(fields, source)
        if isinstance(task, Task):
            if not template.left_out_a_check or any(check.gate for check in task.checks):
                return task
        elif not template.left_out_a_check or not any(NO_CHECKS in str(fault) for fault in task):
            return [as_written(fault, fields) for fault in task]
        return [InvalidValueError((), "no check is left, because each names an empty cell", "checks")]

    def _sheet(self, cases: Any, wanted: Set[str], source: Source) -> Sheet | None:
        try:
            if isinstance(cases, list):
                return sheets.from_list(cases, wanted, is_yaml=source.file.is_yaml)
            if not isinstance(cases, str) or not cases.strip().lower().endswith(sheets.SUFFIXES):
                raise ValueError(f"should be a list of rows, or name a {sheets.KINDS} file")
            path = self.files.find(cases, source.folders[:1] or (Path(),))
        except ValueError as error:
            raise InvalidValueError(("cases",), str(error)) from None
        try:
            return sheets.from_file(path, jsonio.read_text(path, MAX_SHEET_MEGABYTES), wanted)
        except ValueError as error:
            self.faults.append(f"{path}: {error}")
        except UsageError as error:
            self.faults.append(str(error))
        return None
