"""Each finished attempt, on disk as it ends, so that a stopped run can be resumed.

Append-only JSON Lines files that survive a kill at any moment.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from hango_eval._util import jsonio
from hango_eval._util.log import log
from hango_eval._util.text import counted, digest, safe_name
from hango_eval.records.results import Attempt, Record, TaskResult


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


class _Entry(Record):
    task: str
    key: str
    """Everything that must be unchanged for the attempt to count again."""
    attempt: Attempt


class Journal:
    def __init__(
        self, results_dir: Path, label: str, tasks: Sequence[TaskResult], *, build: str, resume: bool
    ) -> None:
        """`build` names what is under test and how it is graded: the commit, the judge."""
        self._keys = {
            t.id: digest(f"{t.fingerprint} {t.agent_fingerprint} {t.private} {build}") for t in tasks
        }
        self.resumed: defaultdict[str, list[Attempt]] = defaultdict(list)
        self.erred: list[Attempt] = []
        """They have no score, so they are made again; but they were paid for."""
        self.kept_ids: set[str | None] = set()
        self._outdated = 0
        path = local_folder(results_dir / "journal") / f"{safe_name(label)}.jsonl"
        self._file = LineFile(path, self._take if resume else None)
        if resume:
            kept = counted(sum(map(len, self.resumed.values())), "finished attempt")
            dropped = f"; dropped {self._outdated} whose task or commit has changed" if self._outdated else ""
            log.info("Resuming with %s%s.", kept, dropped)

    def _take(self, line: bytes) -> bool:
        try:
            entry = _Entry.model_validate_json(line)
        except ValidationError:
            return False
        if entry.task not in self._keys:  # Not selected this time; a later resume may want it.
            self.kept_ids.add(entry.attempt.id)
        elif entry.key != self._keys[entry.task]:
            self._outdated += 1
            return False
        elif entry.attempt.status == "error":
            self.erred.append(entry.attempt)
        else:
            self.kept_ids.add(entry.attempt.id)
            self.resumed[entry.task].append(entry.attempt)
        return True

    def record(self, task_id: str, attempt: Attempt) -> None:
        entry = _Entry(task=task_id, key=self._keys[task_id], attempt=attempt)
        self._file.append(_Entry.__pydantic_serializer__.to_json(entry))

    def close(self) -> None:
        self._file.close()
