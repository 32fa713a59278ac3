"""`--replay`: clear the tasks that repeat the baseline's recording, and record those that go live.

Replay can only clear a task. Any difference sends it to live attempts, which start from nothing and alone
can fail it.
"""

import glob
import os
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path

from hango_eval._util.log import log
from hango_eval._util.text import counted, digest, file_digest
from hango_eval.errors import UsageError
from hango_eval.gate.comparison import Baseline, has_collapsed
from hango_eval.gate.reuse import Reuse
from hango_eval.gateway.gateway import Gateway
from hango_eval.gateway.routes import PLACEHOLDER_KEY
from hango_eval.records.journal import recording_journal_path
from hango_eval.records.logs import RequestLog
from hango_eval.records.privacy import make_public
from hango_eval.records.replay import FEWEST_RECORDED, MAX_AGE_DAYS, Reason, TaskReplay
from hango_eval.records.results import Results, TaskResult
from hango_eval.records.store import write_recording
from hango_eval.replay import recording
from hango_eval.replay.parts import Masks
from hango_eval.replay.recording import Entry, Recording
from hango_eval.runner.replayer import Replayer, RunRound, Store
from hango_eval.runner.reuse import EarlierRecordings
from hango_eval.runner.run_recording import Conditions, RunRecording
from hango_eval.runner.trials import Trial, hold_trials
from hango_eval.settings import Settings
from hango_eval.suite.task import Task
from hango_eval.targets import AttemptContext


def _watched_files(patterns: Sequence[str], results_dir: Path) -> str:
    """A digest of the names and contents of the files that `--replay-watch` names."""
    files = set[Path]()
    for pattern in patterns:
        found = [Path(name) for name in glob.glob(pattern, recursive=True, include_hidden=True)]  # noqa: PTH207
        found = [file for path in found for file in (path.rglob("*") if path.is_dir() else [path])]
        found = [file for file in found if file.is_file() and "__pycache__" not in file.parts]
        if not found:
            raise UsageError(f"--replay-watch: {pattern!r} matches no file")
        files.update(file for file in found if not file.resolve().is_relative_to(results_dir.resolve()))
    lines = []
    for file in sorted(files):
        try:
            lines.append(f"{file.as_posix()} {file_digest(file)}")
        except OSError as error:
            raise UsageError(f"--replay-watch: {file}: {error.strerror}") from None
    return digest("\n".join(lines), 32)


class Replay:
    """All that `--replay` adds to a run. The pipeline makes it, and the runner calls it in this order:

    `open`, `clear_tasks`, `around` for each attempt, and `check_recording` after the last live one.
    """

    def __init__(
        self, settings: Settings, tasks: Sequence[Task], baseline: Baseline | None, reuse: Reuse, output: Path
    ) -> None:
        """`output` is the results file, which the recording goes beside."""
        self._settings = settings
        self._folder = settings.results_dir.absolute()
        self._reuse = reuse
        self._output = output
        self._is_merge = False
        self._started = time.time()
        self._masks = Masks(settings.replay_ignore)
        self._watched = _watched_files(settings.replay_watch, self._folder)
        self._base = {task.id: task for task in baseline.results.known_tasks} if baseline else None
        self._baseline = recording.read(baseline.recording, baseline.results) if baseline else Recording()
        self._collapsed = has_collapsed(baseline.results if baseline else None)
        entries = [entry for task in tasks if (entry := self._baseline.entries.get(task.id))]
        needed = {name for entry in entries for name in entry.head.keys if not settings.live}
        self.missing_keys = sorted(name for name in needed if not os.environ.get(name, "").strip())

    def go_on_from_shards(self, recordings: Iterable[bytes | None], merged: Results) -> None:
        """For the job that merges shards. It replays nothing, and adds its attempts to their recordings."""
        self._baseline = Recording(recording.joined(recordings, merged))
        self._is_merge = True

    @property
    def want_of_keys(self) -> str:
        return f"some tasks need live attempts, and there is no key: set {' and '.join(self.missing_keys)}"

    @contextmanager
    def standing_in_for_keys(self) -> Iterator[None]:
        """Only for keys that the recorded calls were made with: an agent may act on which it has."""
        # Each has a placeholder of its own, so that a key which is read from another variable still shows.
        os.environ.update({name: f"{PLACEHOLDER_KEY}-{digest(name, 8)}" for name in self.missing_keys})
        try:
            yield
        finally:
            for name in self.missing_keys:
                os.environ.pop(name, None)

    @contextmanager
    def open(
        self,
        tasks: Sequence[Task],
        results: Results,
        gateway: Gateway,
        resumed: Collection[str | None],
        run_round: RunRound,
    ) -> Iterator[None]:
        """Around the run. However that ends, the recording is written, and `results` holds its digests."""
        self._gateway = gateway
        self._results = results
        self._tasks = {task.id: task for task in tasks}
        results.replay_ignore = self._masks.patterns
        for result in results.tasks:
            task = self._tasks[result.id]
            reason = self._reason_not_to_try(task, result, self._baseline.entries.get(result.id))
            if not (self._is_merge and result.replay):
                result.replay = TaskReplay(live_because=reason)
        requests = RequestLog(self._folder, results.label, resume=bool(resumed))
        conditions = {task.id: self._conditions(task) for task in tasks}
        journal = recording_journal_path(self._folder, results.label)
        self.replayer = Replayer(gateway, self._masks, requests, run_round, self._started)
        self._recording = RunRecording(gateway, self.replayer, requests, conditions, journal, resumed)
        self._earlier = EarlierRecordings(self._reuse, self._recording, self._new_trial)
        for result in results.tasks if self._is_merge else ():
            entry = self._baseline.entries.get(result.id)
            if entry and not result.cleared:
                self._recording.inherit(result.id, entry, result)
            self._earlier.inherit_recordings(result)
        try:
            yield
        finally:
            write_recording(recording.pack(dict(self._entries()), results), self._output)
            self._recording.close()
            requests.close()

    def _conditions(self, task: Task) -> Conditions:
        return {
            "edited": task.logic_fingerprint or task.fingerprint,
            "judge": digest(f"{self._results.judge_model}") if task.has_judge_check else "",
            "timeout": f"{self._settings.timeout:g}",
            "masks": digest(repr(self._masks.patterns)),
            "watched": self._watched,
        }

    def _has_only_new_checks(self, task: Task, entry: Entry) -> bool:
        """A recording starts an edited task's history again, so only a change may grade its replays anew."""
        is_edited = entry.head.conditions.get("edited") != self._conditions(task)["edited"]
        has_same_inputs = entry.head.inputs == (task.inputs_logic_fingerprint or task.inputs_fingerprint)
        return is_edited and has_same_inputs and not self._settings.record

    def _changed_condition(self, task: Task, entry: Entry) -> Reason | None:
        recorded = entry.head.conditions
        conditions = self._conditions(task)
        if self._has_only_new_checks(task, entry):
            del conditions["edited"]
            if not conditions["judge"] or not recorded.get("judge"):  # A judge check was added or removed.
                del conditions["judge"]
        return next((reason for reason, value in conditions.items() if recorded.get(reason) != value), None)

    def _new_trial(self, task: Task, entry: Entry) -> Trial | None:
        if self._changed_condition(task, entry):
            return None
        least_attempts = max(self._settings.repeat, task.repeat or 1)
        return Trial(task, entry, least_attempts, is_regraded=self._has_only_new_checks(task, entry))

    def _reason_not_to_try(self, task: Task, result: TaskResult, entry: Entry | None) -> Reason | None:
        if self._base is None:
            return None
        if task.private:
            return "private"
        before = self._base.get(task.id)
        if not before:
            return "new"
        if not entry:
            return self._baseline.fault or (before.replay and before.replay.not_recorded) or "no_recording"
        return self._reason_not_to_trust(task, entry, is_critical=result.critical or before.critical)

    def _reason_not_to_trust(self, task: Task, entry: Entry, *, is_critical: bool) -> Reason | None:
        if entry.size < FEWEST_RECORDED:
            return "too_few"
        if changed := self._changed_condition(task, entry):
            return changed
        # Replaying an outage could never show that it is over.
        if self._settings.live or self._collapsed:
            return "asked" if self._settings.live else "collapsed"
        if self._settings.record and datetime.now(UTC) - entry.head.recorded_at >= timedelta(MAX_AGE_DAYS):
            return "stale"
        if entry.head.failed and is_critical:
            return "critical"
        return "floor" if entry.head.is_skewed and self._settings.fail_under is not None else None

    async def clear_tasks(self, log_attempt: Store, restart_workers: Callable[[], Awaitable[None]]) -> None:
        """Clear the tasks that repeat the baseline's recording, and reuse earlier runs for the others."""
        if self._is_merge:
            return

        async def hold(trials: Sequence[Trial]) -> None:
            await hold_trials(trials, self.replayer, self._settings.concurrency)
            # A replay may have warmed the agent up, filled its cache or tripped its circuit breaker.
            await restart_workers()

        results = {result.id: result for result in self._results.tasks}
        trials = []
        for task in self._tasks.values():
            entry = self._baseline.entries.get(task.id)
            replay = results[task.id].replay if entry else None
            if entry and replay and not replay.live_because:
                trial = self._new_trial(task, entry)
                if trial:
                    trials.append(trial)
        if trials:
            log.info("Replaying %s from the baseline's recording.", counted(len(trials), "task"))
            await hold(trials)
            for trial in trials:
                self._conclude(trial, results[trial.task.id], log_attempt)
            cleared = sum(results[trial.task.id].cleared for trial in trials)
            log.info("Replay cleared %d of %s.", cleared, counted(len(trials), "task"))
        uncleared = [
            (task, results[task.id]) for task in self._tasks.values() if not results[task.id].cleared
        ]
        await self._earlier.carry(uncleared, hold, log_attempt)

    def _conclude(self, trial: Trial, result: TaskResult, log_attempt: Store) -> None:
        assert result.replay
        if trial.live_because:
            result.replay.live_because = trial.live_because
            result.replay.differences = trial.differences
        elif not self._settings.record and (
            result.attempts or self._earlier.has_failed_at_this_commit(result.id)
        ):
            # A gate must not pass over a live failure, whether it was resumed or is an earlier run's.
            result.replay.live_because = "resumed"
        else:
            for graded, context in trial.repeated:
                graded.origin = "replayed"
                graded.duration_ms = None
                log_attempt(graded, context)
                make_public(graded, context)
            result.attempts[:0] = [graded for graded, _ in trial.repeated]
            result.cleared_by = trial.entry.digest
            result.regraded = trial.is_regraded

    def around(self, attempt: AttemptContext, store: Store) -> AbstractAsyncContextManager[Store]:
        """Around one attempt. It gives what to call with the outcome, in place of `store`."""
        if self.replayer.is_planned(attempt.task):
            return self.replayer.around(attempt, store)
        is_recorded = not self._never_recorded(attempt.task)
        return nullcontext(self._recording.record(attempt, store) if is_recorded else store)

    async def check_recording(self, restart_workers: Callable[[], Awaitable[None]]) -> None:
        await self._recording.check(list(self._tasks.values()), restart_workers)

    def _never_recorded(self, task: Task) -> Reason | None:
        if task.private:
            return "private"
        return None if self._gateway.capture_mode(task.target.kind) else "unobserved"

    def _entries(self) -> Iterator[tuple[str, Entry]]:
        """The lines of this run's recording. The results are told why a task has none."""
        for result in self._results.carried:
            if result.replay and (old := self._baseline.entries.get(result.id)):
                yield result.id, old
        for result in self._results.tasks:
            task = self._tasks[result.id]
            old = self._baseline.entries.get(result.id)
            assert result.replay
            if self._is_merge and (result.cleared or not old):
                yield from [(task.id, old)] if old else ()
                continue
            if not self._is_merge and old and result.replay.live_because in ("asked", "stale"):
                result.replay.differences = self._recording.differences_in_set_up(task.id, old)
            entry = self._never_recorded(task) or self._recording.entry(task, result)
            has_failed_live = any(a.status == "failed" and a.origin != "replayed" for a in result.attempts)
            if entry in ("too_few", "secret", "too_large") and old and result.cleared:
                entry = entry if result.critical and has_failed_live else old
            if isinstance(entry, str):
                result.replay.not_recorded = entry
                result.replay.unrepeatable = self._recording.unrepeatable(task.id)
            else:
                yield task.id, entry
