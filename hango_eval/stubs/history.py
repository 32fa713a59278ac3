"""Putting back what the agent did not see, so that the model always gets a whole conversation.

Agents rewrite their histories: they change the system prompt, trim old messages, keep only the text, or give
calls new ids. So a position means nothing. Each reply is found again by what it said and did, and by the
message that it followed.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hango_eval._util.jsonio import Json
from hango_eval.llm.conversation import ChatMessage, ConversationFormat
from hango_eval.llm.wire import ToolResult, ToolUse

_KEYS_OF_A_CALLS_ID = ("tool_call_id", "call_id", "tool_use_id", "toolUseId")
_WAYS_TO_RECOGNISE = 6


@dataclass(eq=False)
class Withheld:
    """What the agent was not shown along with one reply. For most replies, that is nothing."""

    rounds: list[Json] = field(default_factory=list)
    """The replies before it, whose calls were all stubbed, and their results."""
    reply: list[Json] = field(default_factory=list)
    """The reply itself, if some of its calls were taken out."""
    results: Mapping[str, ToolResult] = field(default_factory=dict)
    """The results of those calls."""


class _Reply(NamedTuple):
    """A reply of the model's among a request's messages."""

    start: int
    end: int
    """The same as `start` if the provider keeps the reply, and the request has only its calls' results."""
    results_end: int
    calls: frozenset[str]
    """Their ids."""
    actions: tuple[tuple[str, str], ...]
    """Each call's tool and arguments."""
    text: str
    follows: Hashable
    """The message before it, and how many times that has been said."""

    @property
    def keys(self) -> tuple[Hashable, ...]:
        """The ways to recognise it, from the surest. One that does not apply to it is empty."""
        said = self.calls or self.text
        tools = tuple(tool for tool, _ in self.actions)
        is_in_request = self.start < self.end
        return (
            (said, self.actions, self.follows),
            said and (said, self.actions),
            self.actions and (self.actions, self.follows),  # The agent has changed the ids.
            said,  # It has changed the arguments, or the provider keeps the calls.
            self.actions,
            is_in_request and self.follows and (tools, self.follows),  # It has reworded the reply.
        )


class History:
    """The replies that one session's agent got in one format, each with what was withheld from it."""

    def __init__(self, wire_format: ConversationFormat) -> None:
        self.format = wire_format
        self._by_key: dict[tuple[int, Hashable], list[Withheld]] = defaultdict(list)
        self._has_withheld = False

    def remember(self, request: Json, shown: list[Json], withheld: Withheld) -> None:
        """The agent sent `request`, and got the messages `shown` in reply.

        Replies with nothing withheld are remembered too, so that none is taken for another that is like it.
        """
        sent = self.format.read_messages(self.format.messages_of(request))
        # The empty message keeps the reply apart from one that the request ends in.
        said = [
            *sent,
            ChatMessage("system"),
            *(self.format.read_messages(shown) or [ChatMessage("assistant")]),
        ]
        *_, reply = _replies(said)
        for rank, key in enumerate(reply.keys):
            if key:
                self._by_key[rank, key].append(withheld)
        self._has_withheld |= bool(withheld.rounds or withheld.results)

    def restore(self, request: Json) -> Json:
        """The request as it would be if the agent had seen everything. It is the same object if it has."""
        if not self._has_withheld:
            return request
        messages = self.format.messages_of(request)
        restored: list[Json] = []
        copied = 0
        for reply, withheld in self._recognise(list(_replies(self.format.read_messages(messages)))):
            is_in_request = reply.start < reply.end
            restored += messages[copied : reply.start]
            copied = reply.start
            if is_in_request:
                restored += withheld.rounds
            if withheld.results:
                # The original takes the place of the agent's copy, since its signatures cover all the calls.
                restored += withheld.reply if is_in_request else []
                given = messages[reply.end : reply.results_end]
                given = _with_ids(given, self._original_ids(messages[reply.start : reply.end], withheld))
                restored += self.format.result_messages(withheld.reply, withheld.results, given)
                copied = reply.results_end
        restored += messages[copied:]
        return request if restored == messages else request | {self.format.messages_key: restored}

    def _original_ids(self, copy: list[Json], withheld: Withheld) -> dict[str, str]:
        """The model's id for each call, by the id that it has in the agent's copy of the reply."""
        copied = self.format.calls_in(copy)
        shown = [call for call in self.format.calls_in(withheld.reply) if call.id not in withheld.results]
        if {call.id for call in copied} <= {call.id for call in shown}:
            return {}
        pairs = zip(sorted(copied, key=_action), sorted(shown, key=_action), strict=True)
        return {renamed.id: original.id for renamed, original in pairs}

    def _recognise(self, replies: list[_Reply]) -> list[tuple[_Reply, Withheld]]:
        found: dict[_Reply, Withheld] = {}
        used: set[Withheld] = set()
        for rank in range(_WAYS_TO_RECOGNISE):
            # The latest first: after a retry, it is the last reply that the agent has kept.
            for reply in reversed(replies):
                alike = () if reply in found else self._by_key.get((rank, reply.keys[rank]), ())
                withheld = next((each for each in reversed(alike) if each not in used), None)
                if withheld:
                    found[reply] = withheld
                    used.add(withheld)
        return [(reply, found[reply]) for reply in replies if reply in found]


def _action(call: ToolUse) -> tuple[str, str]:
    return call.name, json.dumps(call.arguments, sort_keys=True)


def _with_ids(value: Any, ids: Mapping[str, str]) -> Any:
    """Copy messages of results, so that they answer the calls by other ids."""
    if ids and isinstance(value, list):
        return [_with_ids(item, ids) for item in value]
    if ids and isinstance(value, dict):
        return {
            key: ids.get(str(item), item) if key in _KEYS_OF_A_CALLS_ID else _with_ids(item, ids)
            for key, item in value.items()
        }
    return value


def _replies(messages: Sequence[ChatMessage]) -> Iterator[_Reply]:
    times_said = Counter[Hashable]()
    follows: Hashable = None
    at = 0
    while at < len(messages):
        start = at
        while at < len(messages) and messages[at].role == "assistant":
            at += 1
        end = at
        while at < len(messages) and messages[at].results:
            at += 1
        if at > start:
            calls = [call for message in messages[start:end] for call in message.calls]
            actions = tuple(sorted(map(_action, calls)))
            answered = [result.call_id for message in messages[end:at] for result in message.results]
            text = "".join("".join(message.text for message in messages[start:end]).split())
            ids = frozenset([call.id for call in calls] or answered)
            yield _Reply(start, end, at, ids, actions, text, follows)
            said: Hashable = (actions or ids) if answered else None
        else:
            said = messages[at].text if messages[at].role == "user" else None
            at += 1
        if said:
            times_said[said] += 1
            follows = (said, times_said[said])
