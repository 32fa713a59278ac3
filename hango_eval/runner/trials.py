"""Deciding whether tasks still behave as their recordings say: which attempts are replayed, and how fast."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from hango_eval.checks.base import GradingContext
from hango_eval.records.replay import Difference, Reason
from hango_eval.records.results import Attempt
from hango_eval.replay.matching import Matcher, RecordingMatcher
from hango_eval.replay.recording import Entry
from hango_eval.runner.replayer import PlannedReplay, Replayer
from hango_eval.suite.task import Task


@dataclass(eq=False)
class Trial:
    """The replay of one task from one recording. `hold_trials` fills in how it went."""

    task: Task
    entry: Entry
    least_attempts: int = 1
    """A task that asks for more attempts than were recorded goes round the recording."""
    is_regraded: bool = False
    """Whether only its checks have been edited, so that each attempt need only keep its status."""

    repeated: list[tuple[Attempt, GradingContext]] = field(default_factory=list)
    """In the order of the recording's attempts."""
    live_because: Reason | None = None
    """None for as long as every replay has repeated the recording."""
    differences: list[Difference] = field(default_factory=list)
    _shared_ids: dict[str, set[str]] | None = None
    """The ids that every replay so far has had, each with the tags of the recorded ids that it stood for."""
    _constant_id: Difference | None = None

    @property
    def limits_duration(self) -> bool:
        return any(check.kind == "max_duration" and check.gate for check in self.task.checks)

    def plan(self, number: int, *, is_paced: bool = False) -> PlannedReplay:
        matcher = functools.partial(_matcher_for, self.entry, number % self.entry.size)
        return PlannedReplay(
            self.task,
            matcher,
            is_paced=is_paced,
            is_regraded=self.is_regraded,
            keeps_a_crash=True,
            on_repeat=self._note_ids,
        )

    def _note_ids(self, matcher: Matcher) -> None:
        """An id that was fresh in each attempt may have become a constant, such as `undefined`."""
        assert isinstance(matcher, RecordingMatcher)
        ids = matcher.present_ids
        earlier = {value: set[str]() for value in ids} if self._shared_ids is None else self._shared_ids
        self._shared_ids = {value: tags | {ids[value].tag} for value, tags in earlier.items() if value in ids}
        constants = [ids[value] for value, tags in self._shared_ids.items() if len(tags) > 1]
        self._constant_id = matcher.place_of(constants[0]) if constants else None

    def finish(self) -> None:
        if self._constant_id:
            self.fail("differs", [self._constant_id])

    def take(self, replay: PlannedReplay) -> None:
        if replay.graded:
            self.repeated.append(replay.graded)
        else:
            self.fail("differs" if replay.differences else "untied", replay.differences)

    def fail(self, reason: Reason, differences: list[Difference]) -> None:
        if not self.live_because:
            self.live_because = reason
            self.differences = differences


_Place = tuple[Trial, int]
"""A trial, and the number of one of its recorded attempts."""


def _matcher_for(entry: Entry, number: int) -> RecordingMatcher:
    return RecordingMatcher(entry.attempts()[number])


def _duration(place: _Place) -> int:
    trial, number = place
    return trial.entry.head.attempts[number].duration_ms


def _slowest_call(place: _Place) -> int:
    trial, number = place
    return trial.entry.head.attempts[number].slowest_call_ms


def _set_up(place: _Place) -> str:
    trial, number = place
    return trial.entry.head.attempts[number].set_up


def _places(trial: Trial) -> list[_Place]:
    return [(trial, number) for number in range(trial.entry.size)]


def _to_pace(trials: Sequence[Trial], spare_slots: int) -> list[_Place]:
    """The attempts to replay in real time. A new deadline or time-out would cut these off first."""
    # The chat target has no code of its own that could time out.
    trials = [trial for trial in trials if not trial.live_because and trial.task.target.kind != "chat"]
    by_set_up = defaultdict(list)
    for trial in trials:
        for place in _places(trial):
            by_set_up[_set_up(place)].append(place)
    chosen = [max(places, key=key) for places in by_set_up.values() for key in (_duration, _slowest_call)]
    longest = sorted((max(_places(trial), key=_duration) for trial in trials), key=_duration, reverse=True)
    chosen += [(trial, number) for trial, number in longest if trial.limits_duration]
    # The run waits for the longest attempt anyway, so a few more beside it cost no time.
    return list(dict.fromkeys([*chosen, *longest[:spare_slots]]))


def _take_paced(place: _Place, replay: PlannedReplay, trials: Sequence[Trial]) -> None:
    trial, _ = place
    if replay.graded or trial.live_because:
        return
    if [difference.part for difference in replay.differences] == ["checks"] and trial.limits_duration:
        trial.fail("differs", replay.differences)
        return
    # It repeats only when replies come at once. Nothing shows that the agent's other tasks are spared.
    for other in trials:
        if _set_up(place) in map(_set_up, _places(other)):
            other.fail("slow", [])


async def hold_trials(trials: Sequence[Trial], replayer: Replayer, concurrency: int) -> None:
    """Replay each trial's attempts until one differs. The trials must be of different tasks."""
    # One attempt each at first, since a change that reaches the model nearly always shows in any.
    first = [(trial, trial.plan(0)) for trial in trials]
    await replayer.play([replay for _, replay in first])
    for trial, replay in first:
        trial.take(replay)

    rest = [
        (trial, trial.plan(number))
        for trial in trials
        if not trial.live_because
        for number in range(1, max(trial.entry.size, trial.least_attempts))
    ]
    already_paced = set[_Place]()
    spare_slots = concurrency // 2
    # If a paced attempt's task goes live for another reason, the next longest has to stand in for it.
    while (places := [each for each in _to_pace(trials, spare_slots) if each not in already_paced]) or rest:
        paced = {(trial, number): trial.plan(number, is_paced=True) for trial, number in places}
        await replayer.play([*paced.values(), *(replay for _, replay in rest)])
        for trial, replay in rest:
            trial.take(replay)
        for place, replay in paced.items():
            _take_paced(place, replay, trials)
        already_paced.update(places)
        rest = []
        spare_slots = 0
    for trial in trials:
        trial.finish()
