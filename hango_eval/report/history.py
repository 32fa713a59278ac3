"""The trend of the baseline branch: a line for the comment, a plot for the page, and `hango-eval history`."""

from collections.abc import Iterator, Sequence
from math import ceil, floor
from typing import NamedTuple

from hango_eval._util.redaction import brief, short_commit
from hango_eval._util.text import counted
from hango_eval._util.units import format_cost
from hango_eval.gate.comparison import median
from hango_eval.gate.findings import Drifted
from hango_eval.gate.history import history_of
from hango_eval.gate.pairing import pooled
from hango_eval.records.results import History, Results, RunPoint
from hango_eval.report import wording
from hango_eval.report.figures import format_interval, format_rate
from hango_eval.report.prose import Span, naturally
from hango_eval.report.screen import Block, Table

_BARS = "▁▂▃▄▅▆▇█"
_RUNS_IN_A_LINE = 20
_COMMITS_ON_AN_AXIS = 10
_TASKS_LISTED = 10
_LEAST_SPAN = 30
"""Points that a scale covers at least, so that noise does not look like a cliff."""


def _scale(runs: Sequence[RunPoint]) -> tuple[int, int]:
    """The lowest and highest rate of a plot, in percent and at multiples of ten."""
    rates = [round(100 * run.pass_rate, 6) for run in runs]
    high = max(10 * ceil(max(rates) / 10), _LEAST_SPAN)
    return min(10 * floor(min(rates) / 10), high - _LEAST_SPAN), high


def _heights(runs: Sequence[RunPoint]) -> list[float]:
    low, high = _scale(runs)
    return [(100 * run.pass_rate - low) / (high - low) for run in runs]


def _day(run: RunPoint) -> str:
    return brief(run.created_at or "", 40)[:10]


class Dot(NamedTuple):
    """One run in the plot. Its place is in fractions of the plot's size, from the top left."""

    x: float
    y: float
    hint: str
    drifted: bool
    label: str
    minor: bool
    """A narrow page has no room for its label."""


class Plot(NamedTuple):
    """What the page draws."""

    grid_lines: list[tuple[float, str]]
    """Each one's height from the top, and its label."""
    dots: list[Dot]


class HistoryView:
    """A branch's recorded runs, as a sparkline for text formats and as a plot for the page."""

    def __init__(self, history: History, branch: str | None) -> None:
        self.runs = history.runs
        self._drift = history.drift
        self._recent = self.runs[-_RUNS_IN_A_LINE:]
        self.branch = branch or "the baseline"
        self.title = (
            f"{self.branch}'s last {counted(len(self._recent), 'run') if len(self.runs) > 1 else 'run'}"
        )

    @property
    def sparkline(self) -> str:
        return "".join(_BARS[round(height * (len(_BARS) - 1))] for height in _heights(self._recent))

    def is_drifted(self, run: RunPoint) -> bool:
        return bool(self._drift and run.number >= self._drift.since)

    @property
    def plot(self) -> Plot:
        last = len(self.runs) - 1
        runs_per_label = ceil(len(self.runs) / _COMMITS_ON_AN_AXIS)
        dots = []
        for index, (run, height) in enumerate(zip(self.runs, _heights(self.runs), strict=True)):
            commit = short_commit(run.commit)[:7] or f"run {run.number}"
            age = last - index  # Labels are counted back from the newest run, so that it always has one.
            dot = Dot(
                x=index / last,
                y=1 - height,
                hint=" · ".join(filter(None, [commit, _day(run), format_rate(run.pass_rate)])),
                drifted=self.is_drifted(run),
                label="" if age % runs_per_label else commit,
                minor=age % (3 * runs_per_label) > 0,
            )
            dots.append(dot)
        low, high = _scale(self.runs)
        return Plot([(share, f"{high - share * (high - low):g}%") for share in (0, 0.5, 1)], dots)


def _flakiest(results: Results) -> Iterator[Block]:
    flaky = [(task.id, pooled(task)) for task in results.known_tasks if pooled(task).flaky]
    flaky.sort(key=lambda entry: (abs(entry[1].rate - 0.5), naturally(entry[0])))
    if not flaky:
        yield ["No task is flaky: none both passes and fails."]
        return
    yield [
        Span("Flakiest tasks", "strong"),
        f" ({len(flaky):,} of {len(results.known_tasks):,} both pass and fail)",
    ]
    rows = [
        [brief(task_id, 120), str(counts), format_rate(counts.rate), format_interval(counts.interval)]
        for task_id, counts in flaky[:_TASKS_LISTED]
    ]
    yield Table(["Task", "Passed", "Pass rate", "95% interval"], rows)


def _most_expensive(results: Results) -> Iterator[Block]:
    medians = (
        (task.id, median(each.cost_micro_cents for each in task.scored)) for task in results.known_tasks
    )
    costs = sorted(((task_id, cost) for task_id, cost in medians if cost), key=lambda entry: -entry[1])
    if not costs:
        yield ["No task has a known cost."]
        return
    total = sum(cost for _, cost in costs)
    yield [Span("Most expensive tasks", "strong"), f" (one attempt at every task costs {format_cost(total)})"]
    rows = [[brief(task_id, 120), format_cost(cost), f"{cost / total:.0%}"] for task_id, cost in costs]
    yield Table(["Task", "An attempt", "Share"], rows[:_TASKS_LISTED])


def history_blocks(results: Results) -> list[Block]:
    """What `hango-eval history` prints."""
    history = history_of(results)
    view = HistoryView(history, brief(results.label, 60))
    rows: list[list[str | Span]] = [
        [
            str(run.number),
            _day(run),
            short_commit(run.commit),
            f"{run.attempts:,}",
            Span(format_rate(run.pass_rate), "bad") if view.is_drifted(run) else format_rate(run.pass_rate),
            "█" * round(20 * run.pass_rate),
        ]
        for run in history.runs
    ]
    if history.drift:
        state = Span(wording.sentence(Drifted(history.drift)), "bad")
    elif results.history:
        accepted = ", apart from any that was accepted" if results.acceptances else ""
        state = Span(f"No significant decline{accepted}.", "quiet")
    else:
        state = Span("This file holds one run. `hango-eval run --record` carries a history forward.", "quiet")
    runs = Table(["Run", "Date", "Commit", "Attempts", "Pass rate", ""], rows)
    opening: Block = [Span(view.title, "strong"), f" {view.sparkline}"]
    return [opening, [state], [], runs, [], *_flakiest(results), [], *_most_expensive(results)]
