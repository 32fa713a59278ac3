"""A check that a model decides."""

from typing import Literal

from pydantic import Field

from hango_eval.checks.base import Check, CheckContext, Outcome, Text
from hango_eval.errors import AttemptError


class MeetsRubric(Check):
    """The judge finds that the last assistant message meets a rubric."""

    free_text = True

    kind: Literal["judge"]
    value: Text = Field(description="The rubric: what a good answer does, in plain words.")

    async def evaluate(self, context: CheckContext) -> Outcome:
        if not context.final_text.strip():
            return Outcome(0, "the answer is empty")
        if not context.judge:
            raise AttemptError("no judge is set up")
        inputs = [turn.input for turn in context.transcript.steps]
        if len(inputs) > 1:
            inputs = [f"Message {number} of {len(inputs)}:\n{text}" for number, text in enumerate(inputs, 1)]
        return await context.judge.assess("\n\n".join(inputs), context.fill(self.value), context.final_text)
