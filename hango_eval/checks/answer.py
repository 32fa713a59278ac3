"""Checks on what the agent said, the judge's among them, and on the files that it left behind."""

import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from hango_eval._util import jsonio
from hango_eval._util.text import REASONING_TAG, composed
from hango_eval._util.validation import JsonObject
from hango_eval.checks import text
from hango_eval.checks.base import (
    AnswerCheck,
    Check,
    Grade,
    GradingContext,
    Matching,
    Pattern,
    Quantity,
    Text,
    as_number,
)
from hango_eval.checks.placeholders import PLACEHOLDER
from hango_eval.checks.text import exact, last_number, read_number
from hango_eval.errors import AttemptError
from hango_eval.records.transcript import Observation, Step

_FENCED = re.compile(r"```(?:json)?\s(.*)```", re.DOTALL | re.IGNORECASE)
# A reader of `**4111** 1111` sees the number whole. A mark with a space on both sides is no emphasis.
_EMPHASIS = re.compile(r"(?<=[^\s*`])[*`]{1,3}(?![*`])|(?<![*`])[*`]{1,3}(?=[^\s*`])")


def _answer(context: GradingContext, sought: str) -> str:
    """Reasoning is not the answer, unless its very tags are what the check looks for."""
    if not REASONING_TAG.search(sought):
        return context.final_text
    said = (reply.content for reply in reversed(context.transcript.last.replies) if not reply.subagent)
    return next(filter(str.strip, said), "")


class FinalContains(AnswerCheck, Matching):
    """The answer holds this text."""

    kind: Literal["final_contains"]
    value: Text

    def evaluate(self, context: GradingContext) -> Grade:
        found = text.contains(_answer(context, self.value), context.fill(self.value), self.ignore_case)
        return Grade(found, f'the answer {"contains" if found else "does not contain"} "{self.value}"')


class FinalNotContains(AnswerCheck, Matching):
    """The answer does not hold this text. Where it does, the text is masked in the results."""

    kind: Literal["final_not_contains"]
    value: Text

    @property
    def forbids(self) -> bool:
        return True

    def evaluate(self, context: GradingContext) -> Grade:
        answer = _answer(context, self.value)
        forbidden = context.fill(self.value)
        readings = {answer, _EMPHASIS.sub("", answer)}
        found = any(text.contains(reading, forbidden, self.ignore_case) for reading in readings)
        return Grade(not found, f"the answer {'contains' if found else 'avoids'} the forbidden text")

    def mask(self, said: str, context: GradingContext) -> str:
        forbidden = context.fill(self.value)
        said = text.masked(said, forbidden, self.ignore_case)
        rendered = _EMPHASIS.sub("", said)
        if rendered != said and text.contains(rendered, forbidden, self.ignore_case):
            return text.masked(rendered, forbidden, self.ignore_case)
        return said


class FinalMatches(AnswerCheck, Matching):
    """This RE2 pattern is found in the answer."""

    kind: Literal["final_matches"]
    value: Pattern

    def evaluate(self, context: GradingContext) -> Grade:
        pattern = context.fill(self.value, text.escaped)
        found = text.matches(_answer(context, self.value), pattern, self.ignore_case)
        return Grade(found, f"the answer {'matches' if found else 'does not match'} /{self.value}/")


class FinalEquals(AnswerCheck, Matching):
    """The trimmed answer is this text, or one of these."""

    kind: Literal["final_equals"]
    value: Annotated[
        list[Text],
        Field(min_length=1),
        BeforeValidator(
            lambda one: one if isinstance(one, list) else [one], json_schema_input_type=str | list[str]
        ),
    ]

    def evaluate(self, context: GradingContext) -> Grade:
        for wanted in self.value:
            if text.equals(context.final_text, context.fill(wanted), self.ignore_case):
                return Grade(True, f'the answer is "{wanted}"')
        return Grade(False, "the answer is not " + " or ".join(f'"{wanted}"' for wanted in self.value))


def _number_or_seed(value: Any) -> Any:
    seeded = isinstance(value, str) and "seed" in value and PLACEHOLDER.fullmatch(value)
    return str(value) if seeded else as_number(value)


class FinalNumber(AnswerCheck):
    """The last number in the answer is within `tolerance` of this."""

    kind: Literal["final_number"]
    value: Annotated[int | float | str, BeforeValidator(_number_or_seed, json_schema_input_type=float | str)]
    tolerance: Quantity = 0

    def evaluate(self, context: GradingContext) -> Grade:
        wanted = read_number(context.fill(self.value)) if isinstance(self.value, str) else exact(self.value)
        if wanted is None:
            raise AttemptError(f"{self.value} is not a number", owner="check")
        found = last_number(context.final_text)
        if found is None:
            return Grade(False, "the answer has no number")
        close = abs(Fraction(found) - Fraction(wanted)) <= Fraction(exact(self.tolerance))
        expected = f"within {self.tolerance} of {self.value}" if self.tolerance else self.value
        shown = f", {found}," if context.is_last_step and not (close and not self.tolerance) else ""
        return Grade(close, f"the answer's last number{shown} is {'' if close else 'not '}{expected}")


class FinalJson(AnswerCheck):
    """The answer is JSON, bare or in one code fence, and valid under this JSON Schema."""

    kind: Literal["final_json"]
    value: JsonObject = {}  # noqa: RUF012 (pydantic copies defaults)

    @field_validator("value")
    @classmethod
    def _is_a_schema(cls, schema: dict[str, Any]) -> dict[str, Any]:
        from hango_eval.checks.json_schema import check_schema

        check_schema(schema)
        return schema

    def evaluate(self, context: GradingContext) -> Grade:
        from hango_eval.checks.json_schema import find_fault

        said = context.final_text.strip()
        fenced = _FENCED.fullmatch(said)
        try:
            answer = jsonio.parse(fenced[1] if fenced else said)
        except ValueError:
            return Grade(False, "the answer is not JSON")
        fault = find_fault(jsonio.map_strings(self.value, lambda part: context.fill(composed(part))), answer)
        if fault is None:
            return Grade(True, "the answer fits the schema")
        if not context.is_last_step:
            return Grade(False, f"the answer breaks the schema's {fault.validator!r}")
        return Grade(False, f"the answer breaks the schema at {fault.json_path}: {fault.message}")


class MeetsRubric(AnswerCheck):
    """The judge finds that the answer, in the light of the conversation, meets a rubric."""

    free_text = True
    sees_earlier_steps = True

    kind: Literal["judge"]
    value: Text = Field(description="The rubric: what a good answer does, in plain words.")
    tools: bool = Field(False, description="Also show the judge the tool calls and their results.")

    @property
    def needs(self) -> Observation | None:  # type: ignore[override]
        return "tools" if self.tools else None

    async def evaluate(self, context: GradingContext) -> Grade:
        if not context.final_text.strip():
            return Grade(0, "the answer is empty")
        if not context.judge:
            raise AttemptError("no judge is set up")
        if self.tools:
            context.require_tool_calls()  # Without them, any answer would look made up.
        conversation = []
        steps = context.transcript.steps
        for number, step in enumerate(steps, 1):
            conversation.append(("request_in_a_new_session" if step.new_session else "request", step.input))
            conversation += _tool_use(step) if self.tools else ()
            if number < len(steps):
                conversation.append(("earlier_answer", step.answer))
        return await context.judge.assess(conversation, context.fill(self.value), context.final_text)


def _tool_use(step: Step) -> Iterator[tuple[str, str]]:
    for call in (call for reply in step.replies for call in reply.tool_calls):
        yield "tool_call", f"{call.name} {call.readable_arguments}"
        if call.output is not None:
            yield "tool_error" if call.outcome == "error" else "tool_result", call.output


class _FileCheck(Check):
    """A check on one file that the agent left behind."""

    needs = "files"

    path: Text

    def paths(self) -> list[str]:
        return [self.path]

    def _read(self, context: GradingContext) -> str | None:
        try:
            return context.transcript.files[context.fill(self.path)]
        except KeyError:
            raise AttemptError(f"{self.path} was not captured when the agent ran") from None


class FileExists(_FileCheck):
    """The file exists, even if it is empty."""

    kind: Literal["file_exists"]

    def evaluate(self, context: GradingContext) -> Grade:
        exists = self._read(context) is not None
        return Grade(exists, f"{self.path} {'exists' if exists else 'does not exist'}")


class FileContains(_FileCheck, Matching):
    """The file holds this text."""

    kind: Literal["file_contains"]
    value: Text

    def evaluate(self, context: GradingContext) -> Grade:
        content = self._read(context)
        if content is None:
            return Grade(False, f"{self.path} does not exist")
        found = text.contains(content, context.fill(self.value), self.ignore_case)
        return Grade(found, f"{self.path} {'holds' if found else 'lacks'} the expected text")
