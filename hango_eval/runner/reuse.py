"""Replaying a change's earlier runs, to learn which of their attempts are evidence about this one too."""

from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

from hango_eval._util.log import log
from hango_eval._util.text import counted
from hango_eval.gate.reuse import EarlierRun, Offer, Reuse
from hango_eval.records.privacy import make_public
from hango_eval.records.replay import PartKind
from hango_eval.records.results import TaskResult
from hango_eval.replay import recording
from hango_eval.replay.recording import Entry
from hango_eval.runner.replayer import Store
from hango_eval.runner.run_recording import RunRecording
from hango_eval.runner.trials import Trial
from hango_eval.suite.task import Task

NewTrial = Callable[[Task, Entry], Trial | None]
"""None if the entry was recorded under other conditions."""
HoldTrials = Callable[[Sequence[Trial]], Awaitable[None]]

_SET_UP: frozenset[PartKind] = frozenset({"address", "credential", "model", "parameter", "system", "tool"})
"""Chance does not change these. If one differs at the same commit, the agent was configured differently."""


class EarlierRecordings:
    """Replays the recordings of a change's earlier runs, and carries the attempts of those that match.

    `Replay` makes one for each run, and calls it once the baseline's recording has been replayed.
    """

    def __init__(self, reuse: Reuse, own_recording: RunRecording, new_trial: NewTrial) -> None:
        self._reuse = reuse
        self._own_recording = own_recording
        self._new_trial = new_trial
        self._entries: dict[EarlierRun, Mapping[str, Entry]] = {}

    def has_failed_at_this_commit(self, task_id: str) -> bool:
        return any(offer.is_same_commit and offer.failures for offer in self._reuse.offers.get(task_id, ()))

    def _entry(self, offer: Offer) -> Entry | None:
        """The recording of the offer's attempts, or of some of them."""
        run = offer.run
        if run not in self._entries:
            read = recording.read(run.recording, run.results)
            self._entries[run] = read.entries
            if read.fault and run.results.has_recording:
                self._reuse.note("An earlier run's recording is missing, damaged or from another release.")
        entry = self._entries[run].get(offer.task.id)
        if entry and any(attempt.id in offer.ids for attempt in entry.head.attempts):
            return entry
        return None

    def inherit_recordings(self, result: TaskResult) -> None:
        """Reused attempts go into this run's recording, so that the next run can reuse them in turn."""
        reused = {attempt.id for attempt in result.attempts if attempt.reused}
        for offer in self._reuse.offers.get(result.id, ()):
            if offer.ids & reused and (entry := self._entry(offer)):
                self._own_recording.inherit(result.id, entry, result)

    def _trial(self, task: Task, offer: Offer) -> Trial | None:
        """None if a replay could not show that the offer's attempts belong to this commit."""
        entry = self._entry(offer)
        if not entry:
            return None
        # Otherwise a push that mends a hang would inherit the time-outs, which cannot be replayed.
        recorded = {attempt.id for attempt in entry.head.attempts}
        if not offer.is_same_commit and any(failure.id not in recorded for failure in offer.failures):
            return None
        trial = self._new_trial(task, entry)
        if trial and offer.task.regraded:
            trial.is_regraded = True  # Its recording still holds the results of older checks.
        return trial

    async def carry(
        self, tasks: Sequence[tuple[Task, TaskResult]], hold_trials: HoldTrials, log_attempt: Store
    ) -> None:
        """Give each task the attempts of every run of this commit, or else of the newest run that matches."""
        waiting: list[tuple[TaskResult, deque[tuple[Offer, Trial]]]] = []
        unproven: dict[str, list[Offer]] = {}
        for task, result in tasks:
            offers = self._reuse.offers.get(task.id, [])
            if self.has_failed_at_this_commit(task.id):
                offers = [offer for offer in offers if offer.is_same_commit]
            offers = sorted(offers, key=lambda offer: not offer.is_same_commit)
            trials = [(offer, self._trial(task, offer)) for offer in offers]
            unproven[task.id] = [offer for offer, trial in trials if not trial]
            waiting.append((result, deque((offer, trial) for offer, trial in trials if trial)))

        while waiting := [(result, queue) for result, queue in waiting if queue]:
            log.info("Replaying %s from an earlier run of this change.", counted(len(waiting), "task"))
            await hold_trials([queue[0][1] for _, queue in waiting])
            for result, queue in waiting:
                offer, trial = queue.popleft()
                if not trial.live_because:
                    self._take(result, offer, trial, log_attempt)
                    while queue and not queue[-1][0].is_same_commit:
                        queue.pop()
                elif _is_configured_differently(offer, trial):
                    # The counts in the comment are of that configuration too.
                    unproven[result.id] = [each for each in unproven[result.id] if each.ids]
                else:
                    unproven[result.id].append(offer)

        for _, result in tasks:
            self._reuse.carry_blamed(result, [_without_resumed(each, result) for each in unproven[result.id]])
            self.inherit_recordings(result)

    def _take(self, result: TaskResult, offer: Offer, trial: Trial, log_attempt: Store) -> None:
        offer = _without_resumed(offer, result)
        attempts = {attempt.id or index: attempt for index, attempt in enumerate(offer.attempts)}
        # A task that asks for more attempts has gone round the recording, so there may be more replays.
        for recorded, (graded, context) in zip(trial.entry.head.attempts, trial.repeated, strict=False):
            if original := attempts.get(recorded.id):
                # The replay stands in for the conversation, which stayed in the earlier run's logs.
                graded.id = recorded.id
                graded.origin = "reused"
                graded.duration_ms = original.duration_ms
                log_attempt(graded, context)
                if trial.is_regraded:
                    make_public(graded, context)
                    attempts[recorded.id] = replace(original, checks=graded.checks, score=graded.score)
        self._reuse.carry(result, replace(offer, attempts=list(attempts.values())))
        result.regraded |= trial.is_regraded


def _without_resumed(offer: Offer, result: TaskResult) -> Offer:
    """A stopped run is also its label's last run. What `--resume` has kept of it is this run's own."""
    own = {attempt.id for attempt in result.attempts if attempt.origin == "live"}
    return replace(offer, attempts=[attempt for attempt in offer.attempts if attempt.id not in own])


def _is_configured_differently(offer: Offer, trial: Trial) -> bool:
    # A run that was stopped has not learnt what varies by itself.
    return offer.run.results.complete and any(each.part in _SET_UP for each in trial.differences)
