"""A task's stubs: what a tool returns, or that it fails, in place of running it."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from hango_eval._util import jsonio
from hango_eval._util.text import json_text
from hango_eval._util.validation import Authored, resolved
from hango_eval.checks.base import Limit, Text
from hango_eval.checks.calls import ArgumentMatcher, is_tool
from hango_eval.checks.tools import Arguments

ANY_TOOL = "*"

# Text is sent as it was typed, so an unquoted 1.10 keeps its zero.
_Result = Annotated[
    Any, BeforeValidator(lambda value: str(value) if isinstance(value, str) else resolved(value))
]


class Stub(Authored):
    """Answers a tool's calls. Of a task's stubs, the first that fits a call is used."""

    tool: Text = Field(description='The tool\'s name, or "*" for any tool.')
    arguments: Arguments = Field(
        default_factory=dict, description="Fit only calls in which these keys have these values."
    )
    returns: _Result = Field(None, description="The result: text, or any JSON, which is sent as text.")
    error: Text | None = Field(None, description="The call fails with this message.")
    real: bool = Field(False, description="Let the real tool run.")
    times: Annotated[Limit, Field(ge=1)] | None = Field(None, description="The most uses in one attempt.")

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if ("returns" in self.model_fields_set) + (self.error is not None) + self.real != 1:
            raise ValueError("a stub needs exactly one of 'returns', 'error' and 'real: true'")
        if ANY_TOOL in self.tool and self.tool != ANY_TOOL:
            raise ValueError("'tool' is a whole name, or \"*\" alone. It is not a pattern")
        return self

    def is_for(self, tool: str, fill: Callable[[str], str]) -> bool:
        return self.tool == ANY_TOOL or is_tool(tool, fill(self.tool))

    def takes(self, arguments: Any, fill: Callable[[str], str]) -> bool:
        return not self.arguments or ArgumentMatcher().has(
            jsonio.map_strings(self.arguments, fill), arguments
        )

    def output(self, fill: Callable[[str], str]) -> str:
        return json_text(jsonio.map_strings(self.error or self.returns, fill))
