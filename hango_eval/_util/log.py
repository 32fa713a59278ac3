"""Progress and warnings: redacted, inert text on stderr."""

import logging
import sys
from contextvars import ContextVar

from hango_eval._util.redaction import brief, inert, redact_error

log = logging.getLogger("hango_eval")

in_private_task = ContextVar("in_private_task", default=False)


def excerpt(text: str, limit: int = 200) -> str:
    """Another program's words, fit for a message of ours.

    They may repeat what that program was sent, so during a private task only the run's log gets them.
    """
    text = redact_error(text)
    if in_private_task.get():
        log.debug("kept out of a message about a private task: %s", brief(text, 2000))
        return ""
    return brief(text, limit)


class SafeFormatter(logging.Formatter):
    """Removes secrets and control characters from every line that is logged."""

    def format(self, record: logging.LogRecord) -> str:
        return inert(super().format(record))


class _Stderr(logging.Handler):
    """Prints progress as it is, and a warning or an error after its level."""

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
