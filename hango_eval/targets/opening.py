"""Opening the targets that a run's tasks name. Only those are imported, or have to be configured."""

from collections.abc import Callable, Sequence

from hango_eval.errors import UsageError
from hango_eval.settings import Settings
from hango_eval.suite.task import Task
from hango_eval.targets import Target


def _open(kind: str, tasks: Sequence[Task], settings: Settings, on_throttle: Callable[[], None]) -> Target:
    if kind == "hango":
        from hango_eval.targets.server.target import ServerTarget, connect

        return ServerTarget(connect(settings, on_throttle), settings)
    if kind == "chat":
        from hango_eval.targets.chat import ChatTarget

        return ChatTarget(tasks, settings, on_throttle)
    if kind == "command":
        from hango_eval.targets.command import CommandTarget

        return CommandTarget(tasks)
    if kind == "http":
        from hango_eval.targets.http import HttpTarget

        return HttpTarget(tasks, settings, on_throttle)
    from hango_eval.targets.python import PythonTarget

    return PythonTarget()


def open_targets(
    tasks: Sequence[Task],
    settings: Settings,
    on_throttle: Callable[[], None],
    watched: Callable[[str, Target], Target],
    *,
    is_a_sample: bool = False,
) -> dict[str, Target]:
    """The target of each kind among `tasks`, as `watched` and any stubs wrap it. Makes no request.

    `is_a_sample` says that `tasks` are too few to show that a stub is of no use.
    """
    targets = {}
    unused = None
    for kind in dict.fromkeys(task.target.kind for task in tasks):
        own = [task for task in tasks if task.target.kind == kind]
        bare = _open(kind, own, settings, on_throttle)
        targets[kind] = watched(kind, bare)
        stubbed = [task for task in own if task.stubs]
        if stubbed:
            from hango_eval.stubs.target import with_stubs
            from hango_eval.stubs.unused import UnusedStubs

            unused = unused or UnusedStubs(is_quiet=is_a_sample)
            targets[kind] = with_stubs(targets[kind], stubbed, unused, is_watched=targets[kind] is not bare)
    observed = [(task, targets[task.target.kind].observes(task)) for task in tasks]
    faults = [
        f"{task.source}: {check.kind} cannot be judged: this task's target does not report {check.needs}. "
        "Remove the check, or run `hango-eval doctor` to see why."
        for task, seen in observed
        for check in task.checks
        if check.needs and check.needs not in seen
    ]
    if settings.budget is not None:
        blind = [task for task, seen in observed if "cost" not in seen]
        faults += [
            f"{task.source}: --budget cannot be kept: its target reports no cost" for task in blind[:3]
        ]
    if faults:
        raise UsageError("\n".join(faults))
    return targets
