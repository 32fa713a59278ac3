"""Append-only JSON Lines files that survive a kill at any moment."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from hango_eval import jsonio


def local_folder(path: Path) -> Path:
    """Make a folder whose contents stay out of git, wherever it lies."""
    path.mkdir(parents=True, exist_ok=True)
    if not (ignore := path / ".gitignore").exists():
        ignore.write_text("*\n")
    return path


def whole_lines(path: Path) -> Iterator[bytes]:
    """Every line but a half-written last one."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        yield from (line for line in file if line.endswith(b"\n"))


class LineFile:
    def __init__(self, path: Path, keep: Callable[[bytes], bool] | None) -> None:
        """Open for appending, after the lines that `keep` accepts; with None, after nothing."""
        if keep:
            with jsonio.replacing(path) as rewritten:
                rewritten.writelines(filter(keep, whole_lines(path)))
        self._file = path.open("ab" if keep else "wb")

    def append(self, line: bytes) -> None:
        self._file.write(line + b"\n")
        self._file.flush()

    def close(self) -> None:
        self._file.close()
