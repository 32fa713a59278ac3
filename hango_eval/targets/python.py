"""An agent that is a Python function, run in this process."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from pydantic import Field

from hango_eval import usercode
from hango_eval._util import jsonio
from hango_eval._util.log import log
from hango_eval._util.text import composed, well_formed
from hango_eval._util.validation import Authored, validate
from hango_eval.errors import AttemptError, UsageError
from hango_eval.records.transcript import Message, Observation, State, ToolCall, Transcript, Turn, Usage
from hango_eval.suite.task import Task
from hango_eval.targets.base import AttemptContext, Session

MAX_FILES = 200
MAX_FILE_MEGABYTES = 16


class _Call(Authored):
    name: str
    arguments: Any = None
    output: str = ""
    is_error: bool = False


class _Answer(Authored):
    """What the function may return in place of a string."""

    text: str
    state: State = "succeeded"
    tool_calls: list[_Call] | None = None
    input_tokens: int | None = Field(None, ge=0)
    output_tokens: int | None = Field(None, ge=0)
    cost_micro_cents: int | None = Field(None, ge=0)


def _read(path: Path) -> str | None:
    if not path.is_file():
        return None
    try:
        return jsonio.read_bytes(path, MAX_FILE_MEGABYTES).decode("utf-8-sig", errors="replace")
    except UsageError as error:
        raise AttemptError(str(error)) from None


def _is_read(name: str, attempt: AttemptContext) -> bool:
    """Whether a check may look at the file's content."""
    readers = (check for check in attempt.task.checks if check.kind != "file_exists")
    return attempt.task.has_python_check or any(name in map(attempt.fill, check.paths()) for check in readers)


def _read_files(folder: Path, attempt: AttemptContext) -> dict[str, str | None]:
    present = {composed(well_formed(p.relative_to(folder).as_posix())): p for p in sorted(folder.rglob("*"))}
    inside = {name: p for name, p in present.items() if p.resolve().is_relative_to(folder) and p.is_file()}
    files = {}
    if attempt.task.has_python_check:
        small = [name for name, path in inside.items() if path.stat().st_size <= jsonio.MEGABYTE]
        files = {name: _read(inside[name]) for name in small[:MAX_FILES]}
    for name in attempt.paths:
        path = inside.get(Path(name).as_posix().lstrip("/"))
        if (
            path
            and path.stat().st_size > MAX_FILE_MEGABYTES * jsonio.MEGABYTE
            and not _is_read(name, attempt)
        ):
            files[name] = f"[not read: larger than {MAX_FILE_MEGABYTES} MB]"
        else:
            files[name] = _read(path) if path else None
    return files


class FunctionTarget:
    def observes(self, task: Task) -> frozenset[Observation]:
        return frozenset({"tools", "files", "tokens", "cost"})

    @asynccontextmanager
    async def open(self, attempt: AttemptContext) -> AsyncIterator[Session]:
        with tempfile.TemporaryDirectory(prefix="hango-eval-", ignore_cleanup_errors=True) as folder:
            attempt.folder = Path(folder).resolve()
            yield _FunctionSession(attempt, attempt.folder)

    async def close(self) -> None:
        pass


class _FunctionSession:
    def __init__(self, attempt: AttemptContext, folder: Path) -> None:
        self._attempt, self._folder = attempt, folder
        [self._reference] = attempt.task.target.functions

    async def send(self, turn: Turn, seconds: float) -> None:
        began = time.monotonic()
        try:
            arguments = turn.input, self._folder, self._attempt
            self._record(await usercode.call(self._reference, *arguments, within=seconds), turn)
        except TimeoutError:
            turn.state, turn.timed_out = "cancelled", True
        except usercode.UserCodeError as error:
            log.debug("%s raised", self._reference, exc_info=error.__cause__)
            if isinstance(error.__cause__, AttemptError):
                raise error.__cause__ from None
            turn.state, turn.failure = "failed", str(error)
        turn.duration_ms = round((time.monotonic() - began) * 1000)

    async def read_files(self, transcript: Transcript) -> None:
        transcript.files = await asyncio.to_thread(_read_files, self._folder, self._attempt)
        transcript.listed_files = self._attempt.task.has_python_check

    def _record(self, returned: Any, turn: Turn) -> None:
        if returned is None or (isinstance(returned, dict) and returned.get("text", "") is None):
            turn.state, turn.failure = "failed", f"{self._reference} returned None for its answer"
            return
        try:
            returned = jsonio.plain({"text": returned} if isinstance(returned, str) else returned)
            answer = validate(_Answer, returned, f"what {self._reference} returned")
        except UsageError as error:
            raise AttemptError(f"{error}. Return a string, or a dict with 'text'.") from None
        for call in answer.tool_calls or ():
            made = ToolCall(call.name, call.arguments, call.output, "error" if call.is_error else "ok")
            turn.replies.append(Message("assistant", "", [made]))
        turn.replies.append(Message("assistant", answer.text))
        if answer.tool_calls is not None:
            turn.record(turn.replies)
        turn.state = answer.state
        turn.usage = Usage(answer.input_tokens, answer.output_tokens, answer.cost_micro_cents)
