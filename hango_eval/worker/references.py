"""How a task names Python code: `path/to/file.py:name`, `package.module:name`, or the callable itself."""

import functools
import inspect
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import ValidationInfo, ValidatorFunctionWrapHandler, WrapValidator

from hango_eval._util.text import digest


class Use(NamedTuple):
    """A function that a task names, and how it is called."""

    reference: str
    role: Literal["target", "setup", "teardown", "check"]
    keywords: tuple[str, ...] = ()


class LiveReference(str):
    """Stands for an object that the caller of the Python API gave in place of a reference."""

    value: Any

    def __new__(cls, value: Any) -> Self:
        reference = super().__new__(
            cls, f"<{id(value):x}>:{getattr(value, '__name__', type(value).__name__)}"
        )
        reference.value = value
        return reference


def is_live(value: Any) -> bool:
    """Whether it is more than a task file can hold."""
    return value is not None and not isinstance(value, str | int | float | list | tuple | dict)


def _is_dotted(name: str) -> bool:
    return all(map(str.isidentifier, name.split(".")))


def _module_file(module: str, folder: Path) -> Path | None:
    files = (folder / f"{module.replace('.', '/')}{ending}" for ending in ("/__init__.py", ".py"))
    return next(filter(Path.is_file, files), None)


def _locate(given: Any, as_text: ValidatorFunctionWrapHandler, info: ValidationInfo) -> str:
    """Make a path relative to the working directory; it may also be relative to the task's folders."""
    if isinstance(given, LiveReference):
        return given
    if is_live(given):
        return LiveReference(given)
    reference: str = as_text(given)
    place, _, name = reference.replace("\\", "/").rpartition(":")
    if not _is_dotted(name) or not (place.endswith(".py") or _is_dotted(place)):
        raise ValueError(f"{reference!r} is not of the form path/to/file.py:name or package.module:name")
    folders = info.context or ()
    if not place.endswith(".py"):
        beside = (
            None
            if _module_file(place, Path())
            else next(filter(None, (_module_file(place, f) for f in folders)), None)
        )
        return f"{beside.as_posix()}:{name}" if beside else reference
    for folder in (Path(), *folders):
        if (folder / place).is_file():
            return f"{(folder / place).as_posix()}:{name}"
    raise ValueError(f"there is no file {place!r} in the working directory or beside the task")


FunctionReference = Annotated[str, WrapValidator(_locate)]


@functools.lru_cache(maxsize=1024)
def _source_digest(path: Path, modified: int) -> str:
    return digest(path.read_text(encoding="utf-8", errors="replace"))


def version(reference: str) -> str:
    """Changes when the file that it names does, wherever that file lies."""
    place, _, name = reference.rpartition(":")
    if isinstance(reference, LiveReference):
        try:
            return f"{name}@{digest(inspect.getsource(reference.value))}"
        except (OSError, TypeError):
            return name
    file = (
        Path(place)
        if place.endswith(".py")
        else _module_file(place, Path()) or _module_file(place, Path("src"))
    )
    return f"{name}@{_source_digest(file.absolute(), file.stat().st_mtime_ns)}" if file else reference
