"""An agent that is a program: one process a step, with the input on stdin and the answer on stdout."""

import asyncio
import os
import re
import shutil
import time
from collections import deque
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from hango_eval._util import children, jsonio
from hango_eval._util.log import log
from hango_eval._util.redaction import redact_error
from hango_eval._util.text import shorten
from hango_eval.errors import AttemptError, UsageError
from hango_eval.records.transcript import Message, Observation, Step, Transcript
from hango_eval.suite.target_spec import CommandSpec
from hango_eval.suite.task import Task
from hango_eval.targets import AttemptContext, Session
from hango_eval.targets.folder import in_fresh_folder, read_folder

MAX_ANSWER_MEGABYTES = 16

_SECONDS_TO_CLEAN_UP = 1.0
_INTERPRETER = re.compile(r"python[\d.]*|node|bun|tsx|ruby|php|perl|(ba|z)?sh")
_SCRIPT = re.compile(r"[^-].*\.(py|[mc]?[jt]s|rb|php|pl|sh)")
_EXCEPTION = re.compile(r"^(?:Uncaught )?([\w.]*(?:Error|Exception)\b[^:\n]*: .*|panic: .*)", re.MULTILINE)
_TERMINAL_CODE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|[ -/]*[0-~])")
_ERASE_LINE = re.compile(r"(?:\r|\x1b\[[01]?G)\x1b\[[02]?K|\x1b\[2K(?:\r|\x1b\[[01]?G)")


def _as_displayed(output: bytes | bytearray) -> str:
    """What a person would read: without colour codes, or a spinner that was erased again."""
    text = output.decode("utf-8-sig", "replace")
    if "\x1b" not in text:
        return text
    return _TERMINAL_CODE.sub("", "\n".join(_ERASE_LINE.split(line)[-1] for line in text.split("\n")))


def _command(task: Task) -> list[str]:
    assert isinstance(task.target, CommandSpec)
    return task.target.command


def _fault(program: str, script: str = "", *_: str) -> str | None:
    """Why the command could not start, if that can be told without trying."""
    if not shutil.which(program):
        if Path(program).is_file():
            return f"{program!r} is not executable, or not on PATH; try chmod +x, and ./ before its name"
        hint = "; each word of the command is an item of its own" * (" " in program)
        return f"there is no program {program!r} on PATH or in the working directory{hint}"
    if _INTERPRETER.fullmatch(Path(program).name) and _SCRIPT.fullmatch(script) and not Path(script).exists():
        return f"there is no file {script!r} in the working directory"
    return None


class CommandTarget:
    """Runs the tasks whose target is a command. One that cannot start is refused before any attempt."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        users = {tuple(_command(task)): task for task in tasks}
        faults = [(task, _fault(*command)) for command, task in users.items()]
        lines = [f"{task.source}: target.command: {fault}" for task, fault in faults if fault]
        if lines:
            raise UsageError("\n".join(lines))

    def observes(self, task: Task) -> frozenset[Observation]:
        return frozenset({"tools", "files", "tokens", "cost"})

    def open(self, attempt: AttemptContext) -> AbstractAsyncContextManager[Session]:
        return in_fresh_folder(attempt, _CommandSession(attempt))

    async def close(self) -> None:
        pass


class _Process:
    """One run of the command, and what it wrote."""

    def __init__(self, task_id: str) -> None:
        self._task_id = task_id
        self.child = children.Child(self._keep, self._note)
        self.answer = bytearray()
        self._last_lines: deque[bytes] = deque(maxlen=200)

    @property
    def overflowed(self) -> bool:
        return len(self.answer) > MAX_ANSWER_MEGABYTES * jsonio.MEGABYTE

    @property
    def complaint(self) -> str:
        """The line of stderr that is likeliest to say why it failed."""
        text = redact_error(_as_displayed(b"\n".join(self._last_lines))).strip()
        return shorten((_EXCEPTION.findall(text) or [text.rpartition("\n")[2]])[-1], 500)

    def _keep(self, data: bytes) -> None:
        if self.overflowed:
            self.child.kill()
        else:
            self.answer += data

    def _note(self, lines: bytes) -> None:
        log.debug("%s: %s", self._task_id, redact_error(_as_displayed(lines)))
        self._last_lines.extend(lines.split(b"\n"))


class _CommandSession:
    """One attempt. The program keeps its own history, under the session id that it is given."""

    def __init__(self, attempt: AttemptContext) -> None:
        self._attempt = attempt
        self._sessions = 1

    async def send(self, step: Step, seconds: float) -> None:
        self._sessions += step.new_session
        command = _command(self._attempt.task)
        process = _Process(self._attempt.task.id)
        began = time.monotonic()
        ours = {
            "HANGO_EVAL_SESSION": self._attempt.session_id(self._sessions),
            "HANGO_EVAL_FOLDER": str(self._attempt.folder),
        }
        try:
            child = await process.child.start(command, {**os.environ, **ours, **self._attempt.environment})
        except OSError as error:
            raise AttemptError(f"{command[0]} cannot be started: {error.strerror}") from None
        try:
            child.stdin.write(step.input.encode())
            child.stdin.close()
            await asyncio.wait([child.ended], timeout=seconds)
            step.timed_out = not child.has_exited
            step.duration_ms = round((time.monotonic() - began) * 1000)
        finally:
            await child.end(_SECONDS_TO_CLEAN_UP, terminate=True)
        self._record(process, step)

    def _record(self, process: _Process, step: Step) -> None:
        if process.overflowed:
            raise AttemptError(f"the command printed more than the limit of {MAX_ANSWER_MEGABYTES} MB")
        step.replies = [Message("assistant", _as_displayed(process.answer).rstrip("\r\n"))]
        if step.timed_out:
            step.state = "cancelled"
        elif status := process.child.ended.result():
            ending = f"the command {children.describe_exit(status)}"
            step.state = "failed"
            step.failure = f"{process.complaint} ({ending})" if process.complaint else ending
        else:
            step.state = "succeeded"

    async def read_files(self, transcript: Transcript) -> None:
        await read_folder(self._attempt, transcript)
