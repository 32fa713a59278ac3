"""What one attempt did. Targets write it, and it is all that a check reads of the agent."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

State = Literal["succeeded", "failed", "cancelled", "awaiting_approval"]
Observation = Literal["tools", "files", "tokens", "cost"]
"""What a target may or may not be able to see."""


def leaves(value: Any) -> Iterator[str]:
    """The strings and numbers in a JSON value, as text."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif type(value) in (str, int, float):
        yield str(value)


@dataclass(slots=True)
class ToolCall:
    name: str
    arguments: Any = None
    output: str | None = None
    """None when the call was never answered."""
    outcome: Literal["ok", "error"] | None = None
    """None when the call was never answered, or the server does not say."""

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
    """Tool replies are not messages here: each is on the call that it answers."""

    role: Literal["user", "assistant"]
    content: str
    tool_calls: list[ToolCall] = field(default_factory=list)
    new_session: bool = False


@dataclass(slots=True)
class Usage:
    """What is unknown is None, never 0."""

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
class Transcript:
    """A target fills this in as it goes, so that an attempt that errs keeps what is known."""

    messages: list[Message] = field(default_factory=list)
    final_text: str = ""
    """The last assistant message of the last step."""
    answer_missing: bool = False
    """A run succeeded, but the server showed no assistant message of it."""
    state: State | None = None
    """How the last step that ran ended."""
    failure: str | None = None
    """What the agent itself said went wrong. It stays in the local log."""
    timed_out: bool = False
    steps_run: int = 0
    saw_tools: bool = True
    """False when the agent gave only its answer, so that its calls and turns are unknown."""
    files: dict[str, str | None] = field(default_factory=dict)
    """The files that were looked for; None marks one that does not exist."""
    listed_files: bool = False
    """Whether `files` also has those that the agent is known to have touched, as Python checks need."""
    usage: Usage = field(default_factory=Usage)
    duration_ms: int | None = None
    duration_range_ms: tuple[int, int] | None = None
    """The least and the most that it can have been, from a target that may have retried."""
    run_id: str | None = None
    trace_id: str | None = None

    def add_usage(self, usage: Usage) -> None:
        """Count the usage of the step that has just run."""
        self.usage = self.usage + usage if self.steps_run > 1 else usage

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [call for message in self.messages for call in message.tool_calls]

    @property
    def turns(self) -> int | None:
        return sum(message.role == "assistant" for message in self.messages) if self.saw_tools else None
