"""Choosing targets. Only what the selected tasks use is imported or has to be configured."""

from collections.abc import Callable, Sequence

from hango_eval.errors import UsageError
from hango_eval.settings import Settings
from hango_eval.suite.task import Task
from hango_eval.targets.base import Target


def _open(name: str, tasks: Sequence[Task], settings: Settings, on_throttle: Callable[[], None]) -> Target:
    if name == "hango":
        from hango_eval.targets.server.target import ServerTarget, connect

        return ServerTarget(connect(settings, on_throttle), settings)
    if name == "chat":
        from hango_eval.targets.chat import ChatTarget

        return ChatTarget([task for task in tasks if task.target == name], settings, on_throttle)
    from hango_eval.targets.python import FunctionTarget

    return FunctionTarget(name, settings.timeout)


def open_targets(
    tasks: Sequence[Task], settings: Settings, on_throttle: Callable[[], None]
) -> dict[str, Target]:
    """The target for each `target` value among `tasks`. Makes no request."""
    names = dict.fromkeys(task.target for task in tasks)
    targets = {name: _open(name, tasks, settings, on_throttle) for name in names}
    faults = [
        f"{task.source}: {check.kind} cannot be judged: this task's target does not report {check.needs}. "
        "Remove the check."
        for task in tasks
        for check in task.checks
        if check.needs and check.needs not in targets[task.target].observes
    ]
    if settings.budget is not None:
        blind = [task for task in tasks if "cost" not in targets[task.target].observes]
        faults += [
            f"{task.source}: --budget cannot be kept: its target reports no cost" for task in blind[:3]
        ]
    if faults:
        raise UsageError("\n".join(faults))
    return targets
