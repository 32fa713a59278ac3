"""Following an attempt's tool calls through its model calls."""

import itertools
from collections.abc import Callable, Sequence

from hango_eval.gateway.exchange import Exchange
from hango_eval.llm.wire import ToolResult, ToolUse
from hango_eval.records.transcript import Message, Step, ToolCall


class ToolCalls:
    """Follows an attempt's tool calls: each is in a reply, and its result is in a later request."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._unanswered: dict[str, list[tuple[ToolCall, int]]] = {}
        """By id, each with the number of replies up to its own. Some servers use an id again."""

    def add(self, step: Step, calls: Sequence[Exchange]) -> None:
        """Join the calls that the model asked for with those that the target has put in `step`."""
        uses = [use for call in calls if call.answered for use in call.answered.tool_calls]
        reported = _counterparts(step, uses)
        numbers = itertools.count()
        inserted: dict[int, list[Message]] = {}
        after = -1
        for call in calls:
            self._answer(call.request.tool_results if call.request else [])
            completion = call.answered
            if not completion:
                continue
            # It has no text, so that the answer stays what the target says it is.
            self._messages.append(message := Message("assistant", ""))
            for use in completion.tool_calls:
                if counterpart := reported.get(next(numbers)):
                    after, seen = counterpart
                    seen.arguments = use.arguments if seen.arguments is None else seen.arguments
                else:
                    message.tool_calls.append(seen := ToolCall(use.name, use.arguments, id=use.id))
                self._unanswered.setdefault(use.id, []).append((seen, len(self._messages)))
            self._answer(completion.tool_results)
            if message.tool_calls:
                inserted.setdefault(after, []).append(message)
        for place in sorted(inserted, reverse=True):
            step.replies[place + 1 : place + 1] = inserted[place]

    def _answer(self, results: Sequence[ToolResult]) -> None:
        for call_id, result in {result.call_id: result for result in results}.items():
            if waiting := self._unanswered.get(call_id):
                call, replies_before = waiting.pop()
                call.output = call.output or result.output
                if call.outcome is None and result.failed is not None:
                    call.outcome = "error" if result.failed else "ok"
                # Whoever spoke to a model while a tool was running was that tool: a subagent.
                for message in self._messages[replies_before:]:
                    message.subagent = True


def _counterparts(step: Step, uses: Sequence[ToolUse]) -> dict[int, tuple[int, ToolCall]]:
    """By the index of each use that the target reported too: the place of that message, and its call."""
    unmatched = [(place, call) for place, reply in enumerate(step.replies) for call in reply.tool_calls]
    found = {}
    # The surest signs first. A target may leave arguments out, or report them as its tool took them.
    signs: list[Callable[[ToolUse, ToolCall], bool]] = [
        lambda use, call: call.id == use.id,
        lambda use, call: call.arguments == use.arguments,
        lambda use, call: True,
    ]
    for is_same in signs:
        for index, use in enumerate(uses):
            matches = (
                at for at, (_, call) in enumerate(unmatched) if call.name == use.name and is_same(use, call)
            )
            if index not in found and (at := next(matches, None)) is not None:
                found[index] = unmatched.pop(at)
    return found
