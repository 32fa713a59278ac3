"""The Python API: load, run, compare. Options are the command line's, with underscores."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from hango_eval import baselines, pipeline
from hango_eval import report as reports
from hango_eval._util.log import log, log_to_stderr
from hango_eval._util.options import Given, declared, load_dotenv, parse_options
from hango_eval.errors import AttemptError, EvalError, UsageError
from hango_eval.pipeline import Evaluation
from hango_eval.records.results import Results
from hango_eval.report.prose import Context
from hango_eval.report.verdict import Verdict
from hango_eval.settings import REPORT_FORMATS, Rules, Settings, warn_of_unknown_variables
from hango_eval.suite.loading import generated_tasks, load_tasks
from hango_eval.suite.task import Task
from hango_eval.worker.inside.context import Case, CheckContext

__all__ = ["AttemptError", "Case", "CheckContext", "EvalError", "Evaluation", "Results", "Task", "Verdict"]

StrPath = str | os.PathLike[str]
Suite = StrPath | Iterable[Task | Mapping[str, Any]]
Duration = float | str
"""Seconds, or text such as `90s` or `1h30m`."""
Confidence = float | Literal["off"]
Words = str | Sequence[str]
Function = TypeVar("Function", bound=Callable[..., Any])


def _documenting_options(function: Function) -> Function:
    """Add the meaning of each keyword to the docstring, from the one place that declares it."""
    options = declared(Settings if function.__name__ == "run" else Rules)
    lines = []
    for name in function.__kwdefaults__ or ():
        if option := options.get(name):
            default = f" Default: {option.default}." if option.default else ""
            lines.append(f"        {name}: {option.help}{default}")
    heading = (
        "    Keywords (one that is None comes from its HANGO_EVAL_ variable or `.env`, else its default):"
    )
    function.__doc__ = "\n".join([(function.__doc__ or "").rstrip(), "", heading, *lines])
    return function


def _read_environment() -> None:
    load_dotenv()
    if not log.handlers:
        log_to_stderr()
    warn_of_unknown_variables()


def _as_typed(keywords: Mapping[str, Any]) -> Given:
    """Turn keywords into the text that a user would type.

    One parser then checks every range, and 0.1 is exactly a tenth.
    """
    return {
        name: list(map(str, value)) if isinstance(value, list | tuple | set) else str(value)
        for name, value in keywords.items()
        if value is not None and name in declared(Settings)
    }


def load(tasks: Suite = Settings.tasks) -> list[Task]:
    """Read and validate tasks, and return them in order of id.

    `tasks` is a folder of task files, or dicts in the form that those files have. The result can be filtered
    and passed to `run`. A task that is not valid raises `EvalError`, which names the file and the cause.
    """
    return load_tasks(Path(tasks)) if isinstance(tasks, str | os.PathLike) else generated_tasks(tasks)


@_documenting_options
def run(
    tasks: Suite | None = None,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    api_profile: StrPath | None = None,
    python: StrPath | None = None,
    select: Words | None = None,
    only: Words | None = None,
    label: str | None = None,
    repeat: int | None = None,
    max_attempts: int | None = None,
    timeout: Duration | None = None,
    retry_for: Duration | None = None,
    concurrency: int | None = None,
    results_dir: StrPath | None = None,
    namespace: str | None = None,
    baseline: StrPath | None = None,
    record: bool | None = None,
    gateway: int | str | None = None,
    replay: bool | None = None,
    live: bool | None = None,
    reuse: StrPath | Sequence[StrPath] | None = None,
    replay_ignore: Words | None = None,
    replay_watch: Words | None = None,
    resume: bool | None = None,
    budget: float | None = None,
    price: Words | None = None,
    shard: str | None = None,
    push: Words | None = None,
    trace_url: str | None = None,
    report: StrPath | Sequence[StrPath] | None = None,
    share_conversations: bool | None = None,
    max_regression: float | None = None,
    fail_on_task_regression: bool | None = None,
    fail_under: float | None = None,
    max_cost_increase: float | None = None,
    fail_on_drift: bool | None = None,
    confidence: Confidence | None = None,
) -> Evaluation:
    """Run tasks and judge the results, as `hango-eval run` does.

        evaluation = hango_eval.run("evals/tasks", baseline="main.json")
        assert evaluation.exit_code == 0, hango_eval.render(evaluation)

    `tasks` is a folder, or what `load` takes or returns. The results are written to a file, and returned in
    an `Evaluation` with the verdict. A failed gate does not raise. Bad input raises `EvalError`.
    """
    in_folder = tasks is None or isinstance(tasks, str | os.PathLike)
    given = _as_typed(locals() | {"tasks": tasks if in_folder else None})
    _read_environment()
    return pipeline.evaluate(
        Settings.from_text(given), suite=() if tasks is None or in_folder else load(tasks)
    )


@_documenting_options
def compare(
    base: Results | StrPath,
    candidate: Results | StrPath,
    *,
    max_regression: float | None = None,
    fail_on_task_regression: bool | None = None,
    fail_under: float | None = None,
    max_cost_increase: float | None = None,
    fail_on_drift: bool | None = None,
    confidence: Confidence | None = None,
) -> Verdict:
    """Judge one finished run against another, as `hango-eval compare` does. No agent is run.

        verdict = hango_eval.compare("main.json", "pr-12.json", max_regression=2)
        print(verdict.outcome, verdict.headline)

    Each run is a `Results`, or the path of a results file. If the candidate was run with a baseline, the
    rules of that run are the defaults. Otherwise `confidence` is off, so any drop fails. A file that cannot
    be read raises `EvalError`.
    """
    given = _as_typed(locals())
    _read_environment()
    before = base if isinstance(base, Results) else Path(base)
    after = candidate if isinstance(candidate, Results) else Path(candidate)
    return baselines.compare_runs(before, after, parse_options(declared(Rules), given, str)).verdict


def render(judged: Evaluation | Verdict, format: str = "text") -> str:
    """Return the report on what `run` or `compare` returned.

    `format` is one of the formats of `hango-eval compare`, such as `text`, `markdown` or `json`. Any other
    raises `EvalError`.
    """
    if format not in REPORT_FORMATS:
        raise UsageError(f"the format {format!r} is not one of {', '.join(REPORT_FORMATS)}")
    if isinstance(judged, Evaluation):
        return reports.render(judged.verdict, judged.context, format)
    return reports.render(judged, Context(), format)
