"""Progress and warnings: redacted, inert text on stderr."""

import logging
import sys

from hango_eval._util.redaction import redact
from hango_eval._util.text import printable

log = logging.getLogger("hango_eval")


class SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(redact(super().format(record)))


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        # Looked up on each call, because a progress bar swaps the stream while it is drawn.
        print(prefix + self.format(record), file=sys.stderr, flush=True)


def log_to_stderr() -> None:
    handler = _Stderr(logging.INFO)
    handler.setFormatter(SafeFormatter())
    log.handlers = [handler]
    log.setLevel(logging.DEBUG)
    log.propagate = False
