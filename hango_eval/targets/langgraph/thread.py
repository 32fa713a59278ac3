"""What a thread's state says: the conversation, the files and the tokens."""

import base64
import itertools
from contextlib import suppress
from functools import cached_property
from typing import Any

from hango_eval.errors import AttemptError
from hango_eval.targets.server.api import Conversation
from hango_eval.targets.server.messages import MessageReader, MessageShape
from hango_eval.transcript import Usage

_INPUT = "hango-eval-"
_ASSISTANT = ["ai", "AIMessageChunk", "assistant"]
_READER = MessageReader(
    MessageShape(
        message={
            "role": "role || type",
            "content": "content",
            # A call whose arguments did not parse was still made.
            "tool_calls": "[tool_calls, invalid_tool_calls][] | [?name]",
            "tool_call_id": "tool_call_id",
            "is_error": "status == 'error'",
        },
        tool_call={"id": "id || name", "name": "name", "arguments": "args"},
        roles={"user": ["human", "user"], "assistant": _ASSISTANT, "tool": ["tool"], "ignored": ["system"]},
    ),
    "the thread's state",
    from_profile=False,
)


def input_id(key: str) -> str:
    """The id of a run's input. Messages do not name their run, so this marks where its own begin."""
    return _INPUT + key


def messages_in(values: dict[str, Any]) -> list[dict[str, Any]]:
    messages = values.get("messages", [])
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        raise AttemptError("'messages' in the thread's state is not a list of messages")
    return messages


class Thread:
    def __init__(self, values: dict[str, Any], status: str, asks: bool = False, error: Any = None) -> None:
        """`asks` says that the graph has put a question to a person."""
        self.status, self.asks, self.error = status, asks, error
        self.messages, self._files = messages_in(values), values.get("files") or {}
        # A summary is written by a model call that leaves no message.
        self._summarised = bool(values.get("_summarization_event"))

    def restore(self, messages: list[dict[str, Any]]) -> None:
        """Put back messages that the graph removed, perhaps for a summary."""
        self.messages, self._summarised = messages, True

    @cached_property
    def conversation(self) -> Conversation:
        return _READER.read(self.messages, "")

    def has(self, key: str) -> bool:
        return any(message.get("id") == input_id(key) for message in self.messages)

    def file(self, path: str) -> str | None:
        files, path = self._files, _absolute(path)
        if not isinstance(files, dict):
            raise AttemptError("'files' in the thread's state does not map paths to files")
        if (stored := files.get(path, files.get(path[1:]))) is not None:
            return _content(stored, path)
        # A run that failed or was stopped stays the agent's failure, whatever became of its files.
        cut_short = self.status in ("busy", "error") or self.error is not None
        if not cut_short and self._was_written(path):
            raise AttemptError(
                f"{path} was written, but not to the thread's state, which is all that the gate can read"
            )
        return None

    def _was_written(self, path: str) -> bool:
        written = False
        for message in self.conversation.messages:
            for call in (call for call in message.tool_calls if call.outcome == "ok"):
                if call.name in ("write_file", "edit_file") and _absolute(call.path or "") == path:
                    written = True
                elif call.name == "delete":
                    written = False
        return written

    def usage(self, key: str) -> Usage:
        """The tokens of one run, if every model call in it is known to have left its count."""
        since = itertools.dropwhile(lambda message: message.get("id") != input_id(key), self.messages)
        own = itertools.takewhile(
            lambda message: not str(message.get("id")).startswith(_INPUT), itertools.islice(since, 1, None)
        )
        replies = [message for message in own if (message.get("role") or message.get("type")) in _ASSISTANT]
        # A subagent's messages are not in the thread.
        calls = [call for message in _READER.read(replies, "").messages for call in message.tool_calls]
        if self._summarised or any(call.name == "task" for call in calls):
            return Usage()
        total = sum((_tokens(reply.get("usage_metadata")) for reply in replies), Usage(0, 0))
        return total if total.tokens else Usage()


def _absolute(path: str) -> str:
    return "/" + path.lstrip("/")


def _tokens(metadata: Any) -> Usage:
    match metadata:
        case {"input_tokens": int(read), "output_tokens": int(written)} if min(read, written) >= 0:
            return Usage(read, written)
    return Usage()


def _content(stored: Any, path: str) -> str:
    """Releases of deepagents have stored a file in each of these ways."""
    match stored:
        case {"encoding": "base64", "content": str(encoded)}:
            with suppress(ValueError):
                return base64.b64decode(encoded).decode(errors="replace")
        case str(text) | {"content": str(text)}:
            return text
        case {"content": list(lines)}:
            return "\n".join(map(str, lines))
    raise AttemptError(f"{path} in the thread's state has no readable content")
