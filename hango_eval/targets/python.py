"""An agent that is a Python function, run in this process."""

import asyncio
import time
from pathlib import Path
from typing import Any

from pydantic import Field

from hango_eval import usercode
from hango_eval._util import jsonio
from hango_eval._util.log import log
from hango_eval._util.text import composed, well_formed
from hango_eval._util.validation import Authored, validate
from hango_eval.errors import AttemptError, UsageError
from hango_eval.records.transcript import Message, Observation, State, ToolCall, Transcript, Usage
from hango_eval.targets.base import Case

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


def _is_read(name: str, case: Case) -> bool:
    """Whether a check may look at the file's content."""
    readers = (check for check in case.task.checks if check.kind != "file_exists")
    return case.task.has_python_check or any(name in map(case.fill, check.paths()) for check in readers)


def _read_files(folder: Path, case: Case) -> dict[str, str | None]:
    present = {composed(well_formed(p.relative_to(folder).as_posix())): p for p in sorted(folder.rglob("*"))}
    inside = {name: p for name, p in present.items() if p.resolve().is_relative_to(folder) and p.is_file()}
    files = {}
    if case.task.has_python_check:
        small = [name for name, path in inside.items() if path.stat().st_size <= jsonio.MEGABYTE]
        files = {name: _read(inside[name]) for name in small[:MAX_FILES]}
    for name in case.paths:
        path = inside.get(Path(name).as_posix().lstrip("/"))
        if path and path.stat().st_size > MAX_FILE_MEGABYTES * jsonio.MEGABYTE and not _is_read(name, case):
            files[name] = f"[not read: larger than {MAX_FILE_MEGABYTES} MB]"
        else:
            files[name] = _read(path) if path else None
    return files


def _end_unanswered(transcript: Transcript, state: State, failure: str | None = None) -> None:
    """What the function called and spent before it stopped is unknown."""
    transcript.state, transcript.failure = state, failure
    transcript.usage, transcript.saw_tools = Usage(), False


class FunctionTarget:
    observes = frozenset[Observation]({"tools", "files", "tokens", "cost"})

    def __init__(self, reference: str, timeout: float) -> None:
        self._reference, self._timeout = reference, timeout

    async def run(self, case: Case, transcript: Transcript) -> None:
        assert case.folder
        inputs, began = case.inputs, time.monotonic()
        try:
            for step, text in zip(case.task.all_steps, inputs, strict=True):
                transcript.messages.append(Message("user", text, new_session=step.new_session))
                transcript.steps_run += 1
                transcript.final_text = ""
                left = began + self._timeout - time.monotonic()
                returned = await usercode.call(self._reference, text, case.folder, case, within=left)
                self._record(returned, transcript)
                if transcript.state != "succeeded":
                    break
        except TimeoutError:
            transcript.timed_out = True
            _end_unanswered(transcript, "cancelled")
        except usercode.UserCodeError as error:
            log.debug("%s raised", self._reference, exc_info=error.__cause__)
            if isinstance(error.__cause__, AttemptError):
                raise error.__cause__ from None
            _end_unanswered(transcript, "failed", str(error))
        transcript.duration_ms = round((time.monotonic() - began) * 1000)
        transcript.files = await asyncio.to_thread(_read_files, case.folder, case)
        transcript.listed_files = case.task.has_python_check

    def _record(self, returned: Any, transcript: Transcript) -> None:
        if returned is None or (isinstance(returned, dict) and returned.get("text", "") is None):
            _end_unanswered(transcript, "failed", f"{self._reference} returned None for its answer")
            return
        try:
            returned = jsonio.plain({"text": returned} if isinstance(returned, str) else returned)
            answer = validate(_Answer, returned, f"what {self._reference} returned")
        except UsageError as error:
            raise AttemptError(f"{error}. Return a string, or a dict with 'text'.") from None
        for call in answer.tool_calls or ():
            made = ToolCall(call.name, call.arguments, call.output, "error" if call.is_error else "ok")
            transcript.messages.append(Message("assistant", "", [made]))
        transcript.messages.append(Message("assistant", answer.text))
        transcript.saw_tools &= answer.tool_calls is not None
        transcript.final_text, transcript.state = answer.text, answer.state
        transcript.add_usage(Usage(answer.input_tokens, answer.output_tokens, answer.cost_micro_cents))

    async def close(self) -> None:
        pass
