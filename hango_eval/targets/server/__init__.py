"""What the gate needs of a server with agents, sessions and runs, whatever its routes are."""

import itertools
import json
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from hango_eval.checks.calls import is_delegation
from hango_eval.records.transcript import Message, Observation, State, ToolCall, Usage
from hango_eval.targets import StepAside

if TYPE_CHECKING:
    from hango_eval._util.http import Service

MAX_SLUG_LENGTH = 40
DIGEST_LENGTH = 8
"""Every slug ends in this many characters that make it unique."""

_SHORTEST_SUMMARISED = 2000  # characters


@dataclass(frozen=True, slots=True)
class Agent:
    """An agent that exists on the server."""

    slug: str
    id: str | int


@dataclass(slots=True)
class Run:
    """One run on the server, and all that is known of its timing. `ServerApi.wait` keeps it up to date."""

    id: str
    session_id: str
    started_at: float
    """By `time.monotonic()`, as is `ended_at`. It moves on for as long as the run is seen to be queued."""
    agent: Agent = Agent("", "")
    """Blank for a run that something else started."""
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

    @property
    def variables(self) -> dict[str, Any]:
        """What a route about this run may name."""
        return {
            "run_id": self.id,
            "session_id": self.session_id,
            "agent_id": self.agent.id,
            "slug": self.agent.slug,
        }

    def seen(self, *, queued: bool, at: float) -> None:
        """Note where the run was at that moment. Time in the server's queue is not the agent's."""
        if queued:
            self.started_at = max(self.started_at, at)
            self.start_doubt = 0
        elif self.queued:
            self.queue_doubt = max(0, at - self.started_at)
        self.queued = queued


def failure_text(error: Any) -> str | None:
    """A server's account of a failed run, be it text or an object, as `Type: message`."""
    if not isinstance(error, dict):
        return str(error) if error else None
    statuses = [error[key] for key in ("status_code", "status", "code") if type(error.get(key)) is int]
    kinds = [error[key] for key in ("error", "type", "code") if isinstance(error.get(key), str)]
    message = error.get("message") or error.get("detail") or (None if kinds else json.dumps(error))
    parts = [*kinds[:1], *(f"HTTP {status}" for status in statuses[:1] if status), message]
    return ": ".join(str(part) for part in parts if part)


@dataclass(slots=True)
class Conversation:
    """A session's messages, up to the end of one run."""

    messages: list[Message]
    run_start: int | None = None
    """The index of the run's first message, where the server shows it."""
    answered: bool = False
    """Whether the run has an assistant message."""
    unknown_content: str | None = None
    """The name of a kind of content that was not understood, and so may have been a tool call."""
    hints_at_calls: bool = False
    """Whether something other than a call shows that the run made one."""
    from_steps: int = 0
    """How many of the messages were made from the run's steps. The next run's conversation lacks them."""

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [call for message in self.messages for call in message.tool_calls]

    @property
    def last_replies(self) -> list[Message]:
        """What follows the last input."""
        replies = itertools.takewhile(lambda message: message.role != "user", reversed(self.messages))
        return list(replies)[::-1]

    @property
    def doubt_about_calls(self) -> str | None:
        """Why the run may have made tool calls that are not among its messages, and what mends that."""
        if self.unknown_content:
            return (
                f"the server's messages hold content of the unknown kind {self.unknown_content[:40]!r}, "
                "which may be a tool call. Name it under blocks in an API profile."
            )
        if self.hints_at_calls and not any(reply.tool_calls for reply in self.last_replies):
            return (
                "a run shows signs of tool calls, but its messages hold none. `hango-eval doctor` looks for "
                "them. Set routes.steps or message.tool_calls in an API profile."
            )
        return None

    @property
    def ends_in_an_answer(self) -> bool:
        """Whether the agent's last message is its reply to the user, and not a step on the way."""
        own = [message for message in self.messages if not message.subagent]
        return self.answered and not own[-1].tool_calls

    def replies(self, seen: int, inputs: list[str]) -> list[Message] | None:
        """What followed the run's input, or None if the run stored nothing.

        `inputs` are the session's so far, and `seen` messages were there before the last of them.
        """
        own = self.messages[self._start(seen, inputs) :]
        if not own:
            return None
        return own[1:] if own[0].role == "user" else own

    def _start(self, seen: int, inputs: list[str]) -> int:
        if self.run_start is not None:
            return self.run_start
        places = [
            index
            for index, message in enumerate(self.messages)
            if message.role == "user" and message.content.strip() == inputs[-1].strip()
        ]
        # Compaction may have removed earlier messages, so the input is a surer mark than the count.
        later = [index for index in places if index >= seen]
        if later:
            return later[0]
        # An input that was sent twice may be the earlier run's, if nothing has been stored since.
        is_its_own = inputs[-1] not in inputs[:-1] or len(self.messages) != seen
        return places[-1] if places and is_its_own else seen


@dataclass(frozen=True, slots=True)
class ExpectedUsage:
    """What a run's messages say about the usage that it must have."""

    answered: bool
    """Whether the run must have used tokens."""
    calls: int
    """It made at least this many model calls."""
    shows_every_call: bool
    """False if it may have made more, as a subagent does."""
    may_be_summarised: bool
    """Whether the conversation is long enough for a summary, which is a model call that leaves no reply."""
    is_checked: bool
    """Whether a check or a budget will be judged on it."""
    step_aside: StepAside
    """For a wait during which other attempts may go ahead."""

    @classmethod
    def of(
        cls,
        run: Run,
        conversation: Conversation,
        replies: list[Message],
        *,
        is_checked: bool,
        step_aside: StepAside = nullcontext,
    ) -> "ExpectedUsage":
        calls = sum(reply.role == "assistant" for reply in replies)
        # Steps that name no reply count as a turn each, though one reply may have made them all.
        doubtful = max(0, conversation.from_steps - 1)
        answered = run.state == "succeeded" or (run.state is not None and calls > 0)
        tool_calls = (call for reply in replies for call in reply.tool_calls)
        delegated = any(is_delegation(call.name, call.arguments) for call in tool_calls)
        length = sum(len(message.content) for message in conversation.messages)
        length += sum(len(call.output or "") + len(str(call.arguments)) for call in conversation.tool_calls)
        shows_every_call = not delegated and not doubtful
        return cls(
            answered,
            calls - doubtful,
            shows_every_call,
            length > _SHORTEST_SUMMARISED,
            is_checked,
            step_aside,
        )


class ServerApi(Protocol):
    """Methods raise AttemptError for a bad reply, and NoVerdictError when no attempt can work."""

    observes: frozenset[Observation]
    service: "Service"

    async def check_server(self) -> None:
        """Refuse, before anything is spent, a server that would give wrong results."""

    async def provide_agent(self, slug: str, definition: dict[str, Any]) -> Agent:
        """Create the agent, or find the one that has this slug already."""

    async def delete_agent(self, agent: Agent) -> None:
        """Tidy away an agent that no run will ask for again, if the server can."""

    async def retire_agent(self, agent: Agent, definition: dict[str, Any]) -> None:
        """See that later runs, which will ask for its slug, get an agent without its memories."""

    async def open_session(self, agent: Agent) -> str:
        """The session's id. It is empty on a server where the first run makes the session."""

    async def start_run(
        self, agent: Agent, session_id: str, text: str, key: str, headers: dict[str, str]
    ) -> Run:
        """Start at most one run for `key`, however often the request is retried."""

    async def find_run(self, run_id: str) -> Run:
        """A run that something else started, for `add --from-run`."""

    async def has_forgotten(self, run_id: str) -> bool:
        """Whether the server says that it has no such run, as a fresh deployment does."""

    async def wait(self, run: Run, seconds: float) -> None:
        """Update `run` until it has ended, or has been out of the queue for `seconds`."""

    async def cancel(self, run: Run) -> None: ...

    async def conversation(self, last_run: Run) -> Conversation:
        """Everything said in the run's session, up to the end of that run."""

    async def file(self, last_run: Run, path: str, conversation: Conversation) -> str | None:
        """A file as that run left it, or None if there is none."""

    async def usage(self, run: Run, expected: ExpectedUsage) -> Usage: ...

    async def close(self) -> None: ...
