"""Importing what a task names, as plain `python` would, and each file only once."""

import ast
import functools
import importlib
import importlib.util
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from hango_eval._util.text import digest
from hango_eval.errors import did_you_mean


def distrust_fresh_bytecode() -> None:
    """Python checks its cache to the second, so it misses a file that is edited again within that second."""
    path_stats = SourceFileLoader.path_stats

    def settled_stats(loader: SourceFileLoader, path: str) -> Any:
        stats = path_stats(loader, path)
        if abs(time.time() - stats["mtime"]) < 2:
            raise OSError  # The cache is then neither read nor written.
        return stats

    SourceFileLoader.path_stats = settled_stats  # type: ignore[method-assign, assignment]


@functools.cache
def _import_statements(file: Path) -> list[ast.Import | ast.ImportFrom]:
    """Read from the source, since a function may import only when it is called."""
    with suppress(SyntaxError, ValueError):  # Importing the file reports it.
        nodes = ast.walk(ast.parse(file.read_bytes()))
        return [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    return []


def _imported_names(file: Path) -> Iterator[str]:
    for node in _import_statements(file):
        if isinstance(node, ast.Import):
            yield from (name for alias in node.names for name in (alias.name.split(".")[0], alias.name))
        elif node.module and not node.level:
            yield from (node.module.split(".")[0], node.module)
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _find(name: str, folders: Iterable[Path]) -> Path | None:
    stem = name.replace(".", "/")
    files = (folder / f"{stem}{ending}" for folder in folders for ending in ("/__init__.py", ".py"))
    return next(filter(Path.is_file, files), None)


def _is_from(module: object, file: Path) -> bool:
    # Not `getattr`, which would make a lazy module load.
    origin = (
        object.__getattribute__(module, "__dict__").get("__file__")
        if isinstance(module, ModuleType)
        else None
    )
    return isinstance(origin, str) and origin.endswith(file.name) and Path(origin).resolve() == file.resolve()


class Importer:
    """Loads the functions that tasks refer to. The worker's server has one.

    It is also a finder on `sys.meta_path`, so that a task's file is one module under whatever name it is
    imported.
    """

    def __init__(self, references: Iterable[str]) -> None:
        self._project = Path.cwd()
        self._modules: dict[Path, ModuleType] = {}
        files = filter(None, (self._file(reference.rpartition(":")[0]) for reference in references))
        folders = [folder for file in files for folder in self._own_folders(file)]
        self._folders = list(dict.fromkeys([*folders, self._project, self._project / "src"]))
        # The last is not searched by plain `python`, so it must shadow nothing.
        sys.path[:0] = map(str, self._folders[:-1])
        sys.path.append(str(self._folders[-1]))
        sys.meta_path.insert(0, self)

    def load(self, reference: str) -> Any:
        place, _, attributes = reference.rpartition(":")
        file = self._file(place)
        found: Any = self._import_file(file) if file else importlib.import_module(place)
        for name in attributes.split("."):
            if not hasattr(found, name):
                hint = did_you_mean(name, (each for each in dir(found) if not each.startswith("_")))
                raise AttributeError(f"{place} has no attribute {name!r}.{hint}")
            found = getattr(found, name)
        return found

    def _file(self, place: str) -> Path | None:
        return Path(os.path.normpath(self._project / place)) if place.endswith(".py") else None

    def _root(self, file: Path) -> Path:
        """The folder from which the file has its full name."""
        root = file.parent
        while (root / "__init__.py").is_file() and root.name.isidentifier():
            root = root.parent
        if root == file.parent and any(getattr(node, "level", 0) for node in _import_statements(file)):
            # A package needs no `__init__.py`.
            return self._project if self._project in root.parents else root.parent
        return root

    def _own_folders(self, file: Path) -> list[Path]:
        root = self._root(file)
        return list(dict.fromkeys([root, self._project, file.parent]))

    def _import_file(self, file: Path) -> ModuleType:
        if file not in self._modules:
            self._refuse_twins(file)
            imported = (module for module in list(sys.modules.values()) if _is_from(module, file))
            self._modules[file] = next(imported, None) or self._execute(file)
        return self._modules[file]

    def _execute(self, file: Path) -> ModuleType:
        parts = file.relative_to(self._root(file)).with_suffix("").parts
        name = ".".join(parts).removesuffix(".__init__")
        if name not in sys.modules and _find(name, self._folders) == file and "." not in file.stem:
            return importlib.import_module(name)
        # Another folder's file, or a module that is already imported, has that name.
        name = f"{file.stem.replace('.', '_')}_{digest(str(file), 8)}"
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        sys.modules[name] = module
        spec.loader.exec_module(module)
        return module

    def _refuse_twins(self, file: Path) -> None:
        """Raises ImportError if the file would get another folder's module in place of its own."""
        sources = [file]
        own = self._own_folders(file)
        for source in sources:
            for name in _imported_names(source):
                if name in sys.stdlib_module_names or not (meant := _find(name, own)):
                    continue
                found = _find(name, self._folders)
                if found != meant:
                    raise ImportError(f"{meant} and {found} would both be the module {name!r}; rename one")
                if meant.is_relative_to(file.parent) and meant not in sources:
                    sources.append(meant)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        stem = name.rpartition(".")[2]
        for file, module in self._modules.items():
            spec = PathFinder.find_spec(name, path) if file.stem == stem and not target else None
            if spec and spec.origin and file.samefile(spec.origin):
                return ModuleSpec(name, _Alias(module))  # type: ignore[arg-type]
        return None


class _Alias:
    """A loader that gives a module one more name."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        sys.modules[placeholder.__name__] = self._module
