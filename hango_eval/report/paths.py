"""The sequence of tools that an agent usually takes, and where two such paths part."""

from collections import Counter
from collections.abc import Iterable
from itertools import groupby, zip_longest

from hango_eval.report.prose import Line, Span, brief, joined
from hango_eval.results.model import Attempt

Path = tuple[str, ...]

_STEPS_BEFORE = 3
_STEPS_SHOWN = 8


def paths_taken(attempts: Iterable[Attempt]) -> Counter[Path]:
    return Counter(tuple(attempt.tools) for attempt in attempts if attempt.tools is not None)


def usual_path(attempts: Iterable[Attempt]) -> Path | None:
    taken = paths_taken(attempts)
    return max(taken, key=taken.__getitem__, default=None)


def first_difference(old: Path, new: Path) -> int | None:
    return next((index for index, pair in enumerate(zip_longest(old, new)) if pair[0] != pair[1]), None)


def _steps(path: Path) -> Path:
    runs = ((brief(tool, 60), len(list(calls))) for tool, calls in groupby(path))
    return tuple(tool if count == 1 else f"{tool} ×{count}" for tool, count in runs)


def _window(steps: Path, marked: int | None) -> Line:
    start = max(0, min((marked or 0) - _STEPS_BEFORE, len(steps) - _STEPS_SHOWN))
    end = start + _STEPS_SHOWN
    parts: list[Line] = [[f"({start:,} earlier)"]] if start else []
    for index, step in enumerate(steps[start:end], start):
        parts.append([Span(step, "mark" if index == marked else "code")])
    if end < len(steps):
        parts.append([f"({len(steps) - end:,} more)"])
    if steps and marked == len(steps):
        parts.append([Span("(stops)", "strong")])
    return joined(parts, " → ") or ["none"]


def show_path(path: Path) -> Line:
    return _window(_steps(path), None)


def show_paths(old: Path, new: Path) -> tuple[Line, Line]:
    """Both paths around their first difference, which is marked."""
    old_steps, new_steps = _steps(old), _steps(new)
    marked = first_difference(old_steps, new_steps)
    return _window(old_steps, marked), _window(new_steps, marked)
