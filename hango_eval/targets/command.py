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
from hango_eval._util.redaction import redact
from hango_eval._util.text import shorten
from hango_eval.errors import AttemptError, UsageError
from hango_eval.records.transcript import Message, Observation, Transcript, Turn
from hango_eval.suite.target_spec import CommandSpec
from hango_eval.suite.task import Task
from hango_eval.targets import AttemptContext, Session
from hango_eval.targets.folder import in_fresh_folder, read_folder

MAX_ANSWER_MEGABYTES = 16

_SECONDS_TO_CLEAN_UP = 1.0
_INTERPRETER = re.compile(r"python[\d.]*|node|bun|tsx|ruby|php|perl|(ba|z)?sh")
_SCRIPT = re.compile(r"[^-].*\.(py|[mc]?[jt]s|rb|php|pl|sh)")
_EXCEPTION = re.compile(r"^(?:Uncaught )?([\w.]*(?:Error|Exception)\b[^:\n]*: .*|panic: .*)", re.MULTILINE)


def _command(task: Task) -> list[str]:
    assert isinstance(task.target, CommandSpec)
    return task.target.command


def _fault(program: str, script: str = "", *_: str) -> str | None:
    if not shutil.which(program):
        if Path(program).is_file():
            return f"{program!r} is not executable, or not on PATH; try chmod +x, and ./ before its name"
        hint = "; each word of the command is an item of its own" * (" " in program)
        return f"there is no program {program!r} on PATH or in the working directory{hint}"
    if _INTERPRETER.fullmatch(Path(program).name) and _SCRIPT.fullmatch(script) and not Path(script).exists():
        return f"there is no file {script!r} in the working directory"
    return None


class CommandTarget:
    def __init__(self, tasks: Sequence[Task]) -> None:
        users = {tuple(_command(task)): task for task in tasks}
        faults = [(task, _fault(*command)) for command, task in users.items()]
        if lines := [f"{task.source}: target.command: {fault}" for task, fault in faults if fault]:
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
        text = redact(b"\n".join(self._last_lines).decode(errors="replace")).strip()
        return shorten((_EXCEPTION.findall(text) or [text.rpartition("\n")[2]])[-1], 500)

    def _keep(self, data: bytes) -> None:
        if self.overflowed:
            self.child.kill()
        else:
            self.answer += data

    def _note(self, lines: bytes) -> None:
        log.debug("%s: %s", self._task_id, lines.decode(errors="replace"))
        self._last_lines.extend(lines.split(b"\n"))


class _CommandSession:
    def __init__(self, attempt: AttemptContext) -> None:
        self._attempt, self._sessions = attempt, 1

    async def send(self, turn: Turn, seconds: float) -> None:
        self._sessions += turn.new_session
        command, process, began = (
            _command(self._attempt.task),
            _Process(self._attempt.task.id),
            time.monotonic(),
        )
        ours = {
            "HANGO_EVAL_SESSION": self._attempt.session_id(self._sessions),
            "HANGO_EVAL_FOLDER": str(self._attempt.folder),
        }
        try:
            child = await process.child.start(command, {**os.environ, **ours, **self._attempt.environment})
        except OSError as error:
            raise AttemptError(f"{command[0]} cannot be started: {error.strerror}") from None
        try:
            child.stdin.write(turn.input.encode())
            child.stdin.close()
            await asyncio.wait([child.ended], timeout=seconds)
            turn.timed_out, turn.duration_ms = not child.has_exited, round((time.monotonic() - began) * 1000)
        finally:
            await child.end(_SECONDS_TO_CLEAN_UP, terminate=True)
        self._record(process, turn)

    def _record(self, process: _Process, turn: Turn) -> None:
        if process.overflowed:
            raise AttemptError(f"the command printed more than the limit of {MAX_ANSWER_MEGABYTES} MB")
        turn.replies = [Message("assistant", process.answer.decode("utf-8-sig", "replace").rstrip("\r\n"))]
        if turn.timed_out:
            turn.state = "cancelled"
        elif status := process.child.ended.result():
            ending = f"the command {children.describe_exit(status)}"
            failure = f"{process.complaint} ({ending})" if process.complaint else ending
            turn.state, turn.failure = "failed", failure
        else:
            turn.state = "succeeded"

    async def read_files(self, transcript: Transcript) -> None:
        await read_folder(self._attempt, transcript)
