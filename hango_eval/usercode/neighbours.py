"""Letting a task's code import the modules beside it, and no other task's by mistake."""

import ast
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_folders: set[Path] = set()


def _imported_names(file: Path) -> Iterator[str]:
    """Read from the source, since a function may import only when it is called."""
    with suppress(SyntaxError):  # Importing the file reports it.
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (name for alias in node.names for name in (alias.name.split(".")[0], alias.name))
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield from (node.module.split(".")[0], node.module)
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _find(name: str, folders: Iterable[Path]) -> Path | None:
    stem = name.replace(".", "/")
    files = (folder / f"{stem}{ending}" for folder in folders for ending in ("/__init__.py", ".py"))
    return next(filter(Path.is_file, files), None)


def make_importable(file: Path, project: Path) -> None:
    """Raises ImportError if the file would get another folder's module in place of its own."""
    own = file.parent, project
    # At the end of the path, so that nothing shadows our own imports.
    sys.path.extend(str(folder) for folder in own if str(folder) not in sys.path)
    _folders.update(own)
    searched = [folder for folder in map(Path, sys.path) if folder in _folders]
    sources = [file]
    for source in sources:
        for name in _imported_names(source):
            if name in sys.stdlib_module_names or not (meant := _find(name, own)):
                continue
            if (found := _find(name, searched)) != meant:
                raise ImportError(f"{meant} and {found} would both be the module {name!r}; rename one")
            if meant.is_relative_to(file.parent) and meant not in sources:
                sources.append(meant)
