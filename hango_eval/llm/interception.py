"""Where the gateway steps into the model calls that the gate makes itself.

It is apart from the client so that a run with no such call need not import the HTTP libraries.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from hango_eval._util.jsonio import Json

if TYPE_CHECKING:
    from hango_eval._util.http import Reply
    from hango_eval.llm.wire import WireFormat

ModelRole = Literal["chat", "judge", "user"]


@dataclass(frozen=True, slots=True)
class OwnCall:
    """A request that the gate itself makes of a model, as it is shown to the code that records it."""

    role: ModelRole
    url: str
    format: "WireFormat"
    headers: dict[str, str]
    """With the key."""
    body: Json


Intercept = Callable[[OwnCall, Callable[[], Awaitable["Reply"]]], Awaitable["Reply"]]

intercept: ContextVar[Intercept | None] = ContextVar("intercept", default=None)
"""Stands around each call of an attempt, to record or replay it. Its second argument makes the call, with
all its retries."""
