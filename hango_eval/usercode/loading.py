"""Importing a task's code into this process."""

import functools
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from hango_eval.text import digest, well_formed
from hango_eval.usercode.neighbours import make_importable
from hango_eval.usercode.output import captured_output
from hango_eval.usercode.references import split


class UserCodeError(Exception):
    """A task's own code raised. The message names what it raised, and `__cause__` is that."""

    def __init__(self, cause: BaseException) -> None:
        super().__init__(well_formed(f"{type(cause).__name__}: {cause}".removesuffix(": ")))


class _WorkingDirectory:
    """Undoes a function's `os.chdir` once no other function is being waited for."""

    _users = 0

    def __enter__(self) -> Path:
        if not self._users:
            self._home = Path.cwd()
        self._users += 1
        return self._home

    def __exit__(self, *_: object) -> None:
        self._users -= 1
        if not self._users:
            os.chdir(self._home)


working_directory = _WorkingDirectory()


@functools.cache
def _import(path: Path, project: Path) -> ModuleType:
    make_importable(path, project)
    name = f"{path.stem}_{digest(str(path), 8)}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with captured_output():
        spec.loader.exec_module(module)
    return module


def load(reference: str) -> Callable[..., Any]:
    file, name = split(reference)
    try:
        with working_directory as home:
            function: Callable[..., Any] = getattr(_import(Path(os.path.normpath(home / file)), home), name)
        inspect.signature(function)
    except (Exception, SystemExit) as error:
        raise UserCodeError(error) from error
    return function
