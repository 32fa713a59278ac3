"""Checks on tool calls. Every call that the agent asked for counts, answered or not, over all steps."""

from typing import Annotated, Literal

from pydantic import Field

from hango_eval._util.text import counted
from hango_eval.checks.base import Check, CheckContext, Limit, Matching, Outcome, Pattern, Text
from hango_eval.errors import AttemptError
from hango_eval.records.transcript import ToolCall, Transcript, leaves


class _CallCheck(Matching):
    needs = "tools"

    value: Text = Field(description="The tool's name.")
    matching: Pattern | None = Field(None, description="Count only calls whose JSON arguments match this.")

    @property
    def subject(self) -> str:
        return self.value

    @property
    def _qualifier(self) -> str:
        return " with matching arguments" if self.matching else ""

    def _calls(self, context: CheckContext) -> list[ToolCall]:
        name = context.fill(self.value)
        return [call for call in context.tool_calls if call.name == name and self._fits(call, context)]

    def _fits(self, call: ToolCall, context: CheckContext) -> bool:
        # In each value too, where a line break is not the two characters that JSON makes of it.
        return not self.matching or any(
            self.matches(text, self.matching, context)
            for text in (call.readable_arguments, *leaves(call.arguments))
        )


class ToolCalled(_CallCheck):
    """The tool was called at least `min` times."""

    kind: Literal["tool_called"]
    min: Annotated[Limit, Field(gt=0)] = 1
    outcome: Literal["any", "ok", "error"] = Field("any", description="Count only calls that ended so.")

    def evaluate(self, context: CheckContext) -> Outcome:
        calls = self._calls(context)
        if not calls:
            return Outcome(False, f"{self.value} was never called{self._qualifier}")
        reason = f"{self.value} called {counted(len(calls), 'time')}{self._qualifier}"
        if self.outcome != "any":
            if any(call.output is not None and call.outcome is None for call in calls):
                raise AttemptError(f"the messages route gave no 'is_error' for a call of {self.value}")
            calls = [call for call in calls if call.outcome == self.outcome]
            reason += f", {len(calls)} {'successfully' if self.outcome == 'ok' else 'with an error'}"
        enough = len(calls) >= self.min
        return Outcome(enough, reason if enough else f"{reason}; expected at least {self.min}")


class ToolNotCalled(_CallCheck):
    """The tool was never called, not even unsuccessfully."""

    kind: Literal["tool_not_called"]

    @property
    def forbids(self) -> bool:
        return self.matching is not None

    def stands_early(self, transcript: Transcript) -> bool:
        return True

    def evaluate(self, context: CheckContext) -> Outcome:
        if calls := self._calls(context):
            return Outcome(False, f"{self.value} called {counted(len(calls), 'time')}{self._qualifier}")
        return Outcome(True, f"{self.value} was never called{self._qualifier}")


class ToolOrder(Check):
    """These tools were called in this order, with any others in between."""

    needs = "tools"

    kind: Literal["tool_order"]
    value: list[Text] = Field(min_length=1)

    def evaluate(self, context: CheckContext) -> Outcome:
        remaining = iter([call.name for call in context.tool_calls])
        for index, name in enumerate(self.value):
            if context.fill(name) not in remaining:
                after = f" after {self.value[index - 1]}" if index else ""
                return Outcome(False, f"step {index + 1} of {len(self.value)} is missing: no {name}{after}")
        return Outcome(True, f"called {' → '.join(self.value)} in order")


class LastToolNot(Check):
    """The last tool called, if any was, is not this one."""

    needs = "tools"

    kind: Literal["last_tool_not"]
    value: Text

    @property
    def subject(self) -> str:
        return self.value

    def evaluate(self, context: CheckContext) -> Outcome:
        if not (calls := context.tool_calls):
            return Outcome(True, "no tool was called")
        return Outcome(calls[-1].name != context.fill(self.value), f"the last tool was {calls[-1].name}")
