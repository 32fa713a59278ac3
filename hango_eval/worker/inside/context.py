"""What passes to and from a task's own code: `Case` and `CheckContext` go in, and JSON values come out."""

import dataclasses
import datetime
import enum
import math
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hango_eval._util.text import json_text, well_formed
from hango_eval.errors import AttemptError
from hango_eval.records.transcript import ToolCall, Transcript, Usage

UNREAD = "[unread]"
"""In place of the content of a file that exists, but was too large or one too many to read."""

_MAX_NESTING = 50


@dataclass
class Case:
    """One attempt at a task. Its `setup` and each step of its target get the same object."""

    task: SimpleNamespace
    """The task's keys, as attributes."""
    id: str
    nonce: str
    seed: Any = None
    """What the task's `setup` returned."""
    folder: Path | None = None
    """A fresh temporary folder, for a Python or command target."""

    @property
    def metadata(self) -> Any:
        return self.task.metadata


class CapturedFiles(Mapping[str, str]):
    """Path to content. It tells a file that does not exist from one that nobody looked for."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript

    def __getitem__(self, path: str) -> str:
        if path not in self._transcript.files and not self._transcript.listed_files:
            raise AttemptError(f"{path} was not captured when the agent ran")
        content = self._transcript.files.get(path)
        if content is None:
            raise KeyError(path)
        if content == UNREAD:
            raise AttemptError(
                f"{path} was not read, because it is too large or there are too many files. "
                "List it in the check's 'files'"
            )
        return content

    def __contains__(self, path: object) -> bool:
        return self._transcript.files.get(str(path)) == UNREAD or super().__contains__(path)

    def __iter__(self) -> Iterator[str]:
        if not self._transcript.listed_files:
            raise AttemptError("the agent's files were not captured when it ran")
        return (path for path, content in self._transcript.files.items() if content is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)


@dataclass
class CheckContext:
    """One attempt, as a Python check sees it. Reading what was not observed makes the attempt an error."""

    task: SimpleNamespace
    """The task's keys, as attributes."""
    nonce: str
    seed: Any
    """What the task's `setup` returned."""
    transcript: Transcript
    final_text: str
    inputs: list[str]
    """What was sent, step by step."""
    _tool_calls: list[ToolCall] | AttemptError

    @property
    def tool_calls(self) -> list[ToolCall]:
        if isinstance(self._tool_calls, AttemptError):
            raise self._tool_calls
        return self._tool_calls

    @property
    def files(self) -> Mapping[str, str]:
        return CapturedFiles(self.transcript)

    @property
    def usage(self) -> Usage:
        return self.transcript.usage

    @property
    def metadata(self) -> Any:
        return self.task.metadata


def _simpler(value: Any) -> Any:
    """One step from an object that JSON has no form for towards one that it has."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if not isinstance(value, type):
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if hasattr(type(value), "model_dump"):  # A pydantic model.
            return value.model_dump()
        if hasattr(type(value), "tolist"):  # A numpy array or scalar.
            return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def plain(value: Any, _parents: tuple[int, ...] = ()) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else well_formed(value)
    if value is None or type(value) in (bool, int):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else str(value)
    if id(value) in _parents or len(_parents) > _MAX_NESTING:
        return "…"
    parents = (*_parents, id(value))
    if isinstance(value, (list, tuple, set, frozenset)):
        return [plain(item, parents) for item in value]
    if isinstance(value, (dict, Mapping)):
        return {as_text(key): plain(item, parents) for key, item in value.items()}
    return plain(_simpler(value), parents)


def as_text(value: Any) -> str:
    return json_text(plain(value))


def plain_seed(seed: Any, placeholders: Iterable[str]) -> Any:
    """`seed`, with all that `{{seed.a.b}}` placeholders name in it, be that a key or an attribute."""
    root = {"seed": plain(seed)}
    for placeholder in placeholders:
        with suppress(KeyError, AttributeError):  # The gate says which one is missing.
            real: Any = {"seed": seed}
            view = root
            *parents, last = placeholder.split(".")
            for key in parents:
                real = _member(real, key)
                if not isinstance(view.get(key), dict):
                    view[key] = {}
                view = view[key]
            if last not in view:
                view[last] = plain(_member(real, last))
    return root["seed"]


def _member(holder: Any, key: str) -> Any:
    return holder[key] if isinstance(holder, Mapping) else getattr(holder, key)
