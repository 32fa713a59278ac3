"""Tool calls on a server that lists them as a run's steps, and leaves them out of the messages."""

from hango_eval.records.transcript import Message, ToolCall
from hango_eval.targets.server import Conversation, Run
from hango_eval.targets.server.endpoint import Endpoint
from hango_eval.targets.server.fields import FieldReader, Record
from hango_eval.targets.server.messages import MessageShape
from hango_eval.targets.server.pages import Pager, positions_rise
from hango_eval.targets.server.tool_calls import CALL_WRAPPERS, Readers, ToolCallReader

_OTHER_KINDS = ("llm", "model", "message", "compact", "summar")


class Steps:
    """Reads the `steps` route, in which each call holds its own result."""

    def __init__(self, endpoint: Endpoint, shape: MessageShape) -> None:
        self._pager = Pager(endpoint)
        source = f"a tool call from {endpoint.title}"
        self._readers = Readers(
            endpoint.title,
            endpoint.fields,
            FieldReader(shape.tool_call, source, "tool_call", CALL_WRAPPERS),
            FieldReader(shape.tool_result, source, "tool_result", CALL_WRAPPERS),
            shape.tool_error_prefix,
        )

    async def add_calls(self, conversation: Conversation, run: Run) -> None:
        """Put the run's calls between its input and its answer, unless the messages already hold them."""
        replies = conversation.last_replies
        if any(reply.tool_calls for reply in replies):
            return
        turns = await self._calls_by_turn(run)
        # The server may have stored the replies that made the calls. They must not count twice.
        stored = replies[:-1] if run.state == "succeeded" else replies
        for reply, calls in zip(stored, turns, strict=False):
            reply.tool_calls = calls
        added = [Message("assistant", "", calls) for calls in turns[len(stored) :]]
        place = len(conversation.messages) - len(replies) + len(stored)
        conversation.messages[place:place] = added
        conversation.from_steps = len(added)

    async def _calls_by_turn(self, run: Run) -> list[list[ToolCall]]:
        """The calls that each reply of the model made. A step that names no reply is a reply of its own."""
        listing = await self._pager.whole(**run.variables)
        steps = list(map(self._readers.holder.of, listing.items))
        if not positions_rise(steps) and positions_rise(reversed(steps)):
            steps.reverse()
        reader = ToolCallReader(self._readers)
        turns: dict[str | int, list[ToolCall]] = {}
        for index, step in enumerate(steps):
            calls = step.read("tool_calls", list, may_be_absent=True)
            if not calls and self._is_a_call(step):
                calls = [step.document]
            if calls:
                turn = next(iter(step.ids("turn")), index)
                turns.setdefault(turn, []).extend(reader.add_calls(calls))
        return list(turns.values())

    def _is_a_call(self, step: Record) -> bool:
        """A list of steps may also hold the model's calls, which have names too."""
        members = step.document if isinstance(step.document, dict) else {}
        kind = str(members.get("type") or members.get("kind")).lower()
        is_other = "tool" not in kind and any(word in kind for word in _OTHER_KINDS)
        return not is_other and any(self._readers.call.of(step.document).values("name", str))
