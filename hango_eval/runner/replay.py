"""`--replay`: clear the tasks that repeat the baseline's recording exactly, and record those that go live.

Replay can only clear a task. Any difference sends it to live attempts, which start from nothing and alone
can fail it.
"""

import glob
import gzip
import hashlib
import os
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from hango_eval._util import children, jsonio
from hango_eval._util.log import log
from hango_eval._util.text import counted, digest
from hango_eval.checks.base import CheckContext
from hango_eval.errors import UsageError
from hango_eval.gate.comparison import Baseline
from hango_eval.gateway import matching, recording
from hango_eval.gateway.matching import Masks, Sent
from hango_eval.gateway.observer import Gateway
from hango_eval.gateway.recording import Entry, RecordedAttempt, RecordedTask, Recording
from hango_eval.gateway.routes import PLACEHOLDER_KEY
from hango_eval.gateway.tape import Player, Recorder, hidden_state
from hango_eval.records.journal import LineFile, takes_path
from hango_eval.records.logs import RequestLog
from hango_eval.records.privacy import make_public
from hango_eval.records.replay import FEWEST_RECORDED, MOST_RECORDED, Reason
from hango_eval.records.results import Attempt, Difference, Record, Results, TaskReplay, TaskResult
from hango_eval.records.store import results_path, write_recording
from hango_eval.settings import Settings
from hango_eval.suite.task import Task
from hango_eval.targets.base import AttemptContext

MAX_AGE = timedelta(days=14)
"""A recording cannot show that the provider has changed, so the baseline branch renews it."""

_OF_ONE_ATTEMPT: frozenset[Reason] = frozenset({"too_few", "secret", "too_large"})
"""These leave out an attempt. Any other reason leaves out its task."""

Store = Callable[[Attempt, CheckContext], None]


def _watched_files(patterns: Sequence[str], results_dir: Path) -> str:
    """A digest of the names and contents of the files that `--replay-watch` names."""
    files = set[Path]()
    for pattern in patterns:
        found = [Path(name) for name in glob.glob(pattern, recursive=True, include_hidden=True)]  # noqa: PTH207
        found = [file for path in found for file in (path.rglob("*") if path.is_dir() else [path])]
        if not (found := [file for file in found if file.is_file() and "__pycache__" not in file.parts]):
            raise UsageError(f"--replay-watch: {pattern!r} matches no file")
        files.update(file for file in found if not file.resolve().is_relative_to(results_dir.resolve()))
    lines = []
    for file in sorted(files):
        try:
            with file.open("rb") as content:
                lines.append(f"{file.as_posix()} {hashlib.file_digest(content, 'sha256').hexdigest()}")
        except OSError as error:
            raise UsageError(f"--replay-watch: {file}: {error.strerror}") from None
    return digest("\n".join(lines), 32)


class _Take(Record):
    """What came of recording one live attempt. It is journalled, so that a resumed run has it too."""

    id: str
    conditions: dict[Reason, str]
    keys: list[str]
    recorded: RecordedAttempt | Reason


@dataclass
class _Trial:
    """The replay of one task."""

    task: Task
    result: TaskResult
    entry: Entry
    waiting: deque[int] = field(default_factory=deque)
    """The recorded attempts of the present round, by their place in the entry."""
    same: list[Attempt] = field(default_factory=list)
    strays: list[tuple[int, list[Difference], Sent | None]] = field(default_factory=list)
    untied: list[int] = field(default_factory=list)
    recorded: list[RecordedAttempt] = field(default_factory=list)
    """Unpacked only while the round needs them."""


class Replay:
    def __init__(self, settings: Settings, tasks: Sequence[Task], baseline: Baseline | None) -> None:
        self._settings, self._folder = settings, settings.results_dir.absolute()
        self._masks = Masks(sorted(set(settings.replay_ignore)))
        self._watched = _watched_files(settings.replay_watch, self._folder)
        self._base = {task.id: task for task in baseline.results.tasks} if baseline else None
        self._recording = recording.read(baseline.recording, baseline.results) if baseline else Recording()
        entries = [entry for task in tasks if (entry := self._recording.entries.get(task.id))]
        needed = {name for entry in entries for name in entry.head.keys if not settings.live}
        self.missing_keys = sorted(name for name in needed if not os.environ.get(name, "").strip())
        self._trials: dict[str, _Trial] = {}
        self._takes: dict[str, bytes] = {}
        self._recorded = defaultdict[str, int](int)

    @property
    def want_of_keys(self) -> str:
        return f"some tasks need live attempts, and there is no key: set {' and '.join(self.missing_keys)}"

    @contextmanager
    def standing_in_for_keys(self) -> Iterator[None]:
        """Only for keys that the recorded calls were made with: an agent may act on which it has."""
        os.environ.update(dict.fromkeys(self.missing_keys, PLACEHOLDER_KEY))
        try:
            yield
        finally:
            for name in self.missing_keys:
                os.environ.pop(name, None)

    @contextmanager
    def open(
        self, tasks: Sequence[Task], results: Results, gateway: Gateway, resumed: Collection[str | None]
    ) -> Iterator[None]:
        """Around the run. However that ends, the recording is written, and `results` vouches for it."""
        self._gateway, self._results = gateway, results
        self._tasks = {task.id: task for task in tasks}
        self._by_id = {result.id: result for result in results.tasks}
        results.replay_ignore = self._masks.patterns
        for result in results.tasks:
            task, entry = self._tasks[result.id], self._recording.entries.get(result.id)
            result.replay = TaskReplay(live_because=self._reason_not_to_try(task, result, entry))
            if entry and not result.replay.live_because:
                self._trials[task.id] = _Trial(task, result, entry)

        def is_resumed(line: bytes) -> bool:
            with suppress(ValueError):
                if (take := _Take.model_validate_json(line)).id in resumed:
                    self._takes[take.id] = gzip.compress(line, 1)
                    return True
            return False

        self._journal = LineFile(takes_path(self._folder, results.label), is_resumed if resumed else None)
        self._requests = RequestLog(self._folder, results.label, resume=bool(resumed))
        try:
            yield
        finally:
            children.muted.clear()
            self._journal.close()
            self._requests.close()
            entries = {result.id: entry for result in results.tasks if (entry := self._entry(result))}
            write_recording(recording.pack(entries, results), results_path(self._folder, results.label))

    def _conditions(self, task: Task) -> dict[Reason, str]:
        judged = any(check.kind == "judge" for check in task.checks)
        return {
            "edited": task.fingerprint,
            "judge": digest(f"{self._results.judge_model}") if judged else "",
            "timeout": f"{self._settings.timeout:g}",
            "masks": digest(repr(self._masks.patterns)),
            "watched": self._watched,
        }

    def _reason_not_to_try(self, task: Task, result: TaskResult, entry: Entry | None) -> Reason | None:
        if self._base is None:
            return None
        if task.private:
            return "private"
        if not (before := self._base.get(task.id)):
            return "new"
        if not entry:
            return self._recording.fault or (before.replay and before.replay.not_recorded) or "no_recording"
        for reason, value in self._conditions(task).items():
            if entry.head.conditions.get(reason) != value:
                return reason
        if self._settings.live:
            return "asked"
        if self._settings.record and datetime.now(UTC) - entry.head.recorded_at >= MAX_AGE:
            return "stale"
        if entry.head.failed and (result.critical or before.critical):
            return "critical"
        return None

    def rounds(self) -> Iterator[list[Task]]:
        """The replays to make, a round at a time. Once they are made, the tasks that repeated are cleared."""
        if not (trials := [trial for task_id in self._tasks if (trial := self._trials.get(task_id))]):
            return
        log.info("Replaying %s from the baseline's recording.", counted(len(trials), "task"))
        self._gateway.switchboard.replaying = True
        children.muted.set()  # An agent whose replay goes astray prints a traceback that means nothing.
        # One attempt each at first, since a change that reaches the model nearly always shows in any.
        yield from self._round([(trial, [0]) for trial in trials])
        yield from self._round([(t, range(1, t.entry.size)) for t in trials if not t.strays])
        # A request that differs from the recording twice, and not in the same way, varies by itself.
        yield from self._round([(t, [t.strays[0][0]]) for t in trials if t.strays and t.strays[0][2]])
        self._gateway.switchboard.replaying = False
        children.muted.clear()
        for trial in trials:
            self._conclude(trial)
        cleared = sum(trial.result.cleared for trial in trials)
        log.info("%d of them repeated it exactly.", cleared)

    def _round(self, wanted: Sequence[tuple[_Trial, Sequence[int]]]) -> Iterator[list[Task]]:
        for trial, places in wanted:
            trial.waiting.extend(places)
        yield self._gateway.in_order([trial.task for trial, places in wanted for _ in places])
        for trial, _ in wanted:
            untied, trial.untied = trial.untied, []
            for place in untied:  # Alone, every call is its own.
                trial.waiting.append(place)
                yield [trial.task]

    def _conclude(self, trial: _Trial) -> None:
        assert trial.result.replay
        if trial.strays:
            (place, differences, first), (again, _, second) = trial.strays[0], trial.strays[-1]
            if first:
                matching.mark_what_varies(differences, first, second if again == place else None)
            trial.result.replay.live_because, trial.result.replay.differences = "differs", differences
        elif len(trial.same) < trial.entry.size:
            trial.result.replay.live_because = "untied"
        elif trial.result.attempts and not self._settings.record:
            trial.result.replay.live_because = "resumed"  # Its live attempts may hold a failure.
        else:
            trial.result.attempts[:0] = trial.same

    @contextmanager
    def taping(self, attempt: AttemptContext, store: Store, log_only: Store) -> Iterator[Store]:
        """Around one attempt. Gives what to call with its outcome, in place of `store`."""
        task, gateway = attempt.task, self._gateway
        if gateway.switchboard.replaying:
            trial = self._trials[task.id]
            place = trial.waiting.popleft()
            try:
                yield self._play(trial, place, attempt, log_only)
            except BaseException:
                trial.waiting.append(place)  # The runner may make it again.
                raise
        elif task.private or not gateway.door(task.target.kind):
            yield store
        else:
            yield self._record(attempt, store)

    def _keep(self, sent: Sent) -> None:
        self._requests.record(sent.texts)

    def _play(self, trial: _Trial, place: int, attempt: AttemptContext, log_only: Store) -> Store:
        trial.recorded = trial.recorded or trial.entry.attempts()
        recorded = trial.recorded[place]
        if not trial.waiting:
            trial.recorded = []
        attempt.nonce = recorded.nonce
        player = self._gateway.tapes[attempt.id] = Player(attempt, self._masks, self._keep, recorded)

        def finish(graded: Attempt, context: CheckContext) -> None:
            watch = self._gateway.switchboard.watches.get(attempt.id)
            if watch and watch.untied:
                trial.untied.append(place)
            elif differences := player.finish(graded, context.transcript, self._settings.timeout):
                trial.strays.append((place, differences, player.stray))
            else:
                graded.replayed, graded.duration_ms = True, None
                log_only(graded, context)
                make_public(graded, context)
                trial.same.append(graded)

        return finish

    def _record(self, attempt: AttemptContext, store: Store) -> Store:
        task = attempt.task
        recorder = self._gateway.tapes[attempt.id] = Recorder(attempt, self._masks, self._keep)

        def finish(graded: Attempt, context: CheckContext) -> None:
            if watch := self._gateway.switchboard.watches.get(attempt.id):
                recorded = recorder.finish(watch, graded, context)
                if not self._settings.replay_watch:
                    recorded = hidden_state(watch) or recorded
                if isinstance(recorded, RecordedAttempt):
                    self._recorded[task.id] += 1
                if isinstance(recorded, str) or self._recorded[task.id] <= MOST_RECORDED:
                    conditions, keys = self._conditions(task), recorder.key_variables
                    take = _Take(id=attempt.id, conditions=conditions, keys=keys, recorded=recorded)
                    self._journal.append(line := take.model_dump_json().encode())
                    self._takes[attempt.id] = gzip.compress(line, 1)
            store(graded, context)

        return finish

    def _entry(self, result: TaskResult) -> Entry | None:
        """The task's live attempts if enough could be recorded, else the recording that cleared it."""
        assert result.replay
        task, conditions = self._tasks[result.id], self._conditions(self._tasks[result.id])
        live = [attempt for attempt in result.attempts if not attempt.replayed]
        packed = (self._takes[attempt.id] for attempt in live if attempt.id in self._takes)
        takes = [_Take.model_validate_json(gzip.decompress(each)) for each in packed]
        takes = [take for take in takes if take.conditions == conditions]
        reasons: list[Reason] = [take.recorded for take in takes if isinstance(take.recorded, str)]
        if task.private or not self._gateway.door(task.target.kind):
            reasons.append("private" if task.private else "unobserved")
        if lasting := [reason for reason in reasons if reason not in _OF_ONE_ATTEMPT]:
            result.replay.not_recorded = lasting[0]
            return None
        attempts = [take.recorded for take in takes if not isinstance(take.recorded, str)]
        old = self._recording.entries.get(task.id)
        if old and attempts and result.replay.live_because in ("asked", "stale"):
            result.replay.differences = _differences_in_set_up(old.attempts()[0], attempts[0])
        for count in range(min(len(attempts), MOST_RECORDED), FEWEST_RECORDED - 1, -1):
            line = RecordedTask(
                task=task.id,
                recorded_at=min(datetime.fromisoformat(a.started_at) for a in live if a.started_at),
                conditions=conditions,
                failed=any(attempt.status == "failed" for attempt in live),
                keys=sorted({name for take in takes for name in take.keys}),
                attempts=attempts[:count],
            ).model_dump_json()
            if len(data := line.encode() + b"\n") <= recording.MAX_TASK_MEGABYTES * jsonio.MEGABYTE:
                return Entry.of(data)
            reasons.append("too_large")
        if result.cleared and not (result.critical and any(a.status == "failed" for a in live)):
            return old
        result.replay.not_recorded = reasons[-1] if reasons else "too_few"
        return None


def _differences_in_set_up(before: RecordedAttempt, after: RecordedAttempt) -> list[Difference]:
    """For a task that went live unreplayed. With none, a drop is likelier the provider's than the agent's."""
    old, new = (
        [part for part in attempt.calls[0].parts if not matching.is_conversation(part)]
        for attempt in (before, after)
    )
    return matching.differences(old, new)
