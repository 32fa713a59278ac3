"""Recording a run: which of each task's live attempts are kept, and checking that they can be replayed.

Each attempt is journalled as it ends, so that a resumed run records what the first one paid for.
"""

import asyncio
import functools
import os
import pickle
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from hango_eval._util import jsonio
from hango_eval._util.log import log
from hango_eval._util.text import counted
from hango_eval.checks.base import GradingContext
from hango_eval.gateway.gateway import Gateway
from hango_eval.records.base import Record
from hango_eval.records.journal import LineFile
from hango_eval.records.logs import RequestLog
from hango_eval.records.replay import FEWEST_RECORDED, USUALLY_RECORDED, Difference, Reason
from hango_eval.records.results import Attempt, TaskResult
from hango_eval.records.store import MAX_RECORDING_MEGABYTES
from hango_eval.replay import credentials
from hango_eval.replay.capture import Capture
from hango_eval.replay.matching import LearningMatcher, Matcher, RecordingMatcher
from hango_eval.replay.recorder import Recorder
from hango_eval.replay.recording import MAX_TASK_MEGABYTES, Entry, RecordedAttempt, RecordedTask
from hango_eval.runner.replayer import PlannedReplay, Replayer, Store
from hango_eval.suite.task import Task
from hango_eval.targets import AttemptContext

Conditions = dict[Reason, str]

_OF_ONE_ATTEMPT: frozenset[Reason] = frozenset({"too_few", "secret", "too_large"})
"""These leave out an attempt. Any other reason leaves out its task."""
_MOST_BYTES_HELD = 8 * MAX_RECORDING_MEGABYTES * jsonio.MEGABYTE
"""Attempts compress less one by one than a task's do together, and their prompts are held too."""


class _JournalLine(Record):
    """One line of the recording's journal: a live attempt's calls, or why they cannot be replayed."""

    id: str
    task: str
    conditions: Conditions
    recorded: RecordedAttempt | Reason


@dataclass(eq=False)
class _Kept:
    """One attempt that may go into the recording. It waits for the end of the run, so it is compressed."""

    summary: RecordedAttempt
    packed: bytes
    packed_capture: bytes | None = None
    """None for an attempt of an earlier run, whose prompts are gone."""
    needs_check: bool = True

    @classmethod
    def of(cls, recorded: RecordedAttempt) -> "_Kept":
        return cls(recorded.summary(), zlib.compress(recorded.model_dump_json().encode(), 1))

    @property
    def recorded(self) -> RecordedAttempt:
        return RecordedAttempt.model_validate_json(zlib.decompress(self.packed))

    @property
    def behaviour(self) -> tuple[bool, str]:
        """Attempts that failed or not, and called the same tools, exercise much the same code."""
        return self.summary.status != "passed", self.summary.tools

    def new_matcher(self) -> Matcher:
        if self.packed_capture:
            return LearningMatcher(pickle.loads(zlib.decompress(self.packed_capture)))
        return RecordingMatcher(self.recorded)


def _by_behaviour(attempts: Sequence[_Kept]) -> list[list[_Kept]]:
    """Those that passed come first."""
    groups = defaultdict(list)
    for kept in attempts:
        groups[kept.behaviour].append(kept)
    return sorted(groups.values(), key=lambda group: group[0].behaviour[0])


class RunRecording:
    """One for a run with `--replay`. It records each live attempt, and makes each task's entry at the end."""

    def __init__(
        self,
        gateway: Gateway,
        replayer: Replayer,
        requests: RequestLog,
        conditions: Mapping[str, Conditions],
        journal: Path,
        resumed: Collection[str | None],
    ) -> None:
        """`conditions` are by task. `resumed` has the ids of the journal's attempts that the run keeps."""
        self._gateway = gateway
        self._settings = gateway.settings
        self._replayer = replayer
        self._requests = requests
        self._conditions = conditions
        self._salt = os.urandom(8).hex()
        self._kept = defaultdict[str, list[_Kept]](list)
        self._obstacles = defaultdict[str, list[Reason]](list)
        self._unrepeatable: dict[str, list[Difference]] = {}
        self._left_out = Counter[tuple[str, str, str]]()
        self._bytes_held = 0
        self._last_second_shown = 0.0

        def is_resumed(line: bytes) -> bool:
            with suppress(ValueError):
                journalled = _JournalLine.model_validate_json(line)
                if journalled.id in resumed and journalled.conditions == conditions.get(journalled.task):
                    self._keep(journalled.task, journalled.recorded)
                    return True
            return False

        self._journal = LineFile(journal, is_resumed if resumed else None)

    def close(self) -> None:
        self._journal.close()

    def inherit(self, task_id: str, entry: Entry, result: TaskResult) -> None:
        """Count another run's recorded attempts among this run's, as far as its results now hold them."""
        missing = {attempt.id for attempt in result.attempts} - {
            kept.summary.id for kept in self._kept[task_id]
        }
        for recorded in (each for each in entry.attempts() if each.id in missing):
            kept = _Kept.of(recorded)
            kept.needs_check = False
            self._kept[task_id].append(kept)

    def record(self, attempt: AttemptContext, store: Store) -> Store:
        """Put a recorder on a live attempt. Returns what to call with its outcome, in place of `store`."""
        recorder = Recorder(self._replayer.reader(attempt, self._salt), self._salt)
        attempt.handlers.append(recorder)

        def finish(graded: Attempt, context: GradingContext) -> None:
            if opened := self._gateway.router.attempts.get(attempt.id):
                hidden = None if self._settings.replay_watch else recorder.hidden_state()
                self._add(attempt, hidden or recorder.finish(opened.observer, graded, context))
            store(graded, context)

        return finish

    def _add(self, attempt: AttemptContext, capture: Capture | Reason) -> None:
        task_id = attempt.task.id
        recorded: RecordedAttempt | Reason
        if isinstance(capture, str):
            recorded = capture
        elif self._has_enough_like(task_id, capture.attempt):
            self._left_out[task_id, capture.attempt.status, capture.attempt.tools] += 1
            return
        elif self._bytes_held > _MOST_BYTES_HELD:
            recorded = "too_large"
        else:
            recorded, texts = capture.recorded({})
            self._requests.record(texts)
        line = _JournalLine(
            id=attempt.id, task=task_id, conditions=self._conditions[task_id], recorded=recorded
        )
        self._journal.append(line.model_dump_json().encode())
        kept = self._keep(task_id, recorded)
        if kept and isinstance(capture, Capture):
            kept.packed_capture = zlib.compress(pickle.dumps(capture), 1)
            self._bytes_held += len(kept.packed) + len(kept.packed_capture)
            if capture.shows_seconds:
                self._last_second_shown = time.monotonic()

    def _keep(self, task_id: str, recorded: RecordedAttempt | Reason) -> _Kept | None:
        if isinstance(recorded, str):
            self._obstacles[task_id].append(recorded)
            return None
        self._kept[task_id].append(kept := _Kept.of(recorded))
        return kept

    def _keeps_every(self, attempt: RecordedAttempt) -> bool:
        """A later run of a change may carry its attempts forward only if each failure is seen again."""
        return attempt.status == "failed" and not self._settings.record

    def _has_enough_like(self, task_id: str, attempt: RecordedAttempt) -> bool:
        alike = Counter((kept.summary.status, kept.summary.tools) for kept in self._kept[task_id])
        return alike[attempt.status, attempt.tools] >= USUALLY_RECORDED and not self._keeps_every(attempt)

    def _chosen(self, task_id: str) -> list[_Kept]:
        """Attempts that stand for the task: one of each behaviour, and then more in proportion."""
        if not set(self._obstacles[task_id]) <= _OF_ONE_ATTEMPT:
            return []
        groups = _by_behaviour(self._kept[task_id])
        # A behaviour's next attempt is due when those before it fall short of the behaviour's share.
        due: dict[_Kept, float] = {}
        for group in groups:
            summary = group[0].summary
            made = len(group) + self._left_out[task_id, summary.status, summary.tools]
            due |= {kept: (number + 0.5) / made if number else 0 for number, kept in enumerate(group)}
        in_turn = sorted(due, key=due.__getitem__)
        enough = max(USUALLY_RECORDED, len(groups))
        return in_turn[:enough] + [kept for kept in in_turn[enough:] if self._keeps_every(kept.summary)]

    async def check(self, tasks: Sequence[Task], restart_workers: Callable[[], Awaitable[None]]) -> None:
        """Replay what was recorded, on the same code, to learn what varies by itself."""
        groups = [
            (task, group)
            for task in tasks
            for group in _by_behaviour([kept for kept in self._chosen(task.id) if kept.needs_check])
        ]
        if not groups:
            return
        log.info(
            "Checking the recording of %s by replaying it. "
            "That pays no model, but runs the agent's tools again.",
            counted(len({task.id for task, _ in groups}), "task"),
        )
        await restart_workers()
        # A time in whole seconds is seen to vary only in a later second.
        await asyncio.sleep(self._last_second_shown + 1 - time.monotonic())
        exact = await self._check([(task, group[0]) for task, group in groups])
        rest = [(task, kept) for task, group in groups if group[0] not in exact for kept in group[1:]]
        await self._check([(task, kept) for task, kept in rest if task.id not in self._unrepeatable])

    async def _check(self, attempts: Sequence[tuple[Task, _Kept]]) -> set[_Kept]:
        """Returns those in which nothing varied."""
        exact = set()

        def learn(kept: _Kept, matcher: Matcher) -> None:
            if isinstance(matcher, LearningMatcher) and matcher.learnt:
                recorded, texts = matcher.capture.recorded(matcher.learnt)
                self._requests.record(texts)
                kept.packed = _Kept.of(recorded).packed
            else:
                exact.add(kept)

        replays = [
            PlannedReplay(task, kept.new_matcher, on_repeat=functools.partial(learn, kept))
            for task, kept in attempts
        ]
        await self._replayer.play(replays)
        for (task, kept), replay in zip(attempts, replays, strict=True):
            if replay.graded:
                continue
            if not kept.packed_capture:  # Without its prompts, what varies in it cannot be learnt.
                self._kept[task.id].remove(kept)
            elif replay.differences:
                self._obstacles[task.id].append("varies")
                self._unrepeatable.setdefault(task.id, replay.differences)
            else:
                self._obstacles[task.id].append("untied")
        return exact

    def unrepeatable(self, task_id: str) -> list[Difference]:
        """What differed when the task was replayed on the same code."""
        return self._unrepeatable.get(task_id, [])

    def entry(self, task: Task, result: TaskResult) -> Entry | Reason:
        """The task's line of the recording, or why it has none."""
        obstacles = self._obstacles[task.id]
        lasting = [reason for reason in obstacles if reason not in _OF_ONE_ATTEMPT]
        if lasting:
            return lasting[0]
        made = {attempt.id: attempt for attempt in result.attempts if attempt.origin != "replayed"}
        chosen = [kept.recorded for kept in self._chosen(task.id) if kept.summary.id in made]
        fewest = FEWEST_RECORDED if self._settings.record else 1
        # Failures alone would not show that a change has broken the way in which the task passes.
        lacks_a_pass = any(each.status == "passed" for each in made.values()) and not any(
            each.status == "passed" for each in chosen
        )
        if len(chosen) < fewest or lacks_a_pass:
            return obstacles[-1] if obstacles else "too_few"
        fewest = max(fewest, len({(each.status, each.tools) for each in chosen}))
        for count in range(len(chosen), fewest - 1, -1):
            line = self._line(task, list(made.values()), chosen[:count])
            if len(line) <= MAX_TASK_MEGABYTES * jsonio.MEGABYTE:
                return Entry.of(line)
        return "too_large"

    def _line(self, task: Task, made: Sequence[Attempt], attempts: list[RecordedAttempt]) -> bytes:
        failed = {attempt.id for attempt in made if attempt.status == "failed"}
        scored = sum(attempt.status != "error" for attempt in made)
        starts = [datetime.fromisoformat(attempt.started_at) for attempt in made if attempt.started_at]
        sources = (call.credentials for attempt in attempts for call in attempt.calls)
        recorded = RecordedTask(
            task=task.id,
            recorded_at=min(starts),
            conditions=self._conditions[task.id],
            inputs=task.inputs_logic_fingerprint or task.inputs_fingerprint,
            failed=bool(failed),
            is_skewed=bool(failed) and len(attempts) < scored and len(failed) < scored,
            keys=sorted(set(credentials.key_variables(sources))),
            attempts=attempts,
        )
        return recorded.model_dump_json().encode() + b"\n"

    def differences_in_set_up(self, task_id: str, old: Entry) -> list[Difference]:
        """For a task that went live unreplayed. If there are none, a drop is likelier the provider's."""
        for kept in self._kept[task_id]:
            live = kept.new_matcher()
            if isinstance(live, LearningMatcher):
                matcher = RecordingMatcher(old.attempts()[0])
                found = matcher.differences_in_set_up(live.capture)
                self._requests.record(matcher.texts)
                return found
        return []
