"""Run, merge and rescore, each assembled once for the command line, the API and CI."""

import functools
from collections.abc import Mapping, Sequence, Set
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hango_eval import export, report
from hango_eval._util import redaction
from hango_eval._util.log import log
from hango_eval.baselines import (
    BaselineStore,
    FileStore,
    Judgement,
    as_recorded,
    find_baseline,
    judge_results,
    replaces_its_baseline,
    unfit_reason,
)
from hango_eval.earlier import CiJob, find_earlier_runs
from hango_eval.errors import MissingSettingError, UsageError
from hango_eval.gate import fixes, history
from hango_eval.gate.comparison import Baseline
from hango_eval.gate.policy import Policy
from hango_eval.gate.reuse import Reuse
from hango_eval.gate.verdict import cleared_elsewhere, rules_of, stored
from hango_eval.llm.roles import open_judge
from hango_eval.records import logs
from hango_eval.records.journal import local_folder
from hango_eval.records.results import Results
from hango_eval.records.store import (
    merge_shards,
    move_results,
    read_recording,
    read_results,
    recording_path,
    results_path,
    write_recording,
    write_results,
)
from hango_eval.runner import plan, rescore, tool_paths
from hango_eval.runner.run import Runner
from hango_eval.settings import Rules, Settings
from hango_eval.suite.acceptances import read_acceptances
from hango_eval.suite.loading import load_tasks, select
from hango_eval.suite.task import Task

if TYPE_CHECKING:
    from hango_eval.runner.replay import Replay

_UNFIT = "unfit"
"""A run that would replace its own baseline is written to this folder, and leaves it only if it can serve."""


@dataclass(frozen=True)
class Evaluation(Judgement):
    """A finished run: its `results`, the `verdict` on them, and the `exit_code` that the command gives.

    `hango_eval.run` returns it, and `hango_eval.render` turns it into a report.
    """

    results: Results
    path: Path
    """The results file."""
    log_path: Path
    notices: tuple[str, ...] = ()
    """What became of the baseline, where that is not the usual. The context's notes hold them too."""

    @property
    def replay_path(self) -> Path | None:
        """The recording beside the results, if the run made one."""
        return recording_path(self.path) if self.results.has_recording else None


def merge(files: Sequence[Path], settings: Settings) -> tuple[Results, Path]:
    """Join the results files of a run's shards, and write the whole."""
    merged = _merged(files, settings)
    _join_recordings(files, merged, results_path(settings.results_dir, merged.label))
    if merged.history and merged.complete:
        history.extend(merged)
    return merged, write_results(merged, settings.results_dir)


class _Terms(NamedTuple):
    """What results are judged against, and where they are sent."""

    output: Path
    """Where the results are written first."""
    baseline: Baseline | None
    notices: Sequence[str] = ()
    services: Sequence[export.Account] = ()
    reuse: Reuse | None = None

    @property
    def base(self) -> Results | None:
        return self.baseline.results if self.baseline else None


def evaluate(
    settings: Settings,
    *,
    suite: Sequence[Task] = (),
    store: BaselineStore | None = None,
    baseline_required: bool = True,
    job: CiJob | None = None,
) -> Evaluation:
    """Run the suite, and judge the results against `settings.baseline`, else the baseline in `store`.

    Bad input raises before any request; a server that is down, or a signal, gives incomplete results instead.
    """
    redaction.register_environment()
    report.prepare_files(settings)
    acceptances = [] if suite else read_acceptances(settings.tasks)
    suite = suite or load_tasks(settings.tasks)
    tasks = select(suite, settings.select, settings.only)
    # A replay needs no key, which is known only once the baseline has been found.
    runner = None if settings.replay else Runner(tasks, settings)
    selected = {task.id for task in tasks}
    terms = _terms(settings, selected, store, baseline_required)
    own_tasks, results = plan.start(suite, tasks, settings, terms.base, job.commit if job else None)
    if terms.base or settings.reuse:
        results.checkout = plan.checkout(suite, results.git_commit, settings, in_ci=job is not None)
    reuse = _open_reuse(terms.base, results, settings, job)
    terms = terms._replace(reuse=reuse)
    with ExitStack() as stack:
        if not runner:
            from hango_eval.runner.replay import Replay

            replay = Replay(settings, tasks, terms.baseline, reuse, terms.output)
            stack.enter_context(replay.standing_in_for_keys())
            runner = Runner(tasks, settings, replay)
        results.judge_model = runner.judge_model
        results.user_model = runner.user_model
        results.acceptances = acceptances
        if not settings.replay:
            reuse.carry_without_replay()
        if settings.record and terms.base:
            left_out = set(results.unselected) - selected  # Another shard's tasks are not left out.
            private = {task.id: task.private for task in suite if task.id in left_out}
            history.carry(terms.base, results, private, replay=settings.replay)
        log_path = stack.enter_context(logs.run_log(settings.results_dir, settings.label, plan.now()))
        path = _complete(results, runner, own_tasks, terms, settings)
        return _conclude(results, path, terms, settings, log_path, suite)


def evaluate_shards(
    files: Sequence[Path], settings: Settings, *, store: BaselineStore, baseline_required: bool, job: CiJob
) -> Evaluation:
    """Join the shards' results files, make the follow-up attempts that they call for, and judge the whole."""
    redaction.register_environment()
    report.prepare_files(settings)
    results = _merged(files, settings)
    suite: list[Task] = []
    tasks: list[Task] = []
    runner = None
    with suppress(UsageError):  # The page shows the tasks' inputs if this job has their files.
        suite = load_tasks(settings.tasks)
    terms = _terms(settings, {task.id for task in results.tasks}, store, baseline_required)
    _forget_other_replays(results, terms.base)
    results.checkout = plan.checkout(suite, job.commit, settings, in_ci=True)
    reuse = _open_reuse(terms.base, results, settings, job)
    terms = terms._replace(reuse=reuse)
    reuse.carry_into_merge()
    if results.complete and Policy(terms.base, results, settings).for_verdict():
        tasks = plan.tasks_of(results, suite or load_tasks(settings.tasks))
        replay = None
        if settings.replay and results.has_recording:
            from hango_eval.runner.replay import Replay

            replay = Replay(settings, tasks, None, reuse, terms.output)
            replay.go_on_from_shards(map(read_recording, files), results)
        runner = _runner_for_merged(results, tasks, settings, replay)
    with logs.run_log(settings.results_dir, settings.label, plan.now()) as log_path:
        _join_recordings(files, results, terms.output)
        path = _complete(results, runner, tasks, terms, settings)
        return _conclude(results, path, terms, settings, log_path, suite)


def evaluate_again(label: str, settings: Settings, rules: Mapping[str, Any]) -> Evaluation:
    """Grade the conversations of the run `label` against today's checks, under `settings.label`.

    No attempt can be added, so the rules are those of `compare`.
    """
    if label == settings.label:
        raise UsageError("give the rescored run a --label of its own, so that the original is kept")
    old = read_results(results_path(settings.results_dir, label))
    suite = load_tasks(settings.tasks)
    tasks = rescore.tasks_to_rescore(old, select(suite, (), settings.only))
    judge = open_judge(tasks, settings)
    report.prepare_files(settings)
    baseline = FileStore(settings.baseline, settings).fetch(set()) if settings.baseline else None
    with logs.run_log(settings.results_dir, settings.label, plan.now()) as log_path:
        results = rescore.rescore(old, tasks, plan.left_out(suite, tasks), settings, judge)
        tool_paths.doubt_unmatched_paths(results, tasks, baseline.results if baseline else None)
        settings = replace(settings, **asdict(rules_of(old, rules)))
        results.rules = stored(settings) if baseline else None
        results.acceptances = read_acceptances(settings.tasks)
        results.history = None
        path = write_results(results, settings.results_dir)
        return _conclude(results, path, _Terms(path, baseline), settings, log_path, suite)


def _terms(settings: Settings, task_ids: Set[str], store: BaselineStore | None, required: bool) -> _Terms:
    services = export.choose(settings)
    plan.check_writable(settings.results_dir)
    store = FileStore(settings.baseline, settings) if settings.baseline else store
    baseline = None
    notices: list[str] = []
    if store:
        baseline, notices = find_baseline(store, task_ids, recording=settings.record, required=required)
    folder = settings.results_dir.absolute()  # A task's code may change directory.
    if replaces_its_baseline(settings):
        folder = local_folder(folder / _UNFIT)
    return _Terms(results_path(folder, settings.label), baseline, notices, services)


def _open_reuse(base: Results | None, results: Results, settings: Settings, job: CiJob | None) -> Reuse:
    results.ci_job = job.id if job else None
    return Reuse(base, results, find_earlier_runs(settings, job, has_baseline=base is not None), settings)


def _complete(
    results: Results, runner: Runner | None, tasks: Sequence[Task], terms: _Terms, settings: Settings
) -> Path:
    """Make the attempts that the policy asks for, and write the results however that ends. Returns where."""
    base = terms.base
    path = results_path(settings.results_dir, results.label)
    usual = path.absolute()
    results.rules = stored(settings) if base or settings.record else None

    def save() -> None:
        tool_paths.doubt_unmatched_paths(results, tasks, base)
        if fixes.have_begun(results):
            # The verdict was settled, so a spent budget or an outage takes nothing from it.
            results.complete = True
            results.stop_reason = None
        try:
            if terms.reuse and not results.shard:
                results.earlier_outcome = terms.reuse.earlier_outcome()
            if settings.record:
                history.record(base, results)
        finally:
            write_results(results, terms.output.parent)

    if runner:
        policy = Policy(base, results, settings)
        forecast = functools.partial(plan.forecast, policy, base, settings)
        runner.run(plan.slowest_first(tasks, base), results, policy, forecast, save)
    else:
        save()
    if terms.output != usual:
        if unfit_reason(results):
            return path.parent / _UNFIT / path.name
        move_results(terms.output, usual, with_recording=results.has_recording)
    return path


def _merged(files: Sequence[Path], settings: Settings) -> Results:
    if results_path(settings.results_dir, settings.label).resolve() in [file.resolve() for file in files]:
        raise UsageError("the merged file would overwrite one of its parts; give it another --label")
    return merge_shards([read_results(file) for file in files], settings.label)


def _forget_other_replays(merged: Results, base: Results | None) -> None:
    """If the branch has recorded again since the shards ran, their replays say nothing about it."""
    for task in cleared_elsewhere(base, merged):
        task.attempts = [attempt for attempt in task.attempts if not attempt.replayed]
        task.cleared_by = None


def _join_recordings(files: Sequence[Path], merged: Results, output: Path) -> None:
    """Each shard's recording lies beside its results file."""
    if merged.has_recording:
        from hango_eval.replay import recording

        entries = recording.joined(map(read_recording, files), merged)
        write_recording(recording.pack(entries, merged), output)


def _runner_for_merged(
    merged: Results, tasks: Sequence[Task], settings: Settings, replay: "Replay | None"
) -> Runner | None:
    """None if this job is not set up to add attempts to the shards'."""
    try:
        runner = Runner(tasks, settings, replay)
        if runner.judge_model != merged.judge_model:
            raise MissingSettingError(f"set HANGO_EVAL_JUDGE_MODEL to the shards' {merged.judge_model}")
        if merged.user_model and merged.user_model != runner.user_model:
            raise MissingSettingError(f"set HANGO_EVAL_USER_MODEL to the shards' {merged.user_model}")
    except MissingSettingError as error:
        log.warning("the gate needs more attempts to be sure, but cannot make them; to allow them, %s", error)
        return None
    return runner


def _conclude(
    results: Results, path: Path, terms: _Terms, settings: Settings, log_path: Path, suite: Sequence[Task]
) -> Evaluation:
    """Judge and publish results that are already on disk."""
    _, baseline, notices, services, reuse = terms
    notices = [*notices, *(reuse.notes if reuse else ())]
    if results.shard:
        # One shard's drop may be another's gain, and each extra look would raise the error rate.
        judged = judge_results(None, results, Rules())
    else:
        judged = judge_results(baseline, results, settings)
    verdict = judged.verdict
    exit_code = judged.exit_code
    notes = list(judged.context.notes)
    for note in notes:
        log.warning("%s", note)
    if results.shard:
        notes.append("This is one shard: the gate is applied once the shards are merged.")
    elif settings.record:
        exit_code, more = as_recorded(judged, results, settings)
        notices = [*notices, *more]
    logs.add_to_index(settings.results_dir, results, verdict.outcome, path, log_path)
    log.debug("%s: %s", verdict.outcome, verdict.headline)

    # A stopped run has seconds to end, and a shard is sent as part of the whole.
    published = export.publish(
        results, terms.base, services if results.complete and not results.shard else ()
    )
    context = replace(
        judged.context,
        notes=(*notices, *notes),
        trace_url=settings.trace_url or published.trace_url,
        links=tuple(published.links),
        settings=settings,
        blamed_before=reuse.blamed_before() if reuse else (),
        exit_code=exit_code,
        tasks=suite,
        conversations_in=settings.results_dir if settings.share_conversations else None,
    )
    for file in settings.report:
        report.write_file(verdict, context, file)
        log.info("Report: %s", file)
    return Evaluation(verdict, context, exit_code, results, path, log_path, tuple(notices))
