"""Lines and tables on standard output.

A terminal gets them from rich, coloured and fitted to its window. A pipe gets plain text that does not
depend on any window, and never pays for rich's layout, which takes most of a millisecond a row.
"""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from hango_eval._util.redaction import inert
from hango_eval.report.prose import UNKNOWN, Line, Span, Style, spelled, unstyled

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.text import Text

_STYLES: dict[Style, str] = {
    "code": "cyan",
    "command": "cyan",
    "name": "bold",
    "mark": "bold yellow",
    "strong": "bold",
    "link": "",
    "good": "bold green",
    "bad": "bold red",
    "unsure": "bold yellow",
    "quiet": "dim",
}
_GAP = "  "
_LEAST_ROOM_FOR_LAST_COLUMN = 20


class Item(NamedTuple):
    """A line behind a prefix, such as a list's dash. It wraps under its own start."""

    prefix: str
    line: Line


class Table(NamedTuple):
    """Rows under titles.

    To fit a window, the `optional` columns that are empty are dropped, and then the others in their order.
    """

    titles: Sequence[str]
    rows: Sequence[Sequence[str | Span]]
    optional: Sequence[str] = ()


Block = Line | Item | Table


def window_width() -> int | None:
    """The terminal's width, or None if the output goes to a pipe."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def _one_line(text: str) -> str:
    return inert(text).replace("\n", " ")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _columns(table: Table) -> Iterator[list[str]]:
    """Each column's cells, padded to one width."""
    for column in zip(table.titles, *table.rows, strict=True):
        texts = {cell: _one_line(unstyled([cell])) for cell in set(column)}
        width = max(map(_width, texts.values()))
        padded = {cell: text + " " * (width - _width(text)) for cell, text in texts.items()}
        yield [padded[cell] for cell in column]


def _plain_lines(block: Block) -> Iterator[str]:
    if isinstance(block, Table):
        yield from map(_GAP.join, zip(*_columns(block), strict=True))
    else:
        prefix, line = block if isinstance(block, Item) else ("", block)
        yield prefix + _one_line(unstyled(line))


def _styled(line: Line) -> "Text":
    from rich.text import Text

    parts = ((spelled(part), _STYLES[part.style]) if isinstance(part, Span) else (part, "") for part in line)
    return Text.assemble(*((_one_line(text), style) for text, style in parts))


def _fitted(table: Table, width: int) -> "RenderableType":
    import rich.table

    widths = dict(enumerate(_width(column[0]) + len(_GAP) for column in _columns(table)))
    last = len(widths) - 1
    widths[last] = min(widths[last], _LEAST_ROOM_FOR_LAST_COLUMN)
    optional = list(map(table.titles.index, table.optional))
    empty = [index for index in optional if all(row[index] == UNKNOWN for row in table.rows)]
    for index in dict.fromkeys(empty + optional):
        if index in empty or sum(widths.values()) > width:
            del widths[index]
    fits = sum(widths.values()) <= width
    fitted = rich.table.Table(box=None, pad_edge=False, header_style="dim")
    for index in widths:
        fitted.add_column(table.titles[index], overflow="fold", no_wrap=index != last and fits)
    for row in table.rows:
        fitted.add_row(*(_styled([row[index]]) for index in widths))
    return fitted


def _draw(block: Block, console: "Console") -> None:
    if isinstance(block, Table):
        console.print(_fitted(block, console.width))
        return
    prefix, line = block if isinstance(block, Item) else ("", block)
    text = _styled(line)
    # A command or an address is left whole, to be copied.
    whole = any(isinstance(part, Span) and part.style in ("command", "link") for part in line)
    for piece in [text] if whole else text.wrap(console, console.width - len(prefix)):
        console.print(_styled([Span(prefix, "quiet")]) + piece, soft_wrap=True)
        prefix = prefix.replace("-", " ")


def as_text(blocks: Iterable[Block], *, width: int | None = None, colour: bool = False) -> str:
    """Render the blocks as text. They are laid out for a pipe, unless the `width` of a window is given."""
    lines: Iterable[str] = (line for block in blocks for line in _plain_lines(block))
    if width:
        from rich.console import Console

        console = Console(width=width, color_system="standard" if colour else None, highlight=False)
        with console.capture() as capture:
            for block in blocks:
                _draw(block, console)
        lines = capture.get().splitlines()
    return "".join(_defused(line.rstrip()) + "\n" for line in lines)


def _defused(line: str) -> str:
    """Each part is inert, but a workflow command could still form where two parts meet."""
    return (line.replace("::", ": :", 1) if line.lstrip().startswith("::") else line).replace("##[", "## [")


def show(blocks: Iterable[Block]) -> None:
    colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    emit(as_text(blocks, width=window_width(), colour=colour))


def emit(text: str) -> None:
    """Write to stdout. A reader that stops early, such as `head`, must not change the exit code."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
