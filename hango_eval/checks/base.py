"""What a check is given, what it gives back, and the fields that checks share."""

from collections.abc import Awaitable, Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, NamedTuple, Protocol

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic.json_schema import SkipJsonSchema

from hango_eval._util.text import composed
from hango_eval._util.validation import Authored
from hango_eval.checks import placeholders
from hango_eval.checks.text import compiling, read_number
from hango_eval.errors import AttemptError
from hango_eval.records.transcript import Observation, ToolCall, Transcript, Usage
from hango_eval.worker.references import Use


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("should not be blank")
    return composed(text)


def _whole_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a whole number")
    number = read_number(value) if isinstance(value, str) else None
    return value if number is None else number


def as_number(value: Any) -> Any:
    if type(value) not in (int, float):
        if not isinstance(value, str) or (number := read_number(value)) is None:
            raise ValueError(f"{str(value)[:40]!r} is not a number")
        value = int(number) if number == int(number) else float(number)
    if not abs(value) < 1e300:
        raise ValueError("the number is too large")
    return int(value) if value == int(value) else value


Text = Annotated[str, AfterValidator(_not_blank)]
Pattern = Annotated[Text, AfterValidator(compiling)]
Limit = Annotated[
    int, Field(ge=0), BeforeValidator(_whole_number, json_schema_input_type=Annotated[int, Field(ge=0)] | str)
]
Number = Annotated[int | float, BeforeValidator(as_number, json_schema_input_type=float | str)]
"""It may be typed as text, as a spreadsheet's cell is: `42,5`, `$1,250.00`."""


def _not_negative(number: float) -> float:
    if number < 0:
        raise ValueError("should not be negative")
    return number


def _passing_score(score: float) -> float:
    if not 0 < score <= 1:
        raise ValueError('should be above 0 and at most 1. For a check that only informs, set "gate": false')
    return score


Quantity = Annotated[Number, AfterValidator(_not_negative)]


class Grade(NamedTuple):
    """What one check made of one attempt."""

    score: float | None
    """From 0 to 1 (a bool will do), or None for "does not apply"."""
    reason: str | None
    judge_tokens: int | None = None


class Judge(Protocol):
    """A model that grades an answer by a rubric."""

    model: str

    async def assess(self, conversation: list[tuple[str, str]], rubric: str, answer: str) -> Grade:
        """`conversation` is what led up to the answer: the kind and the text of each piece."""

    async def close(self) -> None: ...


class PythonRunner(Protocol):
    """Runs a task's own Python for one attempt."""

    async def call(self, function: Use, seconds: float | None, **fields: Any) -> dict[str, Any]:
        """The worker's reply. Raises UserCodeError, or TimeoutError after `seconds`."""


class GradedStep(Protocol):
    """One of the inputs of a task."""

    @property
    def input(self) -> str: ...


class GradedTask(Protocol):
    """What grading an attempt, and storing its grade, need to know of its task.

    A task is made of checks, so the checks cannot import its class. `suite.task.Task` describes each member.
    """

    @property
    def id(self) -> str: ...
    @property
    def gate(self) -> bool: ...
    @property
    def private(self) -> bool: ...
    @property
    def target(self) -> object: ...
    @property
    def agent(self) -> Mapping[str, Any]: ...
    @property
    def all_steps(self) -> Sequence[GradedStep]: ...
    @property
    def most_steps(self) -> int: ...
    @property
    def expected_states(self) -> Set[str]: ...
    @property
    def checks(self) -> Sequence["Check"]: ...
    @property
    def check_names(self) -> Sequence[str]: ...
    @property
    def inputs_fingerprint(self) -> str: ...
    @property
    def inputs_logic_fingerprint(self) -> str | None: ...


@dataclass(slots=True)
class GradingContext:
    """One attempt, as a check sees it. Reading what was not observed makes the attempt an error."""

    task: GradedTask
    transcript: Transcript
    nonce: str
    seed: Any = None
    """What the task's `setup` returned."""
    judge: Judge | None = None
    timeout: float | None = None
    """Seconds that a check may take."""
    secrets_removed: bool = False
    """The transcript was read back from a log in which something was redacted."""
    is_last_step: bool = True
    """False for a check on an earlier step, whose answer is not uploaded."""
    seed_converted: bool = False
    """The seed was not plain JSON, so `seed` is only a picture of it."""
    python: PythonRunner | None = None
    """Set while a task that has Python is being graded."""

    @property
    def final_text(self) -> str:
        return composed(self.transcript.final_text)

    @property
    def tool_calls(self) -> list[ToolCall]:
        self.require_tool_calls()
        return self.transcript.tool_calls

    def require_tool_calls(self) -> None:
        if not self.transcript.saw_tools:
            raise AttemptError("the agent did not report its tool calls")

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
    sees_earlier_steps: ClassVar[bool] = False
    """Whether, on a step, it is given the conversation so far and not that step alone."""

    kind: str
    name: Text | None = Field(None, description="Names this check in reports and exports.")
    min_score: Annotated[Number, AfterValidator(_passing_score)] = Field(
        1, description="The check passes from this score up."
    )
    gate: bool = Field(True, description="If false, the check is run and shown, but decides nothing.")
    step: SkipJsonSchema[Annotated[Limit, Field(gt=0)] | None] = None
    """The step that it was written on, from 1. A task keeps its steps' checks among its own."""

    def evaluate(self, context: GradingContext) -> Grade | Awaitable[Grade]:
        """Raise AttemptError when the check cannot be judged."""
        raise NotImplementedError

    async def grade(self, context: GradingContext) -> Grade:
        """Evaluate it on the whole attempt, or on its own step."""
        if self.step is None:
            outcome = self.evaluate(context)
            return outcome if isinstance(outcome, Grade) else await outcome
        if self.step > len(context.transcript.steps):
            raise AttemptError(f"step {self.step} was not reached")
        return await self._grade_step(self.step, context)

    async def _grade_step(self, step: int, context: GradingContext) -> Grade:
        whole = context.transcript
        part = replace(whole, steps=whole.steps[0 if self.sees_earlier_steps else step - 1 : step])
        is_last = context.is_last_step and step == len(whole.steps)
        outcome = self.evaluate(replace(context, transcript=part, is_last_step=is_last))
        outcome = outcome if isinstance(outcome, Grade) else await outcome
        return outcome._replace(reason=f"step {step}: {outcome.reason}")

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
        return self.step is not None

    def paths(self) -> list[str]:
        """The files that it reads, which the target fetches."""
        return []

    def mask(self, text: str, context: GradingContext) -> str:
        """Remove what this check says must not be said."""
        return text


class AnswerCheck(Check):
    """A check on what the agent said."""

    every_step: bool = Field(False, description="It must hold for each step's answer, not only the last.")

    def stands_early(self, transcript: Transcript) -> bool:
        return self.every_step or super().stands_early(transcript)

    async def grade(self, context: GradingContext) -> Grade:
        """Grade the answer, or with `every_step` each step's answer, and return the worst grade.

        A step that fails outranks one that cannot be judged.
        """
        if not self.every_step or len(context.transcript.steps) < 2:
            return await super().grade(context)
        outcomes = []
        errors = []
        for step in range(1, len(context.transcript.steps) + 1):
            try:
                outcomes.append(await self._grade_step(step, context))
            except AttemptError as error:
                errors.append(error)
        if errors and all((outcome.score or 0) >= self.min_score for outcome in outcomes):
            raise errors[0]
        worst = min(outcomes, key=lambda outcome: outcome.score or 0)
        if worst.score == 1:
            worst = worst._replace(reason=f"it holds at each of {len(outcomes)} steps")
        tokens = [outcome.judge_tokens for outcome in outcomes if outcome.judge_tokens is not None]
        return worst._replace(judge_tokens=sum(tokens) if tokens else None)


class Matching(Check):
    """A check that compares text."""

    ignore_case: bool = Field(False, description="Match upper and lower case alike.")
