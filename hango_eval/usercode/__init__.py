"""Finding and calling the Python functions that tasks name as `path/to/file.py:function`."""

import functools
import importlib.util
import inspect
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationInfo

from hango_eval.text import digest, well_formed
from hango_eval.usercode.output import captured_output as captured_output


class UserCodeError(Exception):
    """A task's own code raised. The message names what it raised, and `__cause__` is that."""

    def __init__(self, cause: BaseException) -> None:
        super().__init__(well_formed(f"{type(cause).__name__}: {cause}".removesuffix(": ")))


def _split(reference: str) -> tuple[Path, str]:
    file, _, name = reference.rpartition(":")
    return Path(file), name


def locate(reference: str, info: ValidationInfo) -> str:
    """Make the path relative to the working directory; it may also be relative to the task's folders."""
    file, name = _split(reference.replace("\\", "/"))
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
    file, name = _split(reference)
    return f"{name}@{_source_digest(file.absolute(), file.stat().st_mtime_ns)}"


@functools.cache
def _import(path: Path) -> ModuleType:
    # The file may import its neighbours and the project's own packages, but never shadows ours.
    sys.path.extend(folder for folder in (str(path.parent), str(Path.cwd())) if folder not in sys.path)
    name = f"{path.stem}_{digest(str(path), 8)}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with captured_output():
        spec.loader.exec_module(module)
    return module


def load(reference: str) -> Callable[..., Any]:
    file, name = _split(reference)
    try:
        function: Callable[..., Any] = getattr(_import(Path(os.path.abspath(file))), name)  # noqa: PTH100
        inspect.signature(function)
    except (Exception, SystemExit) as error:
        raise UserCodeError(error) from error
    return function


def _accepted(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    kinds = [parameter.kind for parameter in inspect.signature(function).parameters.values()]
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        return arguments
    return arguments[: sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)]


async def call(reference: str, *arguments: Any) -> Any:
    """Call a sync or async function with as many of `arguments` as it takes."""
    import asyncio
    from concurrent.futures import Future

    function = load(reference)
    bound = functools.partial(function, *_accepted(function, arguments))
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(bound())
        except BaseException as error:
            wrapped = UserCodeError(error)
            wrapped.__cause__ = error
            outcome.set_exception(wrapped)

    # A daemon thread, not a pool: a function that hangs must not keep the process from ending.
    threading.Thread(target=work, daemon=True).start()
    value = await asyncio.wrap_future(outcome)
    try:
        return await value if inspect.isawaitable(value) else value
    except (asyncio.CancelledError, KeyboardInterrupt):
        raise
    except BaseException as error:
        raise UserCodeError(error) from error
