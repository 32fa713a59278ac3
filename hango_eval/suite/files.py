"""Task files, and the files that they name: `file://` texts and sheets, all inside the working directory."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hango_eval._util import jsonio
from hango_eval._util.validation import Location
from hango_eval.errors import UsageError

if TYPE_CHECKING:
    from hango_eval.suite.yamlio import LineFinder

MAX_TEXT_MEGABYTES = 16
MAX_SHEET_MEGABYTES = 128
PREFIX = "file://"
YAML_SUFFIXES = (".yaml", ".yml")
_MOST_TO_PLACE = 4 * jsonio.MEGABYTE


class TaskFile:
    """A file of tasks or defaults; or, with no path, a document given to the Python API."""

    def __init__(self, name: str, document: Any, path: Path | None = None, text: str = "") -> None:
        self.name = name
        self.document = document
        self.path = path
        self._text = text or (str(document) if isinstance(document, dict) else "")

    @classmethod
    def read(cls, path: Path) -> "TaskFile":
        """Raises UsageError."""
        name = str(path)
        text = jsonio.read_text(path, MAX_TEXT_MEGABYTES)
        if not name.lower().endswith(YAML_SUFFIXES):
            return cls(name, jsonio.parse_document(text, name), path, text)
        from hango_eval.suite import yamlio

        try:
            return cls(name, yamlio.parse(text), path, text)
        except ValueError as error:
            raise UsageError(f"{name}: {error}") from None

    @property
    def is_yaml(self) -> bool:
        return self.name.lower().endswith(YAML_SUFFIXES)

    @property
    def documents(self) -> list[Any]:
        """A file holds one task or a list of them."""
        return self.document if isinstance(self.document, list) else [self.document]

    def may_hold(self, words: str) -> bool:
        """Spares most documents a search."""
        return words in self._text

    @cached_property
    def _lines(self) -> "LineFinder | None":
        from hango_eval.suite.yamlio import LineFinder

        # Read again only when there is a fault to place, so that a sound file costs nothing for it.
        has_lines = self.path and "\n" in self._text.strip() and len(self._text) < _MOST_TO_PLACE
        return LineFinder(self._text) if has_lines else None

    def place(self, task: Location, location: Location) -> str:
        """What an error calls a value. `task` is its task's index, in a file that holds a list."""
        if self._lines and (line := self._lines.of([*task, *location])):
            return f"{self.name}: line {line}"
        return f"{self.name}: task {int(task[0]) + 1}" if task else self.name


class Files:
    """Reads each text once, however many tasks name it."""

    def __init__(self) -> None:
        self._home = Path.cwd().resolve()
        self._texts: dict[tuple[str, tuple[Path, ...]], str] = {}
        self.used: set[Path] = set()
        """The real path of each file that a task named."""

    def find(self, name: str, folders: Sequence[Path]) -> Path:
        """The first of `folders` that has the file. Raises ValueError."""
        name = name.strip().removeprefix(PREFIX).replace("\\", "/")
        if not name or "\0" in name:
            raise ValueError(f"{name!r} is not the name of a file")
        paths = [(folder / name, Path(os.path.realpath(folder / name))) for folder in folders]
        inside = [(path, real) for path, real in paths if real.is_relative_to(self._home)]
        for path, real in inside:
            if os.path.isfile(real):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
                self.used.add(real)
                return path
        if not inside or (len(inside) < len(paths) and any(os.path.lexists(path) for path, _ in paths)):
            raise ValueError(
                f"{name!r} is outside the working directory; a task may only read files inside it"
            )
        where = " or ".join(dict.fromkeys(f"{folder.as_posix()}/" for folder in folders))
        raise ValueError(f"there is no file {name[:200]!r} in {where}")

    def text(self, reference: str, folders: tuple[Path, ...]) -> str:
        """What `file://name` stands for. It is sought in the working directory, then in `folders`."""
        if (reference, folders) not in self._texts:
            path = self.find(reference, (Path(), *folders))
            try:
                text = jsonio.read_text(path, MAX_TEXT_MEGABYTES)
            except UsageError as error:
                raise ValueError(str(error)) from None
            self._texts[reference, folders] = text.replace("\r\n", "\n")
        return self._texts[reference, folders]
