"""References to functions, written `path/to/file.py:function`."""

import functools
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo

from hango_eval.text import digest


def split(reference: str) -> tuple[Path, str]:
    file, _, name = reference.rpartition(":")
    return Path(file), name


def locate(reference: str, info: ValidationInfo) -> str:
    """Make the path relative to the working directory; it may also be relative to the task's folders."""
    file, name = split(reference.replace("\\", "/"))
    if file.suffix != ".py" or not name.isidentifier():
        raise ValueError(f"{reference!r} is not of the form path/to/file.py:function")
    for folder in (Path(), *(info.context or ())):
        if (folder / file).is_file():
            return f"{(folder / file).as_posix()}:{name}"
    raise ValueError(f"there is no file {str(file)!r} in the working directory or beside the task")


FunctionReference = Annotated[str, AfterValidator(locate)]


@functools.lru_cache(maxsize=1024)
def _source_digest(path: Path, modified: int) -> str:
    return digest(path.read_text(encoding="utf-8", errors="replace"))


def version(reference: str) -> str:
    """Changes when the function's file does, wherever that file lies."""
    file, name = split(reference)
    return f"{name}@{_source_digest(file.absolute(), file.stat().st_mtime_ns)}"
