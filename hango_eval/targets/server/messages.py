"""A server's stored messages, turned into a conversation."""

from collections.abc import Iterable
from typing import Any

from hango_eval._util import jsonio
from hango_eval._util.validation import Authored
from hango_eval.errors import AttemptError
from hango_eval.records.transcript import Message, ToolCall
from hango_eval.targets.server import Conversation
from hango_eval.targets.server.endpoint import FieldReader, Fields, advice

_NULL = type(None)


def _text(content: str | list[Any] | None) -> str:
    """Content is text, or blocks of which only the text ones are said."""
    if not isinstance(content, list):
        return content or ""
    said = [
        block.get("text") if isinstance(block, dict) else block
        for block in content
        if not isinstance(block, dict) or str(block.get("type", "text")).endswith("text")
    ]
    if not all(isinstance(text, str) for text in said):
        raise AttemptError("one of the messages has a block of content with no 'text' that is a string")
    return "".join(map(str, said))


class MessageShape(Authored):
    """Where a stored message keeps what, and the server's names for each role."""

    message: Fields
    tool_call: Fields
    roles: dict[str, list[str]]


class MessageReader:
    def __init__(self, shape: MessageShape, route: str, *, from_profile: bool) -> None:
        self._route, self._from_profile = route, from_profile
        self._message = FieldReader(shape.message, f"a message from {route}", self._setting("message"))
        self._call = FieldReader(shape.tool_call, f"a tool call from {route}", self._setting("tool_call"))
        self._roles = {name: role for role, names in shape.roles.items() for name in names}

    def _setting(self, name: str) -> str | None:
        return name if self._from_profile else None

    def read(self, stored: Iterable[Any], last_run_id: str) -> Conversation:
        """Messages that name another run are an earlier run's, a later run's or, in between, a subagent's."""
        fields, conversation = self._message, Conversation([])
        calls: dict[str | int | None, ToolCall] = {}
        items = [(item, fields.read(item, "run_id", str, int, may_be_absent=True) or None) for item in stored]
        own = [index for index, (_, run_id) in enumerate(items) if run_id and str(run_id) == last_run_id]
        for index, (item, run_id) in enumerate(items):
            role, in_run = self._role(item), run_id is None or str(run_id) == last_run_id
            if own and index == own[0]:
                conversation.run_start = len(conversation.messages)
            if own and index > own[-1] and role == "user" and not in_run:
                break
            subagent = (bool(own) and index > own[0] and not in_run) or self._is_subagents(item)
            if role == "tool":
                self._answer(item, calls)
            elif role == "user" and not subagent:
                conversation.messages.append(Message("user", self._content(item)))
                conversation.answered = False
            elif role == "assistant":
                listed = fields.read(item, "tool_calls", list, may_be_absent=True) or ()
                made = [self._tool_call(call, calls) for call in listed]
                text = self._content(item, may_be_absent=bool(made))
                conversation.messages.append(Message("assistant", text, made, subagent=subagent))
                conversation.answered |= in_run and not subagent
        return conversation

    def _is_subagents(self, item: Any) -> bool:
        fields = self._message
        return fields.has("subagent") and bool(
            fields.read(item, "subagent", bool, str, int, may_be_absent=True)
        )

    def _role(self, item: Any) -> str:
        name = self._message.read(item, "role", str)
        if name not in self._roles:
            raise AttemptError(
                f"{self._route} gave the unknown role {name[:40]!r}.{advice(self._setting('roles'))}"
            )
        return self._roles[name]

    def _content(self, item: Any, *, may_be_absent: bool = False) -> str:
        return _text(self._message.read(item, "content", str, list, _NULL, may_be_absent=may_be_absent))

    def _tool_call(self, item: Any, calls: dict[str | int | None, ToolCall]) -> ToolCall:
        arguments = jsonio.parsed_if_json(self._call.read(item, "arguments", str, dict, list, _NULL))
        call = calls[self._call.read(item, "id", str, int)] = ToolCall(
            self._call.read(item, "name", str), arguments
        )
        return call

    def _answer(self, item: Any, calls: dict[str | int | None, ToolCall]) -> None:
        call = calls.get(self._message.read(item, "tool_call_id", str, int))
        if call is None:
            # Calls may be absent from a message, so this is the only sign that they were missed.
            raise AttemptError(
                f"{self._route} gave a tool's reply to a call that is in no message's 'tool_calls'."
                + advice(self._setting("message.tool_calls"))
            )
        call.output = self._content(item, may_be_absent=True)
        if (failed := self._message.read(item, "is_error", bool, may_be_absent=True)) is not None:
            call.outcome = "error" if failed else "ok"
