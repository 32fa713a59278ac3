"""Runs git, and finds which files it ignores. The image has no git, so we read the ignore files ourselves."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


def git(*arguments: str) -> str:
    """Run git and return its output, or an empty string if it fails or is not installed."""
    with suppress(OSError, subprocess.SubprocessError):
        printed = subprocess.check_output(["git", *arguments], stderr=subprocess.DEVNULL, timeout=20)
        return os.fsdecode(printed).rstrip("\r\n")
    return ""


def _patterns(*files: Path) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    spec = GitIgnoreSpec.from_lines([])
    for file in files:
        if not file.is_file():
            continue
        for line in file.read_text("utf-8-sig", errors="replace").splitlines():
            with suppress(ValueError):  # Git passes over a malformed pattern too.
                spec += GitIgnoreSpec.from_lines([line])
    return spec


class GitIgnore:
    """Tells whether git ignores a file, and remembers each folder's patterns for the next question.

    It goes by patterns alone, so a file that was added with `--force` still counts as ignored.
    """

    def __init__(self) -> None:
        self._rules: dict[Path, list[tuple[Path, GitIgnoreSpec]]] = {}
        self._ignored: dict[Path, bool] = {}

    def ignores(self, file: Path) -> bool:
        return self._is_ignored(file.absolute()) or self._is_ignored(file.resolve())

    def _rules_in(self, folder: Path) -> "list[tuple[Path, GitIgnoreSpec]]":
        """The patterns that apply in a folder, nearest first, each with the folder it is relative to."""
        if folder not in self._rules:
            own = folder / ".gitignore"
            if _is_repository_root(folder):
                wider = _patterns(Path.home() / ".config/git/ignore", folder / ".git/info/exclude", own)
                self._rules[folder] = [(folder, wider)]
            else:
                self._rules[folder] = [(folder, _patterns(own)), *self._rules_in(folder.parent)]
        return self._rules[folder]

    def _is_ignored(self, path: Path, suffix: str = "") -> bool:
        if path not in self._ignored:
            verdicts = (
                spec.check_file(path.relative_to(folder).as_posix() + suffix).include
                for folder, spec in self._rules_in(path.parent)
                if len(spec)
            )
            # Git does not let a `!` pattern include a file again if its folder is ignored.
            in_ignored_folder = not _is_repository_root(path.parent) and self._is_ignored(path.parent, "/")
            matches = (verdict for verdict in verdicts if verdict is not None)
            self._ignored[path] = in_ignored_folder or next(matches, False)
        return self._ignored[path]


def _is_repository_root(folder: Path) -> bool:
    return folder == folder.parent or (folder / ".git").exists()
