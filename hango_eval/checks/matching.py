"""Finding text and RE2 patterns, the same way for every check."""

import functools
from typing import Annotated, Any

import re2
from pydantic import AfterValidator, Field

from hango_eval.checks.base import Check, CheckContext, Text
from hango_eval.placeholders import PLACEHOLDER
from hango_eval.text import composed


@functools.lru_cache(maxsize=256)
def compile_pattern(pattern: str, ignore_case: bool) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.case_sensitive = not ignore_case
    return re2.compile(pattern, options)


def compiling(pattern: str) -> str:
    if "\b" in pattern:
        raise ValueError(r"the pattern holds a backspace; in JSON, write a word boundary as \\b")
    try:
        compile_pattern(PLACEHOLDER.sub("x", pattern), False)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(f"the pattern does not compile (RE2 syntax, as in Go): {cause}") from None
    return pattern


Pattern = Annotated[Text, AfterValidator(compiling)]


class Matching(Check):
    ignore_case: bool = Field(False, description="Match upper and lower case alike.")

    def literal(self, text: str, context: CheckContext) -> Any:
        return compile_pattern(re2.escape(context.fill(text)), self.ignore_case)

    def holds(self, text: str, wanted: str, context: CheckContext) -> bool:
        if self.ignore_case:
            return self.literal(wanted, context).search(composed(text)) is not None
        return context.fill(wanted) in composed(text)

    def matches(self, text: str, pattern: str, context: CheckContext) -> bool:
        compiled = compile_pattern(context.fill(pattern, re2.escape), self.ignore_case)
        return compiled.search(composed(text)) is not None
