"""A LangGraph server's routes and threads. A thread's state has a run's messages, files and tokens."""

import base64
import itertools
import json
import uuid
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from hango_eval._util.http import Service
from hango_eval.checks.calls import is_delegation
from hango_eval.errors import AttemptError
from hango_eval.records.transcript import Usage, count
from hango_eval.targets.server import Conversation
from hango_eval.targets.server.endpoint import Endpoint, Route
from hango_eval.targets.server.files import Writes, absolute
from hango_eval.targets.server.messages import MessageReader, MessageShape
from hango_eval.targets.server.profile import built_in

_THREAD = "/threads/{thread_id}"
_RUN = _THREAD + "/runs/{run_id}"


class Routes:
    """An endpoint for each of the server's routes that the gate uses."""

    def __init__(self, service: Service) -> None:
        self.service = service
        self.search_assistants = self._endpoint("POST", "/assistants/search", "graph_id")
        self.create_assistant = self._endpoint("POST", "/assistants", "assistant_id")
        self.delete_assistant = self._endpoint("DELETE", "/assistants/{assistant_id}")
        self.create_thread = self._endpoint("POST", "/threads", "thread_id")
        # Unlike /state, this does not build the graph, so it still answers when building is what failed.
        self.read_thread = self._endpoint("GET", _THREAD, "status")
        self.history = self._endpoint("POST", _THREAD + "/history")
        self.start_run = self._endpoint("POST", _THREAD + "/runs", "run_id")
        self.list_runs = self._endpoint("GET", _THREAD + "/runs?limit=100", "run_id")
        self.read_run = self._endpoint("GET", _RUN, "status", "created_at", "updated_at")
        self.events = self._endpoint("GET", _RUN + "/stream")
        self.cancel_run = self._endpoint("POST", _RUN + "/cancel?wait=true")

    def _endpoint(self, method: str, path: str, *fields: str) -> Endpoint:
        route: dict[str, Any] = {"method": method, "path": path, "fields": {name: name for name in fields}}
        if method == "POST":
            route["body"] = "{body}"
        return Endpoint(self.service, Route(**route))


def listed(endpoint: Endpoint, document: Any) -> list[dict[str, Any]]:
    if not isinstance(document, list) or not all(isinstance(item, dict) for item in document):
        raise AttemptError(f"the reply to {endpoint.title} is not a list of objects")
    return document


_INPUT = "hango-eval-"
_ASSISTANT = ["ai", "AIMessageChunk", "assistant"]
_USUAL = built_in()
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
        tool_call=_USUAL["tool_call"] | {"id": "id || call_id || name"},
        tool_result=_USUAL["tool_result"],
        roles={"user": ["human", "user"], "assistant": _ASSISTANT, "tool": ["tool"], "ignored": ["system"]},
        blocks=_USUAL["blocks"],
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
    """A thread as it was when it was read: its status, messages and files."""

    def __init__(self, values: dict[str, Any], status: str, asks: bool = False, error: Any = None) -> None:
        """`asks` says that the graph has put a question to a person."""
        self.status = status
        self.asks = asks
        self.error = error
        self.messages = messages_in(values)
        self._files = values.get("files") or {}
        # A summary is written by a model call that leaves no message.
        self._summarised = bool(values.get("_summarization_event"))

    def restore(self, messages: list[dict[str, Any]]) -> None:
        """Put back messages that the graph removed, perhaps for a summary."""
        self.messages = messages
        self._summarised = True

    @cached_property
    def conversation(self) -> Conversation:
        # LangChain lists every call in `tool_calls`, so a block of an unknown kind hides none.
        return replace(_READER.read(self.messages, ""), unknown_content=None, hints_at_calls=False)

    def has(self, key: str) -> bool:
        return any(message.get("id") == input_id(key) for message in self.messages)

    def position_of(self, key: str) -> int:
        """How many of the conversation's messages come before this run's input."""
        before = itertools.takewhile(lambda message: message.get("id") != input_id(key), self.messages)
        return len(_READER.read(before, "").messages)

    def file(self, path: str) -> str | None:
        files = self._files
        path = absolute(path)
        if not isinstance(files, dict):
            raise AttemptError("'files' in the thread's state does not map paths to files")
        stored = files.get(path, files.get(path[1:]))
        if stored is not None:
            return _content(stored, path)
        # A run that failed or was stopped stays the agent's failure, whatever became of its files.
        cut_short = self.status in ("busy", "error") or self.error is not None
        if not cut_short and Writes.to(path, self.conversation.tool_calls).happened:
            raise AttemptError(
                f"{path} was written, but not to the thread's state, which is all that the gate can read"
            )
        return None

    def usage(self, key: str) -> Usage:
        """The tokens of one run, if every model call in it is known to have left its count."""
        since = itertools.dropwhile(lambda message: message.get("id") != input_id(key), self.messages)
        own = itertools.takewhile(
            lambda message: not str(message.get("id")).startswith(_INPUT), itertools.islice(since, 1, None)
        )
        replies = [message for message in own if (message.get("role") or message.get("type")) in _ASSISTANT]
        # A subagent's messages are not in the thread.
        calls = _READER.read(replies, "").tool_calls
        if self._summarised or any(is_delegation(call.name, call.arguments) for call in calls):
            return Usage()
        total = sum((_tokens(reply.get("usage_metadata")) for reply in replies), Usage(0, 0))
        return total if total.tokens else Usage()


def _tokens(metadata: Any) -> Usage:
    match metadata:
        case {"input_tokens": read, "output_tokens": written}:
            return Usage(count(read), count(written))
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


MAX_CHECKPOINTS = 1000  # The most that the server gives at once.


def _values(document: dict[str, Any]) -> dict[str, Any]:
    """A thread's state. It is empty until the graph has taken a step."""
    values = document.get("values")
    return values if isinstance(values, dict) else {}


class Threads:
    """Creates and reads threads. It keeps the latest, since one reply has all that a run left."""

    def __init__(self, routes: Routes, keep: int) -> None:
        self._routes = routes
        self._keep = keep
        self._recent: dict[str, Thread] = {}
        self.keys: dict[str, dict[str, str]] = {}
        """For each thread, the key of each run that was started in it, by run id."""

    async def create(self) -> str:
        endpoint = self._routes.create_thread
        created = await endpoint.fetch(body={"thread_id": str(uuid.uuid4()), "if_exists": "do_nothing"})
        return cast(str, endpoint.fields.of(created).read("thread_id", str))

    def add_run(self, thread_id: str, run_id: str, key: str) -> None:
        self.keys.setdefault(thread_id, {})[run_id] = key
        self._recent.pop(thread_id, None)

    async def get(self, thread_id: str) -> Thread:
        return self._recent.get(thread_id) or await self.fetch(thread_id)

    async def fetch(self, thread_id: str) -> Thread:
        endpoint = self._routes.read_thread
        document = await endpoint.fetch(thread_id=thread_id)
        status = endpoint.fields.of(document).read("status", str)
        thread = Thread(_values(document), status, bool(document.get("interrupts")), document.get("error"))
        if thread.messages and not all(map(thread.has, self.keys.get(thread_id, {}).values())):
            thread.restore(await self._every_message(thread_id))
        return self._remember(thread_id, thread)

    async def rewind(self, thread_id: str, run_id: str) -> None:
        """Make `get` give the thread as that run left it."""
        states = await self._history(thread_id, limit=1, metadata={"run_id": run_id})
        if not states:
            raise AttemptError("it left nothing in its thread")
        self._remember(thread_id, Thread(states[0], "idle"))

    async def _every_message(self, thread_id: str) -> list[dict[str, Any]]:
        """A graph may drop old messages from its state, and with them calls that a check must see."""
        states = await self._history(thread_id, limit=MAX_CHECKPOINTS)
        if len(states) >= MAX_CHECKPOINTS:
            raise AttemptError(
                f"the thread's history has reached the limit of {MAX_CHECKPOINTS:,} checkpoints"
            )
        messages = (message for values in reversed(states) for message in messages_in(values))
        return list({str(message.get("id") or json.dumps(message)): message for message in messages}.values())

    async def _history(self, thread_id: str, **query: Any) -> list[dict[str, Any]]:
        """The state at each checkpoint, newest first."""
        endpoint = self._routes.history
        return list(map(_values, listed(endpoint, await endpoint.fetch(thread_id=thread_id, body=query))))

    def _remember(self, thread_id: str, thread: Thread) -> Thread:
        self._recent[thread_id] = thread
        if len(self._recent) > self._keep:
            del self._recent[next(iter(self._recent))]
        return thread
