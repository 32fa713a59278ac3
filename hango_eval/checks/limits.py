"""Checks on the run as a whole: how it ended and what it used."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from hango_eval._util.units import MICRO_CENTS_PER_DOLLAR, format_cost, format_duration, parse_duration
from hango_eval.checks.base import Check, Grade, GradingContext, Limit, Quantity
from hango_eval.checks.text import exact
from hango_eval.errors import AttemptError
from hango_eval.records.transcript import State

_TOLERATED_DOUBT_MS = 250


def _at_most(what: str, used: int | None, limit: float, show: Callable[[Any], str] = "{:,}".format) -> Grade:
    if used is None:
        raise AttemptError(f"the {what} is unknown, so its limit cannot be judged")
    within = used <= limit
    return Grade(
        within, f"{what} {show(used)} is {'within' if within else 'over'} the limit of {show(limit)}"
    )


class MaxTurns(Check):
    """The model replied at most this many times."""

    kind: Literal["max_turns"]
    value: Limit

    def evaluate(self, context: GradingContext) -> Grade:
        return _at_most("turn count", context.transcript.turns, self.value)


class MaxTokens(Check):
    """Input and output tokens together are at most this."""

    needs = "tokens"

    kind: Literal["max_tokens"]
    value: Limit

    def evaluate(self, context: GradingContext) -> Grade:
        return _at_most("token count", context.usage.tokens, self.value)


class MaxCost(Check):
    """The cost is at most this many dollars."""

    needs = "cost"

    kind: Literal["max_cost"]
    value: Quantity

    def evaluate(self, context: GradingContext) -> Grade:
        limit = int(exact(self.value) * MICRO_CENTS_PER_DOLLAR)
        return _at_most("cost", context.usage.cost_micro_cents, limit, format_cost)


class MaxCostMicroCents(Check):
    """The cost is at most this. One dollar is 100,000,000 micro-cents."""

    needs = "cost"

    kind: Literal["max_cost_micro_cents"]
    value: Limit

    def evaluate(self, context: GradingContext) -> Grade:
        return _at_most("cost", context.usage.cost_micro_cents, self.value, format_cost)


class MaxDuration(Check):
    """The agent took at most this long: `90s`, `5m`, or plain seconds."""

    kind: Literal["max_duration"]
    value: Annotated[
        float,
        Field(gt=0),
        BeforeValidator(
            lambda value: parse_duration(str(value).replace(",", ".")), json_schema_input_type=float | str
        ),
    ]

    def evaluate(self, context: GradingContext) -> Grade:
        limit = round(self.value * 1000)
        used = context.transcript.duration_ms
        if bounds := context.transcript.duration_range_ms:
            least, most = bounds
            # Every run's end is seen a little late, so only a real doubt withholds the verdict.
            doubtful = least <= limit < most and most - least > _TOLERATED_DOUBT_MS
            if doubtful:
                used = None
            elif used is None:
                used = most
        return _at_most("duration", used, limit, format_duration)


class RunState(Check):
    """The run ended in this state."""

    kind: Literal["run_state"]
    value: State = "succeeded"

    def evaluate(self, context: GradingContext) -> Grade:
        state = "timeout" if context.transcript.timed_out else context.transcript.state
        if state == self.value:
            return Grade(True, f"the run ended in {state}")
        return Grade(False, f"the run ended in {state}, not {self.value}")
