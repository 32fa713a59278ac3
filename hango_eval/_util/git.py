"""What git says. The files that it ignores are read from its pattern files, since the image has no git."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


def git(*arguments: str) -> str:
    """What the command prints. Nothing if it fails, or if there is no git."""
    with suppress(OSError, subprocess.SubprocessError):
        printed = subprocess.check_output(["git", *arguments], stderr=subprocess.DEVNULL, timeout=20)
        return os.fsdecode(printed).rstrip("\r\n")
    return ""


def _patterns(*files: Path) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    spec = GitIgnoreSpec.from_lines([])
    for file in files:
        for line in file.read_text("utf-8-sig", errors="replace").splitlines() if file.is_file() else ():
            with suppress(ValueError):  # Git passes over a malformed pattern too.
                spec += GitIgnoreSpec.from_lines([line])
    return spec


class GitIgnore:
    """Goes by patterns alone, so a file that was added with `--force` still counts as ignored."""

    def __init__(self) -> None:
        self._rules: dict[Path, list[tuple[Path, GitIgnoreSpec]]] = {}
        self._ignored: dict[Path, bool] = {}

    def ignores(self, file: Path) -> bool:
        return self._is_ignored(file.absolute()) or self._is_ignored(file.resolve())

    def _rules_in(self, folder: Path) -> "list[tuple[Path, GitIgnoreSpec]]":
        """The patterns that apply in a folder, nearest first, each with the folder it is relative to."""
        if folder not in self._rules:
            own = folder / ".gitignore"
            if _is_top(folder):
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
            # Nothing can be let back in below an ignored folder.
            in_ignored_folder = not _is_top(path.parent) and self._is_ignored(path.parent, "/")
            self._ignored[path] = in_ignored_folder or next((v for v in verdicts if v is not None), False)
        return self._ignored[path]


def _is_top(folder: Path) -> bool:
    return folder == folder.parent or (folder / ".git").exists()
