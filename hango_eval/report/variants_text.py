"""The table of variants and what to conclude from it, as text, Markdown, HTML or JSON."""

from collections.abc import Iterator
from html import escape
from typing import Any

from hango_eval._util.redaction import brief, inert
from hango_eval._util.text import counted
from hango_eval.report import figures, gfm
from hango_eval.report.document import as_json
from hango_eval.report.prose import Line, Span, code, joined, unstyled
from hango_eval.report.screen import Block, Table
from hango_eval.report.variants import Figures, Variant, Variants
from hango_eval.report.wording import number

_TITLES = ("Variant", "Folder", "Pass rate", "Cost", "Duration", "")


def _names(variants: list[Variant]) -> Line:
    return joined(([code(variant.name)] for variant in variants), ", ")


def _conclusions(table: Variants) -> Iterator[Line]:
    best = table.best
    yield [code(best.name), f" has the highest pass rate, {figures.format_rate(best.total.pass_rate)}."]
    level = f"at {number(table.confidence * 100)}% confidence"
    close = [variant for variant in table.contenders if variant is not best]
    if not close:
        yield [f"Every other variant is worse, {level}."]
        return
    yield [*_names(close), f" cannot be told from it, {level}."]
    unpriced = [variant for variant in table.contenders if variant.total.cost_micro_cents is None]
    if table.cheapest:
        cost = figures.COST.show(table.cheapest.total.cost_micro_cents)
        which = "Of those with a known cost" if unpriced else "Of these"
        yield [f"{which}, ", code(table.cheapest.name), f" is the cheapest, at {cost} an attempt."]
    if unpriced:
        yield ["The cost of ", *_names(unpriced), " is unknown."]


def _standing(variant: Variant, table: Variants) -> str:
    if variant not in table.contenders:
        return "worse"
    standing = "best" if variant is table.best else "cannot be told from the best"
    if variant is table.cheapest and len(table.contenders) > 1:
        return f"{standing}; cheapest of these"
    return standing


def _cells(each: Figures) -> list[str]:
    margin = 100 * each.margin
    return [
        f"{figures.format_rate(each.pass_rate)} ± {margin:.{0 if margin >= 2 else 1}f}",
        figures.COST.show(each.cost_micro_cents),
        figures.DURATION.show(each.duration_ms),
    ]


def _rows(table: Variants) -> Iterator[list[str | Span]]:
    """The totals come first, and then each folder with its variants side by side."""
    for variant in table.variants:
        yield [code(variant.name), "all", *_cells(variant.total), _standing(variant, table)]
    for folder, by_variant in table.folders.items():
        for variant, each in zip(table.variants, by_variant, strict=True):
            yield [code(variant.name), code(folder), *_cells(each), ""]


def _footnotes(table: Variants) -> list[Line]:
    legend = (
        f"Over {counted(table.best.total.tasks, 'task')}. A margin is in points, at 95%. "
        "Cost is the mean for one attempt, and duration the median."
    )
    return [*([brief(note, 1000)] for note in table.notes()), [legend]]


def blocks(table: Variants) -> list[Block]:
    """Lay out the table of variants for a terminal or a pipe."""
    return [*_conclusions(table), [], Table(_TITLES, list(_rows(table))), [], *_footnotes(table)]


def as_markdown(table: Variants) -> str:
    rows = [list(_TITLES), [":--", ":--", "--:", "--:", "--:", ":--"]]
    rows += [[gfm.cell(gfm.inline([cell])) for cell in row] for row in _rows(table)]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    summary = gfm.inline(joined(_conclusions(table), " "))
    return "\n\n".join([summary, grid, *map(gfm.inline, _footnotes(table))]) + "\n"


def as_html(table: Variants) -> str:
    def element(tag: str, line: Line) -> str:
        return f"<{tag}>{escape(inert(unstyled(line)))}</{tag}>"

    header = "".join(element("th", [title]) for title in _TITLES)
    rows = ["".join(element("td", [cell]) for cell in row) for row in _rows(table)]
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Variants</title>',
        "<style>body { font: 15px/1.5 system-ui } th, td { padding-right: 1.5em; text-align: left }</style>",
        *(element("p", line) for line in _conclusions(table)),
        "<table>",
        *(f"<tr>{row}</tr>" for row in (header, *rows)),
        "</table>",
        *(element("p", line) for line in _footnotes(table)),
    ]
    return "\n".join(lines) + "\n"


def as_document(table: Variants) -> str:
    def fields(each: Figures) -> dict[str, Any]:
        return each._asdict() | {"interval": list(each.interval), "margin": each.margin}

    variants = [
        {
            "label": variant.results.label,
            "file": str(variant.file),
            **fields(variant.total),
            "best": variant is table.best,
            "close_to_best": variant in table.contenders,
            "cheapest": variant is table.cheapest,
            "folders": [{"name": name, **fields(each[index])} for name, each in table.folders.items()],
        }
        for index, variant in enumerate(table.variants)
    ]
    summary = unstyled(joined(_conclusions(table), " "))
    return as_json({"headline": summary, "notes": list(table.notes()), "variants": variants})
