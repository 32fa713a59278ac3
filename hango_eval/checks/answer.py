"""Checks on the files that the agent left behind.

Checks on the final answer: the last assistant message of the last step.
"""

import re
from typing import Any, Literal

from pydantic import field_validator

from hango_eval._util import jsonio
from hango_eval._util.text import composed
from hango_eval.checks.base import Check, CheckContext, Matching, Outcome, Pattern, Text
from hango_eval.errors import AttemptError

_FENCED = re.compile(r"```(?:json)?\s(.*)```", re.DOTALL | re.IGNORECASE)


class FinalContains(Matching):
    """The answer holds this text."""

    kind: Literal["final_contains"]
    value: Text

    def evaluate(self, context: CheckContext) -> Outcome:
        found = self.holds(context.final_text, self.value, context)
        return Outcome(found, f'the answer {"contains" if found else "does not contain"} "{self.value}"')


class FinalNotContains(Matching):
    """The answer does not hold this text. Where it does, the text is masked in the results."""

    kind: Literal["final_not_contains"]
    value: Text

    @property
    def forbids(self) -> bool:
        return True

    def evaluate(self, context: CheckContext) -> Outcome:
        found = self.holds(context.final_text, self.value, context)
        return Outcome(not found, f"the answer {'contains' if found else 'avoids'} the forbidden text")

    def mask(self, text: str, context: CheckContext) -> str:
        return str(self.literal(self.value, context).sub("[masked]", composed(text)))


class FinalMatches(Matching):
    """This RE2 pattern is found in the answer."""

    kind: Literal["final_matches"]
    value: Pattern

    def evaluate(self, context: CheckContext) -> Outcome:
        found = self.matches(context.final_text, self.value, context)
        return Outcome(found, f"the answer {'matches' if found else 'does not match'} /{self.value}/")


class FinalJson(Check):
    """The answer is JSON, bare or in one code fence, and valid under this JSON Schema."""

    kind: Literal["final_json"]
    value: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)

    @field_validator("value")
    @classmethod
    def _is_a_schema(cls, schema: dict[str, Any]) -> dict[str, Any]:
        from hango_eval.checks.json_schema import check_schema

        check_schema(schema)
        return schema

    def evaluate(self, context: CheckContext) -> Outcome:
        from hango_eval.checks.json_schema import find_fault

        text = context.final_text.strip()
        try:
            answer = jsonio.parse(fenced[1] if (fenced := _FENCED.fullmatch(text)) else text)
        except ValueError:
            return Outcome(False, "the answer is not JSON")
        fault = find_fault(jsonio.map_strings(self.value, lambda part: context.fill(composed(part))), answer)
        if fault is None:
            return Outcome(True, "the answer fits the schema")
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
        found = self.holds(content, self.value, context)
        return Outcome(found, f"{self.path} {'holds' if found else 'lacks'} the expected text")
