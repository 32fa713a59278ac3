"""The counts that a gate keeps in its comment, so that a re-run finds them when the artifact is gone.

For each of the last few commits they hold the verdict, and the passes and failures of the blamed tasks.
"""

import base64
import zlib
from typing import Annotated

from pydantic import Field, TypeAdapter

from hango_eval.gate.findings import Outcome
from hango_eval.gate.pairing import in_starting_order
from hango_eval.gate.reuse import EarlierRun, blamed_tasks
from hango_eval.gate.verdict import Verdict
from hango_eval.records.base import Record
from hango_eval.records.results import FORMAT_VERSION, Attempt, Results, TaskResult

MAX_CHARACTERS = 16_000
_MAX_UNPACKED_BYTES = 1_000_000
_MOST_COMMITS = 3

_ATTEMPTS = {
    "P": Attempt(status="passed", reused=True),
    "F": Attempt(status="failed", reused=True, reason="it failed in an earlier run of this commit"),
}


class _Counts(Record):
    """A run's bare outcomes, which are kept in the pull request's comment for a later run to reuse."""

    checkout: str | None
    created_at: str | None
    timeout: float | None
    outcome: Outcome
    tasks: dict[str, Annotated[str, Field(pattern="^[PF]*$")]]
    """A letter for each attempt, in the order in which they began."""


_ALL_COUNTS = TypeAdapter(list[_Counts])


def _unpack(text: str) -> list[_Counts]:
    """Nothing if the text is damaged, as when someone has edited the comment."""
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), _MAX_UNPACKED_BYTES)
        return _ALL_COUNTS.validate_json(data)
    except (ValueError, zlib.error):
        return []


def _pack(kept: list[_Counts]) -> str:
    """What does not fit is left out: first the older commits, and then the last tasks."""
    while True:
        data = _ALL_COUNTS.dump_json(kept)
        text = base64.b64encode(zlib.compress(data, 9)).decode()
        if len(text) <= MAX_CHARACTERS and len(data) <= _MAX_UNPACKED_BYTES:
            return text
        if len(kept) > 1:
            kept.pop()
        else:
            tasks = list(kept[0].tasks.items())
            kept[0].tasks = dict(tasks[: len(tasks) * 3 // 4])


def with_verdict(text: str, verdict: Verdict) -> str:
    """The counts in `text`, with those of this run."""
    run = verdict.comparison.candidate
    older = _unpack(text)
    tasks = {}
    blamed = blamed_tasks(verdict.comparison.base, run, verdict.rules)
    for task in run.tasks:
        if task.id in blamed:
            attempts = [attempt for attempt in in_starting_order(task) if not attempt.replayed]
            tasks[task.id] = "".join("P" if attempt.status == "passed" else "F" for attempt in attempts)
    for counts in older if verdict.exit_code else ():
        # A run that was stopped early, or that reused nothing, must not wipe out what is known.
        if (counts.checkout, counts.timeout) == (run.checkout, run.timeout):
            tasks |= {key: old for key, old in counts.tasks.items() if len(old) > len(tasks.get(key, ""))}
    new = _Counts(
        checkout=run.checkout,
        created_at=run.created_at,
        timeout=run.timeout,
        outcome=verdict.outcome,
        tasks=tasks,
    )
    return _pack([new, *(each for each in older if each.checkout != run.checkout)][:_MOST_COMMITS])


def runs_in(text: str) -> list[EarlierRun]:
    """Newest first. Their attempts are bare passes and failures."""
    runs = []
    for counts in _unpack(text):
        tasks = [
            TaskResult(id=task_id, attempts=[_ATTEMPTS[letter] for letter in letters])
            for task_id, letters in counts.tasks.items()
        ]
        results = Results(
            format_version=FORMAT_VERSION,
            label="counts",
            tasks=tasks,
            created_at=counts.created_at,
            timeout=counts.timeout,
            checkout=counts.checkout,
        )
        runs.append(EarlierRun(results, counted_outcome=counts.outcome))
    return runs
