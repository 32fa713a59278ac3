"""Checks on tool calls. Every call that was asked for counts, answered or not, a subagent's too.

The calls of one reply are made in parallel, so none of them comes before another.
"""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from hango_eval._util import jsonio
from hango_eval._util.text import counted
from hango_eval._util.validation import resolved
from hango_eval.checks.base import Check, Grade, GradingContext, Limit, Matching, Pattern, Text
from hango_eval.checks.calls import ArgumentMatcher, decoded, is_delegation, is_tool
from hango_eval.checks.text import escaped
from hango_eval.errors import AttemptError
from hango_eval.records.transcript import Message, Step, ToolCall, Transcript

Arguments = Annotated[dict[str, Any], BeforeValidator(lambda value: resolved(value, only_exact=True))]


def _is_named_in_text(name: str, step: Step) -> bool:
    """Whether a reply names a tool that the model was not offered natively, and so may have called it."""
    if not step.plain_replies:
        return False
    if not step.calls_tools_in_text and any(is_tool(tool, name) for tool in step.offered_tools or ()):
        return False
    word = re.compile(rf"(?<![^\W_]){re.escape(name)}(?!\w)", re.IGNORECASE)
    return any(map(word.search, step.plain_replies))


def _has_call(reply: Message, name: str) -> bool:
    return any(is_tool(call.name, name) and not call.was_not_offered for call in reply.tool_calls)


def _hides_calls(step: Step) -> bool:
    if step.saw_subagents is not None:
        return not step.saw_subagents
    delegated = any(is_delegation(c.name, c.arguments) for reply in step.replies for c in reply.tool_calls)
    return delegated and not any(reply.subagent for reply in step.replies)


class _ToolCheck(Check):
    """A check on the tool calls, which must know when some of them could not be seen."""

    needs = "tools"

    subagents: bool = Field(True, description="If false, only the top agent's own calls count.")

    def _replies(self, context: GradingContext) -> list[Message]:
        """Those with calls that count. A step whose calls are unknown adds none."""
        replies = (reply for step in context.transcript.steps for reply in step.replies)
        return [reply for reply in replies if reply.tool_calls and (self.subagents or not reply.subagent)]

    def _may_have_missed_calls(self, context: GradingContext) -> bool:
        return self.subagents and any(map(_hides_calls, context.transcript.steps))

    def _require_all_calls(self, context: GradingContext) -> None:
        """Only someone who saw every call can say that one was not made."""
        for step in context.transcript.steps:
            # A target's own report does cover the top agent's calls.
            if step.incomplete_view and (self.subagents or not step.saw_tools):
                raise AttemptError(f"the view of the agent is incomplete: {step.incomplete_view}")
        context.require_tool_calls()
        if self._may_have_missed_calls(context):
            raise AttemptError(
                "the agent delegated, and its subagent's calls cannot be seen. "
                'Observe them with --gateway, or set "subagents": false to check the top agent alone'
            )

    def _require_no_call_in_text(self, name: str, steps: list[Step]) -> None:
        if any(_is_named_in_text(name, step) for step in steps):
            raise AttemptError("the model names the tool in its text, so it is unknown whether the tool ran")

    def _lacking(self, name: str, reason: str, context: GradingContext) -> Grade:
        context.require_tool_calls()
        self._require_no_call_in_text(name, [t for t in context.transcript.steps if t.calls_tools_in_text])
        unseen = "; a subagent's calls could not be seen" if self._may_have_missed_calls(context) else ""
        return Grade(False, reason + unseen)


class _CallCheck(_ToolCheck, Matching):
    """A check on the calls of one tool, perhaps only those with certain arguments."""

    value: Text = Field(description="The tool's name.")
    matching: Pattern | None = Field(None, description="Count only calls whose JSON arguments match this.")
    arguments: Arguments = Field(
        default_factory=dict, description="Count only calls in which these keys have these values."
    )

    @property
    def subject(self) -> str:
        return self.value

    @property
    def _qualifier(self) -> str:
        return " with matching arguments" if self.matching or self.arguments else ""

    def _named(self, context: GradingContext, *, wary: bool) -> list[ToolCall]:
        name = context.fill(self.value)
        calls = (c for r in self._replies(context) for c in r.tool_calls)
        return [call for call in calls if is_tool(call.name, name, wary=wary)]

    def _fitting(self, calls: list[ToolCall], context: GradingContext, *, wary: bool) -> list[ToolCall]:
        matcher = ArgumentMatcher(self.ignore_case, wary)
        if self.matching:
            pattern = context.fill(self.matching, escaped)
            calls = [call for call in calls if matcher.finds(pattern, call.arguments)]
        if self.arguments:
            wanted = jsonio.map_strings(self.arguments, context.fill)
            calls = [call for call in calls if matcher.has(wanted, call.arguments)]
        return calls

    def _require_arguments(self, calls: list[ToolCall]) -> None:
        if self._qualifier and any(call.arguments is None for call in calls):
            raise AttemptError(f"the agent did not report the arguments of a call of {self.value}")


class ToolCalled(_CallCheck):
    """The tool was called at least `min` times, and at most `max`."""

    kind: Literal["tool_called"]
    min: Limit = 1
    max: Limit | None = None
    outcome: Literal["any", "ok", "error"] = Field("any", description="Count only calls that ended so.")

    @model_validator(mode="after")
    def _can_pass_and_fail(self) -> Self:
        if self.max is None and not self.min:
            raise ValueError("'min' should be greater than 0, unless there is a 'max'")
        if self.max is not None and self.max < self.min and "min" in self.model_fields_set:
            raise ValueError("'max' should not be less than 'min'")
        return self

    def evaluate(self, context: GradingContext) -> Grade:
        name = context.fill(self.value)
        named = self._named(context, wary=False)
        calls = self._fitting(named, context, wary=False)
        least = min(self.min, self.max) if self.max is not None else self.min
        if least and calls and all(call.was_not_offered for call in calls):
            return Grade(False, f"{self.value} was called, but the model was not offered that tool")
        if least and not calls:
            never = f"{self.value} was never called{self._qualifier if named else ''}"
            return self._lacking(name, never + self._differing(named, context), context)
        reason = f"{self.value} called {counted(len(calls), 'time')}{self._qualifier}"
        if self.outcome != "any":
            calls = self._that_ended_so(calls, least)
            reason += f", {len(calls)} {'successfully' if self.outcome == 'ok' else 'with an error'}"
        if len(calls) < least:
            return self._lacking(name, f"{reason}; expected at least {least}", context)
        if self.max is not None:
            if len(calls) > self.max:
                return Grade(False, f"{reason}; expected at most {self.max}")
            self._require_all_calls(context)
            self._require_no_call_in_text(name, context.transcript.steps)
            self._require_arguments(named)
        return Grade(True, reason)

    def _that_ended_so(self, calls: list[ToolCall], least: int) -> list[ToolCall]:
        """Raises AttemptError if the calls whose outcome is unknown could decide the check."""
        known = [call for call in calls if call.outcome == self.outcome]
        most = len(known) + sum(call.output is not None and call.outcome is None for call in calls)
        if len(known) < least <= most or (self.max is not None and len(known) <= self.max < most):
            raise AttemptError(f"it is unknown whether a call of {self.value} failed: it has no 'is_error'")
        return known

    def _differing(self, calls: list[ToolCall], context: GradingContext) -> str:
        """Which arguments were wrong in the nearest call. Their values stay in the local log."""
        matcher = ArgumentMatcher(self.ignore_case)
        wanted = jsonio.map_strings(self.arguments, context.fill)
        wrong = ([key for key in wanted if not matcher.has({key: wanted[key]}, c.arguments)] for c in calls)
        closest = min(wrong, key=len, default=[])
        return f": {', '.join(closest)} differed" if closest else ""


class ToolNotCalled(_CallCheck):
    """The tool was never called, not even unsuccessfully."""

    kind: Literal["tool_not_called"]

    @property
    def forbids(self) -> bool:
        return bool(self._qualifier)

    def stands_early(self, transcript: Transcript) -> bool:
        return True

    def evaluate(self, context: GradingContext) -> Grade:
        named = self._named(context, wary=True)
        if calls := self._fitting(named, context, wary=True):
            return Grade(False, f"{self.value} called {counted(len(calls), 'time')}{self._qualifier}")
        self._require_all_calls(context)
        self._require_no_call_in_text(context.fill(self.value), context.transcript.steps)
        self._require_arguments(named)
        if self.arguments and not all(isinstance(decoded(c.arguments) or {}, dict) for c in named):
            raise AttemptError(f"the arguments of a call of {self.value} are not a JSON object")
        return Grade(True, f"{self.value} was never called{self._qualifier}")


class ToolOrder(_ToolCheck):
    """These tools were called one after another, with any others in between."""

    kind: Literal["tool_order"]
    value: list[Text] = Field(min_length=1)

    def evaluate(self, context: GradingContext) -> Grade:
        context.require_tool_calls()
        remaining = iter(self._replies(context))
        previous = list[ToolCall]()
        for index, written in enumerate(self.value):
            name = context.fill(written)
            reply = next((r for r in remaining if _has_call(r, name)), None)
            if reply is None:
                after = f" after {self.value[index - 1]}" if index else ""
                if len(previous) > 1 and any(is_tool(call.name, name) for call in previous):
                    after += ", only in parallel with it"
                return self._lacking(
                    name, f"step {index + 1} of {len(self.value)} is missing: no {written}{after}", context
                )
            previous = reply.tool_calls
        return Grade(True, f"called {' → '.join(self.value)} in order")


class LastToolNot(_ToolCheck):
    """The last tool called, if any was, is not this one."""

    kind: Literal["last_tool_not"]
    value: Text

    @property
    def subject(self) -> str:
        return self.value

    def evaluate(self, context: GradingContext) -> Grade:
        name = context.fill(self.value)
        if any(step.incomplete_view for step in context.transcript.steps):
            self._require_all_calls(context)
        context.require_tool_calls()
        self._require_no_call_in_text(name, context.transcript.steps)
        replies = self._replies(context)
        if not replies:
            return Grade(True, "no tool was called")
        # A subagent's last call is as much the end of the work as the call that delegated to it.
        own = next((reply for reply in reversed(replies) if not reply.subagent), replies[-1])
        for call in (*own.tool_calls, *replies[-1].tool_calls):
            if is_tool(call.name, name, wary=True):
                return Grade(False, f"the last tool was {call.name}")
        if any(is_delegation(call.name, call.arguments) for call in own.tool_calls):
            self._require_all_calls(context)
        return Grade(True, f"the last tool was {replies[-1].tool_calls[-1].name}")
