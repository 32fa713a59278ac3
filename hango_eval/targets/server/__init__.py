"""What the gate needs of a server with agents, sessions and runs, whatever its routes are."""

import json
from dataclasses import dataclass
from typing import Any, Protocol

from hango_eval.records.transcript import Message, Observation, State, Usage


@dataclass(slots=True)
class Run:
    id: str
    session_id: str
    started_at: float
    """By `time.monotonic()`, as is `ended_at`. It moves on for as long as the run is seen to be queued."""
    ended_at: float | None = None
    start_doubt: float = 0
    """Seconds by which it may have started earlier, because a reply was lost."""
    end_doubt: float = 0
    """Seconds by which it may have ended earlier, because nothing was watching."""
    queued: bool = False
    queue_doubt: float = 0
    """Seconds by which it may have started later, because nothing saw it leave the queue."""
    state: State | None = None
    """None while it is live."""
    trace_id: str | None = None
    failure: str | None = None
    """What the server says went wrong."""

    def seen(self, *, queued: bool, at: float) -> None:
        """Note where the run was at that moment. Time in the server's queue is not the agent's."""
        if queued:
            self.started_at, self.start_doubt = max(self.started_at, at), 0
        elif self.queued:
            self.queue_doubt = max(0, at - self.started_at)
        self.queued = queued


def failure_text(error: Any) -> str | None:
    """A server's account of a failed run, be it text or an object, as `Type: message`."""
    if not isinstance(error, dict):
        return str(error) if error else None
    status = next(
        (error[key] for key in ("status_code", "status", "code") if type(error.get(key)) is int), None
    )
    kind = next((error[key] for key in ("error", "type", "code") if isinstance(error.get(key), str)), None)
    message = error.get("message") or error.get("detail") or (None if kind else json.dumps(error))
    return ": ".join(str(part) for part in (kind, status and f"HTTP {status}", message) if part)


@dataclass(slots=True)
class Conversation:
    """A session's messages, up to the end of one run."""

    messages: list[Message]
    run_start: int | None = None
    """The index of the run's first message, where the server shows it."""
    answered: bool = False
    """Whether the run has an assistant message."""

    def replies(self, seen: int) -> list[Message] | None:
        """What followed the run's input; None if it stored nothing. `seen` messages came before the run."""
        if not (own := self.messages[seen if self.run_start is None else self.run_start :]):
            return None
        return own[1:] if own[0].role == "user" else own


class ServerApi(Protocol):
    """Methods raise AttemptError for a bad reply, and NoVerdictError when no attempt can work."""

    observes: frozenset[Observation]

    async def check_server(self) -> None:
        """Refuse, before anything is spent, a server that would give wrong results."""

    async def upsert_agent(self, slug: str, definition: dict[str, Any]) -> str:
        """Return the agent's id."""

    async def delete_agent(self, slug: str, agent_id: str) -> None: ...

    async def open_session(self, agent_id: str) -> str: ...

    async def start_run(
        self, agent_id: str, session_id: str, text: str, key: str, headers: dict[str, str]
    ) -> Run:
        """Start exactly one run for `key`, however often the request is retried."""

    async def find_run(self, run_id: str) -> Run:
        """A run that something else started, for `add --from-run`."""

    async def wait(self, run: Run, seconds: float) -> None:
        """Update `run` until it has ended, or has been out of the queue for `seconds`."""

    async def check_stream(self, run: Run) -> None:
        """For `doctor`: raise unless the run's end is announced, so that waiting needs no polling."""

    async def cancel(self, run: Run) -> None: ...

    async def conversation(self, last_run: Run) -> Conversation:
        """Everything said in the run's session, up to the end of that run."""

    async def file(self, session_id: str, path: str) -> str | None: ...

    async def usage(self, run: Run, *, answered: bool) -> Usage:
        """`answered` says that the run must have used tokens."""

    async def close(self) -> None: ...
