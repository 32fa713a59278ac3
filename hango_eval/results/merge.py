"""Joining the shards of one run."""

from collections import Counter
from collections.abc import Sequence

from hango_eval.errors import UsageError
from hango_eval.results.model import FORMAT_VERSION, Results


def _refuse_unless_whole(parts: Sequence[Results]) -> None:
    shards = [part.shard for part in parts if part.shard]
    if len(shards) < len(parts):
        label = next(part.label for part in parts if not part.shard)
        raise UsageError(f"cannot merge: the run {label!r} is not a shard; make each part with --shard I/N")
    for what, values in (
        ("shard counts", {shard.count for shard in shards}),
        ("commits", {part.git_commit for part in parts}),
        ("judges", {part.judge_model for part in parts if part.judge_model}),
    ):
        if len(values) > 1:
            raise UsageError(f"cannot merge: mismatched {what}: {', '.join(sorted(map(str, values)))}")
    if len({shard.plan for shard in shards}) > 1:
        raise UsageError(
            "cannot merge: mismatched shards. They were split from different tasks, selections or baselines; "
            "run all of them again."
        )
    seen, count = Counter(shard.index for shard in shards), shards[0].count
    faults = [
        f"shard {index}/{count} is {'repeated' if seen[index] else 'missing'}"
        for index in range(1, count + 1)
        if seen[index] != 1
    ]
    if faults:
        raise UsageError(f"cannot merge: {'; '.join(faults[:10])}")


def merge(parts: Sequence[Results], label: str) -> Results:
    _refuse_unless_whole(parts)
    tasks = {task.id: task for part in parts for task in part.tasks}
    if len(tasks) < sum(len(part.tasks) for part in parts):
        raise UsageError("cannot merge: mismatched shards: a task appears in more than one")
    stops = [f"shard {p.shard.index}: {p.stop_reason}" for p in parts if p.shard and not p.complete]
    return Results(
        format_version=FORMAT_VERSION,
        label=label,
        git_commit=parts[0].git_commit,
        tasks=[tasks[task_id] for task_id in sorted(tasks)],
        created_at=max((part.created_at for part in parts if part.created_at), default=None),
        complete=not stops,
        stop_reason="; ".join(stops) or None,
        unselected=sorted({task_id for part in parts for task_id in part.unselected} - tasks.keys()),
        judge_model=next((part.judge_model for part in parts if part.judge_model), None),
    )
