"""Fetching threads. One reply holds a run's outcome, messages, files and tokens, so it is kept."""

import json
import uuid
from typing import Any, cast

from hango_eval.errors import AttemptError
from hango_eval.targets.langgraph.routes import Routes, listed
from hango_eval.targets.langgraph.thread import Thread, messages_in

MAX_CHECKPOINTS = 1000  # The most that the server gives at once.


def _values(document: dict[str, Any]) -> dict[str, Any]:
    """There are none until the graph has taken a step."""
    return values if isinstance(values := document.get("values"), dict) else {}


class Threads:
    def __init__(self, routes: Routes, keep: int) -> None:
        self._routes, self._keep = routes, keep
        self._recent: dict[str, Thread] = {}
        self.keys: dict[str, dict[str, str]] = {}
        """For each thread, the key of each run that was started in it, by run id."""

    async def create(self) -> str:
        endpoint = self._routes.create_thread
        created = await endpoint.fetch(body={"thread_id": str(uuid.uuid4()), "if_exists": "do_nothing"})
        return cast(str, endpoint.fields.read(created, "thread_id", str))

    def add_run(self, thread_id: str, run_id: str, key: str) -> None:
        self.keys.setdefault(thread_id, {})[run_id] = key
        self._recent.pop(thread_id, None)

    async def get(self, thread_id: str) -> Thread:
        return self._recent.get(thread_id) or await self.fetch(thread_id)

    async def fetch(self, thread_id: str) -> Thread:
        endpoint = self._routes.read_thread
        document = await endpoint.fetch(thread_id=thread_id)
        status = endpoint.fields.read(document, "status", str)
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
