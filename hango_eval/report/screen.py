"""Text for a terminal or a log: inert, aligned, and coloured only when asked."""

import os
import re
import shutil
import sys
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Self

from hango_eval.report.prose import Line, Span, brief, inert, spelled

_CODES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}
_COLOUR = re.compile("\x1b\\[[0-9;]+m")
_SPAN_STYLES = {
    "code": "cyan",
    "command": "cyan",
    "name": "bold",
    "mark": "bold yellow",
    "strong": "bold",
    "link": "",
}


class Text(NamedTuple):
    """A table's cell."""

    text: str
    style: str = ""

    @classmethod
    def of(cls, foreign: str, limit: int = 120) -> Self:
        return cls(inert(brief(foreign, limit)))


@lru_cache(maxsize=4096)
def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return len(text) + wide - sum(map(bool, map(unicodedata.combining, text)))


def column_widths(rows: Sequence[Sequence[Text]]) -> list[int]:
    return [max(map(width_of, {cell.text for cell in column})) for column in zip(*rows, strict=True)]


class Screen(NamedTuple):
    colour: bool = False
    width: int | None = None
    """None in a pipe, where the output must not depend on a window's size."""

    @classmethod
    def of_stdout(cls) -> Self:
        if not sys.stdout.isatty():
            return cls()
        colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        return cls(colour, shutil.get_terminal_size().columns)

    def _paint(self, text: str, style: str) -> str:
        if not (self.colour and style and text):
            return text
        return f"\x1b[{';'.join(_CODES[word] for word in style.split())}m{text}\x1b[0m"

    def text(self, text: str, style: str = "") -> str:
        return self._paint(inert(text), style)

    def line(self, line: Line) -> str:
        return "".join(
            self.text(spelled(part), _SPAN_STYLES[part.style]) if isinstance(part, Span) else self.text(part)
            for part in line
        ).replace("\n", " ")

    def wrapped(self, line: str) -> list[str]:
        """Break a finished line between words, under its own indent."""
        if self.width is None:
            return [line]
        text = line.lstrip(" -")
        lines = [line[: len(line) - len(text)]]
        used = indent = len(lines[0])
        for word in text.split(" "):
            size = width_of(_COLOUR.sub("", word))
            if used > indent and used + size > self.width:
                lines.append(" " * (indent or 2))
                used = len(lines[-1])
            lines[-1] += word + " "
            used += size + 1
        return [line.rstrip() for line in lines]

    def table(self, rows: Sequence[Sequence[Text]]) -> list[str]:
        """One line per row. Cells must already be single lines of inert text."""
        widths = column_widths(rows)
        return [
            "  ".join(
                self._paint(cell.text, cell.style) + " " * (width - width_of(cell.text))
                for cell, width in zip(row, widths, strict=True)
            ).rstrip()
            for row in rows
        ]


def defused(lines: Sequence[str]) -> str:
    """Join lines, each made of inert parts, so that no workflow command forms where two parts meet."""
    return "".join(
        (line.replace("::", ": :", 1) if line.lstrip().startswith("::") else line).replace("##[", "## [")
        + "\n"
        for line in lines
    )


def emit(text: str) -> None:
    """Write to stdout. A reader that stops early, such as `head`, must not change the exit code."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
