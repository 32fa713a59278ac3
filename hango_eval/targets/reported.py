"""What an agent says of its own step, in a function's dict, a framework's result or an HTTP reply."""

from typing import Annotated, Any, Self

from pydantic import Field

from hango_eval._util import jsonio
from hango_eval._util.text import json_text
from hango_eval._util.validation import Authored, validate
from hango_eval.errors import AttemptError, UsageError
from hango_eval.records.transcript import MAX_COUNT, Message, State, Step, ToolCall, Usage

_Count = Annotated[int, Field(ge=0, lt=MAX_COUNT)]


class ReportedCall(Authored):
    """A tool call, as the agent itself describes it."""

    name: str
    id: str | None = None
    arguments: Any = None
    output: Any = ""
    """None if it was never answered."""
    is_error: bool | None = False

    def as_call(self) -> ToolCall:
        arguments = jsonio.parsed_if_json(self.arguments)
        output = None if self.output is None else json_text(self.output)
        call = ToolCall(self.name, arguments, output, id=self.id)
        if self.is_error is not None:
            call.outcome = "error" if self.is_error else "ok"
        return call


class Report(Authored):
    """What is left out is unknown."""

    text: str
    state: State = "succeeded"
    tool_calls: list[ReportedCall] | None = None
    turns: _Count | None = None
    input_tokens: _Count | None = None
    output_tokens: _Count | None = None
    cost_micro_cents: _Count | None = None
    trace_id: str | None = None

    @classmethod
    def read(cls, given: Any, source: str, advice: str = "") -> Self:
        try:
            return validate(cls, given, source)
        except UsageError as error:
            raise AttemptError(f"{str(error).rstrip('.')}. {advice}".rstrip()) from None

    def record(self, step: Step) -> None:
        calls = [Message("assistant", "", [call.as_call()]) for call in self.tool_calls or ()]
        step.replies = [*calls, Message("assistant", self.text)]
        step.saw_tools = self.tool_calls is not None
        step.reply_count = self.turns
        step.state = self.state
        step.trace_id = self.trace_id
        step.usage = Usage(self.input_tokens, self.output_tokens, self.cost_micro_cents)


class _Reply(Authored):
    """One reply of the model, as a framework shows it."""

    text: str
    tool_calls: list[ReportedCall]


class FrameworkReport(Report):
    """A framework shows each reply of the model, and so which calls were made together."""

    replies: list[_Reply]
    delegated: bool
    """Whether it marks a tool that was called as an agent. Checks know other delegations by their names."""

    def record(self, step: Step) -> None:
        super().record(step)
        step.record([Message("assistant", r.text, [c.as_call() for c in r.tool_calls]) for r in self.replies])
        step.saw_subagents = False if self.delegated else None
        if self.text.strip() and self.text != step.answer:  # A structured output, or a tool's.
            step.replies.append(Message("assistant", self.text))
