"""What a task's own code prints: not a result, and not trusted."""

import io
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from hango_eval.redaction import redact
from hango_eval.text import printable


class _SafeLines(io.RawIOBase):
    """Passes on whole lines only, so that a secret written in pieces is still recognised."""

    name = "<stderr>"

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._pending, self._lock = stream, bytearray(), threading.RLock()

    def write(self, data: Any) -> int:
        lines, newline, rest = bytes(data).rpartition(b"\n")
        with self._lock:
            if newline:
                text, self._pending = (self._pending + lines + newline).decode(errors="replace"), bytearray()
                print(printable(redact(text)), end="", file=self._stream, flush=True)
            self._pending += rest
        return len(data)

    def close(self) -> None:
        """End the last line but stay open: a logger that was set up on import keeps this stream."""
        if self._pending:
            self.write(b"\n")

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()


@contextmanager
def captured_output() -> Iterator[None]:
    """Send all that is printed to stderr, redacted and inert. Start a progress bar before entering."""
    lines = _SafeLines(sys.stderr)
    stream = io.TextIOWrapper(lines, "utf-8", "replace", newline="\n", write_through=True)
    # rich draws on the stream that this names, so a progress bar keeps its control codes.
    vars(stream)["rich_proxied_file"] = getattr(sys.stderr, "rich_proxied_file", sys.stderr)
    try:
        with redirect_stdout(stream), redirect_stderr(stream):
            yield
    finally:
        lines.close()
