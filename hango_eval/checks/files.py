"""Checks on the files that the agent left behind."""

from typing import Literal

from hango_eval.checks.base import Check, CheckContext, Outcome, Text
from hango_eval.checks.matching import Matching
from hango_eval.errors import AttemptError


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
