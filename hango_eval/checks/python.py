"""A check written as a Python function."""

from numbers import Real
from typing import Any, Literal

from pydantic import Field

from hango_eval import usercode
from hango_eval._util.log import log
from hango_eval._util.text import well_formed
from hango_eval.checks.base import Check, CheckContext, Outcome, Text
from hango_eval.errors import AttemptError


class Python(Check):
    """A function that takes a CheckContext and returns a bool, a score, either with a reason, or None."""

    free_text = True

    kind: Literal["python"]
    value: usercode.FunctionReference
    files: list[Text] = Field([], description="Files to fetch, besides those named in tool calls.")

    @property
    def subject(self) -> str:
        return self.value.rpartition(":")[2]

    @property
    def forbids(self) -> bool:
        return True  # It may.

    def paths(self) -> list[str]:
        return self.files

    async def evaluate(self, context: CheckContext) -> Outcome:
        try:
            return self._outcome(await usercode.call(self.value, context, within=context.timeout))
        except TimeoutError:
            raise AttemptError(f"{self.subject} did not return within --timeout", owner="check") from None
        except usercode.UserCodeError as error:
            if isinstance(error.__cause__, AttemptError):
                raise AttemptError(str(error.__cause__), owner="check") from None
            log.debug("%s raised", self.value, exc_info=error.__cause__)
            return Outcome(0, f"{self.subject} raised {error}")

    def _outcome(self, returned: Any) -> Outcome:
        score, reason = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, None)
        if score is not None and not (isinstance(score, Real) and 0 <= float(score) <= 1):
            shown = score if isinstance(score, Real) else f"a {type(score).__name__}"
            return Outcome(0, f"{self.subject} returned {shown}, not a bool, a score from 0 to 1 or None")
        reason = reason or f"{self.subject} returned {score}"
        return Outcome(None if score is None else float(score), well_formed(str(reason)))
