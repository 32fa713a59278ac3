"""Local logs: whole conversations, a log of each run, and an index of runs. They hold prompts."""

import itertools
import json
import logging
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from hango_eval._util import jsonio
from hango_eval._util.log import SafeFormatter, log
from hango_eval._util.redaction import redact
from hango_eval._util.text import composed, safe_name
from hango_eval.errors import UsageError, did_you_mean
from hango_eval.records.journal import LOGS, LineFile, conversations_path, local_folder, whole_lines
from hango_eval.records.privacy import QUOTE_MARK
from hango_eval.records.results import Attempt, Record, Results
from hango_eval.records.transcript import Transcript

if TYPE_CHECKING:
    from hango_eval.checks.base import GradingContext

_REQUESTS = "requests.jsonl"
_INDEX = "index.jsonl"


class LoggedAttempt(Record):
    """One line of the conversation log: all that is needed to show an attempt, or to grade it again."""

    task: str
    attempt: Attempt
    """As graded: its reasons are whole, unlike those in the results file."""
    transcript: Transcript
    nonce: str
    seed: Any = None
    seed_converted: bool = False
    """The seed was not plain JSON, so what is stored is not what a check was given."""
    inputs_fingerprint: str
    inputs_logic_fingerprint: str | None = None
    secrets_removed: bool = False


class IndexEntry(Record):
    """One line of the index of past runs."""

    label: str
    created_at: str | None
    git_commit: str | None
    verdict: str
    attempts: int
    passed: int
    results_file: str
    log_file: str


def _run_folder(results_dir: Path, label: str) -> Path:
    folder = local_folder(results_dir / LOGS) / safe_name(label)
    folder.mkdir(exist_ok=True)
    return folder


def _logged_line(attempt: Attempt, context: "GradingContext") -> bytes:
    logged = LoggedAttempt(
        task=context.task.id,
        attempt=attempt,
        transcript=context.transcript,
        nonce=context.nonce,
        seed=context.seed,
        seed_converted=context.seed_converted,
        inputs_fingerprint=context.task.inputs_fingerprint,
        inputs_logic_fingerprint=context.task.inputs_logic_fingerprint,
        secrets_removed=context.secrets_removed,
    )
    line = LoggedAttempt.__pydantic_serializer__.to_json(logged)
    # A secret that follows an escape such as `\n` is still a whole word once that is a space.
    text = line.decode().replace("\\n", " ").replace("\\t", " ")
    if redact(text) == text:
        return line
    cleaned = jsonio.map_strings(json.loads(line), redact)
    return json.dumps(cleaned | {"task": logged.task, "secrets_removed": True}).encode()


class ConversationLog:
    """The open log of one run, to which the runner adds each attempt as it ends."""

    def __init__(self, results_dir: Path, label: str, keep: Collection[str | None] = ()) -> None:
        """Start the label's log afresh, but for the attempts whose ids are in `keep`."""

        def is_kept(line: bytes) -> bool:
            with suppress(ValueError, LookupError, TypeError):
                return json.loads(line)["attempt"]["id"] in keep
            return False

        _run_folder(results_dir, label)
        self._path = conversations_path(results_dir, label)
        self._file = LineFile(self._path, is_kept if keep else None)

    def record(self, graded: Iterable[tuple[Attempt, "GradingContext"]]) -> None:
        self._file.append(*itertools.starmap(_logged_line, graded))

    def forget(self, ids: Collection[str | None]) -> None:
        """For attempts that the run no longer counts, so that `show` and `audit` do not read them."""
        self._file.close()
        self._file = LineFile(self._path, lambda line: json.loads(line)["attempt"]["id"] not in ids)

    def close(self) -> None:
        self._file.close()


def read_conversations(results_dir: Path, label: str, task_id: str | None = None) -> Iterator[LoggedAttempt]:
    """The attempts of the label's last run in the order they ended, one in memory at a time."""
    path = conversations_path(results_dir, label)
    if not path.is_file():
        hint = did_you_mean(label, {entry.label for entry in read_index(results_dir)})
        raise UsageError(f"{path}: there are no conversation logs for a run labelled {label!r}.{hint}")
    for line in whole_lines(path):
        with suppress(ValidationError):
            logged = LoggedAttempt.model_validate_json(line)
            if task_id is None or logged.task == composed(task_id):
                yield logged


class RequestLog:
    """The text of each part of each request, once, by the digest that a recording has of it."""

    def __init__(self, results_dir: Path, label: str, *, resume: bool) -> None:
        self._file = LineFile(_run_folder(results_dir, label) / _REQUESTS, bool if resume else None)
        self._written: set[str] = set()

    def record(self, texts: Mapping[str, str]) -> None:
        for digest in texts.keys() - self._written:
            self._written.add(digest)
            self._file.append(json.dumps([digest, redact(texts[digest])]).encode())

    def close(self) -> None:
        self._file.close()


def read_request_parts(results_dir: Path, digests: Collection[str]) -> dict[str, str]:
    """The texts that any run here has logged for these digests."""
    starts = tuple(json.dumps([digest]).encode()[:-1] for digest in digests)
    lines = (line for path in results_dir.glob(f"{LOGS}/*/{_REQUESTS}") for line in whole_lines(path))
    texts = {}
    for line in lines:
        if line.startswith(starts):
            with suppress(ValueError):
                digest, texts[digest] = json.loads(line)
    return texts


def restore_reasons(results: Results, results_dir: Path) -> None:
    """Put back what the privacy filter cut from reasons, for the author's own terminal and nothing else."""

    def texts(attempt: Attempt) -> list[str | None]:
        return [attempt.reason, attempt.exception, *(check.reason for check in attempt.checks)]

    cut = {a.id: a for a in results.attempts() if any(QUOTE_MARK in text for text in texts(a) if text)}
    for logged in read_conversations(results_dir, results.label) if cut else ():
        if attempt := cut.get(logged.attempt.id):
            whole = logged.attempt
            attempt.reason = whole.reason
            attempt.exception = whole.exception
            attempt.checks = whole.checks


@contextmanager
def _holding(results_dir: Path, label: str) -> Iterator[None]:
    """The system lets go of the lock however the process ends, so none is ever left behind."""
    with (_run_folder(results_dir, label) / "lock").open("w") as file:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise UsageError(
                f"another run labelled {label!r} is writing to {results_dir}. Wait for it, or give this one "
                "another --label."
            ) from None
        yield


@contextmanager
def run_log(results_dir: Path, label: str, created_at: str) -> Iterator[Path]:
    """Take the label for this run alone, and copy all that is logged, debug lines too, to a file."""
    stamp = created_at[:23].replace(":", "")
    path = _run_folder(results_dir, label) / f"{stamp}.log"
    with _holding(results_dir, label), closing(logging.FileHandler(path, encoding="utf-8")) as handler:
        handler.setFormatter(SafeFormatter("%(asctime)s %(levelname)s %(message)s"))
        log.addHandler(handler)
        try:
            yield path
        finally:
            log.removeHandler(handler)


def add_to_index(
    results_dir: Path, results: Results, verdict: str, results_file: Path, log_file: Path
) -> None:
    entry = IndexEntry(
        label=results.label,
        created_at=results.created_at,
        git_commit=results.git_commit,
        verdict=verdict,
        attempts=sum(len(task.attempts) for task in results.tasks),
        passed=sum(task.passes for task in results.tasks),
        results_file=str(results_file),
        log_file=str(log_file),
    )
    with (results_dir / LOGS / _INDEX).open("a", encoding="utf-8") as index:
        index.write(entry.model_dump_json() + "\n")


def read_index(results_dir: Path) -> Iterator[IndexEntry]:
    """Past runs, oldest first."""
    for line in whole_lines(results_dir / LOGS / _INDEX):
        with suppress(ValidationError):
            yield IndexEntry.model_validate_json(line)
