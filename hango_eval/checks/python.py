"""A check written as a Python function."""

from typing import Literal

from pydantic import Field

from hango_eval._util import jsonio
from hango_eval._util.validation import JsonObject
from hango_eval.checks.base import Check, Grade, GradingContext, Text
from hango_eval.errors import AttemptError
from hango_eval.records.transcript import ToolCall
from hango_eval.worker.errors import UserCodeError
from hango_eval.worker.references import FunctionReference, Use


class Python(Check):
    """A function that takes a CheckContext and returns a bool, a score, either with a reason, or None."""

    free_text = True

    kind: Literal["python"]
    value: FunctionReference
    files: list[Text] = Field([], description="Files to fetch, besides those named in tool calls.")
    keywords: JsonObject = Field({}, alias="with", description="Keyword arguments for the function.")

    @property
    def subject(self) -> str:
        return self.value.rpartition(":")[2]

    @property
    def forbids(self) -> bool:
        return True  # It may.

    @property
    def function(self) -> Use:
        return Use(self.value, "check", tuple(self.keywords))

    def paths(self) -> list[str]:
        return self.files

    async def evaluate(self, context: GradingContext) -> Grade:
        assert context.python
        calls: list[ToolCall] | AttemptError
        try:
            calls = context.tool_calls
        except AttemptError as error:  # Only a function that reads them is affected.
            calls = error
        try:
            reply = await context.python.call(
                self.function,
                context.timeout,
                name=self.subject,
                observed=(context.transcript, context.final_text, context.inputs, calls),
                keywords=jsonio.map_strings(self.keywords, context.fill),
            )
        except TimeoutError:
            raise AttemptError(f"{self.subject} did not return within --timeout", owner="check") from None
        except UserCodeError as error:
            if error.kind == "own":
                return Grade(0, f"{self.subject} raised {error}")
            cause = str(error) if error.kind == "declared" else f"{self.subject} could not run: {error}"
            raise AttemptError(cause, owner="check") from None
        return Grade(*reply["value"])
