"""The terms of replay: how much is recorded, why a task goes live, and what can differ."""

from typing import Literal

FEWEST_RECORDED, MOST_RECORDED = 2, 6
"""Attempts of a task in a recording. One alone would exercise too little of the agent to clear it."""

MAX_AGE_DAYS = 14
"""Then the baseline branch records a task afresh, since replay cannot show that a provider has changed."""

Reason = Literal[
    "differs",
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
