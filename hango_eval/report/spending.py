"""The one line that says which attempts a run replayed, reused and paid for."""

from collections import Counter
from collections.abc import Sequence

from hango_eval._util.text import counted
from hango_eval._util.units import format_cost
from hango_eval.records.results import Attempt, Results, TaskResult


def _cost(attempts: Sequence[Attempt]) -> str:
    """In brackets, or nothing if it is unknown."""
    known = [attempt.cost_micro_cents for attempt in attempts if attempt.cost_micro_cents is not None]
    if not sum(known):
        return ""
    return f" ({'at least ' if len(known) < len(attempts) else ''}{format_cost(sum(known))})"


def _deepening(task: TaskResult) -> list[Attempt]:
    """The attempts of a recording that it did not need in order to measure its own commit."""
    live = [attempt for attempt in task.attempts if attempt.origin == "live"]
    if task.cleared:
        return live
    if not task.planned:
        return []
    return [attempt for attempt in live if attempt.status != "error"][task.planned :]


def what_was_spent(results: Results) -> str | None:
    """None for a plain run, in which every attempt was simply paid for."""
    origins = Counter(attempt.origin for attempt in results.attempts())
    deepening = [attempt for task in results.tasks for attempt in _deepening(task)] if results.history else []
    tried_replay = origins["replayed"] or any(
        task.replay and task.replay.live_because for task in results.tasks
    )
    if not (tried_replay or origins["reused"] or deepening):
        return None

    parts = []
    if tried_replay:
        parts.append(f"replayed {counted(origins['replayed'], 'attempt')}")
    if origins["reused"]:
        parts.append(f"reused {counted(origins['reused'], 'attempt')} of earlier runs")
    live = [attempt for attempt in results.attempts() if attempt.origin == "live"]
    paid = f"paid for {counted(len(live), 'attempt') if live else 'none'}{_cost(live)}"
    if deepening and len(deepening) == len(live):
        paid += ", only to deepen the baseline"
    elif deepening:
        paid += f", of which {len(deepening):,}{_cost(deepening)} only deepened the baseline"
    line = f"{', '.join(parts)} and {paid}" if parts else paid
    if any(task.judged and task.regraded for task in results.tasks):
        line += ", apart from the judge's calls for edited checks"
    return f"{line[0].upper()}{line[1:]}."
