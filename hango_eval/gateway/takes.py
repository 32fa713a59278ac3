"""From a run's live attempts to the lines of its recording.

Each attempt is journalled as it ends, so that a resumed run records what the first one paid for.
"""

import gzip
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from hango_eval._util import jsonio
from hango_eval.gateway import matching
from hango_eval.gateway.recording import MAX_TASK_MEGABYTES, Entry, RecordedAttempt, RecordedTask
from hango_eval.records.journal import LineFile
from hango_eval.records.replay import FEWEST_RECORDED, MOST_RECORDED, Reason
from hango_eval.records.results import Difference, Record, TaskResult
from hango_eval.records.store import MAX_RECORDING_MEGABYTES

_OF_ONE_ATTEMPT: frozenset[Reason] = frozenset({"too_few", "secret", "too_large"})
"""These leave out an attempt. Any other reason leaves out its task."""
_MOST_BYTES_HELD = 4 * MAX_RECORDING_MEGABYTES * jsonio.MEGABYTE
"""Attempts compress less one by one than a task's do together."""


class Take(Record):
    """What came of recording one attempt."""

    id: str
    task: str
    conditions: dict[Reason, str]
    keys: list[str]
    recorded: RecordedAttempt | Reason


class Takes:
    def __init__(self, journal: Path, resumed: Collection[str | None]) -> None:
        self._packed: dict[str, bytes] = {}
        self._recorded, self._bytes_held = Counter[str](), 0

        def is_resumed(line: bytes) -> bool:
            with suppress(ValueError):
                if (take := Take.model_validate_json(line)).id in resumed:
                    self._packed[take.id] = gzip.compress(line, 1)
                    return True
            return False

        self._journal = LineFile(journal, is_resumed if resumed else None)

    def add(self, take: Take) -> None:
        if isinstance(take.recorded, RecordedAttempt):
            self._recorded[take.task] += 1
            if self._recorded[take.task] > MOST_RECORDED:
                return
            if self._bytes_held > _MOST_BYTES_HELD:
                take.recorded = "too_large"
        self._journal.append(line := take.model_dump_json().encode())
        self._packed[take.id] = gzip.compress(line, 1)
        self._bytes_held += len(self._packed[take.id])

    def close(self) -> None:
        self._journal.close()

    def entry(self, result: TaskResult, conditions: dict[Reason, str], old: Entry | None) -> Entry | Reason:
        """The task's live attempts if enough were recorded, else `old` if that cleared it, else why not."""
        live = [attempt for attempt in result.attempts if not attempt.replayed]
        failed = {attempt.id for attempt in live if attempt.status == "failed"}
        packed = (self._packed[attempt.id] for attempt in live if attempt.id in self._packed)
        takes = [Take.model_validate_json(gzip.decompress(each)) for each in packed]
        takes = [take for take in takes if take.conditions == conditions]
        reasons: list[Reason] = [take.recorded for take in takes if isinstance(take.recorded, str)]
        if lasting := [reason for reason in reasons if reason not in _OF_ONE_ATTEMPT]:
            return lasting[0]
        attempts = [take.recorded for take in takes if not isinstance(take.recorded, str)]
        ids = [take.id for take in takes if not isinstance(take.recorded, str)]
        for count in range(min(len(attempts), MOST_RECORDED), FEWEST_RECORDED - 1, -1):
            task = RecordedTask(
                task=result.id,
                recorded_at=min(datetime.fromisoformat(a.started_at) for a in live if a.started_at),
                conditions=conditions,
                failed=bool(failed),
                omits_a_failure=not failed.issubset(ids[:count]),
                keys=sorted({name for take in takes for name in take.keys}),
                attempts=attempts[:count],
            )
            if len(line := task.model_dump_json().encode() + b"\n") <= MAX_TASK_MEGABYTES * jsonio.MEGABYTE:
                return Entry.of(line)
            reasons.append("too_large")
        if old and result.cleared and not (result.critical and failed):
            return old
        return reasons[-1] if reasons else "too_few"

    def differences_in_set_up(self, result: TaskResult, old: Entry) -> list[Difference]:
        """For a task that went live unreplayed. If there are none, a drop is likelier the provider's."""
        for packed in filter(None, (self._packed.get(attempt.id or "") for attempt in result.attempts)):
            if not isinstance(new := Take.model_validate_json(gzip.decompress(packed)).recorded, str):
                before, after = (
                    [part for part in attempt.calls[0].parts if not matching.is_conversation(part)]
                    for attempt in (old.attempts()[0], new)
                )
                return matching.differences(before, after)
        return []
