"""A server's stored messages, turned into a conversation.

A tool call may be listed on its message, be a block of its content, or be a stored item of its own, and
likewise its result. All three are always read. Content of an unknown kind may be a call too, so it leaves
the conversation's calls unknown.
"""

import itertools
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from hango_eval._util import jsonio
from hango_eval._util.redaction import brief
from hango_eval._util.validation import Authored
from hango_eval.errors import AttemptError
from hango_eval.records.transcript import Message
from hango_eval.targets.server import Conversation
from hango_eval.targets.server.fields import FieldReader, Fields, Names, advice, outline
from hango_eval.targets.server.tool_calls import Readers, ToolCallReader, first_id

_MESSAGE_WRAPPERS = ("message", "content", "payload", "data")
_CALL_WRAPPERS = ("function", "tool_call", "tool_use", "function_call", "call", "tool", "payload", "data")
_RESULT_WRAPPERS = ("tool_result", "function_response", "payload", "data")
_BLOCK_TEXT = ["text", "text.value", "text.text", "text.content", "content", "value"]
_BLOCK = FieldReader({"kind": ["type", "kind"], "text": _BLOCK_TEXT}, "", None)


class MessageShape(Authored):
    """Where a stored message keeps what, and the server's names for each role and kind of block."""

    message: Fields
    tool_call: Fields
    tool_result: Fields
    """For a result that is a block. A whole message that is a result is read through `message`."""
    roles: dict[str, list[str]]
    blocks: dict[str, list[str]]
    tool_error_prefix: str | None = None
    """How a failed tool's output begins, on a server that has no flag for it."""


@dataclass
class _Content:
    """One message's content, sorted by kind."""

    text: str = ""
    calls: list[Any] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)
    unknown: list[tuple[str, Any]] = field(default_factory=list)
    """Each block of an unknown kind, with that kind."""
    is_present: bool = False


class MessageReader:
    """Reads the stored messages of one route."""

    def __init__(self, shape: MessageShape, route: str, *, from_profile: bool) -> None:
        def reader(section: str, what: str, within: Sequence[str]) -> FieldReader:
            setting = section if from_profile else None
            return FieldReader(getattr(shape, section), f"{what} from {route}", setting, within)

        self._route = route
        self._message_fields = reader("message", "a message", _MESSAGE_WRAPPERS)
        self._call_fields = reader("tool_call", "a tool call", _CALL_WRAPPERS)
        self._result_fields = reader("tool_result", "a tool's result", _RESULT_WRAPPERS)
        self._readers = Readers(
            route, self._message_fields, self._call_fields, self._result_fields, shape.tool_error_prefix
        )
        self._roles = Names(shape.roles)
        self._blocks = Names(shape.blocks)
        self._from_profile = from_profile

    def in_order(self, pages: list[list[Any]]) -> list[Any]:
        """The pages' messages, oldest first. A server may begin with the newest message or page."""
        as_given = [item for page in pages for item in page]
        if self._opens_with_an_input(as_given) and self._positions_rise(as_given):
            return as_given
        orders = [as_given, as_given[::-1], [item for page in reversed(pages) for item in page]]
        orders = [order for order in orders if self._positions_rise(order)] or orders
        return next((order for order in orders if self._opens_with_an_input(order)), orders[0])

    def _positions_rise(self, items: list[Any]) -> bool:
        positions = (self._message_fields.values(item, "position", int, float, str) for item in items)
        numbers = (_as_number(found[0]) for found in positions if found)
        return all(first <= second for first, second in itertools.pairwise(filter(None, numbers)))

    def _opens_with_an_input(self, items: list[Any]) -> bool:
        for item in items:
            role, block_kind = self._role(item)
            if role != "ignored":
                return role == "user" and not self._content(item, block_kind).results
        return True

    def read(self, stored: Iterable[Any], last_run_id: str) -> Conversation:
        """Messages that name another run are an earlier run's, a later run's or, in between, a subagent's."""
        items = list(stored)
        run_ids = [first_id(self._message_fields, item, "run_id") for item in items]
        own = [index for index, run_id in enumerate(run_ids) if run_id == last_run_id]
        conversation = Conversation([])
        calls = ToolCallReader(self._readers)
        previous_role = None
        for index, (item, run_id) in enumerate(zip(items, run_ids, strict=True)):
            role, block_kind = self._role(item)
            in_run = run_id in (None, last_run_id)
            if own and index == own[0]:
                conversation.run_start = len(conversation.messages)
            if own and index > own[-1] and role == "user" and not in_run:
                break
            if role == "ignored":
                continue
            subagent = (bool(own) and index > own[0] and not in_run) or self._is_subagents(item)
            message = self._message(item, role, block_kind, calls, conversation)
            if message and block_kind and previous_role == "assistant":
                # Calls that are stored one by one still belong to one reply of the model.
                conversation.messages[-1].tool_calls += message.tool_calls
            elif message and role == "assistant":
                message.subagent = subagent
                conversation.messages.append(message)
                conversation.answered |= in_run and not subagent
            elif message and not subagent:
                conversation.messages.append(message)
                conversation.answered = False
            previous_role = role
        return conversation

    def _message(
        self, item: Any, role: str, block_kind: str | None, calls: ToolCallReader, conversation: Conversation
    ) -> Message | None:
        """What the item says, if it is more than tools' results. Those go to `calls`."""
        fields = self._message_fields
        content = self._content(item, block_kind)
        listed = self._listed(item, "tool_calls") if role == "assistant" and not block_kind else []
        if listed and not fields.is_usual("tool_calls"):
            content.calls = self._not_among(content.calls, listed)
        made = calls.add_calls([*listed, *content.calls])
        self._add_results(item, role, content, calls)
        if role == "tool" and not made:
            return None
        if role == "user" and content.results and not content.text:
            return None
        if kind := self._unknown_kind(item, content, listed):
            conversation.unknown_content = kind
        if not content.is_present and not made:
            raise fields.fault(item, "content", "has no")
        if made and role != "assistant":
            raise AttemptError(f"{self._route} gave a tool call in a message that is not the assistant's")
        return Message("assistant" if role == "assistant" else "user", content.text, made)

    def _add_results(self, item: Any, role: str, content: _Content, calls: ToolCallReader) -> None:
        fields = self._message_fields
        is_result = role == "tool" and not content.calls
        own_id = first_id(fields, item, "tool_call_id") if is_result else None
        # Blocks with no id of their own are the content of a message that has one.
        blocks = [b for b in content.results if not own_id or first_id(self._result_fields, b, "id")]
        for block in blocks:
            calls.add_result_block(block, content.text if is_result else "")
        is_spelt_out = own_id is not None and not fields.is_usual("tool_call_id")
        if is_result and (is_spelt_out or not blocks):
            calls.add_result_message(item, content.text)

    def _listed(self, item: Any, name: str) -> list[Any]:
        fields = self._message_fields
        # A server may pass on a JSON column of its database as a string.
        stored = fields.read(item, name, list, dict, str, may_be_absent=True, meaning=_as_json)
        listed = [] if stored in (None, "", "null") else jsonio.parsed_if_json(stored)
        if not isinstance(listed, list | dict):
            raise fields.fault(item, name, "does not have a list at")
        listed = listed or []
        return listed if isinstance(listed, list) else [listed]

    def _not_among(self, blocks: list[Any], listed: list[Any]) -> list[Any]:
        """The blocks that a profile's own expression for the calls did not already read."""
        ids = {first_id(self._call_fields, call, "id") for call in listed}
        return [block for block in blocks if block not in listed and ids.isdisjoint(jsonio.leaves(block))]

    def _unknown_kind(self, item: Any, content: _Content, listed: list[Any]) -> str | None:
        """The name of anything in the message that was not understood, and so may be a tool call."""
        for kind, block in content.unknown:
            if self._not_among([block], listed):
                return kind
        if listed or content.calls:
            return None
        for key, value in self._message_fields.unread(item).items():
            first = value[0] if isinstance(value, list) and value else value
            if isinstance(first, dict) and _is_call(first):
                return key
        return None

    def _is_subagents(self, item: Any) -> bool:
        return any(self._message_fields.values(item, "subagent", bool, str, int))

    def _role(self, item: Any) -> tuple[str, str | None]:
        """The item's role, and its kind of block if it is a call or a result that is stored by itself."""
        fields = self._message_fields
        if any(fields.values(item, "is_summary", bool)):
            return "ignored", None
        names = fields.values(item, "role", str)
        kinds = fields.values(item, "kind", str)
        roles = {role for role in map(self._roles.get, names) if role}
        if len(roles) > 1:
            raise fields.disagreement("role", [spelling for spelling, _ in fields.readings(item, "role")])
        for kind in map(self._blocks.get, kinds if roles else [*names, *kinds]):
            if kind == "ignored":
                return "ignored", None
            if kind == "tool_call" and self._call_fields.values(item, "name", str):
                return "assistant", kind
            if kind == "tool_result" and roles != {"user"}:
                return "tool", None
        if role := next(iter(roles), None) or next(filter(None, map(self._roles.get, kinds)), None):
            return role, None
        name = fields.read(item, "role", str)
        setting = "roles" if self._from_profile else None
        raise AttemptError(f"{self._route} gave the unknown role {name[:40]!r}.{advice(setting)}")

    def _content(self, item: Any, block_kind: str | None) -> _Content:
        if block_kind:
            return _Content(calls=[item], is_present=True)
        fields = self._message_fields
        content = _Content(results=list(self._listed(item, "tool_results")))
        texts = {}
        for spelling, value in fields.readings(item, "content"):
            if isinstance(value, dict) and fields.is_usual("content") and not self._kind_of(value):
                continue  # A wrapper, whose members are readings of their own.
            content.is_present = True
            blocks = value if isinstance(value, list) else [value]
            if text := "".join(self._sort_block(block, content) for block in blocks if block is not None):
                texts[spelling] = text
        if len({"".join(text.split()) for text in texts.values()}) > 1:
            raise fields.disagreement("content", list(texts))
        content.text = next(iter(texts.values()), "")
        return content

    def _kind_of(self, block: dict[str, Any]) -> str | None:
        return next(iter(_BLOCK.values(block, "kind", str)), None)

    def _sort_block(self, block: Any, content: _Content) -> str:
        """Put a block that is not text in its place in `content`. Returns the text of one that is."""
        if not isinstance(block, dict):
            return str(block)
        # Without a type, a block is named by the key that holds its substance.
        name = self._kind_of(block) or next((k for k in block if block[k] and self._blocks.get(k)), None)
        if name is None:
            name = "text" if "text" in block else next(iter(block), "text")
        kind = self._blocks.get(name) or ("text" if name.endswith("text") else None)
        if kind == "text":
            texts = _BLOCK.values(block, "text", str)
            if not texts and (_BLOCK.unread(block) or _BLOCK.values(block, "text", dict, list, int)):
                raise AttemptError(
                    f"{self._route} gave a block of content with no 'text' that is a string; it holds "
                    f"{brief(outline(block), 200)}.{self._message_fields.advice('content')}"
                )
            return str(texts[0]) if texts else ""
        if kind == "tool_call":
            content.calls.append(block)
        elif kind == "tool_result":
            content.results.append(block)
        elif kind is None:
            content.unknown.append((name, block))
        return ""


def _as_json(stored: Any) -> str:
    return repr(jsonio.parsed_if_json(stored))


def _is_call(value: dict[str, Any]) -> bool:
    """Whether an object names something and gives it arguments."""
    keys = " ".join(value).lower()
    return bool(re.search(r"name|tool|function", keys) and re.search(r"arg|input|param|function", keys))


def _as_number(position: float | str) -> float | None:
    """A message's place in its session, from a number or a time."""
    with suppress(ValueError, OverflowError):
        return float(position)
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(str(position)).timestamp()
    return None
