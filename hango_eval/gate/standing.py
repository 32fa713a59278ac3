"""What the baseline says about each task."""

from functools import lru_cache
from math import sqrt

from hango_eval.gate.counts import DEEP, Tally, outcomes, tally
from hango_eval.gate.verdict import TaskStanding
from hango_eval.results.model import Results

_Z_95 = 1.959964


def _wilson_lower(counts: Tally) -> float:
    if not counts.passes:
        return 0
    spread = _Z_95 * sqrt(counts.passes * (1 - counts.rate) + _Z_95**2 / 4)
    return (counts.passes + _Z_95**2 / 2 - spread) / (counts.scored + _Z_95**2)


@lru_cache(maxsize=1024)
def _standing(counts: Tally, depth_matters: bool) -> TaskStanding:
    return TaskStanding(
        flaky=0 < counts.passes < counts.scored,
        interval=(_wilson_lower(counts), 1 - _wilson_lower(counts.inverse)),
        shallow=depth_matters and counts.scored < DEEP,
    )


def standings(base: Results, *, depth_matters: bool) -> dict[str, TaskStanding]:
    scored = ((task.id, outcomes(task)) for task in base.tasks)
    return {task_id: _standing(tally(passed), depth_matters) for task_id, passed in scored if passed}
