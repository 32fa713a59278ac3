"""Tool calls on a server that lists them as a run's steps, and leaves them out of the messages."""

from hango_eval.records.transcript import Message
from hango_eval.targets.server import Conversation, Run
from hango_eval.targets.server.endpoint import Endpoint
from hango_eval.targets.server.fields import FieldReader
from hango_eval.targets.server.messages import MessageShape
from hango_eval.targets.server.pages import Pager
from hango_eval.targets.server.tool_calls import Readers, ToolCallReader

_CALL_WRAPPERS = ("function", "tool_call", "call")


class Steps:
    """Reads the `steps` route, which must list the oldest step first. Each call holds its own result."""

    def __init__(self, endpoint: Endpoint, shape: MessageShape) -> None:
        self._fields = endpoint.fields
        self._pager = Pager(endpoint)
        source = f"a tool call from {endpoint.title}"
        self._readers = Readers(
            endpoint.title,
            endpoint.fields,
            FieldReader(shape.tool_call, source, "tool_call", _CALL_WRAPPERS),
            FieldReader(shape.tool_result, source, "tool_result", _CALL_WRAPPERS),
            shape.tool_error_prefix,
        )

    async def add_calls(self, conversation: Conversation, run: Run) -> None:
        """Put the run's calls between its input and its answer, unless the messages already hold them."""
        messages = conversation.messages
        start = max(
            (index + 1 for index, message in enumerate(messages) if message.role == "user"), default=0
        )
        if not any(message.tool_calls for message in messages[start:]):
            replies = await self._replies_with_calls(run)
            messages[start:start] = replies
            conversation.from_steps = len(replies)

    async def _replies_with_calls(self, run: Run) -> list[Message]:
        listing = await self._pager.read(await self._pager.first(**run.variables), **run.variables)
        reader = ToolCallReader(self._readers)
        replies = []
        for step in listing.items:
            calls = self._fields.read(step, "tool_calls", list, may_be_absent=True)
            if not calls and any(self._readers.call.values(step, "name", str)):
                calls = [step]
            if calls:
                replies.append(Message("assistant", "", reader.add_calls(calls)))
        return replies
