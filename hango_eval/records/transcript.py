"""What one attempt did, step by step. It is all that a check reads of the agent."""

import functools
import json
import operator
import re
from dataclasses import dataclass, field
from typing import Any, Literal

from hango_eval._util.text import without_reasoning
from hango_eval.errors import Owner

State = Literal["succeeded", "failed", "cancelled", "awaiting_approval"]
Observation = Literal["tools", "files", "tokens", "cost"]
"""What a target may or may not be able to see."""

MAX_COUNT = 10**13
"""No real run has this many tokens or micro-cents."""

CALL_IN_TEXT = re.compile(
    r'(?m)^\W*Action\W*:|<(tool_call|function|invoke)\b|"tool(_name)?" *:|"action_input"|```tool'
)
"""The usual ways in which a model is prompted to write a tool call into its text."""

NOT_OFFERED = "The tool is not available: it is not among the tools that were offered."
"""The result of a call of a stubbed tool that the request did not offer."""


def count(value: Any) -> int | None:
    """`value`, if it can be a count."""
    return value if type(value) is int and 0 <= value < MAX_COUNT else None


@dataclass(slots=True)
class ToolCall:
    """One call of a tool that the agent made, with its result if that was seen."""

    name: str
    arguments: Any = None
    output: str | None = None
    """None when the call was never answered."""
    outcome: Literal["ok", "error"] | None = None
    """None when the call was never answered, or the server does not say."""
    id: str | None = None
    """The model provider's name for the call, where it is known."""
    stubbed: bool = False
    """A stub answered it, and the real tool did not run."""

    @property
    def was_not_offered(self) -> bool:
        """The agent had no such tool, and might have crashed if a stub had not kept the call from it."""
        return self.stubbed and self.output == NOT_OFFERED

    @property
    def readable_arguments(self) -> str:
        return json.dumps(self.arguments, ensure_ascii=False)

    @property
    def path(self) -> str | None:
        """The file that it names, if it is a call of a file tool."""
        if "file" in self.name and isinstance(self.arguments, dict):
            path = self.arguments.get("file_path") or self.arguments.get("path")
            return path if isinstance(path, str) else None
        return None


@dataclass(slots=True)
class Message:
    """One message of a conversation. A tool's result is not a message: it is on the call that it answers."""

    role: Literal["user", "assistant"]
    content: str
    tool_calls: list[ToolCall] = field(default_factory=list)
    new_session: bool = False
    subagent: bool = False
    """A subagent said it: its calls count, and its text is never the answer."""


@dataclass(slots=True)
class Usage:
    """The tokens and cost of some model calls. What is unknown is None, never 0."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_micro_cents: int | None = None

    @property
    def tokens(self) -> int | None:
        return _add(self.input_tokens, self.output_tokens)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            _add(self.input_tokens, other.input_tokens),
            _add(self.output_tokens, other.output_tokens),
            _add(self.cost_micro_cents, other.cost_micro_cents),
        )


def _add(first: int | None, second: int | None) -> int | None:
    return None if first is None or second is None else first + second


@dataclass(slots=True)
class Step:
    """One input, and all that the agent did about it. The runner gives the input, and a target the rest.

    A step as a task file has it is in `suite/task.py`. A "turn" is one reply of the model, and a step may
    have many.
    """

    input: str
    new_session: bool = False
    replies: list[Message] = field(default_factory=list)
    """The messages that followed the input."""
    state: State | None = None
    """How the agent's run ended; None while that is unknown."""
    failure: str | None = None
    """What went wrong in a run that did not succeed. For a crash, `Type: message`."""
    timed_out: bool = False
    answer_missing: bool = False
    """The run succeeded, but the server showed no assistant message of it."""
    saw_tools: bool = False
    """Whether `replies` has the agent's tool calls. If not, they are unknown."""
    saw_subagents: bool | None = None
    """Whether `replies` has every call of its subagents. With None, checks look for a delegation."""
    reply_count: int | None = None
    """How often the model replied."""
    usage: Usage = field(default_factory=Usage)
    duration_ms: int | None = None
    duration_range_ms: tuple[int, int] | None = None
    """The least and the most that it can have been, from a target that may have retried."""
    run_id: str | None = None
    trace_id: str | None = None
    offered_tools: dict[str, str] | None = None
    """The tools that the model was offered, each with a digest of its definition. None if it was not seen."""
    tools_unmatched: bool = False
    """An HTTP target's `tool_calls` path matched nothing. The step made no calls, or the path is wrong."""
    incomplete_view: str | None = None
    """Why the gate believes that it did not read every model call of this step."""
    plain_replies: list[str] = field(default_factory=list)
    """The model's replies in which a tool may have been called in text, as with `Action: search`."""
    provider_fault: tuple[str, str] | None = None
    """The kind of fault with which the model's provider failed this step, and its words."""
    unmatched_stubs: list[str] = field(default_factory=list)
    """The tools with a call that fitted none of their stubs."""

    def note_plain_reply(self, text: str, *, had_tools: bool) -> None:
        """A model that was given no tools natively can still be told of some in its prompt."""
        if text and (not had_tools or CALL_IN_TEXT.search(text)):
            self.plain_replies.append(text)

    @property
    def calls_tools_in_text(self) -> bool:
        return any(map(CALL_IN_TEXT.search, self.plain_replies))

    def record(self, replies: list[Message]) -> None:
        """For a target that sees every reply of the model."""
        self.replies = replies
        self.saw_tools = True
        self.reply_count = sum(reply.role == "assistant" for reply in replies)

    def time_out(self, seconds: float) -> None:
        """The gate stopped it after that long."""
        self.state = "cancelled"
        self.timed_out = True
        self.duration_ms = round(seconds * 1000)

    @property
    def answer(self) -> str:
        """The agent's last message that has text, reasoning aside."""
        said = (m.content for m in reversed(self.replies) if m.role == "assistant" and not m.subagent)
        return next(filter(str.strip, map(without_reasoning, said)), "")

    @property
    def seconds(self) -> float:
        """What it has used of the timeout."""
        least_ms = self.duration_range_ms[0] if self.duration_range_ms else 0
        return (self.duration_ms or least_ms) / 1000


_NOTHING_SENT = Step("")


def _total(amounts: list[int | None]) -> int | None:
    return functools.reduce(_add, amounts) if amounts else None


@dataclass(slots=True)
class Transcript:
    """All that one attempt did. The runner builds it step by step, and the checks read it.

    The answer and the state are the last step's. Everything else covers all of the steps.
    """

    steps: list[Step]
    files: dict[str, str | None] = field(default_factory=dict)
    """The files that were looked for; None marks one that does not exist."""
    listed_files: bool = False
    """Whether `files` also has those that the agent is known to have touched, as Python checks need."""
    error: tuple[str, Owner] | None = None
    """What stopped the attempt from being run or read to its end, and whose fault that is."""
    user_tokens: int | None = None
    """What a simulated user spent on writing the inputs."""

    @property
    def last(self) -> Step:
        return self.steps[-1] if self.steps else _NOTHING_SENT

    @property
    def messages(self) -> list[Message]:
        return [
            message
            for step in self.steps
            for message in (Message("user", step.input, new_session=step.new_session), *step.replies)
        ]

    @property
    def final_text(self) -> str:
        return self.last.answer

    @property
    def state(self) -> State | None:
        return self.last.state

    @property
    def failure(self) -> str | None:
        return self.last.failure

    @property
    def timed_out(self) -> bool:
        return self.last.timed_out

    @property
    def run_id(self) -> str | None:
        return next((step.run_id for step in reversed(self.steps) if step.run_id), None)

    @property
    def trace_id(self) -> str | None:
        return self.last.trace_id

    @property
    def answer_missing(self) -> bool:
        return any(step.answer_missing for step in self.steps)

    @property
    def saw_tools(self) -> bool:
        return bool(self.steps) and all(step.saw_tools for step in self.steps)

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [call for step in self.steps for reply in step.replies for call in reply.tool_calls]

    @property
    def turns(self) -> int | None:
        """How often the model replied."""
        return _total([step.reply_count for step in self.steps])

    @property
    def usage(self) -> Usage:
        return functools.reduce(operator.add, [step.usage for step in self.steps] or [Usage()])

    @property
    def duration_ms(self) -> int | None:
        return _total([step.duration_ms for step in self.steps])

    @property
    def duration_range_ms(self) -> tuple[int, int] | None:
        ranges = [step.duration_range_ms for step in self.steps if step.duration_range_ms]
        if not ranges:
            return None
        return (sum(least for least, _ in ranges), sum(most for _, most in ranges))
