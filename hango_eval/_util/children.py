"""Child processes that take their own children with them, and whose stderr is shown redacted and inert."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Self, cast

from hango_eval._util.jsonio import MEGABYTE
from hango_eval._util.log import log
from hango_eval._util.redaction import redact
from hango_eval._util.text import printable

_LONGEST_LINE = MEGABYTE
_SECONDS_TO_DRAIN = 1.0


class Lines:
    """Passes on whole lines only, so that a secret written in pieces is still recognised."""

    def __init__(self, take: Callable[[bytes], object]) -> None:
        self._take = take
        self._pending = bytearray()

    def __len__(self) -> int:
        return len(self._pending)

    def feed(self, data: bytes) -> None:
        lines, newline, rest = data.rpartition(b"\n")
        if newline:
            whole = bytes(self._pending) + lines
            self._pending = bytearray()
            self._take(whole)
        self._pending += rest

    def discard(self) -> None:
        self._pending.clear()

    def close(self) -> None:
        if self._pending:
            self.feed(b"\n")


muted = threading.Event()
"""While it is set, what children print goes only to the run's log."""


def show(output: bytes, *, only_log: bool = False) -> None:
    text = redact(output.decode(errors="replace"))
    if only_log or muted.is_set():
        log.debug("%s", text)
    else:
        print(printable(text + "\n"), end="", file=sys.stderr, flush=True)


class Child(asyncio.SubprocessProtocol):
    """A process in a group of its own. When it ends, so does the group."""

    def __init__(
        self, on_stdout: Callable[[bytes], object], on_stderr: Callable[[bytes], object] = show
    ) -> None:
        """`on_stderr` gets whole lines."""
        self._on_stdout = on_stdout
        self._on_stderr = on_stderr
        self._stderr = Lines(on_stderr)
        self.ended: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        """Its exit status, once all that it wrote has been passed on."""

    async def start(self, command: Sequence[str], environment: Mapping[str, str]) -> Self:
        """Raises OSError."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        loop = asyncio.get_running_loop()
        await loop.subprocess_exec(lambda: self, *command, env=environment, start_new_session=True, **pipes)  # type: ignore[arg-type]
        return self

    @property
    def stdin(self) -> asyncio.WriteTransport:
        return cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))

    @property
    def has_exited(self) -> bool:
        return self._transport.get_returncode() is not None

    async def end(self, within: float, *, terminate: bool = False) -> None:
        """Wait for it to end, and kill it after `within` seconds."""
        if terminate and not self.ended.done():
            self._signal(signal.SIGTERM)
        try:
            await asyncio.wait([self.ended], timeout=within)
        finally:
            if not self.ended.done():
                self.kill()
        await asyncio.wait([self.ended])

    def kill(self) -> None:
        self._signal(getattr(signal, "SIGKILL", signal.SIGTERM))

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies.
            if sys.platform == "win32":
                self._transport.kill()
            else:
                os.killpg(self._transport.get_pid(), number)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1:
            self._on_stdout(data)
            return
        self._stderr.feed(data)
        if len(self._stderr) > _LONGEST_LINE:
            self._stderr.discard()
            self._on_stderr(b"[a megabyte with no line break is left out]")

    def process_exited(self) -> None:
        self.kill()
        # A child that left the group may hold the pipes open for ever.
        asyncio.get_running_loop().call_later(_SECONDS_TO_DRAIN, self._transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stderr.close()
        self._transport.close()
        self.ended.set_result(self._transport.get_returncode() or 0)


def describe_exit(status: int) -> str:
    if status < 0:
        with suppress(ValueError):
            return f"was killed by {signal.Signals(-status).name}"
    return f"exited with code {status}"
