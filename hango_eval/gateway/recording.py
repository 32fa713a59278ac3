"""The recording, `<label>.replay`: gzipped JSON Lines, with a header and then a line for each task.

It holds the model's replies, and digests of the requests. The results file beside it holds a digest of each
line, so a recording is trusted exactly as far as those results are.

Each live attempt is journalled as it ends, so that a resumed run records what the first one paid for.
"""

import gzip
import io
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Annotated

from pydantic import AwareDatetime, Field

from hango_eval._util import jsonio
from hango_eval._util.text import digest
from hango_eval.gateway import matching
from hango_eval.gateway.routes import KEY_VARIABLE
from hango_eval.records.journal import LineFile
from hango_eval.records.replay import FEWEST_RECORDED, MOST_RECORDED, PartKind, Reason
from hango_eval.records.results import Amount, Difference, Record, Results, TaskResult
from hango_eval.records.store import MAX_RECORDING_MEGABYTES

MAX_TASK_MEGABYTES = 16
"""Of one task's line, before compression."""

KeyVariable = Annotated[str, Field(pattern=f"^{KEY_VARIABLE}$")]

_OF_ONE_ATTEMPT: frozenset[Reason] = frozenset({"too_few", "secret", "too_large"})
"""These leave out an attempt. Any other reason leaves out its task."""
_MOST_BYTES_HELD = 4 * MAX_RECORDING_MEGABYTES * jsonio.MEGABYTE
"""Attempts compress less one by one than a task's do together."""


class RecordedCall(Record):
    role: str
    key: str
    parts: list[tuple[PartKind, str, str]]
    status: int = Field(ge=200, lt=500)
    reply: str
    cost_micro_cents: Amount | None


class RecordedAttempt(Record):
    nonce: str
    calls: list[RecordedCall]
    model_ms: list[Amount]
    """How long each step waited for the model."""
    ending: dict[PartKind, str]
    """Digests of the answers, the tool calls and the check results."""


class RecordedTask(Record):
    task: str
    recorded_at: AwareDatetime
    """When its attempts were live. Carrying it forward does not change this."""
    conditions: dict[Reason, str]
    """A digest of each thing that must be the same for a replay to be tried, by the reason if it is not."""
    failed: bool
    """Whether any attempt of the run failed, recorded or not."""
    omits_a_failure: bool = False
    """Whether one that failed is not recorded, so that a replay scores too well."""
    keys: list[KeyVariable]
    """The names of the variables that its calls took a key from."""
    attempts: list[RecordedAttempt] = Field(min_length=FEWEST_RECORDED, max_length=MOST_RECORDED)


@dataclass(frozen=True)
class Entry:
    """One task's line. It is kept compressed, as a gzip member that can be written as it is."""

    head: RecordedTask
    """Without its attempts."""
    digest: str
    packed: bytes
    size: int
    """How many attempts it has."""

    @classmethod
    def of(cls, line: bytes) -> "Entry":
        task = RecordedTask.model_validate_json(line)
        size, task.attempts = len(task.attempts), []
        return cls(task, digest(line, 32), gzip.compress(line, 4, mtime=0), size)

    def attempts(self) -> list[RecordedAttempt]:
        return RecordedTask.model_validate_json(gzip.decompress(self.packed)).attempts


def _header() -> bytes:
    """Another release may match, mask or grade differently."""
    release = next((each.version for each in metadata.distributions(name="hango-eval")), "unknown")
    return b'{"recording":1,"release":"%s"}\n' % release.encode()


@dataclass(frozen=True)
class Recording:
    entries: Mapping[str, Entry] = field(default_factory=dict)
    fault: Reason | None = None
    """Why there are none."""


def read(data: bytes | None, results: Results) -> Recording:
    """The entries that `results` vouches for. Never raises: one fault discredits the whole file."""
    vouched = {task.replay.recording: task.id for task in results.known_tasks if task.replay}
    if data is None or not vouched:
        return Recording(fault="no_recording")
    entries: dict[str, Entry] = {}
    try:
        with gzip.open(io.BytesIO(data)) as file:
            if (header := file.readline(200)) != _header():
                return Recording(fault="other_release" if header.startswith(b'{"recording":') else "damaged")
            while line := file.readline(MAX_TASK_MEGABYTES * jsonio.MEGABYTE):
                if (task_id := vouched.pop(digest(line, 32), None)) is None:
                    return Recording(fault="damaged")
                entries[task_id] = Entry.of(line)
    except (OSError, EOFError, ValueError, zlib.error):
        return Recording(fault="damaged")
    return Recording(entries)


def joined(files: Iterable[bytes | None], results: Results) -> dict[str, Entry]:
    """The entries of the shards that `results` was merged from."""
    return {task_id: entry for data in files for task_id, entry in read(data, results).entries.items()}


def pack(entries: Mapping[str, Entry], results: Results) -> list[bytes]:
    """The pieces of a file with the entries that fit. `results` is made to vouch for exactly those."""
    header = gzip.compress(_header(), mtime=0)
    fitting, room = {}, MAX_RECORDING_MEGABYTES * jsonio.MEGABYTE - len(header)
    # The smallest first, so that as few tasks as can be go live.
    for task_id, entry in sorted(entries.items(), key=lambda item: len(item[1].packed)):
        if (room := room - len(entry.packed)) >= 0:
            fitting[task_id] = entry
    for task in results.known_tasks:
        if task.replay and task.id in fitting:
            task.replay.recording = fitting[task.id].digest
        elif task.replay and (task.id in entries or task.replay.recording):
            task.replay.recording = None
            task.replay.not_recorded = "too_large" if task.id in entries else "no_recording"
    return [header, *(fitting[task_id].packed for task_id in sorted(fitting))]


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
