"""Checks on what the agent said, and on the files that it left behind."""

import re
from fractions import Fraction
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from hango_eval._util import jsonio
from hango_eval._util.normalize import REASONING_TAG
from hango_eval._util.text import composed
from hango_eval._util.unquoted import JsonObject
from hango_eval.checks import text
from hango_eval.checks.base import (
    AnswerCheck,
    Check,
    CheckContext,
    Matching,
    Outcome,
    Pattern,
    Quantity,
    Text,
    as_number,
)
from hango_eval.checks.numbers import exact, last_number, read_number
from hango_eval.checks.placeholders import PLACEHOLDER
from hango_eval.errors import AttemptError

_FENCED = re.compile(r"```(?:json)?\s(.*)```", re.DOTALL | re.IGNORECASE)


def _answer(context: CheckContext, sought: str) -> str:
    """Reasoning is not the answer, unless its very tags are what the check looks for."""
    if not REASONING_TAG.search(sought):
        return context.final_text
    said = (reply.content for reply in reversed(context.transcript.last.replies) if not reply.subagent)
    return next(filter(str.strip, said), "")


class FinalContains(AnswerCheck, Matching):
    """The answer holds this text."""

    kind: Literal["final_contains"]
    value: Text

    def evaluate(self, context: CheckContext) -> Outcome:
        found = text.contains(_answer(context, self.value), context.fill(self.value), self.ignore_case)
        return Outcome(found, f'the answer {"contains" if found else "does not contain"} "{self.value}"')


class FinalNotContains(AnswerCheck, Matching):
    """The answer does not hold this text. Where it does, the text is masked in the results."""

    kind: Literal["final_not_contains"]
    value: Text

    @property
    def forbids(self) -> bool:
        return True

    def evaluate(self, context: CheckContext) -> Outcome:
        found = text.contains(_answer(context, self.value), context.fill(self.value), self.ignore_case)
        return Outcome(not found, f"the answer {'contains' if found else 'avoids'} the forbidden text")

    def mask(self, said: str, context: CheckContext) -> str:
        return text.masked(said, context.fill(self.value), self.ignore_case)


class FinalMatches(AnswerCheck, Matching):
    """This RE2 pattern is found in the answer."""

    kind: Literal["final_matches"]
    value: Pattern

    def evaluate(self, context: CheckContext) -> Outcome:
        pattern = context.fill(self.value, text.escaped)
        found = text.matches(_answer(context, self.value), pattern, self.ignore_case)
        return Outcome(found, f"the answer {'matches' if found else 'does not match'} /{self.value}/")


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

    def evaluate(self, context: CheckContext) -> Outcome:
        for wanted in self.value:
            if text.equals(context.final_text, context.fill(wanted), self.ignore_case):
                return Outcome(True, f'the answer is "{wanted}"')
        return Outcome(False, "the answer is not " + " or ".join(f'"{wanted}"' for wanted in self.value))


def _number_or_seed(value: Any) -> Any:
    seeded = isinstance(value, str) and "seed" in value and PLACEHOLDER.fullmatch(value)
    return str(value) if seeded else as_number(value)


class FinalNumber(AnswerCheck):
    """The last number in the answer is within `tolerance` of this."""

    kind: Literal["final_number"]
    value: Annotated[int | float | str, BeforeValidator(_number_or_seed, json_schema_input_type=float | str)]
    tolerance: Quantity = 0

    def evaluate(self, context: CheckContext) -> Outcome:
        wanted = read_number(context.fill(self.value)) if isinstance(self.value, str) else exact(self.value)
        if wanted is None:
            raise AttemptError(f"{self.value} is not a number", owner="check")
        if (found := last_number(context.final_text)) is None:
            return Outcome(False, "the answer has no number")
        close = abs(Fraction(found) - Fraction(wanted)) <= Fraction(exact(self.tolerance))
        expected = f"within {self.tolerance} of {self.value}" if self.tolerance else self.value
        shown = f", {found}," if context.is_last_step and not (close and not self.tolerance) else ""
        return Outcome(close, f"the answer's last number{shown} is {'' if close else 'not '}{expected}")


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

    def evaluate(self, context: CheckContext) -> Outcome:
        from hango_eval.checks.json_schema import find_fault

        said = context.final_text.strip()
        try:
            answer = jsonio.parse(fenced[1] if (fenced := _FENCED.fullmatch(said)) else said)
        except ValueError:
            return Outcome(False, "the answer is not JSON")
        fault = find_fault(jsonio.map_strings(self.value, lambda part: context.fill(composed(part))), answer)
        if fault is None:
            return Outcome(True, "the answer fits the schema")
        if not context.is_last_step:
            return Outcome(False, f"the answer breaks the schema's {fault.validator!r}")
        return Outcome(False, f"the answer breaks the schema at {fault.json_path}: {fault.message}")


class _FileCheck(Check):
    needs = "files"

    path: Text

    def paths(self) -> list[str]:
        return [self.path]

    def _read(self, context: CheckContext) -> str | None:
        try:
            return context.transcript.files[context.fill(self.path)]
        except KeyError:
            raise AttemptError(f"{self.path} was not captured when the agent ran") from None


class FileExists(_FileCheck):
    """The file exists, even if it is empty."""

    kind: Literal["file_exists"]

    def evaluate(self, context: CheckContext) -> Outcome:
        exists = self._read(context) is not None
        return Outcome(exists, f"{self.path} {'exists' if exists else 'does not exist'}")


class FileContains(_FileCheck, Matching):
    """The file holds this text."""

    kind: Literal["file_contains"]
    value: Text

    def evaluate(self, context: CheckContext) -> Outcome:
        if (content := self._read(context)) is None:
            return Outcome(False, f"{self.path} does not exist")
        found = text.contains(content, context.fill(self.value), self.ignore_case)
        return Outcome(found, f"{self.path} {'holds' if found else 'lacks'} the expected text")
