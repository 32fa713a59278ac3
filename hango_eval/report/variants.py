"""Three or more runs side by side, to choose among prompts or models. `variants_text.py` lays them out.

Every figure is over the tasks that all of the runs scored, so that none gains by leaving a task out.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from hango_eval._util.text import counted
from hango_eval.errors import NoVerdictError
from hango_eval.gate.comparison import median
from hango_eval.gate.pairing import outcomes, planned_attempts
from hango_eval.records.results import Results, TaskResult
from hango_eval.report.figures import folders_of
from hango_eval.report.prose import naturally
from hango_eval.report.wording import named
from hango_eval.stats.counts import Change, Tally, tally
from hango_eval.stats.sequential import evidence_needed
from hango_eval.stats.total import rate_interval, total_evidence


class Figures(NamedTuple):
    """One run's results on some tasks. Each task weighs the same, however many attempts it had."""

    tasks: int
    attempts: int
    pass_rate: float
    interval: tuple[float, float]
    """At 95%, for reruns of the same tasks."""
    cost_micro_cents: float | None
    """Of an average attempt. None unless every task's is known."""
    duration_ms: float | None
    """Of a median attempt."""

    @property
    def margin(self) -> float:
        """The further end of the interval, which is lopsided near 0 and 100%."""
        low, high = self.interval
        return max(self.pass_rate - low, high - self.pass_rate)


def _counts(task: TaskResult) -> Tally:
    return tally(outcomes(planned_attempts(task)))


def _cost(task: TaskResult) -> float | None:
    known = [each.cost_micro_cents for each in task.scored if each.cost_micro_cents is not None]
    return fmean(known) if known else None


def _figures(tasks: Sequence[TaskResult]) -> Figures:
    tallies = list(map(_counts, tasks))
    costs = [cost for cost in map(_cost, tasks) if cost is not None]
    return Figures(
        tasks=len(tasks),
        attempts=sum(counts.scored for counts in tallies),
        pass_rate=round(fmean(counts.rate for counts in tallies), 9),
        interval=rate_interval(tallies),
        cost_micro_cents=fmean(costs) if len(costs) == len(tasks) else None,
        duration_ms=median(median(each.duration_ms for each in task.scored) for task in tasks),
    )


class Variant:
    """One run, cut down to the tasks that it is compared on."""

    def __init__(self, name: str, file: Path, results: Results, task_ids: Sequence[str]) -> None:
        self.name = name
        """Its label, or its file if another run has that label too."""
        self.file = file
        self.results = results
        by_id = {task.id: task for task in results.tasks}
        self.tasks = [by_id[task_id] for task_id in task_ids]
        self.total = _figures(self.tasks)


class Variants:
    """The comparison that `hango-eval compare` makes of three or more files."""

    def __init__(self, runs: Sequence[tuple[Path, Results]], confidence: Fraction) -> None:
        self.confidence = confidence
        scored = [{task.id for task in run.tasks if task.gate and task.scored} for _, run in runs]
        self._task_ids = sorted(set.intersection(*scored))
        if not self._task_ids:
            empty = [str(file) for (file, _), task_ids in zip(runs, scored, strict=True) if not task_ids]
            cause = f"nothing was scored in {named(empty)}" if empty else "no task was scored in all of them"
            raise NoVerdictError(f"the runs cannot be compared: {cause}")
        labels = Counter(run.label for _, run in runs)
        self.variants = [
            Variant(run.label if labels[run.label] == 1 else str(file), file, run, self._task_ids)
            for file, run in runs
        ]

    @cached_property
    def best(self) -> Variant:
        """The one with the highest pass rate."""
        return max(self.variants, key=lambda variant: variant.total.pass_rate)

    @cached_property
    def contenders(self) -> list[Variant]:
        """The best, and those that are not significantly worse than it."""
        # The best was picked after the fact, so it is as if each of the others had been tried in its place.
        bar = evidence_needed(self.confidence) * (len(self.variants) - 1)

        def is_worse(variant: Variant) -> bool:
            sides = zip(self.best.tasks, variant.tasks, strict=True)
            return total_evidence(Change(_counts(best), _counts(own)) for best, own in sides) >= bar

        return [variant for variant in self.variants if not is_worse(variant)]

    @cached_property
    def cheapest(self) -> Variant | None:
        """Among the contenders whose cost is known."""
        priced = [variant for variant in self.contenders if variant.total.cost_micro_cents is not None]
        return min(
            priced, key=lambda each: (each.total.cost_micro_cents, -each.total.pass_rate), default=None
        )

    @cached_property
    def folders(self) -> dict[str, list[Figures]]:
        """Each folder's figures, in the order of the variants."""
        members = defaultdict(list)
        for index, task in enumerate(self.variants[0].tasks):
            for folder in folders_of(task):
                members[folder].append(index)
        return {
            folder: [
                _figures([variant.tasks[index] for index in members[folder]]) for variant in self.variants
            ]
            for folder in sorted(members, key=naturally)
        }

    def notes(self) -> Iterator[str]:
        """What makes the comparison less fair than it looks."""
        gated = {task.id for variant in self.variants for task in variant.results.tasks if task.gate}
        if left_out := sorted(gated.difference(self._task_ids), key=naturally):
            yield f"Left out, as not every run scored them: {named(left_out)}."
        same_task = zip(*(variant.tasks for variant in self.variants), strict=True)
        edited = [first.id for first, *others in same_task if any(map(first.is_edit_of, others))]
        if edited:
            yield f"The inputs or checks differ between the runs for {named(edited)}."
        judges = {variant.results.judge_model for variant in self.variants} - {None}
        if len(judges) > 1:
            yield f"The runs had different judges: {named(sorted(map(str, judges)))}."
        for variant in self.variants:
            if not variant.results.complete:
                yield f"The run {variant.name} is incomplete."
            errors = sum(attempt.status == "error" for attempt in variant.results.attempts())
            if errors:
                yield f"The run {variant.name} had {counted(errors, 'error')}, which count in no rate."
