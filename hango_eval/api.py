"""The Python API: load, run, compare. Options are the command line's, with underscores."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hango_eval import pipeline, report
from hango_eval._util.log import log, log_to_stderr
from hango_eval.checks.base import CheckContext
from hango_eval.errors import AttemptError, EvalError, UsageError, did_you_mean
from hango_eval.gate import comparison
from hango_eval.gate.decision import decide
from hango_eval.gate.verdict import Verdict
from hango_eval.pipeline import Evaluation
from hango_eval.records.results import Results
from hango_eval.records.store import read_results
from hango_eval.report.prose import Context
from hango_eval.settings import Rules, Settings, declared, load_dotenv, parse_options
from hango_eval.suite.loading import generated_tasks, load_tasks
from hango_eval.suite.task import Task
from hango_eval.targets.base import AttemptContext

__all__ = ["AttemptError", "Case", "CheckContext", "EvalError", "Evaluation", "Results", "Task", "Verdict"]

Case = AttemptContext
"""What `setup` and a Python target are given as `case`."""
Location = str | os.PathLike[str]
Suite = Location | Iterable[Task | Mapping[str, Any]]
OptionValue = Location | float | bool | Sequence[str] | None


def _parsed(holder: type[Rules], options: Mapping[str, OptionValue]) -> dict[str, Any]:
    known = declared(holder)
    for name in options.keys() - known.keys():
        raise UsageError(f"unknown option {name!r}.{did_you_mean(name, known)}")
    texts = {
        name: ",".join(value) if isinstance(value, list | tuple) else str(value)
        for name, value in options.items()
        if value is not None
    }
    return parse_options(known, texts, str)


def load(tasks: Suite = Settings.tasks) -> list[Task]:
    """Validated tasks in order of id, from a folder or from dicts in the form of task files."""
    return load_tasks(Path(tasks)) if isinstance(tasks, str | os.PathLike) else generated_tasks(tasks)


def run(tasks: Suite | None = None, **options: OptionValue) -> Evaluation:
    """Do what `hango-eval run` does. A failed gate does not raise: see `.verdict`."""
    load_dotenv()
    if not log.handlers:
        log_to_stderr()
    if tasks is None or isinstance(tasks, str | os.PathLike):
        return pipeline.evaluate(Settings(**_parsed(Settings, {**options, "tasks": tasks})))
    return pipeline.evaluate(Settings(**_parsed(Settings, options)), suite=load(tasks))


def compare(base: Results | Location, candidate: Results | Location, **rules: OptionValue) -> Verdict:
    """Do what `hango-eval compare` does."""
    load_dotenv()
    sides = [side if isinstance(side, Results) else read_results(Path(side)) for side in (base, candidate)]
    return decide(comparison.compare(*sides), Rules(**_parsed(Rules, rules)))


def render(judged: Evaluation | Verdict, format: str = "text") -> str:
    """The report, in one of the formats of `hango-eval compare`."""
    if format not in report.FORMATS:
        raise UsageError(f"the format {format!r} is not one of {', '.join(report.FORMATS)}")
    if isinstance(judged, Evaluation):
        return report.render(judged.verdict, judged.context, format)
    return report.render(judged, Context(), format)
