"""The terms of replay: how much is recorded, why a task goes live, and what can differ."""

from typing import Literal

from hango_eval.records.base import Record, optional

FEWEST_RECORDED = 2
"""Attempts of a task in a baseline's recording. One would exercise too little of the agent to clear it."""
USUALLY_RECORDED = 6
"""More are kept only where the attempts differ in more ways than this."""

MAX_AGE_DAYS = 14
"""Then the baseline branch records a task afresh, since replay cannot show that a provider has changed."""

Reason = Literal[
    "differs",
    "slow",
    # No replay was tried, because of the run:
    "asked",
    "no_recording",
    "damaged",
    "other_release",
    "stale",
    "collapsed",
    # or because something other than the agent has changed:
    "new",
    "edited",
    "judge",
    "timeout",
    "masks",
    "watched",
    "critical",
    "floor",
    "resumed",
    # or because the baseline's attempts could not be recorded:
    "private",
    "varies",
    "unobserved",
    "untied",
    "other_route",
    "unreadable",
    "hosted",
    "alias",
    "secret",
    "too_few",
    "too_large",
]

PartKind = Literal[
    # Of a request. `order` is that of its parts, and `request` is anything that no part shows.
    "address",
    "header",
    "credential",
    "connection",
    "model",
    "parameter",
    "system",
    "tool",
    "message",
    "tool_result",
    "order",
    "request",
    # Of an attempt whose requests were the same, as far as they went.
    "more_calls",
    "fewer_calls",
    "other_route",
    "ending",
    "answer",
    "tool_calls",
    "checks",
]


class Difference(Record):
    """One way in which a replayed attempt differed from its recording. It holds none of the text."""

    part: PartKind
    name: str = optional("")
    """Of the header, the parameter or the tool; a message's role; or the two models."""
    caller: str = optional("target")
    """Whose call it was, if not the agent's: `judge`, `user`, `setup` or `check`."""
    before: str | None = optional()
    """The name by which the local logs know the part's text. None for a part that was added."""
    after: str | None = optional()


class TaskReplay(Record):
    """What the results say of a task's replay and of its recording."""

    live_because: Reason | None = optional()
    """None for a task that was cleared, and in a run with no baseline."""
    differences: list[Difference] = optional([])
    recording: str | None = optional()
    """The digest of the task's line in the recording beside this file."""
    not_recorded: Reason | None = optional()
    """Why it has no such line."""
    unrepeatable: list[Difference] = optional([])
    """What differed when its live attempts were replayed on the same code."""
