"""The recording, `<label>.replay`: gzipped JSON Lines, with a header and then a line for each task.

It holds the model's replies, and digests of the requests. The results file beside it holds a digest of each
line, so a recording is trusted exactly as far as those results are.
"""

import base64
import functools
import gzip
import io
import itertools
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from typing import Annotated, Self

from pydantic import AwareDatetime, Field

from hango_eval._util import jsonio
from hango_eval._util.text import digest
from hango_eval.gateway.routes import KEY_VARIABLE
from hango_eval.records.base import Amount, Record, optional
from hango_eval.records.replay import PartKind, Reason
from hango_eval.records.results import Results, Status
from hango_eval.records.store import MAX_RECORDING_MEGABYTES
from hango_eval.replay.credentials import Sources
from hango_eval.replay.variation import Variable

MAX_TASK_MEGABYTES = 16
"""Of one task's line, before compression."""

KeyVariable = Annotated[str, Field(pattern=f"^{KEY_VARIABLE}$")]
Ranges = list[tuple[Amount, Amount]]
"""Indexes into an attempt's parts, as runs from a start up to an end. A request mostly repeats the last
one's parts and adds a few, so a long conversation needs only a few runs."""


def as_ranges(indexes: Iterable[int]) -> Ranges:
    ranges: Ranges = []
    start = 0
    end = 0
    for index in indexes:
        if index != end:
            ranges.append((start, end))
            start = index
        end = index + 1
    return [(first, last) for first, last in [*ranges, (start, end)] if first != last]


def indexes_in(ranges: Ranges) -> list[int]:
    return list(itertools.chain.from_iterable(itertools.starmap(range, ranges)))


class RecordedPart(Record):
    """What is stored of one part of a request, or of an attempt's ending."""

    kind: PartKind
    name: str = optional("")
    digest: str
    """Of its text without the variables. A message's also depends on the set-up of its request."""
    variables: dict[Amount, Amount] = optional({})
    """By the index of a token, the index of the attempt's variable that stands there."""


class RecordedCall(Record):
    """One model call: where its request's parts are, and its reply."""

    role: str
    parts: Ranges
    has_labels: bool = optional(False)
    """It went to a router, so its parts end with the parameters that no model reads."""
    credentials: Sources
    status: int = Field(ge=200, lt=500)
    reply: str
    is_binary: bool = optional(False)
    """If so, `reply` is in base64."""
    is_final: bool = optional(False)
    """The model answered without calling a tool."""
    duration_ms: Amount
    silence_ms: Amount
    """The longest that the agent waited for the next piece of the reply."""
    cost_micro_cents: Amount | None

    @property
    def body(self) -> bytes:
        return base64.b64decode(self.reply) if self.is_binary else self.reply.encode()


class RecordedAttempt(Record):
    """All that the player needs in order to replay one attempt."""

    id: str
    """Of the live attempt in the results."""
    status: Status
    tools: str
    """A digest of the names of the tools that it called, in order."""
    set_up: str
    """A digest of its target, its models and the names of the tools that they were offered."""
    duration_ms: Amount
    slowest_call_ms: Amount
    model_ms: list[Amount]
    """How long each step waited for the model."""
    salt: str
    """For the digests of credentials."""
    own_values: dict[str, str] = optional({})
    """The nonce, the folder and the like, where a reply repeats them."""
    variables: list[Variable] = optional([])
    parts: list[RecordedPart] = optional([])
    calls: list[RecordedCall] = optional([])
    ending: Ranges = optional([])
    """The parts that hold the final state, the answers, the tool calls and the check results."""

    def summary(self) -> Self:
        """Enough to choose among attempts, in little memory."""
        return self.model_copy(update={"variables": [], "parts": [], "calls": [], "ending": []})


class RecordedTask(Record):
    """One line of a recording."""

    task: str
    recorded_at: AwareDatetime
    """When its attempts were live. Carrying it forward does not change this."""
    conditions: dict[Reason, str]
    """A digest of each thing that must be the same for a replay to be tried, by the reason if it is not."""
    inputs: str
    """The fingerprint of the task without its checks."""
    failed: bool
    """Whether any attempt of the run failed, recorded or not."""
    is_skewed: bool = False
    """Whether only some of a mix of passes and failures are recorded, so that a replay misstates the rate."""
    keys: list[KeyVariable]
    """The names of the variables that its calls took a key from."""
    attempts: list[RecordedAttempt] = Field(min_length=1)


@dataclass(frozen=True)
class Entry:
    """One task's line. It is kept compressed, as a gzip member that can be written as it is."""

    head: RecordedTask
    """With only the summary of each attempt."""
    digest: str
    packed: bytes

    @classmethod
    def of(cls, line: bytes) -> "Entry":
        task = RecordedTask.model_validate_json(line)
        task.attempts = [attempt.summary() for attempt in task.attempts]
        return cls(task, digest(line, 32), gzip.compress(line, 4, mtime=0))

    @property
    def size(self) -> int:
        return len(self.head.attempts)

    def attempts(self) -> Sequence[RecordedAttempt]:
        return _unpacked(self.packed)


@functools.lru_cache(maxsize=4)
def _unpacked(packed: bytes) -> list[RecordedAttempt]:
    return RecordedTask.model_validate_json(gzip.decompress(packed)).attempts


def _header() -> bytes:
    """Another release may match, mask or grade differently."""
    release = next((each.version for each in metadata.distributions(name="hango-eval")), "unknown")
    return b'{"recording":2,"release":"%s"}\n' % release.encode()


@dataclass(frozen=True)
class Recording:
    """The entries of a recording that can be trusted, by task."""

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
    fitting = {}
    room = MAX_RECORDING_MEGABYTES * jsonio.MEGABYTE - len(header)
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
