"""A live attempt with the text of its requests, and turning that into a recording that holds none."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from hango_eval._util.text import digest
from hango_eval.replay import clock as clocks
from hango_eval.replay import variation
from hango_eval.replay.clock import Clock
from hango_eval.replay.parts import CONVERSATION, Part
from hango_eval.replay.recording import Ranges, RecordedAttempt, RecordedPart, as_ranges, indexes_in
from hango_eval.replay.variation import Variable

DIGEST_LENGTH = 16

Learnt = Mapping[int, Mapping[int, Variable]]
"""By the index of a part, and then of a token in it, what was seen to vary there."""


def full_digest(part: Part, variables: Mapping[int, Variable], surroundings: str = "") -> str:
    """A recording keeps only its first characters, so the whole is known only to whoever has the text."""
    text = f"{surroundings}\n{part.kind}\n{variation.template(part.text, variables)}"
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def surroundings_of(set_up_digests: Iterable[str]) -> str:
    """Goes into the digest of each message, so that a short one cannot be guessed without the prompt."""
    return hashlib.sha256("".join(set_up_digests).encode()).hexdigest()


@dataclass
class Capture:
    """What the recorder made of a live attempt. It holds prompts, so it is never written anywhere."""

    attempt: RecordedAttempt
    """With no parts or variables yet. Its calls and its ending point into `parts`."""
    parts: list[Part]
    clocks: list[Clock]
    """When each part was first sent."""
    replies: str
    """All that the model said."""
    inputs: str
    """All that the task said."""

    @property
    def shows_seconds(self) -> bool:
        """Whether it holds a time that only a later second could show to vary."""
        moments = (token for part in self.parts for _, token in variation.moments(part.text))
        return any(map(clocks.shows_seconds, moments))

    def recorded(self, learnt: Learnt) -> tuple[RecordedAttempt, dict[str, str]]:
        """The attempt as it is to be stored, and the text of each of its digests, for the local logs."""
        builder = _Builder(self, learnt)
        calls = [call.model_copy(update={"parts": builder.add(call.parts)}) for call in self.attempt.calls]
        ending = builder.add(self.attempt.ending)
        stored = {"calls": calls, "ending": ending, "parts": builder.parts, "variables": builder.variables}
        return self.attempt.model_copy(update=stored), builder.texts


class _Builder:
    """Gathers the recorded parts and variables of one attempt, each of them once."""

    def __init__(self, capture: Capture, learnt: Learnt) -> None:
        self.parts: list[RecordedPart] = []
        self.variables: list[Variable] = []
        self.texts: dict[str, str] = {}
        self._capture = capture
        self._variables_in = [
            self._find_variables(index, learnt.get(index, {})) for index in range(len(capture.parts))
        ]
        self._numbers: dict[tuple[str, Variable | None], int] = {}
        self._places: dict[tuple[int, str], int] = {}
        self._set_up_digests = {
            index: full_digest(part, self._variables_in[index])
            for index, part in enumerate(capture.parts)
            if part.kind not in CONVERSATION
        }

    def add(self, ranges: Ranges) -> Ranges:
        """From places among the capture's parts to places among the recorded ones."""
        indexes = indexes_in(ranges)
        set_up = self._set_up_digests
        surroundings = surroundings_of(set_up[index] for index in indexes if index in set_up)
        return as_ranges(self._place(index, "" if index in set_up else surroundings) for index in indexes)

    def _place(self, index: int, surroundings: str) -> int:
        if (index, surroundings) not in self._places:
            part = self._capture.parts[index]
            variables = self._variables_in[index]
            short = full_digest(part, variables, surroundings)[:DIGEST_LENGTH]
            numbers = {
                at: self._number(variation.tokens(part.text)[at][0], each) for at, each in variables.items()
            }
            self._places[index, surroundings] = len(self.parts)
            self.parts.append(RecordedPart(kind=part.kind, name=part.name, digest=short, variables=numbers))
            self.texts[short] = part.readable
        return self._places[index, surroundings]

    def _number(self, token: str, variable: Variable) -> int:
        # An id is one variable wherever it stands. A time is checked against the clock at each place.
        key = (token, None if variable.kind == "id" else variable)
        if key not in self._numbers:
            is_repeated = variable.kind != "duration" and token in self._capture.replies
            self._numbers[key] = len(self.variables)
            if variable.kind == "id":
                variable = variable.model_copy(update={"tag": digest(token, 2)})
            self.variables.append(variable.model_copy(update={"was": token}) if is_repeated else variable)
        return self._numbers[key]

    def _find_variables(self, index: int, learnt: Mapping[int, Variable]) -> dict[int, Variable]:
        capture = self._capture
        variables = {}
        for at, token in variation.clock_readings(capture.parts[index].text, capture.clocks[index]):
            variables[at] = variation.clock_variable(token, capture.clocks[index])
            if clocks.is_commonplace(token) or token in capture.replies or token in capture.inputs:
                variables[at] = variables[at].model_copy(update={"may_stay": True, "was": token})
        return variables | dict(learnt)
