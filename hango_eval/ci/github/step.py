"""What a step tells the runner: outputs, a summary and annotations."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from hango_eval._util.redaction import redact
from hango_eval._util.text import printable

MAX_SUMMARY_BYTES = 1_000_000
"""The runner drops a summary of over 1 MiB whole."""

Level = Literal["error", "warning", "notice"]

_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\n": "%0A"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


def annotate(level: Level, message: str, **properties: str | None) -> None:
    pairs = ",".join(
        f"{name}={printable(redact(value)).translate(_PROPERTY_ESCAPES)}"
        for name, value in {"title": "Agent evals", **properties}.items()
        if value
    )
    print(f"::{level} {pairs}::{printable(redact(message)).translate(_MESSAGE_ESCAPES)}", flush=True)


def set_outputs(outputs: Mapping[str, str]) -> None:
    lines = (f"{name}={' '.join(value.splitlines())}\n" for name, value in outputs.items())
    _append("GITHUB_OUTPUT", "".join(lines))


def add_summary(markdown: str) -> None:
    _append("GITHUB_STEP_SUMMARY", f"{markdown}\n")


def _append(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with Path(path).open("a", encoding="utf-8", errors="replace") as file:
            file.write(text)
