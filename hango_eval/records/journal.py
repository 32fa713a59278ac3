"""Each finished attempt, on disk as it ends, so that a run that did not finish can be resumed.

The journal is append-only JSON Lines, which survives a kill at any moment.
"""

import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from hango_eval._util import jsonio
from hango_eval._util.log import log
from hango_eval._util.text import counted, safe_name
from hango_eval.records.results import Attempt, Record, optional

LOGS = "logs"
PREVIOUS = "previous"
"""Folders in the results folder."""

SCORED = re.compile(rb'"status": ?"(?:passed|failed)"')
"""Found in a results file or a journal that holds paid work."""


def local_folder(path: Path) -> Path:
    """Make a folder whose contents stay out of git, wherever it lies."""
    path.mkdir(parents=True, exist_ok=True)
    if not (ignore := path / ".gitignore").exists():
        ignore.write_text("*\n")
    return path


def previous_folder(results_dir: Path) -> Path:
    """Where paid work goes when a run takes its place. It is laid out as a results folder is."""
    return local_folder(results_dir / PREVIOUS)


def conversations_path(results_dir: Path, label: str) -> Path:
    return results_dir / LOGS / safe_name(label) / "conversations.jsonl"


def _journal_path(results_dir: Path, label: str) -> Path:
    return results_dir / "journal" / f"{safe_name(label)}.jsonl"


def recording_journal_path(results_dir: Path, label: str) -> Path:
    """Where `--replay` journals each live attempt's model calls."""
    return _journal_path(results_dir, label).with_suffix(".takes")


def whole_lines(path: Path) -> Iterator[bytes]:
    """Every line but a half-written last one."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        yield from (line for line in file if line.endswith(b"\n"))


class LineFile:
    """A file that grows by whole lines, each flushed at once. The journals and the logs are kept in one."""

    def __init__(self, path: Path, keep: Callable[[bytes], bool] | None) -> None:
        """Open for appending, after the lines that `keep` accepts; with None, after nothing."""
        if keep:
            with jsonio.replacing(path) as rewritten:
                rewritten.writelines(filter(keep, whole_lines(path)))
        self._file = path.open("ab" if keep else "wb")

    def append(self, *lines: bytes) -> None:
        self._file.write(b"\n".join([*lines, b""]))
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def _finished_marker(results_dir: Path, label: str) -> Path:
    return _journal_path(results_dir, label).with_suffix(".finished")


def set_aside(results_dir: Path, label: str, *, copy: bool = False) -> None:
    """Save the journal and conversations of the label's last run, if it scored any attempt."""
    places = _journal_path, conversations_path
    if not any(SCORED.search(line) for place in places for line in whole_lines(place(results_dir, label))):
        return
    for place in (*places, recording_journal_path, _finished_marker):
        current = place(results_dir, label)
        saved = place(previous_folder(results_dir), label)
        saved.parent.mkdir(parents=True, exist_ok=True)
        saved.unlink(missing_ok=True)
        if current.exists():
            (shutil.copy if copy else shutil.move)(current, saved)


class _Entry(Record):
    """One line of the journal: a finished attempt, and the digest under which it may count again."""

    task: str
    key: str
    attempt: Attempt
    build: str | None = optional()
    """What the agent's server said of its version, if it said anything."""


class Journal:
    """One run's journal. The runner writes each attempt to it, and takes them back on `--resume`."""

    def __init__(self, results_dir: Path, label: str, keys: Mapping[str, str], *, resume: bool) -> None:
        """`keys` has, for each task, a digest of all that must be unchanged for an attempt to count again."""
        self._keys = keys
        self._finished = _finished_marker(results_dir, label)
        self.resumed: defaultdict[str, list[Attempt]] = defaultdict(list)
        self.builds: dict[str | None, str | None] = {}
        """By the id of each resumed attempt."""
        self.erred: list[Attempt] = []
        """They have no score, so they are made again; but they were paid for."""
        self.kept_ids: set[str | None] = set()
        self._outdated = 0
        local_folder(results_dir / "journal")
        if resume and self._finished.exists():
            log.info("Nothing to resume: the last run with this label finished, so this one starts afresh.")
            resume = False
        if not resume:
            set_aside(results_dir, label)
            self._finished.unlink(missing_ok=True)
        self._path = _journal_path(results_dir, label)
        self._file = LineFile(self._path, self._resume_line if resume else None)
        if resume:
            log.info("Resuming with %s.", counted(sum(map(len, self.resumed.values())), "finished attempt"))
        if self._outdated:
            set_aside(results_dir, label, copy=True)
            changed = "the task, the code, an address, the judge or --timeout has changed"
            log.info("Left out %s, because %s.", counted(self._outdated, "attempt"), changed)

    def _resume_line(self, line: bytes) -> bool:
        """Read one line for a resume, and return whether it stays in the file.

        An attempt that does not count now still stays, since it may count for the next resume.
        """
        try:
            entry = _Entry.model_validate_json(line)
        except ValidationError:
            return False
        if entry.task not in self._keys:
            self.kept_ids.add(entry.attempt.id)
        elif entry.key != self._keys[entry.task]:
            self._outdated += 1
        elif entry.attempt.status == "error":
            self.erred.append(entry.attempt)
        else:
            self.kept_ids.add(entry.attempt.id)
            self.resumed[entry.task].append(entry.attempt)
            self.builds[entry.attempt.id] = entry.build
        return True

    def record(self, attempts: Iterable[tuple[str, Attempt]], build: str | None = None) -> None:
        """Append finished attempts, each paired with the id of its task."""
        entries = [
            _Entry(task=task, key=self._keys[task], attempt=attempt, build=build)
            for task, attempt in attempts
        ]
        self._file.append(*map(_Entry.__pydantic_serializer__.to_json, entries))

    def forget(self, ids: Collection[str | None]) -> None:
        """Leave these attempts out of any later resume too."""
        self._file.close()
        self._file = LineFile(self._path, lambda line: _Entry.model_validate_json(line).attempt.id not in ids)

    def finish(self) -> None:
        """Nothing is left to resume. Reusing these attempts would pass off an old run as a new one."""
        self._finished.touch()

    def close(self) -> None:
        self._file.close()
