"""Before the first attempt: which tasks, in what order, at what likely cost, and what `--resume` may keep."""

import heapq
import itertools
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from hango_eval._util.git import git
from hango_eval._util.text import counted, digest, file_digest, well_formed
from hango_eval._util.units import format_cost
from hango_eval.errors import UsageError
from hango_eval.gate.comparison import median
from hango_eval.gate.policy import Policy
from hango_eval.records.results import FORMAT_VERSION, Results, Shard, TaskResult
from hango_eval.settings import Settings
from hango_eval.suite.loading import dropped_from_selection
from hango_eval.suite.task import Task

# A file that git does not track counts only if it is source: an agent may well write others as it runs.
_SOURCE_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".go", ".rb", ".sh", ".j2", ".jinja", ".prompt")
_MOST_FILES = 20_000
# Known by their names' form, which also covers vendors that we have no format for, and loads no format.
_ADDRESS_VARIABLE = re.compile(r"(?!HANGO_EVAL_)\w+_(BASE_URL|API_BASE|API_URL|ENDPOINT|ENDPOINT_URL\w*)")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def check_writable(results_dir: Path) -> None:
    try:
        results_dir.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=results_dir).close()
    except OSError as error:
        raise UsageError(f"{results_dir}: results cannot be written here: {error.strerror}") from None


def _baseline_medians(base: Results | None, measure: str) -> dict[str, float]:
    """For each task of the baseline, the median of one measure of its attempts, such as `duration_ms`."""
    tasks = base.known_tasks if base else ()
    medians = ((task.id, median(getattr(a, measure) for a in task.attempts)) for task in tasks)
    return {task_id: value for task_id, value in medians if value is not None}


def _as_stored(file: Path | str) -> str:
    """A path as the results file has it: relative to the working directory, with forward slashes."""
    tidy = os.path.relpath if os.path.isabs(file) else os.path.normpath  # noqa: PTH117
    return well_formed(tidy(file)).replace(os.sep, "/")


def blank_result(task: Task) -> TaskResult:
    return TaskResult(
        id=task.id,
        model=task.model,
        attempts=[],
        file=_as_stored(task.file) if task.file else None,
        folder=well_formed(task.folder),
        tags=tuple(task.tags),
        private=task.private,
        fingerprint=task.fingerprint,
        logic_fingerprint=task.logic_fingerprint,
        # They are short, so that they do not give away a check's value.
        check_digests=() if task.private else tuple(each[:4] for each in task.check_fingerprints),
        agent_fingerprint=task.agent_fingerprint,
        critical=task.critical,
        # A task that no check can fail is quarantined.
        gate=task.gate and (task.critical or any(check.gate for check in task.checks)),
        repeat=task.repeat,
    )


def left_out(suite: Sequence[Task], selected: Sequence[Task]) -> list[str]:
    return sorted({task.id for task in suite} - {task.id for task in selected})


def longest_first(tasks: Sequence[Task], durations: Mapping[str, float]) -> list[tuple[float, Task]]:
    """Each task with its expected duration; one that has none is taken to be average."""
    usual = sum(durations.values()) / len(durations) if durations else 1
    timed = [(max(durations.get(task.id, usual), 1), task) for task in tasks]
    return sorted(timed, key=lambda pair: (-pair[0], pair[1].id))


def split(tasks: Sequence[Task], count: int, durations: Mapping[str, float]) -> list[list[Task]]:
    """Divide the tasks among `count` shards, giving each task to the shard with the least work so far."""
    shards: list[list[Task]] = [[] for _ in range(count)]
    loads = [(0.0, index) for index in range(count)]
    for duration, task in longest_first(tasks, durations):
        load, index = loads[0]
        shards[index].append(task)
        heapq.heapreplace(loads, (load + duration, index))
    return [sorted(shard, key=lambda task: task.id) for shard in shards]


def plan_digest(shards: Sequence[Sequence[Task]]) -> str:
    return digest(repr([[(task.id, task.fingerprint, task.agent_fingerprint) for task in s] for s in shards]))


def start(
    suite: Sequence[Task], selected: list[Task], settings: Settings, base: Results | None, commit: str | None
) -> tuple[list[Task], Results]:
    """This run's tasks, and its results before any attempt."""
    # Taking a task out of the selection takes it out of the gate, so it counts as removed.
    before = base.known_tasks if base and not settings.only else ()
    removed = dropped_from_selection(suite, before, settings.select)
    shard = None
    if settings.shard:
        index, count = settings.shard
        shards = split(selected, count, _baseline_medians(base, "duration_ms"))
        selected = shards[index - 1]
        shard = Shard(index=index, count=count, plan=plan_digest(shards))
    return selected, Results(
        format_version=FORMAT_VERSION,
        label=settings.label,
        git_commit=commit or git("rev-parse", "HEAD") or None,
        tasks=[blank_result(task) for task in selected],
        created_at=now(),
        unselected=[task_id for task_id in left_out(suite, selected) if task_id not in removed],
        shard=shard,
        timeout=settings.timeout,
    )


def tasks_of(results: Results, suite: Sequence[Task]) -> list[Task]:
    """The tasks that made `results`, so that attempts can be added to it."""
    by_id = {task.id: task for task in suite}
    for ran in results.tasks:
        task = by_id.get(ran.id)
        if not task or (task.fingerprint, task.agent_fingerprint) != (ran.fingerprint, ran.agent_fingerprint):
            raise UsageError(f"the task {ran.id!r} is not the one that the shards ran; merge on their commit")
    return [by_id[ran.id] for ran in results.tasks]


def slowest_first(tasks: Sequence[Task], base: Results | None) -> list[Task]:
    """The slowest go first, so that none is left running alone at the end."""
    return [task for _, task in longest_first(tasks, _baseline_medians(base, "duration_ms"))]


def _priced(attempts: Mapping[str, int], costs: Mapping[str, float]) -> str:
    """What these attempts are likely to cost, in brackets. Nothing unless every task's cost is known."""
    if not attempts.keys() <= costs.keys():
        return ""
    return f" ({format_cost(sum(costs[task_id] * count for task_id, count in attempts.items()))})"


def forecast(policy: Policy, base: Results | None, settings: Settings) -> str:
    """What a run will cost: the attempts of its first round, and what later rounds may add."""
    planned = policy()
    costs = _baseline_medians(base, "cost_micro_cents")
    sentence = f"Running {counted(sum(planned.values()), 'attempt')} of {counted(len(planned), 'task')}"
    deepening = policy.most_deepening(planned)
    sentence += " to begin with." if policy.follows_up or deepening else "."
    priced = [task_id for task_id in planned if task_id in costs]
    if priced:
        total = format_cost(sum(costs[task_id] * planned[task_id] for task_id in priced))
        sentence += f" The baseline suggests a cost of about {total}"
        unpriced = len(planned) - len(priced)
        sentence += f", plus {counted(unpriced, 'task')} of unknown cost." if unpriced else "."
    if policy.follows_up:
        extra = f" ({format_cost(sum(costs[task_id] for task_id in priced))})" if priced else ""
        sentence += (
            f" Follow-ups usually add about one attempt a task{extra}; "
            f"a task that may have got worse gets up to {settings.max_attempts:,}."
        )
    if deepening:
        whole = Counter(planned) + Counter(deepening)
        sentence += (
            f" Tasks that mostly pass then get up to {max(deepening.values()):,} more each, to measure their "
            f"pass rates well. That makes up to {counted(whole.total(), 'attempt')} in all"
            f"{_priced(whole, costs)}, apart from {'follow-ups and ' if policy.follows_up else ''}retries."
        )
    return sentence


def _uncommitted() -> list[str]:
    untracked = git("ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1]
    changed = git("diff", "-z", "--name-only", "--relative", "HEAD").split("\0")[:-1]
    return changed + [name for name in untracked if name.endswith(_SOURCE_SUFFIXES)]


def _all_files() -> Iterator[str]:
    for folder, subfolders, names in os.walk("."):
        installed = "pyvenv.cfg" in names or folder.endswith("node_modules")
        subfolders[:] = [] if installed else sorted(name for name in subfolders if not name.startswith("."))
        yield from (f"{folder}/{name}" for name in sorted(names))


def _digest_of_file(path: str | None) -> str | None:
    with suppress(OSError):
        return file_digest(Path(path or ""))
    return None


def _edits(tasks: Sequence[Task], settings: Settings, *, in_git: bool, runs_local_code: bool) -> str:
    """A digest of the working directory's files that the commit does not cover."""
    names: list[str] = []
    if in_git:
        names = _uncommitted()
    elif runs_local_code:
        names = [n for n in itertools.islice(_all_files(), _MOST_FILES) if n.endswith(_SOURCE_SUFFIXES)]
    # A task's own file is covered by its fingerprint, so an edit there costs only that task's attempts.
    covered = {_as_stored(task.file) for task in tasks if task.file} if names else set()
    results = settings.results_dir.absolute()
    kept = [
        name
        for name in names
        if _as_stored(name) not in covered and not Path(name).absolute().is_relative_to(results)
    ]
    return digest(repr([(name, _digest_of_file(name)) for name in kept if Path(name).is_file()]))


def checkout(suite: Sequence[Task], commit: str | None, settings: Settings, *, in_ci: bool) -> str | None:
    """A digest that two runs share if they ran the same code.

    In CI the commit alone decides, since a file that differs from it was made by the build.
    """
    if not commit:
        return None
    if in_ci:
        return digest(commit)
    edits = _edits(suite, settings, in_git=True, runs_local_code=True)
    return digest(f"{commit} {edits}")


def resume_keys(tasks: Sequence[Task], results: Results, settings: Settings) -> dict[str, str]:
    """What must be unchanged for an attempt to be kept: its task, and all that it was run with."""
    addresses = {
        "chat": settings.chat.base_url,
        "hango": [settings.base_url, _digest_of_file(settings.api_profile) or settings.api_profile],
    }
    variables = {name: os.environ[name] for name in sorted(os.environ) if _ADDRESS_VARIABLE.fullmatch(name)}
    other_targets_address = [settings.base_url, settings.python, variables]
    local = any(task.functions or task.target.kind not in addresses for task in tasks)
    edits = _edits(tasks, settings, in_git=bool(results.git_commit), runs_local_code=local)
    shared = repr([results.git_commit, edits, results.judge_model, results.user_model, settings.timeout])
    return {
        task.id: digest(
            f"{task.fingerprint} {task.agent_fingerprint} {task.private} {shared} "
            f"{addresses.get(task.target.kind, other_targets_address)}"
        )
        for task in tasks
    }
