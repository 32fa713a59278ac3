"""A check that a model decides, and what that model is shown of the attempt."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from hango_eval.checks.base import AnswerCheck, CheckContext, Outcome, Text
from hango_eval.errors import AttemptError
from hango_eval.records.transcript import Observation, Turn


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

    async def evaluate(self, context: CheckContext) -> Outcome:
        if not context.final_text.strip():
            return Outcome(0, "the answer is empty")
        if not context.judge:
            raise AttemptError("no judge is set up")
        # Without them, any answer would look made up.
        if self.tools and not context.transcript.saw_tools:
            raise AttemptError("the agent did not report its tool calls")
        conversation = []
        for number, turn in enumerate(turns := context.transcript.steps, 1):
            conversation.append(("request_in_a_new_session" if turn.new_session else "request", turn.input))
            conversation += _tool_use(turn) if self.tools else ()
            conversation += [("earlier_answer", turn.answer)] if number < len(turns) else ()
        return await context.judge.assess(conversation, context.fill(self.value), context.final_text)


def _tool_use(turn: Turn) -> Iterator[tuple[str, str]]:
    for call in (call for reply in turn.replies for call in reply.tool_calls):
        yield "tool_call", f"{call.name} {call.readable_arguments}"
        if call.output is not None:
            yield "tool_error" if call.outcome == "error" else "tool_result", call.output
