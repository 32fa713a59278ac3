"""A server's stored messages, turned into a conversation.

A tool call may be listed on its message, be a block of its content, or be a stored item of its own, and
likewise its result. All three are always read. Content of an unknown kind may be a call too, so it leaves
the conversation's calls unknown.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from hango_eval._util import jsonio
from hango_eval._util.validation import Authored
from hango_eval.errors import AttemptError
from hango_eval.records.transcript import Message
from hango_eval.targets.server import Conversation
from hango_eval.targets.server.content import Content, ContentReader
from hango_eval.targets.server.fields import FieldReader, Fields, Names, Record, advice, folded
from hango_eval.targets.server.pages import positions_rise
from hango_eval.targets.server.tool_calls import CALL_WRAPPERS, RESULT_WRAPPERS, Readers, ToolCallReader

_MESSAGE_WRAPPERS = ("message", "payload", "data")
_ABOUT_THOUGHTS = re.compile("reasoning|thinking|thought", re.IGNORECASE)
_ABOUT_CALLS = re.compile("^(?!parallel|max|.*(url|link|href)$).*tool(call|use|invocation)")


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


class _Item(NamedTuple):
    """One stored item, as far as it can be read without the others."""

    record: Record
    role: str
    is_call: bool
    """Whether it is a tool call that is stored by itself."""
    content: Content


class MessageReader:
    """Reads the stored messages of one route."""

    def __init__(self, shape: MessageShape, route: str, *, from_profile: bool) -> None:
        def reader(section: str, what: str, within: Sequence[str]) -> FieldReader:
            setting = section if from_profile else None
            return FieldReader(getattr(shape, section), f"{what} from {route}", setting, within)

        self._route = route
        self._message_fields = reader("message", "a message", (*_MESSAGE_WRAPPERS, "content"))
        self._fields_beside_content = reader("message", "a message", _MESSAGE_WRAPPERS)
        self._call_fields = reader("tool_call", "a tool call", CALL_WRAPPERS)
        self._result_fields = reader("tool_result", "a tool's result", RESULT_WRAPPERS)
        self.readers = Readers(
            route, self._message_fields, self._call_fields, self._result_fields, shape.tool_error_prefix
        )
        self.roles = Names(shape.roles)
        self.contents = ContentReader(shape.blocks, route)
        self._from_profile = from_profile

    def read_pages(self, pages: list[list[Any]], last_run_id: str) -> Conversation:
        """A server may begin with the newest message, or with the newest page."""
        read = [list(map(self._item, page)) for page in pages]
        as_given = [item for page in read for item in page]
        if _opens_with_an_input(as_given) and _positions_rise(as_given):
            return self._conversation(as_given, last_run_id)
        orders = [as_given, as_given[::-1], [item for page in reversed(read) for item in page]]
        orders = list(filter(_positions_rise, orders)) or orders
        return self._conversation(next(filter(_opens_with_an_input, orders), orders[0]), last_run_id)

    def read(self, oldest_first: Iterable[Any], last_run_id: str) -> Conversation:
        return self._conversation(list(map(self._item, oldest_first)), last_run_id)

    def _record(self, stored: Any) -> Record:
        if isinstance(stored, dict) and isinstance(stored.get("content"), dict):
            # A tool's output may have any keys, and none of them speaks of the message.
            result = self._fields_beside_content.of(stored)
            if result.ids("tool_call_id"):
                return result
        record = self._message_fields.of(stored)
        if isinstance(stored, dict) and not record.readings("role") and not record.readings("kind"):
            # Protocol buffers name a message's kind by the one key that holds its substance.
            for key, value in stored.items():
                if isinstance(value, dict) and (self.roles.get(key) or self.contents.meaning_of(key)):
                    return self._message_fields.of({"type": key, **stored})
        return record

    def _item(self, stored: Any) -> _Item:
        record = self._record(stored)
        role, is_call = self._role(record)
        if is_call:
            return _Item(record, role, True, Content(calls=[stored], is_present=True, is_blank=False))
        if role == "ignored":
            return _Item(record, role, False, Content())
        content = self.contents.read(record)
        content.results[:0] = _listed(record, "tool_results")
        is_summary = content.has_summary and not (content.text or content.calls or content.results)
        return _Item(record, "ignored" if is_summary else role, False, content)

    def _conversation(self, items: list[_Item], last_run_id: str) -> Conversation:
        """Messages that name another run are an earlier run's, a later run's or, in between, a subagent's."""
        run_ids = [next(iter(item.record.ids("run_id")), None) for item in items]
        own = [index for index, run_id in enumerate(run_ids) if run_id == last_run_id]
        conversation = Conversation([])
        calls = ToolCallReader(self.readers)
        previous: _Item | None = None
        for index, (item, run_id) in enumerate(zip(items, run_ids, strict=True)):
            in_run = run_id in (None, last_run_id)
            if own and index == own[0]:
                conversation.run_start = len(conversation.messages)
            if own and index > own[-1] and item.role == "user" and not in_run:
                break
            if item.role == "ignored":
                continue
            is_among_own = bool(own) and index > own[0]
            subagent = (is_among_own and not in_run) or any(item.record.values("subagent", bool, str, int))
            message = self._message(item, calls, conversation)
            # Go leaves out the empty content of a reply that only called tools. Another reply follows it.
            goes_on = index + 1 < len(items) and item.role == items[index + 1].role == "assistant"
            if message and not (item.content.is_present or message.tool_calls or goes_on):
                raise item.record.fault("content", "has no")
            earlier_reply = previous if previous and previous.role == "assistant" else None
            if message and item.is_call and earlier_reply:
                # Calls that are stored one by one still belong to one reply of the model.
                conversation.messages[-1].tool_calls += message.tool_calls
            elif message and item.role == "assistant":
                message.subagent = subagent
                conversation.messages += _as_turns(message, item.content.closing_text)
                conversation.answered |= in_run and not subagent
                # A model that gives nothing at all, and is then asked again, has most likely called a tool.
                conversation.hints_at_calls |= earlier_reply is not None and _is_blank(earlier_reply)
            elif message and not subagent:
                conversation.messages.append(message)
                conversation.answered = False
                conversation.hints_at_calls = False
            previous = item
        return conversation

    def _message(self, item: _Item, calls: ToolCallReader, conversation: Conversation) -> Message | None:
        """What the item says, if it is more than tools' results. Those go to `calls`."""
        record, role, is_call, content = item
        listed = []
        if role == "assistant" and not is_call:
            record.refuse_if_partial()
            listed = _listed(record, "tool_calls")
            conversation.hints_at_calls |= content.refers_to_a_call or (
                not listed and _hints_at_calls(record)
            )
        if listed and not record.fields.is_usual("tool_calls"):
            content.calls = self._not_among(content.calls, listed)
        made = calls.add_calls([*listed, *content.calls]) if listed or content.calls else []
        if role == "tool" or content.results:
            self._add_results(item, calls)
        if role == "tool" and not made:
            return None
        if role == "user" and content.results and not content.text:
            return None
        if kind := self._unknown_kind(item, listed):
            conversation.unknown_content = kind
        if made and role != "assistant":
            raise AttemptError(f"{self._route} gave a tool call in a message that is not the assistant's")
        return Message("assistant" if role == "assistant" else "user", content.text, made)

    def _add_results(self, item: _Item, calls: ToolCallReader) -> None:
        record, role, _, content = item
        is_result = role == "tool" and not content.calls
        has_own_id = is_result and bool(record.ids("tool_call_id"))
        # Blocks with no id of their own are the content of a message that has one.
        blocks = map(self._result_fields.of, content.results)
        results = [block for block in blocks if not has_own_id or block.ids("id")]
        for result in results:
            calls.add_result_block(result, content.text if is_result else "")
        is_spelt_out = has_own_id and not record.fields.is_usual("tool_call_id")
        if is_result and (is_spelt_out or not results):
            calls.add_result_message(record, content.text)

    def _not_among(self, blocks: list[Any], listed: list[Any]) -> list[Any]:
        """The blocks that a profile's own expression for the calls did not already read."""
        ids = {call_id for call in listed for call_id in self._call_fields.of(call).ids("id")}
        return [block for block in blocks if block not in listed and ids.isdisjoint(jsonio.leaves(block))]

    def _unknown_kind(self, item: _Item, listed: list[Any]) -> str | None:
        """The name of anything in the message that was not understood, and so may be a tool call."""
        for kind, block in item.content.unknown:
            if self._not_among([block], listed):
                return kind
        if listed or item.content.calls:
            return None
        for key, value in item.record.unread().items():
            first = value[0] if isinstance(value, list) and value else value
            if isinstance(first, dict) and _is_call(first):
                return key
        return None

    def _role(self, record: Record) -> tuple[str, bool]:
        """The item's role, and whether it is a tool call that is stored by itself."""
        if any(record.values("is_summary", bool, dict)):
            return "ignored", False
        names = record.values("role", str)
        kinds = record.values("kind", str)
        roles = {role for role in map(self.roles.get, names) if role}
        if len(roles) > 1:
            raise record.disagreement("role", [spelling for spelling, _ in record.readings("role")])
        for meaning in map(self.contents.meaning_of, kinds if roles else [*names, *kinds]):
            if meaning in ("ignored", "summary"):
                return "ignored", False
            if meaning == "tool_call" and self._call_fields.of(record.document).values("name", str):
                return "assistant", True
            if meaning == "tool_result" and roles != {"user"}:
                return "tool", False
        if role := next(iter(roles), None) or next(filter(None, map(self.roles.get, kinds)), None):
            return role, False
        name = next(iter(names or kinds), None) or record.read("role", str)
        setting = "roles or blocks" if self._from_profile else None
        raise AttemptError(f"{self._route} gave the unknown role {name[:40]!r}.{advice(setting)}")


def _as_turns(message: Message, closing_text: str) -> list[Message]:
    """A server may keep a whole run in one message. Each call that it answers is then taken for a turn."""
    calls = message.tool_calls
    if not closing_text or not calls or any(call.output is None for call in calls):
        return [message]
    turns = [Message("assistant", "", [call], subagent=message.subagent) for call in calls]
    turns[0].content = message.content.removesuffix(closing_text)
    return [*turns, Message("assistant", closing_text, subagent=message.subagent)]


def _is_blank(reply: _Item) -> bool:
    if not reply.content.is_blank:
        return False
    return not any(value and _ABOUT_THOUGHTS.match(key) for key, value in reply.record.unread().items())


def _hints_at_calls(reply: Record) -> bool:
    """Some servers only count a reply's calls or give their ids, and list them elsewhere."""
    mentions = (value for key, value in reply.unread().items() if _ABOUT_CALLS.search(folded(key)))
    return any(reply.values("tool_calls", int)) or any(mentions)


def _listed(record: Record, name: str) -> list[Any]:
    # A server may pass on a JSON column of its database as a string.
    stored = record.read(name, list, dict, str, int, may_be_absent=True, meaning=_as_json)
    if stored in (None, "", "null") or isinstance(stored, int):
        return []
    listed = jsonio.parsed_if_json(stored)
    if not isinstance(listed, list | dict):
        raise record.fault(name, "does not have a list at")
    return [listed] if listed and isinstance(listed, dict) else list(listed)


def _opens_with_an_input(items: list[_Item]) -> bool:
    first = next((item for item in items if item.role != "ignored"), None)
    return first is None or (first.role == "user" and not first.content.results)


def _positions_rise(items: list[_Item]) -> bool:
    return positions_rise(item.record for item in items)


def _as_json(stored: Any) -> str:
    return repr(jsonio.parsed_if_json(stored))


def _is_call(value: dict[str, Any]) -> bool:
    """Whether an object names something and gives it arguments."""
    keys = " ".join(value).lower()
    return bool(re.search(r"name|tool|function", keys) and re.search(r"arg|input|param|function", keys))
