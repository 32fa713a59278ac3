"""The recording, `<label>.replay`: gzipped JSON Lines, with a header and then a line for each task.

It holds the model's replies, and digests of the requests. The results file beside it holds a digest of each
line, so a recording is trusted exactly as far as those results are.
"""

import gzip
import io
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from typing import Annotated

from pydantic import AwareDatetime, Field

from hango_eval._util import jsonio
from hango_eval._util.text import digest
from hango_eval.records.replay import FEWEST_RECORDED, MOST_RECORDED, PartKind, Reason
from hango_eval.records.results import Amount, Record, Results
from hango_eval.records.store import MAX_RECORDING_MEGABYTES

MAX_TASK_MEGABYTES = 16
"""Of one task's line, before compression."""

KeyVariable = Annotated[str, Field(pattern=r"^\w*(?i:key|token|secret)\w*$")]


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
    vouched = {task.replay.recording: task.id for task in results.tasks if task.replay}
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
    for task in results.tasks:
        if task.replay and task.id in fitting:
            task.replay.recording = fitting[task.id].digest
        elif task.replay and (task.id in entries or task.replay.recording):
            task.replay.recording = None
            task.replay.not_recorded = "too_large" if task.id in entries else "no_recording"
    return [header, *(fitting[task_id].packed for task_id in sorted(fitting))]
