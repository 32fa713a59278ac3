"""What the gate needs of a server with agents, sessions and runs, whatever its routes are."""

from dataclasses import dataclass
from typing import Any, Protocol

from hango_eval.records.transcript import Message, Observation, State, Usage


@dataclass(slots=True)
class Run:
    id: str
    session_id: str
    started_at: float
    """By `time.monotonic()`, as is `ended_at`."""
    ended_at: float | None = None
    start_doubt: float = 0
    """Seconds by which it may have started earlier, because a reply was lost."""
    end_doubt: float = 0
    """Seconds by which it may have ended earlier, because nothing was watching."""
    state: State | None = None
    """None while it is live."""
    trace_id: str | None = None
    failure: str | None = None
    """What the server says went wrong."""


@dataclass(slots=True)
class Conversation:
    """A session's messages, up to the end of one run."""

    messages: list[Message]
    run_start: int | None = None
    """The index of the run's first message, where the server shows it."""
    answered: bool = False
    """Whether the run has an assistant message."""

    def replies(self, seen: int = 0) -> list[Message]:
        """What followed the run's input. `seen` is how many messages the session had before the run."""
        own = self.messages[seen if self.run_start is None else self.run_start :]
        return own[1:] if own and own[0].role == "user" else own


class ServerApi(Protocol):
    """Methods raise AttemptError for a bad reply, and NoVerdictError when no attempt can work."""

    observes: frozenset[Observation]

    async def check_server(self) -> None:
        """Refuse, before anything is spent, a server that would give wrong results."""

    async def upsert_agent(self, slug: str, definition: dict[str, Any]) -> str:
        """Return the agent's id."""

    async def delete_agent(self, slug: str, agent_id: str) -> None: ...

    async def open_session(self, agent_id: str) -> str: ...

    async def start_run(self, agent_id: str, session_id: str, text: str, key: str) -> Run:
        """Start exactly one run for `key`, however often the request is retried."""

    async def find_run(self, run_id: str) -> Run:
        """A run that something else started, for `add --from-run`."""

    async def wait(self, run: Run, deadline: float) -> None:
        """Update `run` until it has ended or `time.monotonic()` has passed `deadline`."""

    async def check_stream(self, run: Run) -> None:
        """For `doctor`: raise unless the run's end is announced, so that waiting needs no polling."""

    async def cancel(self, run: Run) -> None: ...

    async def conversation(self, last_run: Run) -> Conversation:
        """Everything said in the run's session, up to the end of that run."""

    async def file(self, session_id: str, path: str) -> str | None: ...

    async def usage(self, run: Run, *, answered: bool) -> Usage:
        """`answered` says that the run must have used tokens."""

    async def close(self) -> None: ...
