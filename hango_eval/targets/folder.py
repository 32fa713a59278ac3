"""The temporary folder that a Python or command target works in, and that file checks read."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from hango_eval._util import jsonio
from hango_eval._util.text import composed, well_formed
from hango_eval.errors import AttemptError, UsageError
from hango_eval.records.transcript import Transcript
from hango_eval.targets import AttemptContext, Session
from hango_eval.worker.inside.context import UNREAD

MAX_FILES = 200
MAX_FILE_MEGABYTES = 16


@asynccontextmanager
async def in_fresh_folder(attempt: AttemptContext, session: Session) -> AsyncIterator[Session]:
    with tempfile.TemporaryDirectory(prefix="hango-eval-", ignore_cleanup_errors=True) as folder:
        attempt.folder = Path(folder).resolve()
        yield session


def _read(path: Path) -> str:
    try:
        return jsonio.read_bytes(path, MAX_FILE_MEGABYTES).decode("utf-8-sig", errors="replace")
    except UsageError as error:
        raise AttemptError(str(error)) from None


def _is_read(name: str, attempt: AttemptContext) -> bool:
    """Whether a check may look at the file's content."""
    readers = (check for check in attempt.task.checks if check.kind != "file_exists")
    return attempt.task.has_python_check or any(name in map(attempt.fill, check.paths()) for check in readers)


def _files(folder: Path, attempt: AttemptContext) -> dict[str, str | None]:
    present = {composed(well_formed(p.relative_to(folder).as_posix())): p for p in sorted(folder.rglob("*"))}
    inside = {name: p for name, p in present.items() if p.resolve().is_relative_to(folder) and p.is_file()}
    files: dict[str, str | None] = {}
    if attempt.task.has_python_check:
        small = [name for name, path in inside.items() if path.stat().st_size <= jsonio.MEGABYTE]
        files.update(dict.fromkeys(inside, UNREAD))
        files.update({name: _read(inside[name]) for name in small[:MAX_FILES]})
    for name in attempt.paths:
        path = inside.get(Path(name).as_posix().lstrip("/"))
        if not path:
            files[name] = None
        elif path.stat().st_size > MAX_FILE_MEGABYTES * jsonio.MEGABYTE and not _is_read(name, attempt):
            files[name] = f"[not read: larger than {MAX_FILE_MEGABYTES} MB]"
        else:
            files[name] = _read(path)
    return files


async def read_folder(attempt: AttemptContext, transcript: Transcript) -> None:
    transcript.listed_files = attempt.task.has_python_check
    if not attempt.folder:
        transcript.files = dict.fromkeys(attempt.paths)
    elif transcript.listed_files or attempt.paths:
        transcript.files = await asyncio.to_thread(_files, attempt.folder, attempt)
