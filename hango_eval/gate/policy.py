"""Which attempts to make next. The answer depends only on the attempts so far, so a run can be resumed."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from hango_eval._util.units import MICRO_CENTS_PER_DOLLAR
from hango_eval.gate import fixes, health
from hango_eval.gate.history import kept_history, live_counts
from hango_eval.gate.pairing import Pair, pair_up
from hango_eval.gate.reuse import blamed_tasks
from hango_eval.gate.sampling import Sampling
from hango_eval.records.replay import FEWEST_RECORDED
from hango_eval.records.results import Results, TaskResult
from hango_eval.settings import Settings
from hango_eval.stats.constants import (
    CUT_ON_DROP,
    DEEP,
    LARGE_SUITE,
    OPENING,
    RECORDED_DOUBT,
    RECORDED_IN_LARGE_SUITE,
)
from hango_eval.stats.counts import Change, combined
from hango_eval.stats.history import NOTHING, Tracks, needs_depth, recorded_attempts
from hango_eval.stats.sequential import opening
from hango_eval.stats.tasks import Prior

_ERRORS_TO_GIVE_UP = 6
"""Or twice the task's planned attempts, so that one bad round is always made up."""


def _may_have_fallen(change: Change, prior: Prior) -> bool:
    """Whether a recording's attempts look worse than the task's pool, but not enough to cut it."""
    is_lower = change.before.scored and change.after.scored and change.drop > 0
    return bool(is_lower) and RECORDED_DOUBT <= prior.evidence(change) < CUT_ON_DROP


class Policy:
    """Chooses a run's attempts. The runner calls it for each round, by task id, until it asks for none.

    The first round is planned before any outcome is seen. A change then follows up what may have fallen, and
    a recording deepens the tasks that later changes will be tested on.
    """

    def __init__(self, base: Results | None, run: Results, settings: Settings) -> None:
        self._base = base
        self._run = run
        self._settings = settings
        self._pairs = pair_up(base, run)
        self._tasks = [(pair, pair.candidate) for pair in self._pairs if pair.candidate]
        self._shards = settings.shard[1] if settings.shard else 1
        self._leaves_it_to_the_merge = settings.shard is not None and run.ci_job is not None
        """In CI, the job that merges the shards adds attempts. The `merge` command cannot."""
        self._is_gated = base is not None or settings.record
        self._is_sound = base is not None and not health.baseline_trouble(base, self._pairs)

    def __call__(self) -> dict[str, int]:
        """The next round: attempts that the verdict needs, and after those any that may confirm a fix."""
        if not fixes.have_begun(self._run) and (more := self.for_verdict()):
            return more
        if not self.follows_up or self._settings.shard or health.scoring_trouble(self._run.tasks):
            return {}
        return fixes.next_round(self._pairs, self._settings, self._settings.max_attempts)

    def for_verdict(self) -> dict[str, int]:
        """Marks each task of a gated run with its planned attempts, which the verdict needs to know."""
        if not self._is_gated:
            return self._round(self.opening())
        if more := self._round(self._first_round):
            return more
        if self.deepens:
            return self._within_budget(self._round(self._deepening()))
        critical = (task for _, task in self._tasks if task.critical)
        if not self.follows_up or any(task.passes < len(task.scored) for task in critical):
            return {}
        return self._round(self._follow_ups(self._pairs)) or self._round(self._follow_ups_at_worst())

    @cached_property
    def _first_round(self) -> dict[str, int]:
        """Worked out at the first call, once replay has cleared tasks and earlier runs are carried."""
        planned = self.opening()
        for _, task in self._tasks:
            if not task.planned or any(attempt.reused for attempt in task.attempts):
                task.planned = max(task.planned or 0, planned.get(task.id, 0)) or None
        doubled = self._doubled()
        wanted = {}
        for _, task in self._tasks:
            if task.planned:
                wanted[task.id] = max(task.planned, doubled.get(task.id, 0))
                # These two rules read only planned attempts, and would never see the new ones.
                if not self._settings.confidence or self._settings.fail_under is not None:
                    task.planned = wanted[task.id]
        return wanted

    def _doubled(self) -> dict[str, int]:
        """Twice the attempts of each task that is blamed on what was carried from earlier runs.

        A re-run then clears a false alarm about half of the time, and a real drop almost never.
        """
        run = self._run
        if self._leaves_it_to_the_merge or not any(attempt.reused for attempt in run.attempts()):
            return {}
        carried = {}
        for task in run.tasks:
            attempts = [attempt for attempt in task.attempts if attempt.origin != "live"]
            carried[task.id] = task.model_copy(update={"attempts": attempts})
        if any(task.critical and task.passes < len(task.scored) for task in carried.values()):
            return {}  # No number of passes makes up for that.
        blamed = blamed_tasks(
            self._base, run.model_copy(update={"tasks": list(carried.values())}), self._settings
        )
        return {key: min(2 * len(carried[key].attempts), self._settings.max_attempts) for key in blamed}

    @property
    def follows_up(self) -> bool:
        """Whether a change's outcomes decide how many attempts are made."""
        is_tested = self._is_sound and bool(self._settings.confidence)
        return is_tested and not self._settings.record and not self._leaves_it_to_the_merge

    @property
    def deepens(self) -> bool:
        """Whether this is a recording that gives some tasks more than their planned attempts."""
        return self._settings.record and bool(self._settings.confidence)

    @cached_property
    def _history(self) -> Tracks:
        return kept_history(self._base, self._run)

    @property
    def _suite_size(self) -> int:
        return len(self._tasks) * self._shards

    def opening(self) -> dict[str, int]:
        """The attempts that are decided on before any is seen. Only these give an unbiased rate."""
        settings = self._settings
        live_tasks = sum(not task.cleared for _, task in self._tasks) * self._shards
        planned = {}
        for pair, task in self._tasks:
            chosen = min(self._chosen(pair, task, live_tasks), settings.max_attempts)
            wanted = max(chosen, settings.repeat, task.repeat or 1)
            if not task.cleared or (settings.record and task.gate and self._lacks_history(task, wanted)):
                planned[task.id] = wanted
        return planned

    def _chosen(self, pair: Pair, task: TaskResult, live_tasks: int) -> int:
        settings = self._settings
        if not settings.confidence or not task.gate:
            return FEWEST_RECORDED if settings.record and settings.replay else 1
        if settings.record:
            return recorded_attempts(self._suite_size)
        if not self._is_sound:
            return 1
        usual = opening(pair.before if pair.before.scored else None, live_tasks)
        return max(usual, OPENING) if task.critical else usual

    def _lacks_history(self, task: TaskResult, wanted: int) -> bool:
        track = self._history.get(task.id)
        return not track or track.planned_pool.scored < min(wanted, DEEP)

    def _follow_ups_at_worst(self) -> dict[str, int]:
        """Those that the run would get if its unexplained errors were failures."""
        if not health.unexplained_errors(self._run) or Sampling(self._pairs, self._settings).assessment.fails:
            return {}
        wanted = self._follow_ups(pair_up(self._base, health.assuming_the_worst(self._run)))
        return {
            task.id: wanted[task.id] - sum(map(health.is_unexplained, task.attempts))
            for _, task in self._tasks
            if task.id in wanted
        }

    def _follow_ups(self, pairs: Sequence[Pair]) -> dict[str, int]:
        sampling = Sampling(pairs, self._settings)
        wanted = sampling.assessment.wanted(self._shards)
        if sampling.strict and not sampling.assessment.fails:
            for task_id, depth in sampling.strict.wanted(self._shards).items():
                wanted[task_id] = max(depth, wanted.get(task_id, 0))
        return wanted

    def _deepening(self) -> dict[str, int]:
        """How many live attempts each task of a recording should have, going by its planned ones."""
        tasks = {task.id: task for _, task in self._tasks if task.gate}
        changes = {}
        for task in tasks.values():
            track = self._history.get(task.id)
            changes[task.id] = Change(track.pool if track else NOTHING, live_counts(task)[0])
        prior = Prior.of(changes.values())
        wanted = {}
        for task_id, change in changes.items():
            if needs_depth(combined(change)):
                # A large suite would pay too much at once, so each merge buys a few attempts.
                missing = DEEP - change.before.scored
                wanted[task_id] = RECORDED_IN_LARGE_SUITE if self._suite_size > LARGE_SUITE else missing
            elif _may_have_fallen(change, prior):
                # If the task fell and its pool is not cut, the next changes are blamed for the fall.
                wanted[task_id] = 2 * change.after.scored
        return wanted

    def _within_budget(self, more: dict[str, int]) -> dict[str, int]:
        """A baseline serves without its full depth, so deepening ends before `--budget` stops the run."""
        costs = [attempt.cost_micro_cents for attempt in self._run.attempts() if attempt.origin == "live"]
        dearest = max(filter(None, costs), default=0)
        if self._settings.budget is None or not dearest:
            return more
        spent = sum(dearest if cost is None else cost for cost in costs)
        # Each round takes half of what is left, since its attempts may cost more than any so far.
        room = int((self._settings.budget * MICRO_CENTS_PER_DOLLAR - spent) / dearest / 2)
        affordable = {}
        for task_id, count in more.items():
            if room > 0:
                affordable[task_id] = min(count, room)
                room -= count
        return affordable

    def most_deepening(self, first_round: Mapping[str, int]) -> dict[str, int]:
        """For the forecast: how many attempts each task could get after the first round, if it passes."""
        if not self.deepens or self._suite_size > LARGE_SUITE:
            return {}
        most = {}
        for _, task in self._tasks:
            track = self._history.get(task.id)
            wanted = min(DEEP - (track.pool.scored if track else 0), self._settings.max_attempts)
            made = sum(not attempt.replayed for attempt in task.attempts) + first_round.get(task.id, 0)
            if task.gate and task.planned and wanted > made:
                most[task.id] = wanted - made
        return most

    def _round(self, wanted: dict[str, int]) -> dict[str, int]:
        more = {task.id: self._more(task, wanted[task.id]) for _, task in self._tasks if task.id in wanted}
        return {task_id: count for task_id, count in more.items() if count > 0}

    def _more(self, task: TaskResult, wanted: int) -> int:
        """How many attempts would bring the task to `wanted` scored ones, and outweigh its errors."""
        made = [attempt.status for attempt in task.attempts if not attempt.replayed]
        most = self._settings.max_attempts
        if task.planned is None and task.cleared:
            return min(wanted, most) - len(made)
        if task.planned is None or not task.gate:
            return wanted - len(made)
        errors = made.count("error")
        if errors >= max(_ERRORS_TO_GIVE_UP, 2 * task.planned) and health.has_persistent_errors(task):
            return 0
        scored = len(made) - errors
        if task.planned >= most:
            most = task.planned + errors
        outweighing = min(errors * health.SCORED_PER_ERROR - scored, max(scored, OPENING))
        return min(max(wanted - scored, outweighing), most - len(made))
