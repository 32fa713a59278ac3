"""`--replay`: clear the tasks that repeat the baseline's recording exactly, and record those that go live.

Replay can only clear a task. Any difference sends it to live attempts, which start from nothing and alone
can fail it.
"""

import asyncio
import glob
import os
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from hango_eval._util import children
from hango_eval._util.log import log
from hango_eval._util.text import counted, digest, file_digest
from hango_eval.checks.base import GradingContext
from hango_eval.errors import UsageError
from hango_eval.gate.comparison import Baseline, has_collapsed
from hango_eval.gateway import matching, recording
from hango_eval.gateway.gateway import Gateway
from hango_eval.gateway.matching import Masks, Sent
from hango_eval.gateway.recording import Entry, RecordedAttempt, Recording, Take, Takes
from hango_eval.gateway.routes import PLACEHOLDER_KEY
from hango_eval.gateway.tape import Player, Recorder, hidden_state
from hango_eval.records.journal import takes_path
from hango_eval.records.logs import RequestLog
from hango_eval.records.privacy import make_public
from hango_eval.records.replay import MAX_AGE_DAYS, Reason
from hango_eval.records.results import Attempt, Difference, Results, TaskReplay, TaskResult
from hango_eval.records.store import write_recording
from hango_eval.settings import Settings
from hango_eval.suite.task import Task
from hango_eval.targets import AttemptContext

Store = Callable[[Attempt, GradingContext], None]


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
            lines.append(f"{file.as_posix()} {file_digest(file)}")
        except OSError as error:
            raise UsageError(f"--replay-watch: {file}: {error.strerror}") from None
    return digest("\n".join(lines), 32)


@dataclass
class _Trial:
    """The replay of one task."""

    task: Task
    result: TaskResult
    entry: Entry
    waiting: deque[int] = field(default_factory=deque)
    """The recorded attempts of the present round, by their place in the entry."""
    same: list[tuple[Attempt, GradingContext]] = field(default_factory=list)
    strays: list[tuple[int, list[Difference], Sent | None]] = field(default_factory=list)
    untied: list[int] = field(default_factory=list)
    recorded: list[RecordedAttempt] = field(default_factory=list)
    """Unpacked only while the round needs them."""


def _clear(trial: _Trial, log_only: Store) -> None:
    for graded, context in trial.same:
        graded.replayed, graded.duration_ms = True, None
        log_only(graded, context)
        make_public(graded, context)
    trial.result.attempts[:0] = [graded for graded, _ in trial.same]
    trial.result.cleared_by = trial.entry.digest
    trial.same.clear()


def _explain(trial: _Trial) -> None:
    """Note why the task goes live."""
    assert trial.result.replay
    if trial.strays:
        (place, differences, first), (again, _, second) = trial.strays[0], trial.strays[-1]
        if first:
            matching.mark_what_varies(differences, first, second if again == place else None)
        trial.result.replay.live_because, trial.result.replay.differences = "differs", differences
    else:
        trial.result.replay.live_because = "untied" if len(trial.same) < trial.entry.size else "resumed"


class Replay:
    def __init__(
        self, settings: Settings, tasks: Sequence[Task], baseline: Baseline | None, output: Path
    ) -> None:
        """`output` is the results file, which the recording goes beside."""
        self._settings, self._folder, self._output = settings, settings.results_dir.absolute(), output
        self._masks = Masks(sorted(set(settings.replay_ignore)))
        self._watched = _watched_files(settings.replay_watch, self._folder)
        self._base = {task.id: task for task in baseline.results.known_tasks} if baseline else None
        self._recording = recording.read(baseline.recording, baseline.results) if baseline else Recording()
        self._collapsed = has_collapsed(baseline.results if baseline else None)
        entries = [entry for task in tasks if (entry := self._recording.entries.get(task.id))]
        needed = {name for entry in entries for name in entry.head.keys if not settings.live}
        self.missing_keys = sorted(name for name in needed if not os.environ.get(name, "").strip())
        self._trials: dict[str, _Trial] = {}
        self.is_replaying = False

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
        results.replay_ignore = self._masks.patterns
        for result in results.tasks:
            task, entry = self._tasks[result.id], self._recording.entries.get(result.id)
            result.replay = TaskReplay(live_because=self._reason_not_to_try(task, result, entry))
            if entry and not result.replay.live_because:
                self._trials[task.id] = _Trial(task, result, entry)
        self._takes = Takes(takes_path(self._folder, results.label), resumed)
        self._requests = RequestLog(self._folder, results.label, resume=bool(resumed))
        try:
            yield
        finally:
            children.muted.clear()
            self._takes.close()
            self._requests.close()
            pieces = recording.pack(dict(self._entries()), results)
            write_recording(pieces, self._output)

    def _conditions(self, task: Task) -> dict[Reason, str]:
        judged = task.has_judge_check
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
        # Replaying an outage could never show that it is over.
        if self._settings.live or self._collapsed:
            return "asked" if self._settings.live else "collapsed"
        if self._settings.record and datetime.now(UTC) - entry.head.recorded_at >= timedelta(MAX_AGE_DAYS):
            return "stale"
        if entry.head.failed and (result.critical or before.critical):
            return "critical"
        return "floor" if entry.head.omits_a_failure and self._settings.fail_under is not None else None

    def rounds(self) -> Iterator[list[Task]]:
        """The replays to make, a round at a time. Once they are made, the tasks that repeated are cleared."""
        if not (trials := [trial for task_id in self._tasks if (trial := self._trials.get(task_id))]):
            return
        log.info("Replaying %s from the baseline's recording.", counted(len(trials), "task"))
        self.is_replaying = True
        children.muted.set()  # An agent whose replay goes astray prints a traceback that means nothing.
        # One attempt each at first, since a change that reaches the model nearly always shows in any.
        yield from self._round([(trial, [0]) for trial in trials])
        yield from self._round([(t, range(1, t.entry.size)) for t in trials if not t.strays])
        # A request that differs from the recording twice, and not in the same way, varies by itself.
        yield from self._round([(t, [t.strays[0][0]]) for t in trials if t.strays and t.strays[0][2]])
        self.is_replaying = False
        children.muted.clear()
        for trial in trials:
            if not trial.result.cleared:
                _explain(trial)
        cleared = sum(trial.result.cleared for trial in trials)
        log.info("%d of them repeated it exactly.", cleared)
        self._trials.clear()

    def _round(self, wanted: Sequence[tuple[_Trial, Sequence[int]]]) -> Iterator[list[Task]]:
        for trial, places in wanted:
            trial.waiting.extend(places)
        yield self._gateway.in_order([trial.task for trial, places in wanted for _ in places])
        for trial, _ in wanted:
            untied, trial.untied = trial.untied, []
            for place in untied:  # Alone, every call is its own.
                trial.waiting.append(place)
                yield [trial.task]

    @asynccontextmanager
    async def taping(self, attempt: AttemptContext, store: Store, log_only: Store) -> AsyncIterator[Store]:
        """Around one attempt. Gives what to call with its outcome, in place of `store`."""
        task, gateway = attempt.task, self._gateway
        if self.is_replaying:
            trial = self._trials[task.id]
            place = trial.waiting.popleft()
            try:
                finish = self._play(trial, place, attempt, log_only)
                player = attempt.handlers[-1]
                assert isinstance(player, Player)
                async with asyncio.timeout(None) as limit:
                    # An agent that retries every error would otherwise go on until its timeout.
                    player.on_astray = lambda: limit.reschedule(asyncio.get_running_loop().time() + 5)
                    yield finish
            except TimeoutError:
                trial.strays.append((place, player.differences, player.stray))
            except BaseException:
                trial.waiting.append(place)  # The runner may make it again.
                raise
        elif task.private or not gateway.capture_mode(task.target.kind):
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
        player = Player(attempt, self._masks, self._keep, recorded)
        attempt.handlers.append(player)
        attempt.is_replayed = True

        def finish(graded: Attempt, context: GradingContext) -> None:
            opened = self._gateway.router.attempts.get(attempt.id)
            if opened and opened.observer.has_unattributed_call:
                trial.untied.append(place)
            elif differences := player.finish(graded, context.transcript, self._settings.timeout):
                trial.strays.append((place, differences, player.stray))
            else:
                trial.same.append((graded, context))
                # Live attempts that were resumed may hold a failure, which a gate must not pass over.
                if len(trial.same) == trial.entry.size and (
                    self._settings.record or not trial.result.attempts
                ):
                    _clear(trial, log_only)

        return finish

    def _record(self, attempt: AttemptContext, store: Store) -> Store:
        task = attempt.task
        recorder = Recorder(attempt, self._masks, self._keep)
        attempt.handlers.append(recorder)

        def finish(graded: Attempt, context: GradingContext) -> None:
            if opened := self._gateway.router.attempts.get(attempt.id):
                watch = opened.observer
                recorded = recorder.finish(watch, graded, context)
                if not self._settings.replay_watch:
                    recorded = hidden_state(watch) or recorded
                conditions, keys = self._conditions(task), recorder.key_variables
                self._takes.add(
                    Take(id=attempt.id, task=task.id, conditions=conditions, keys=keys, recorded=recorded)
                )
            store(graded, context)

        return finish

    def _entries(self) -> Iterator[tuple[str, Entry]]:
        """The lines of this run's recording. The results are told why a task has none."""
        for result in self._results.carried:
            if result.replay and (old := self._recording.entries.get(result.id)):
                yield result.id, old
        for result in self._results.tasks:
            task, old = self._tasks[result.id], self._recording.entries.get(result.id)
            assert result.replay
            if old and result.replay.live_because in ("asked", "stale"):
                result.replay.differences = self._takes.differences_in_set_up(result, old)
            if task.private or not self._gateway.capture_mode(task.target.kind):
                result.replay.not_recorded = "private" if task.private else "unobserved"
            elif isinstance(entry := self._takes.entry(result, self._conditions(task), old), str):
                result.replay.not_recorded = entry
            else:
                yield task.id, entry
