"""Load, find the baseline, run, compare, publish: the one place that knows the order."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hango_eval import export
from hango_eval._util import redaction
from hango_eval._util.log import log
from hango_eval.errors import MissingSettingError, NoVerdictError, UsageError
from hango_eval.gate.comparison import Baseline, compare
from hango_eval.gate.decision import decide
from hango_eval.gate.policy import next_round
from hango_eval.gate.verdict import Verdict
from hango_eval.llm.judge import judge_warnings, open_judge
from hango_eval.records import logs
from hango_eval.records.results import Results, merge
from hango_eval.records.store import read_results, results_path, write_results
from hango_eval.report.prose import Context
from hango_eval.runner import plan, rescore
from hango_eval.runner.run import Runner
from hango_eval.settings import Rules, Settings
from hango_eval.suite.loading import import_functions, load_tasks
from hango_eval.suite.selection import select
from hango_eval.suite.task import Task


@dataclass(frozen=True)
class Evaluation:
    results: Results
    path: Path
    """The results file."""
    verdict: Verdict
    context: Context
    log_path: Path


def _baseline_file(settings: Settings) -> Baseline | None:
    if not (path := settings.baseline):
        return None
    if path.resolve() == results_path(settings.results_dir, settings.label).resolve():
        raise UsageError(f"{path}: this run would overwrite its own baseline; give it another --label")
    if not (results := read_results(path)).complete:
        raise NoVerdictError(
            f"{path}: the baseline is incomplete, so nothing was run; finish it with --resume"
        )
    return Baseline(results, f"the file {path}")


def _rerun_options(settings: Settings) -> tuple[str, ...]:
    tasks = ("--tasks", str(settings.tasks)) if settings.tasks != Settings.tasks else ()
    return tasks + (("--api-profile", settings.api_profile) if settings.api_profile else ())


def _runner_for_merged(merged: Results, tasks: Sequence[Task], settings: Settings) -> Runner | None:
    """None if this job is not set up to add attempts to the shards'."""
    try:
        runner = Runner(tasks, settings)
        if runner.judge_model != merged.judge_model:
            raise MissingSettingError(f"set HANGO_EVAL_JUDGE_MODEL to the shards' {merged.judge_model}")
    except MissingSettingError as error:
        log.warning("more attempts would sharpen the verdict; to allow them, %s", error)
        return None
    return runner


def _conclude(
    results: Results,
    baseline: Baseline | None,
    settings: Settings,
    log_path: Path,
    *,
    sequential: bool = False,
    services: Sequence[export.Account] = (),
    warnings: Sequence[str] = (),
) -> Evaluation:
    """Judge and publish results that are already on disk."""
    path, base = results_path(settings.results_dir, results.label), baseline.results if baseline else None
    notes = [*warnings, *judge_warnings(results, base)]
    for note in notes:
        log.warning("%s", note)
    if results.shard:
        # One shard's drop may be another's gain, and each extra look would raise the error rate.
        verdict, baseline = decide(compare(None, results), Rules()), None
        notes.append("This is one shard: the gate is applied once the shards are merged.")
    else:
        verdict = decide(compare(base, results), settings, sequential=sequential)
    logs.add_to_index(settings.results_dir, results, verdict.outcome, path, log_path)
    log.debug("%s: %s", verdict.outcome, verdict.headline)

    # A stopped run has seconds to end, and a shard is sent as part of the whole.
    published = export.publish(results, base, services if results.complete and not results.shard else ())
    context = Context(
        baseline=baseline,
        notes=tuple(notes),
        trace_url=settings.trace_url or published.trace_url,
        links=tuple(published.links),
        rerun_options=_rerun_options(settings),
    )
    return Evaluation(results, path, verdict, context, log_path)


def evaluate(
    settings: Settings,
    *,
    find_baseline: Callable[[], Baseline | None] | None = None,
    recording: bool = False,
    parts: Sequence[Results] = (),
    commit: str | None = None,
    suite: Sequence[Task] = (),
) -> Evaluation:
    """Run the suite, or join the shards in `parts`, and judge the results.

    `recording` marks a run on the baseline branch. Bad input raises before any request; a server that
    is down, or a signal, gives incomplete results instead.
    """
    redaction.register_environment()
    runner, tasks = None, list[Task]()
    if not parts:
        suite = suite or load_tasks(settings.tasks)
        tasks = select(suite, settings.select, settings.only)
        runner = Runner(tasks, settings)
    else:
        results = merge(parts, settings.label)
    baseline = _baseline_file(settings)
    services = export.choose(settings)
    plan.check_writable(settings.results_dir)
    if baseline is None and find_baseline:
        baseline = find_baseline()
    base = baseline.results if baseline else None
    policy = functools.partial(next_round, base=base, settings=settings, recording=recording)

    if runner:
        tasks, results = plan.start(suite, tasks, settings, base, commit)
        results.judge_model = runner.judge_model
    elif settings.confidence and results.complete and policy(results.tasks):
        tasks = plan.tasks_of(results, load_tasks(settings.tasks))
        runner = _runner_for_merged(results, tasks, settings)

    with logs.run_log(settings.results_dir, settings.label, plan.now()) as log_path:
        if not runner:
            write_results(results, settings.results_dir)
            return _conclude(results, baseline, settings, log_path, services=services)
        log.info("%s", plan.forecast(policy(results.tasks), base, settings))
        runner.run(plan.in_starting_order(tasks, base), results, policy)
        warnings = plan.memory_warnings(runner.memory_writers)
        return _conclude(
            results, baseline, settings, log_path, sequential=True, services=services, warnings=warnings
        )


def evaluate_again(label: str, settings: Settings) -> Evaluation:
    """Grade the conversations of the run `label` against today's checks, under `settings.label`."""
    if label == settings.label:
        raise UsageError("give the rescored run a --label of its own, so that the original is kept")
    old, suite = read_results(results_path(settings.results_dir, label)), load_tasks(settings.tasks)
    tasks = rescore.tasks_to_rescore(old, select(suite, (), settings.only))
    import_functions(tasks)
    judge, baseline = open_judge(tasks, settings), _baseline_file(settings)
    with logs.run_log(settings.results_dir, settings.label, plan.now()) as log_path:
        results = rescore.rescore(old, tasks, plan.left_out(suite, tasks), settings, judge)
        write_results(results, settings.results_dir)
        return _conclude(results, baseline, settings, log_path)
