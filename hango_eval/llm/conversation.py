"""Formats whose conversations can be read message by message, and added to.

Stubs need this to answer a tool call in the agent's place, and `add --from` to read a stored conversation.
Every method raises one of `wire.MALFORMED` for JSON of another shape.
"""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from hango_eval._util.jsonio import Json
from hango_eval.llm.wire import ToolResult, ToolUse, WireFormat

_ROLES = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "model": "assistant",
    "user": "user",
    "tool": "user",
    "function": "user",
}


class ChatMessage(NamedTuple):
    """What one message says, in any format. A message with results alone is the user's."""

    role: str
    """`system`, `user` or `assistant`."""
    text: str = ""
    calls: Sequence[ToolUse] = ()
    """Those that the agent has to answer, and not those that the provider runs."""
    results: Sequence[ToolResult] = ()


class ConversationFormat(WireFormat):
    """A wire format whose messages can be read one by one, and added to."""

    messages_key: ClassVar[str] = "messages"
    tool_choice_path: ClassVar[tuple[str, ...]] = ("tool_choice",)
    """The keys that lead to the setting with which a request forces the model to call a tool."""

    def messages_of(self, request: Json) -> list[Json]:
        given = request.get(self.messages_key) or []
        return given if isinstance(given, list) else [given]

    def is_own_message(self, message: Json) -> bool:
        """Whether only this format writes such a message. Any other is read as chat completions."""
        return False

    @abstractmethod
    def read_messages(self, messages: Sequence[Json]) -> list[ChatMessage]:
        """One for each of `messages`."""

    @abstractmethod
    def reply_messages(self, reply: Json, request: Json) -> list[Json]:
        """A whole reply to `request`, as messages for the next request. Signed reasoning stays untouched."""

    @abstractmethod
    def result_messages(
        self, reply: Sequence[Json], results: Mapping[str, ToolResult], given: Sequence[Json]
    ) -> list[Json]:
        """The messages that answer the calls in `reply`: `results`, by id, merged with the agent's own."""

    @abstractmethod
    def without_calls(self, body: bytes, ids: Collection[str]) -> bytes:
        """The reply, streamed or not, as if the model had not made these calls. It made others too."""

    @abstractmethod
    def forced_tools(self, choice: Any) -> list[str] | None:
        """The tools of which this setting forces a call: an empty list for any tool, and None for none."""

    def continued(self, request: Json, reply: list[Json], results: list[Json]) -> Json:
        """The request with which an agent would go on after this reply and these results."""
        return request | {self.messages_key: [*self.messages_of(request), *reply, *results]}

    def calls_in(self, messages: Sequence[Json]) -> list[ToolUse]:
        return [call for message in self.read_messages(messages) for call in message.calls]


def role_of(written: Any) -> str:
    if role := _ROLES.get(str(written).strip().lower()):
        return role
    raise ValueError(f"{written!r} is not a role")


def in_order_of(calls: Sequence[ToolUse], answers: Iterable[tuple[str | None, Json]]) -> list[Json]:
    """Sort messages or blocks by the call that each answers. Those that answer none come last."""
    places: dict[str | None, int] = {call.id: place for place, call in enumerate(calls)}
    return [answer for _, answer in sorted(answers, key=lambda pair: places.get(pair[0], len(calls)))]


def as_text(result: ToolResult) -> str:
    """Write a tool's result as text, for the formats that have no way to mark a result as failed."""
    return f"Error: {result.output}" if result.failed else result.output


def drop_numbered(events: list[Json], key: str, dropped: Collection[int]) -> None:
    """Remove the events of a stream whose number under `key` is dropped, and close the gaps.

    SDKs take that number for a position in a list.
    """
    events[:] = [event for event in events if event.get(key) not in dropped]
    for event in events:
        if key in event:
            event[key] -= sum(number < event[key] for number in dropped)
