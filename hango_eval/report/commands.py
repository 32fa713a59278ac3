"""The commands that a report suggests.

People and coding agents go by a command's exit code. So a command that reruns failing tasks exits 1 while
the fault is there, and 0 once it is gone. It compares the tasks with the baseline where that would show the
fault. Otherwise it holds their score to a floor with `--fail-under`.
"""

import math
import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from hango_eval._util.options import declared
from hango_eval._util.redaction import redact
from hango_eval.gate.verdict import Verdict, decide
from hango_eval.records.results import Results, TaskResult
from hango_eval.records.store import results_path
from hango_eval.report.prose import Context, Line, Span, code
from hango_eval.report.tasks import TaskView
from hango_eval.report.wording import number
from hango_eval.settings import Settings

MOST_TASKS_BY_NAME = 20

_REPEAT_FOR_A_PARTIAL_FAULT = 20
"""A task that fails only some of the time could pass the gate's first few attempts by luck."""


def command(*arguments: str) -> str:
    return shlex.join(map(redact, ["hango-eval", *arguments]))


def typed(*arguments: str) -> Span:
    return Span(command(*arguments), "command")


class Rerun(NamedTuple):
    """A command that tests for a fault."""

    run: str
    fetch: str | None = None
    """The command to run first, if the baseline has to be downloaded."""

    @property
    def lines(self) -> list[Line]:
        """Each command ends its line, so that it is easy to copy."""
        lines: list[Line] = [["Rerun: ", Span(self.run, "command")]]
        if self.fetch:
            lines.insert(0, ["Get the baseline: ", Span(self.fetch, "command")])
        return lines

    def __str__(self) -> str:
        return f"{self.fetch} && {self.run}" if self.fetch else self.run


def tasks_folder(results: Results) -> Path:
    """The `--tasks` that a finished run had, as far as its tasks' files tell."""
    for task in results.tasks:
        if task.file:
            folders = Path(task.file).parent.parts
            return Path(*folders[: len(folders) - len(Path(task.folder).parts)])
    return Settings.tasks


def _flag(name: str, value: object) -> list[str]:
    if isinstance(value, Path) and value.is_relative_to(Path.cwd()):
        value = value.relative_to(Path.cwd())  # A CI job's checkout is at another path than a laptop's.
    text = number(value) if isinstance(value, Fraction) else str(value)
    return [f"--{name.replace('_', '-')}", text]


def _is_set_by_environment(name: str) -> bool:
    return any(os.environ.get(variable) for variable in declared(Settings)[name].variables)


def _passing_score(task: TaskView) -> float:
    """The lowest score that an attempt can have and still pass."""
    checks = [check for check in task.failed[0].checks if check.gate] if task.failed else []
    if not checks:
        return 1
    return fmean(check.min_score for check in checks)


def _with_more_attempts(task: TaskResult) -> TaskResult:
    """The task as a rerun would find it, if its rate stays the same."""
    copies = max(1, _REPEAT_FOR_A_PARTIAL_FAULT // max(len(task.scored), 1))
    return task.model_copy(update={"attempts": task.scored * copies, "planned": None})


class Commands:
    """Writes the commands for one report, with the options that its run was made with."""

    def __init__(self, verdict: Verdict, context: Context) -> None:
        self._verdict = verdict
        self._settings = context.settings or Settings()
        # A rule about the suite's score or cost would mean something else on a few of its tasks.
        self._rules = replace(verdict.rules, fail_under=None, max_cost_increase=None)
        self._baseline_file: Path | None = None
        self._fetch: str | None = None
        self._find_baseline(context)
        self._known_answers: dict[object, bool] = {}

    def _find_baseline(self, context: Context) -> None:
        settings = self._settings
        if settings.baseline:
            # A recording run may have replaced the file with its own results.
            own_file = results_path(settings.results_dir, settings.label)
            if not (settings.record and settings.baseline.resolve() == own_file.resolve()):
                self._baseline_file = settings.baseline
        elif context.baseline and context.baseline.fetch_options is not None and not settings.record:
            folder = Settings.results_dir if settings.results_dir.is_absolute() else settings.results_dir
            folder_flag = _flag("results_dir", folder) if folder != Settings.results_dir else []
            self._fetch = command("fetch", *context.baseline.fetch_options, *folder_flag)
            self._baseline_file = results_path(folder, context.baseline.source)

    @property
    def where_to_run(self) -> Line:
        """Empty unless a CI job ran in a subfolder of its repository."""
        workspace = os.environ.get("GITHUB_WORKSPACE")
        here = Path.cwd()
        if not workspace or Path(workspace).resolve() not in here.parents:
            return []
        folder = here.relative_to(Path(workspace).resolve())
        return ["Run these commands in ", code(folder.as_posix()), "."]

    # Options.

    @property
    def tasks_folder(self) -> list[str]:
        return _flag("tasks", self._settings.tasks) if self._settings.tasks != Settings.tasks else []

    @cached_property
    def agent_options(self) -> list[str]:
        """The options that say where the tasks are, and how to reach and watch the agent."""
        settings = self._settings
        options = self.tasks_folder
        if settings.api_profile:
            options += _flag("api_profile", settings.api_profile)
        if settings.timeout != Settings.timeout:
            options += _flag("timeout", f"{number(Fraction(settings.timeout))}s")
        # A CI job's server and interpreter are no use on a laptop.
        if not os.environ.get("CI"):
            for name in ("base_url", "python"):
                if getattr(settings, name) and not _is_set_by_environment(name):
                    options += _flag(name, getattr(settings, name))
        if settings.gateway:
            host, port = settings.gateway
            options += _flag("gateway", f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
        for model, rates in settings.price:
            options += _flag("price", f"{model}={','.join(number(Fraction(rate)) for rate in rates)}")
        return options

    def _selection(self) -> list[str]:
        """The tasks that the run itself was given."""
        only = _flag("only", ",".join(self._settings.only)) if self._settings.only else []
        return [*self._settings.select, *only]

    @cached_property
    def _comparison_options(self) -> list[str]:
        assert self._baseline_file
        rules = self._rules
        options = _flag("baseline", self._baseline_file)
        if self._baseline_file.resolve() == results_path(Settings.results_dir, Settings.label).resolve():
            options += _flag("label", "rerun")  # The default label would overwrite the baseline.
        if rules.confidence != Settings.confidence:
            options += _flag("confidence", rules.confidence or "off")
        if rules.max_regression:
            options += _flag("max_regression", rules.max_regression)
        if rules.fail_on_task_regression:
            options.append("--fail-on-task-regression")
        return options

    # Tests for a fault.

    def _run(self, selection: Sequence[str], *options: str, repeat: int = 1) -> str:
        repeat_flag = _flag("repeat", repeat) if repeat > 1 else []
        return command("run", *selection, *options, *repeat_flag, *self.agent_options)

    def _against_baseline(self, selection: Sequence[str], *options: str, repeat: int = 1) -> Rerun:
        return Rerun(self._run(selection, *self._comparison_options, *options, repeat=repeat), self._fetch)

    def _against_floor(self, selection: Sequence[str], floor: float, repeat: int) -> Rerun:
        rounded_down = Fraction(math.floor(floor * 1000), 1000)
        return Rerun(self._run(selection, *_flag("fail_under", rounded_down), repeat=repeat))

    def _baseline_shows(self, tasks: Sequence[TaskView]) -> bool:
        """Whether the gate would fail on these tasks alone.

        It may not. The gate learns from the whole suite how steady tasks tend to be, and without that a
        baseline of one or two attempts proves little.
        """
        comparison = self._verdict.comparison
        if not (self._baseline_file and comparison.base):
            return False
        # A large suite has many tasks with the same counts.
        key = tuple((task.base_counts, task.counts) for task in tasks)
        if key not in self._known_answers:
            before = [task.row.base for task in tasks]
            after = [_with_more_attempts(task.result) for task in tasks if task.result]
            base = comparison.base.model_copy(update={"tasks": before, "carried": []})
            run = comparison.candidate.model_copy(update={"tasks": after, "complete": True})
            self._known_answers[key] = decide(base, run, self._rules).outcome == "fail"
        return self._known_answers[key]

    def _repeat(self, tasks: Sequence[TaskView]) -> int:
        counts = [task.counts for task in tasks]
        most_scored = max(each.scored for each in counts)
        if self._verdict.comparison.base and not self._rules.confidence:
            return most_scored  # The exact rule adds no attempts of its own.
        if any(each.flaky for each in counts):
            return max(most_scored, _REPEAT_FOR_A_PARTIAL_FAULT)
        return 1

    def for_tasks(self, tasks: Sequence[TaskView]) -> Rerun:
        """The test for these tasks' failures."""
        selection = _flag("only", ",".join(task.id for task in tasks))
        if len(tasks) > MOST_TASKS_BY_NAME:
            selection = self._selection()
        repeat = self._repeat(tasks)
        # One failure of a critical task is exit 1, with or without a baseline.
        others = [task for task in tasks if task.failed and task.row.gated and not task.row.critical]
        fallen = [task for task in others if task.fell]
        if not others:
            return Rerun(self._run(selection, repeat=repeat))
        if fallen and self._baseline_shows(fallen):
            return self._against_baseline(selection, repeat=repeat if len(tasks) <= MOST_TASKS_BY_NAME else 1)
        if len(tasks) > MOST_TASKS_BY_NAME:
            return self.for_tasks(tasks[:MOST_TASKS_BY_NAME])
        if not fallen:
            return self._against_floor(selection, fmean(map(_passing_score, tasks)), repeat)
        # Leave room for chance, but less than any one of the tasks has lost.
        least_loss = min(_usual_score(task) - _score(task) for task in fallen)
        floor = fmean(map(_usual_score, tasks)) - max(least_loss, 0) / (2 * len(tasks))
        return self._against_floor(selection, floor, max(repeat, _REPEAT_FOR_A_PARTIAL_FAULT // 2))

    def for_task(self, task: TaskView) -> str | None:
        """None if it has no fault to test for, or is not gated, so that no exit code would show one."""
        return str(self.for_tasks([task])) if task.example and task.row.gated else None

    def for_decline(self, tasks: Sequence[TaskView]) -> Rerun:
        """The test for a drop that is spread over the suite."""
        # Fewer attempts than it took to show the drop would often miss it.
        live = [task for task in tasks if task.row.in_total and not task.row.cleared]
        repeat = min((task.counts.scored for task in live), default=1)
        if self._baseline_file:
            return self._against_baseline(self._selection(), repeat=repeat)
        gated = [task for task in tasks if task.row.gated and task.counts.scored]
        halfway = fmean((_usual_score(task) + _score(task)) / 2 for task in gated)
        return self._against_floor(self._selection(), halfway, repeat)

    def for_skipped_checks(self, task_ids: Sequence[str]) -> Rerun | None:
        if not self._baseline_file:
            return None
        return self._against_baseline(_flag("only", ",".join(task_ids[:MOST_TASKS_BY_NAME])))

    def for_score_floor(self, floor: Fraction) -> Rerun:
        return Rerun(self._run(self._selection(), *_flag("fail_under", floor), repeat=self._settings.repeat))

    def for_cost_limit(self, percent: Fraction) -> Rerun | None:
        if not self._baseline_file:
            return None
        return self._against_baseline(self._selection(), *_flag("max_cost_increase", percent))


def _score(task: TaskView) -> float:
    return (task.after and task.after.score) or 0


def _usual_score(task: TaskView) -> float:
    """The task's mean score on the baseline, or in this run if the task is new."""
    before = task.row.before
    return before.score if before and before.score is not None else _score(task)
