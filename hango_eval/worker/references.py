"""How a task names Python code: `path/to/file.py:name`, `package.module:name`, or the callable itself."""

import functools
import inspect
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import ValidationInfo, ValidatorFunctionWrapHandler, WrapValidator

from hango_eval._util.text import digest
from hango_eval.worker.inside.link import Role

_HERE = Path()
_SOURCES = Path("src")


class Use(NamedTuple):
    """A function that a task names, and how it is called."""

    reference: str
    role: Role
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


def _find(place: str, *folders: Path) -> Path | None:
    """The file that a path or a module's name stands for, in the first folder that has it."""
    stem = place.replace(".", "/")
    names = [place] if place.endswith(".py") else [f"{stem}/__init__.py", f"{stem}.py"]
    candidates = (folder / name for folder in folders for name in names)
    return next(filter(Path.is_file, candidates), None)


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
    file = _find(place, _HERE, *(info.context or ()))
    if not place.endswith(".py") and (not file or _find(place, _HERE)):
        return reference  # The worker's interpreter knows where its packages are.
    if not file:
        raise ValueError(f"there is no file {place!r} in the working directory or beside the task")
    return f"{file.as_posix()}:{name}"


FunctionReference = Annotated[str, WrapValidator(_locate)]


@functools.lru_cache(maxsize=1024)
def _source_digest(path: Path, only: str | None, stamp: tuple[int, ...]) -> str:
    """`stamp` is there to miss the cache once the file has changed."""
    source = path.read_text(encoding="utf-8", errors="replace")
    if only is None:
        return digest(source)
    from hango_eval.worker.logic import logic_of

    return digest(logic_of(source.removeprefix("\ufeff"), only))


def _version(reference: str, *, whole_file: bool) -> str:
    place, _, name = reference.rpartition(":")
    if isinstance(reference, LiveReference):
        try:
            return f"{name}@{digest(inspect.getsource(reference.value))}"
        except (OSError, TypeError):
            return name
    file = _find(place, _HERE, _SOURCES)
    if not file:
        return reference
    status = file.stat()
    only = None if whole_file else name.partition(".")[0]
    return f"{name}@{_source_digest(file, only, (status.st_ino, status.st_mtime_ns, status.st_size))}"


def version(reference: str) -> str:
    """Changes when the file that it names does, wherever that file lies. Stored fingerprints rest on it."""
    return _version(reference, whole_file=True)


def logic_version(reference: str) -> str:
    """Changes only with the function, or with what it uses of its file."""
    return _version(reference, whole_file=False)
