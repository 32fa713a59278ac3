"""Every error that reaches a user as a message instead of a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal

Owner = Literal["provider", "judge", "check", "harness", "unknown"]
"""Whose fault an error is, when it is not the agent's: the agent's model provider, the judge, a check's
own code, or all else that runs the attempt (the gate, a task's `setup`, the agent server's API).
`unknown` is a failure whose text looks like an outage, but may be the agent's own."""


class EvalError(Exception):
    """Ends the command with `exit_code`."""

    exit_code: int


class UsageError(EvalError):
    """Bad usage, a missing setting or a bad file. Nothing was run."""

    exit_code = 2


class MissingSettingError(UsageError):
    """An address or key that the selected tasks need is not set."""


class NoVerdictError(EvalError):
    """The gate cannot tell, and more attempts would not help."""

    exit_code = 3


class AttemptError(Exception):
    """One attempt could not be scored, through no fault of the agent."""

    def __init__(self, *args: object, owner: Owner = "harness", tokens: int | None = None) -> None:
        """`tokens` are what the judge or the simulated user spent on getting nowhere."""
        super().__init__(*args)
        self.owner = owner
        self.tokens = tokens


class RepeatAttemptError(BaseException):
    """How the attempt was run may have changed how it went, so it is to be made again.

    Like a cancellation, it passes through all that handles an attempt's errors. Whoever raises it must have
    removed the cause, so that the next try does not meet it again.
    """


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.6, most: int = 1) -> str:
    """Return a sentence to append to an error, or nothing if no choice is close."""
    close = get_close_matches(word, list(choices), n=most, cutoff=cutoff)
    return f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
