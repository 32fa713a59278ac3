"""Finding text and RE2 patterns, the same way for every check.

What a check is given, what it gives back, and the field types that checks share.
"""

import functools
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, Protocol

import re2
from pydantic import AfterValidator, BeforeValidator, Field

from hango_eval._util.text import composed
from hango_eval._util.validation import Authored
from hango_eval.checks import placeholders
from hango_eval.checks.placeholders import PLACEHOLDER
from hango_eval.errors import AttemptError
from hango_eval.records.transcript import Observation, ToolCall, Transcript, Usage

if TYPE_CHECKING:
    from hango_eval.suite.task import Task


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("should not be blank")
    return composed(text)


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a whole number")
    return value


Text = Annotated[str, AfterValidator(_not_blank)]
Limit = Annotated[
    int, Field(ge=0), BeforeValidator(_not_boolean, json_schema_input_type=Annotated[int, Field(ge=0)] | str)
]


class Outcome(NamedTuple):
    score: float | None
    """From 0 to 1 (a bool will do), or None for "does not apply"."""
    reason: str | None
    judge_tokens: int | None = None


class Judge(Protocol):
    model: str

    async def assess(self, request: str, rubric: str, answer: str) -> Outcome: ...

    async def close(self) -> None: ...


class _Files(Mapping[str, str]):
    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript

    def __getitem__(self, path: str) -> str:
        if path not in self._transcript.files and not self._transcript.listed_files:
            raise AttemptError(f"{path} was not captured when the agent ran")
        if (content := self._transcript.files.get(path)) is None:
            raise KeyError(path)
        return content

    def __iter__(self) -> Iterator[str]:
        if not self._transcript.listed_files:
            raise AttemptError("the agent's files were not captured when it ran")
        return (path for path, content in self._transcript.files.items() if content is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)


@dataclass(slots=True)
class CheckContext:
    """One attempt, as a check sees it. Reading what was not observed makes the attempt an error."""

    task: "Task"
    transcript: Transcript
    nonce: str
    seed: Any = None
    """What the task's `setup` returned."""
    judge: Judge | None = None
    timeout: float | None = None
    """Seconds that a check may take."""
    secrets_removed: bool = False
    """The transcript was read back from a log in which something was redacted."""

    @property
    def final_text(self) -> str:
        return composed(self.transcript.final_text)

    @property
    def tool_calls(self) -> list[ToolCall]:
        if not self.transcript.saw_tools:
            raise AttemptError("the agent did not report its tool calls")
        return self.transcript.tool_calls

    @property
    def files(self) -> Mapping[str, str]:
        return _Files(self.transcript)

    @property
    def usage(self) -> Usage:
        return self.transcript.usage

    @property
    def inputs(self) -> list[str]:
        """What was sent, step by step."""
        return [self.fill(step.input) for step in self.task.all_steps]

    def fill(self, text: str, escape: Callable[[str], str] = str) -> str:
        return placeholders.fill(text, self.nonce, self.seed, escape)


class Check(Authored):
    """A condition on an attempt. Its reason is uploaded, so it quotes nothing of the conversation."""

    needs: ClassVar[Observation | None] = None
    free_text: ClassVar[bool] = False
    """Whether a model or the user's code writes its reason, which may then quote anything."""

    kind: str
    name: Text | None = Field(None, description="Names this check in reports and exports.")

    def evaluate(self, context: CheckContext) -> Outcome | Awaitable[Outcome]:
        """Raise AttemptError when the check cannot be judged."""
        raise NotImplementedError

    @property
    def subject(self) -> str | None:
        """A word that tells this check from others of its kind and is safe to upload."""
        return None

    @property
    def forbids(self) -> bool:
        """Whether it passes because some text is absent."""
        return False

    def stands_early(self, transcript: Transcript) -> bool:
        """Whether failing on this much of a conversation means failing on the whole, however it goes on."""
        return False

    def paths(self) -> list[str]:
        """The files that it reads, which the target fetches."""
        return []

    def mask(self, text: str, context: CheckContext) -> str:
        """Remove what this check says must not be said."""
        return text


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
