"""Noticing an agent that answers from its own cache.

Attempts are evidence only if they are independent. An agent that keeps its answers would serve one bad
reply to every later attempt, and so turn bad luck into a regression.
"""

from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from hango_eval.targets import AttemptContext

Repeat = Literal["same answer", "other answer"]


class ModelAnswers:
    """The steps of a run for which an agent did call its model, and what it then answered."""

    def __init__(self) -> None:
        self._answers: dict[int, set[int]] = {}
        """Hashes only, since a run can be large."""

    def find_repeat(self, attempt: "AttemptContext") -> Repeat | None:
        """Note the attempt's steps, and say if one of them did without a model that it needed before."""
        task = attempt.task
        inputs: tuple[str, ...] = ()
        repeat: Repeat | None = None
        for number, step in enumerate(attempt.transcript.steps):
            inputs += (step.input,)
            # A cache may ignore a nonce in the input, and it may also serve another task that asks the same.
            for question in (hash((task.id, number)), hash((*task.target.functions, inputs))):
                if step.offered_tools is not None:  # The gateway saw it call a model.
                    self._answers.setdefault(question, set()).add(hash(step.answer))
                elif step.state == "succeeded" and question in self._answers:
                    if hash(step.answer) in self._answers[question]:
                        return "same answer"
                    repeat = "other answer"
        return repeat
