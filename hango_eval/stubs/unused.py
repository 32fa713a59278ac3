"""The warning about stubs whose tool no task of a run was offered."""

from collections.abc import Iterable

from hango_eval._util.log import log
from hango_eval.checks.calls import is_tool


class UnusedStubs:
    """The tools that a run's stubs name, and those that its models were offered.

    One task says little: a folder's default stub may be for a subagent that only other tasks reach.
    """

    def __init__(self, *, is_quiet: bool) -> None:
        self._is_quiet = is_quiet
        self.offered: set[str] = set()
        self._stubbed_in: dict[str, str] = {}
        """For each tool, the id of the first task that had a stub for it."""

    def note_stubs(self, task_id: str, tools: Iterable[str]) -> None:
        for tool in tools:
            self._stubbed_in.setdefault(tool, task_id)

    def warn(self) -> None:
        """Call it when the run is over. It tells of each tool once."""
        for name, task_id in sorted(self._stubbed_in.items()):
            if not self._is_quiet and not any(is_tool(tool, name) for tool in self.offered):
                log.warning(
                    "%s: it has a stub for %r, but no task in this run was offered that tool", task_id, name
                )
        self._stubbed_in.clear()
