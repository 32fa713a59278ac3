"""Which attempts to make next. The answer depends only on the attempts so far, so a run can be resumed."""

from hango_eval.gate import health
from hango_eval.gate.history import kept_history
from hango_eval.gate.pairing import Pair, pair_up
from hango_eval.gate.sampling import Sampling
from hango_eval.records.replay import FEWEST_RECORDED
from hango_eval.records.results import Results, TaskResult
from hango_eval.settings import Settings
from hango_eval.stats.constants import DEEP, OPENING
from hango_eval.stats.history import recorded_attempts
from hango_eval.stats.sequential import opening

_ERRORS_TO_GIVE_UP = 6
"""Or twice the task's planned attempts, so that one bad round is always made up."""


class Policy:
    """Call it for the attempts of each round, by task id, until it asks for none."""

    def __init__(self, base: Results | None, run: Results, settings: Settings) -> None:
        self._base, self._run, self._settings = base, run, settings
        self._pairs = pair_up(base, run)
        self._tasks = [(pair, pair.candidate) for pair in self._pairs if pair.candidate]
        self._is_gated = base is not None or settings.record
        self._is_sound = base is not None and not health.baseline_trouble(base, self._pairs)

    @property
    def follows_up(self) -> bool:
        """Whether outcomes decide how many attempts are made. A shard leaves that to the merge."""
        settings = self._settings
        return self._is_sound and bool(settings.confidence) and not settings.record and not settings.shard

    def opening(self) -> dict[str, int]:
        """The attempts that are decided on before any is seen. Only these give an unbiased rate."""
        settings = self._settings
        tasks = [(pair, task) for pair, task in self._tasks if not task.cleared]
        size = len(self._tasks if settings.record else tasks) * (settings.shard[1] if settings.shard else 1)
        if settings.record and len(tasks) < len(self._tasks):
            kept = kept_history(self._base, self._run)
            deep = {key for key, track in kept.items() if track.pool.scored >= DEEP}
            tasks = [(pair, t) for pair, t in self._tasks if not t.cleared or (t.gate and t.id not in deep)]

        def chosen(pair: Pair, task: TaskResult) -> int:
            if not settings.confidence or not task.gate:
                return FEWEST_RECORDED if settings.record and settings.replay else 1
            if settings.record:
                return recorded_attempts(size)
            if not self._is_sound:
                return 1
            usual = opening(pair.before if pair.before.scored else None, size)
            return max(usual, OPENING) if task.critical else usual

        return {
            task.id: max(min(chosen(pair, task), settings.max_attempts), settings.repeat, task.repeat or 1)
            for pair, task in tasks
        }

    def _more(self, task: TaskResult, wanted: int) -> int:
        """How many attempts would bring the task to `wanted` scored ones, and outweigh its errors."""
        live = [attempt.status for attempt in task.attempts if not attempt.replayed]
        if task.planned is None or not task.gate:
            return wanted - len(live)
        errors = live.count("error")
        if errors >= max(_ERRORS_TO_GIVE_UP, 2 * task.planned) and health.keeps_erring(task):
            return 0
        scored, most = len(live) - errors, self._settings.max_attempts
        if task.planned >= most:
            most = task.planned + errors
        outweighing = min(errors * health.SCORED_PER_ERROR - scored, max(scored, OPENING))
        return min(max(wanted - scored, outweighing), most - len(live))

    def _round(self, wanted: dict[str, int]) -> dict[str, int]:
        more = {task.id: self._more(task, wanted[task.id]) for _, task in self._tasks if task.id in wanted}
        return {task_id: count for task_id, count in more.items() if count > 0}

    def __call__(self) -> dict[str, int]:
        """Marks each task of a gated run with its planned attempts, which the verdict needs to know."""
        if any(task.planned is None for _, task in self._tasks):
            planned = self.opening()
            if not self._is_gated:
                return self._round(planned)
            for _, task in self._tasks:
                task.planned = task.planned or planned.get(task.id)
        if more := self._round({task.id: task.planned for _, task in self._tasks if task.planned}):
            return more
        critical = (task for _, task in self._tasks if task.critical)
        if not self.follows_up or any(task.passes < len(task.scored) for task in critical):
            return {}
        sampling = Sampling(self._pairs, self._settings)
        wanted = sampling.assessment.wanted()
        if sampling.strict and not sampling.assessment.fails:
            for task_id, depth in sampling.strict.wanted().items():
                wanted[task_id] = max(depth, wanted.get(task_id, 0))
        return self._round(wanted)
