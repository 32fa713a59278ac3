"""Finding the recorded call that a request repeats, and saying what differs when there is none."""

import itertools
import os
from abc import ABC, abstractmethod
from collections import ChainMap, Counter
from collections.abc import Iterator, MutableMapping, Sequence

from hango_eval.records.replay import Difference
from hango_eval.replay import clock as clocks
from hango_eval.replay import credentials, variation
from hango_eval.replay.capture import DIGEST_LENGTH, Capture, Learnt, full_digest, surroundings_of
from hango_eval.replay.clock import Clock
from hango_eval.replay.parts import CONVERSATION, Part, SentRequest
from hango_eval.replay.recording import RecordedAttempt, RecordedCall, RecordedPart, indexes_in
from hango_eval.replay.variation import Variable

_MOST_DIFFERENCES = 6
_MOST_CANDIDATES = 32
"""Calls that are made side by side may arrive in any order, but not from much further ahead than this."""

_Values = MutableMapping[str, str]
"""By the name of a variable, its value in the attempt that is being replayed."""


def _bind(values: _Values, name: str, variable: Variable, token: str) -> bool:
    """Note a variable's present value. Ids that were equal must stay equal, and distinct ones distinct."""
    if variable.kind == "id" and name in values:
        return values[name] == token
    if variable.kind == "id" and token in values.values():
        return False
    if variable.kind != "duration":
        values[name] = token
    return True


def _keys(parts: Sequence[Part | RecordedPart]) -> dict[tuple[str, str, int], int]:
    """The place of each part of a set-up, by a key that its counterpart in another request has too."""
    keys: dict[tuple[str, str, int], int] = {}
    seen = Counter[tuple[str, str]]()
    for place, part in enumerate(parts):
        if part.kind not in CONVERSATION:
            label = (part.kind, "" if part.kind in ("model", "system") else part.name)
            seen[label] += 1
            keys[(*label, seen[label])] = place
    return keys


class Matcher(ABC):
    """Follows one attempt through what was recorded of another. The player asks it about each request."""

    def __init__(self, recorded: RecordedAttempt, parts: Sequence[Part | RecordedPart]) -> None:
        self.recorded = recorded
        self.calls_left = list(recorded.calls)
        self.texts: dict[str, str] = {}
        """The text of each part that differed, by the digest that its difference gives."""
        self._parts = parts
        self._values: dict[str, str] = {}
        self._confirmed: dict[int, Part] = {}
        """For each recorded part, the last part that repeated it."""

    @abstractmethod
    def _fits(self, index: int, part: Part, clock: Clock, values: _Values, surroundings: str) -> bool:
        """Whether `part` repeats the recorded part at `index`. It adds its variables to `values`."""

    @abstractmethod
    def _digest(self, index: int) -> str:
        """By which the local logs know the text of a recorded part."""

    @property
    @abstractmethod
    def present_values(self) -> dict[str, str]:
        """For the replies: each recorded id or time, with what stands in its place now."""

    def _surroundings(self, pairs: Sequence[tuple[int, Part]]) -> str:
        return ""

    def _confirm(self, index: int, part: Part, clock: Clock) -> None:
        self._confirmed[index] = part

    def _repeats(self, index: int, part: Part, clock: Clock, values: _Values, surroundings: str = "") -> bool:
        recorded = self._parts[index]
        # A tool's result is named after its call's id when the tool is not known, and an id may vary.
        is_alike = recorded.kind == part.kind and (recorded.name == part.name or part.kind == "tool_result")
        return is_alike and self._fits(index, part, clock, values, surroundings)

    def _try(self, indexes: Sequence[int], parts: Sequence[Part], clock: Clock) -> dict[str, str] | None:
        """The variables that `parts` would set, if they repeat the recorded parts at `indexes`."""
        values = ChainMap[str, str]({}, self._values)
        pairs = list(zip(indexes, parts, strict=True))
        new = [(index, part) for index, part in pairs if self._confirmed.get(index) is not part]
        if not all(self._repeats(i, part, clock, values) for i, part in new if part.kind not in CONVERSATION):
            return None
        surroundings = self._surroundings([pair for pair in pairs if pair[1].kind not in CONVERSATION])
        if all(
            self._repeats(i, part, clock, values, surroundings)
            for i, part in new
            if part.kind in CONVERSATION
        ):
            return dict(values.maps[0])
        return None

    def _take(
        self, candidates: Iterator[tuple[int, Sequence[int], Sequence[Part]]], clock: Clock
    ) -> int | None:
        """Accept the candidate that needs the fewest new values, and return its number."""
        fitting = []
        for number, indexes, parts in candidates:
            if (values := self._try(indexes, parts, clock)) is not None:
                fitting.append((values, number, indexes, parts))
                if not values or len(fitting) == _MOST_CANDIDATES:
                    break
        if not fitting:
            return None
        values, number, indexes, parts = min(fitting, key=lambda found: len(found[0]))
        self._values |= values
        for index, part in zip(indexes, parts, strict=True):
            if self._confirmed.get(index) is not part:
                self._confirm(index, part, clock)
        return number

    def take_call(self, role: str, sent: SentRequest) -> RecordedCall | None:
        """The recorded call that this request repeats, which is then used up."""

        def candidates() -> Iterator[tuple[int, Sequence[int], Sequence[Part]]]:
            for number, call in enumerate(self.calls_left):
                parts = sent.compared_parts(with_labels=call.has_labels)
                is_as_long = sum(end - start for start, end in call.parts) == len(parts)
                if (
                    call.role == role
                    and is_as_long
                    and not credentials.differing(call.credentials, sent.credentials)
                ):
                    yield number, indexes_in(call.parts), parts

        number = self._take(candidates(), sent.clock)
        return None if number is None else self.calls_left.pop(number)

    def differences_in_ending(
        self, ending: Sequence[Part], clock: Clock, *, with_checks: bool
    ) -> list[Difference]:
        """Subagents that work side by side finish in any order, so tool calls may come in any."""
        left = [i for i in indexes_in(self.recorded.ending) if with_checks or self._parts[i].kind != "checks"]
        for part in ending:
            if part.kind == "checks" and not with_checks:
                continue
            taken = self._take(((number, [index], [part]) for number, index in enumerate(left)), clock)
            if taken is None:
                before = next((index for index in left if self._parts[index].kind == part.kind), None)
                return [self._difference(before, part)]
            del left[taken]
        return [self._difference(index, None) for index in left[:1]]

    def differences_in_call(self, role: str, sent: SentRequest) -> list[Difference]:
        """How a request that repeats no call differs from the one that it was likeliest meant to be."""
        expected = (call for call in self.calls_left if call.role == role)
        compared = [self._compare(call, sent) for call in itertools.islice(expected, _MOST_CANDIDATES)]
        if not compared:
            return [Difference(part="more_calls")]
        _, differences = min(compared, key=lambda each: (-each[0], len(each[1])))
        return differences[:_MOST_DIFFERENCES]

    def _compare(self, call: RecordedCall, sent: SentRequest) -> tuple[int, list[Difference]]:
        """How many messages are the same, and all that differs in the set-up or else the first message."""
        indexes = indexes_in(call.parts)
        parts = sent.compared_parts(with_labels=call.has_labels)
        values = ChainMap[str, str]({}, self._values)
        before = {key: indexes[place] for key, place in _keys([self._parts[i] for i in indexes]).items()}
        after = {key: parts[place] for key, place in _keys(parts).items()}
        found = [
            self._difference(before.get(key), after.get(key))
            for key in before | after
            if key not in before
            or key not in after
            or not self._repeats(before[key], after[key], sent.clock, values)
        ]
        names = credentials.differing(call.credentials, sent.credentials)
        found += [Difference(part="credential", name=name) for name in names]
        if found or list(before) != list(after):
            return -1, found or [Difference(part="order")]
        surroundings = self._surroundings([(before[key], after[key]) for key in before])
        messages = itertools.zip_longest(
            (index for index in indexes if self._parts[index].kind in CONVERSATION),
            (part for part in parts if part.kind in CONVERSATION),
        )
        for count, (index, part) in enumerate(messages):
            if (
                index is None
                or part is None
                or not self._repeats(index, part, sent.clock, values, surroundings)
            ):
                return count, [self._difference(index, part)]
        return len(parts), [Difference(part="order")]

    def _note_text(self, part: Part) -> str:
        """Give the text a name for the results file, which is uploaded. No one can guess the text from it."""
        name = os.urandom(DIGEST_LENGTH // 2).hex()
        self.texts[name] = part.readable
        return name

    def _difference(self, index: int | None, part: Part | None) -> Difference:
        recorded = None if index is None else self._parts[index]
        named = part or recorded
        assert named
        name = f"{recorded.name} → {named.name}" if recorded and part and part.kind == "model" else named.name
        after = self._note_text(part) if part else None
        before = None if index is None else self._digest(index)
        return Difference(part=named.kind, name=name, before=before, after=after)


class RecordingMatcher(Matcher):
    """Compares with a stored attempt, of which there are only digests and the places of its variables."""

    def __init__(self, recorded: RecordedAttempt) -> None:
        super().__init__(recorded, recorded.parts)
        self._set_up_digests: dict[tuple[int, str], str] = {}

    def _variables(self, index: int) -> dict[int, Variable]:
        numbers = self.recorded.parts[index].variables
        return {at: self.recorded.variables[number] for at, number in numbers.items()}

    def _fits(self, index: int, part: Part, clock: Clock, values: _Values, surroundings: str) -> bool:
        recorded = self.recorded.parts[index]
        variables = self._variables(index)
        for at, variable in variables.items():
            tokens = variation.tokens(part.text)
            if at >= len(tokens) or not variation.fits(variable, tokens[at][0], clock):
                return False
            is_unmoved = variable.may_stay and tokens[at][0] == variable.was
            if not is_unmoved and not _bind(values, str(recorded.variables[at]), variable, tokens[at][0]):
                return False
        return full_digest(part, variables, surroundings)[:DIGEST_LENGTH] == recorded.digest

    def _surroundings(self, pairs: Sequence[tuple[int, Part]]) -> str:
        for index, part in pairs:
            if (index, part.text) not in self._set_up_digests:
                self._set_up_digests[index, part.text] = full_digest(part, self._variables(index))
        return surroundings_of(self._set_up_digests[index, part.text] for index, part in pairs)

    def differences_in_set_up(self, live: Capture) -> list[Difference]:
        """Between the first requests of the recorded attempt and of a live one."""
        call = self.recorded.calls[0]
        indexes = indexes_in(live.attempt.calls[0].parts)
        sent = SentRequest([live.parts[i] for i in indexes], [], call.credentials, live.clocks[indexes[0]])
        _, found = self._compare(call, sent)
        return [difference for difference in found if difference.part not in (*CONVERSATION, "order")]

    def _digest(self, index: int) -> str:
        return self.recorded.parts[index].digest

    @property
    def present_ids(self) -> dict[str, Variable]:
        """Each id of the attempt that is being replayed, with the variable that it stands for."""
        variables = {value: self.recorded.variables[int(name)] for name, value in self._values.items()}
        return {value: variable for value, variable in variables.items() if variable.kind == "id"}

    def place_of(self, variable: Variable) -> Difference:
        """The first part in which the variable stands."""
        number = self.recorded.variables.index(variable)
        part = next(part for part in self.recorded.parts if number in part.variables.values())
        return Difference(part=part.kind, name=part.name)

    @property
    def present_values(self) -> dict[str, str]:
        variables = ((self.recorded.variables[int(name)], value) for name, value in self._values.items())
        # A reply's "Monday" or "14:05" is as likely to be about something else as about the clock.
        return {
            variable.was: value
            for variable, value in variables
            if variable.was and not (variable.may_stay and clocks.is_commonplace(variable.was))
        }


class LearningMatcher(Matcher):
    """Compares with a live attempt of the same code, so whatever differs does so by itself."""

    def __init__(self, capture: Capture) -> None:
        super().__init__(capture.attempt, capture.parts)
        self.capture = capture
        self._learnt: dict[int, dict[int, Variable]] = {}

    @property
    def learnt(self) -> Learnt:
        return self._learnt

    def _varying(self, index: int, part: Part, clock: Clock) -> dict[int, Variable] | None:
        """By token, what varies between the two texts. None if anything else differs too."""
        old = self.capture.parts[index].text
        if old == part.text:
            return {}
        places = variation.differing_tokens(old, part.text)
        if places is None or part.kind in ("address", "model", "ending", "checks"):
            return None
        variables = {}
        for at in places:
            was = variation.tokens(old)[at][0]
            token = variation.tokens(part.text)[at][0]
            keys = [variation.word_before(old, at)]
            # An id that was known by its key, such as a bare number, may be repeated without it.
            keys += ["id"] if self._values.get(was) == token else []
            if not (variable := variation.learn(was, token, keys, self.capture.clocks[index], clock)):
                return None
            variables[at] = variable
        return variables

    def _fits(self, index: int, part: Part, clock: Clock, values: _Values, surroundings: str) -> bool:
        variables = self._varying(index, part, clock)
        old = self.capture.parts[index].text
        return variables is not None and all(
            _bind(values, variation.tokens(old)[at][0], variable, variation.tokens(part.text)[at][0])
            for at, variable in variables.items()
        )

    def _confirm(self, index: int, part: Part, clock: Clock) -> None:
        super()._confirm(index, part, clock)
        if variables := self._varying(index, part, clock):
            self._learnt.setdefault(index, {}).update(variables)

    def _digest(self, index: int) -> str:
        return self._note_text(self.capture.parts[index])

    @property
    def present_values(self) -> dict[str, str]:
        return self._values
