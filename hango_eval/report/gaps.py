"""What a run did not test, whatever its verdict: tools that no task calls, and calls that no stub fitted."""

from collections.abc import Iterator, Sequence

from hango_eval.records.offered_tools import uncalled_changes
from hango_eval.records.results import Results
from hango_eval.report.commands import Commands, typed
from hango_eval.report.prose import Line, code, joined, listed

_MOST_NAMED = 3


def _some(names: Sequence[str]) -> Line:
    return listed(([code(each)] for each in names[:_MOST_NAMED]), len(names))


def _uncalled_tools(base: Results, run: Results, commands: Commands) -> Line:
    changes = uncalled_changes(base, run)
    if not changes:
        return []
    parts: list[Line] = []
    for kind, verb in (("added", "adds"), ("edited", "edits")):
        tools = [tool for tool, change in changes.items() if change == kind]
        if tools:
            parts.append([f"{verb} ", *_some(tools)])
    request = f"A request that needs {code(next(iter(changes))).text}"
    add = typed("add", request, *commands.tasks_folder)
    return ["This change ", *joined(parts, " and "), ", which no task calls. Add a task: ", add]


def _unmatched_stubs(run: Results) -> Line:
    tools: set[str] = set()
    task_ids = []
    for task in run.tasks:
        missed = {tool for attempt in task.attempts for tool in attempt.unmatched_stubs or ()}
        if missed:
            tools |= missed
            task_ids.append(task.id)
    if not tools:
        return []
    return [
        "A call of ",
        *_some(sorted(tools)),
        " fitted no stub, or the model was not offered that tool, so it got an error, in ",
        *_some(task_ids),
        ".",
    ]


def gap_lines(base: Results | None, run: Results, commands: Commands) -> Iterator[Line]:
    if base and (line := _uncalled_tools(base, run, commands)):
        yield line
    if line := _unmatched_stubs(run):
        yield line
