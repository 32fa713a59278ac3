"""Which of a task's stubs answers a call."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from difflib import get_close_matches

from hango_eval.checks.calls import is_tool
from hango_eval.llm.wire import ToolResult, ToolUse
from hango_eval.records.transcript import NOT_OFFERED
from hango_eval.suite.stubs import ANY_TOOL, Stub

NO_STUB_FITS = "The tool is not available with these arguments."
# `search_direct_flight` and `search_onestop_flight` are two tools, at 0.78.
_NEAR_NAME = 0.85


class StubChoice:
    """The stubs of one attempt, and how often each has been used."""

    def __init__(self, stubs: Sequence[Stub], fill: Callable[[str], str]) -> None:
        self.unmatched: list[str] = []
        """The tool of each call that fitted none of that tool's stubs, or whose tool was not offered."""
        self._stubs = stubs
        self._fill = fill
        self._uses = Counter[int]()

    @property
    def names(self) -> list[str]:
        """The tools that a stub names."""
        return list(dict.fromkeys(self._fill(stub.tool) for stub in self._stubs if stub.tool != ANY_TOOL))

    def may_answer(self, tool: str) -> bool:
        """Whether some call of this tool must not reach the real one."""
        own = [stub for stub in self._stubs if stub.is_for(tool, self._fill)]
        for stub in own:
            if not stub.real:
                return True
            if not stub.arguments and not stub.times:
                return False
        return bool(own)

    def answer(self, call: ToolUse, offered: Collection[str]) -> ToolResult | None:
        """None if the real tool is to run. `offered` are the tools that the model could call just then."""
        tool = call.name
        if tool not in offered:
            # Some frameworks forgive a model that writes `IssueRefund`, and would run the real tool.
            tool = next((name for name in self.names if is_tool(tool, name, wary=True)), tool)
            if not self.may_answer(tool):
                return None
            # The stub's result would hide that the agent no longer has the tool.
            self.unmatched.append(call.name)
            return ToolResult(call.id, NOT_OFFERED, failed=True)
        own = [(place, stub) for place, stub in enumerate(self._stubs) if stub.is_for(tool, self._fill)]
        for place, stub in own:
            if self._uses[place] != stub.times and stub.takes(call.arguments, self._fill):
                self._uses[place] += 1
                if stub.real:
                    return None
                return ToolResult(call.id, stub.output(self._fill), failed=stub.error is not None)
        if not own:
            return None
        self.unmatched.append(call.name)
        return ToolResult(call.id, NO_STUB_FITS, failed=True)

    def not_offered(self, offered: Collection[str]) -> list[str]:
        return [name for name in self.names if not any(is_tool(tool, name) for tool in offered)]

    def typos(self, offered: Collection[str]) -> dict[str, str]:
        """For each offered tool that no stub names, a stub's name that was probably meant for it."""
        names = self.names
        unnamed = [tool for tool in offered if not any(is_tool(tool, name) for name in names)]
        typos = {}
        for name in self.not_offered(offered):
            for tool in unnamed:
                bare = tool.rpartition("__")[2]
                if is_tool(tool, name, wary=True) or _is_near(name.casefold(), bare.casefold()):
                    typos[tool] = name
        return typos


def _is_near(name: str, tool: str) -> bool:
    """One slip of the fingers is too much of a short name for the ratio to find it."""
    if len(name) == len(tool):
        typed = [letter for letter, meant in zip(name, tool, strict=True) if letter != meant]
        has_swapped_letters = len(typed) == 2 and sorted(name) == sorted(tool)
        if len(typed) == 1 or has_swapped_letters:
            return True
    return bool(get_close_matches(name, [tool], 1, _NEAR_NAME))
