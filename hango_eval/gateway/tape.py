"""One attempt's model calls, being recorded or replayed."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from hango_eval._util import jsonio
from hango_eval._util.redaction import redact
from hango_eval.gateway import matching
from hango_eval.gateway.exchange import Answer, Exchange
from hango_eval.gateway.handlers import Handler, Send
from hango_eval.gateway.matching import Digests, Masks, PartDigest, Sent
from hango_eval.gateway.observer import Observer
from hango_eval.gateway.recording import RecordedAttempt, RecordedCall
from hango_eval.gateway.routes import KEY_VARIABLE
from hango_eval.llm import prices, wire
from hango_eval.records import privacy
from hango_eval.records.replay import PartKind, Reason
from hango_eval.records.results import Attempt, Difference
from hango_eval.records.transcript import Transcript, Turn

if TYPE_CHECKING:
    from hango_eval.checks.base import GradingContext
    from hango_eval.targets import AttemptContext

_SHORTEST_SECRET = 8


class Tape(Handler):
    """What recording and replaying have in common. A watch shows it each call."""

    def __init__(self, attempt: "AttemptContext", masks: Masks, keep: Callable[[Sent], None]) -> None:
        """`keep` is given the text of each request, for the local logs."""
        self.attempt, self._masks, self._keep = attempt, masks, keep
        self.on_astray: Callable[[], None] | None = None

    @property
    def _aliases(self) -> dict[str, str]:
        made_anew = {"folder": self.attempt.folder, "attempt": self.attempt.id}
        return {str(value): f"{{{{hango-eval:{name}}}}}" for name, value in made_anew.items() if value}

    def _describe(self, call: Exchange) -> Sent:
        self._keep(sent := Digests(self._masks, self._aliases).of_request(call))
        return sent

    def _ending(self, graded: Attempt, transcript: Transcript) -> dict[PartKind, str]:
        digests = Digests(self._masks, self._aliases)
        # Subagents that work side by side finish in any order.
        calls = [digests.of([c.name, digests.masked(c.arguments), c.outcome]) for c in transcript.tool_calls]
        crash = (transcript.failure or "").partition(":")[0]
        return {
            "ending": digests.of([transcript.state, transcript.timed_out, crash]),
            "answer": digests.of([turn.answer for turn in transcript.steps]),
            "tool_calls": digests.of(sorted(calls)),
            "checks": digests.of(
                [graded.status, sorted((c.name or "", repr(c.score)) for c in graded.checks)]
            ),
        }


class Recorder(Tape):
    def __init__(self, attempt: "AttemptContext", masks: Masks, keep: Callable[[Sent], None]) -> None:
        super().__init__(attempt, masks, keep)
        self._sent: dict[Exchange, tuple[str, list[PartDigest]]] = {}
        self._model_ms: list[int] = []
        self._of_step: list[Exchange] = []
        self._credentials: set[str] = set()

    async def handle(self, exchange: Exchange, send: Send) -> None:
        self._of_step += [exchange] if exchange.role == "target" else []
        try:
            await send(exchange)
        finally:
            self.note(exchange)

    def note(self, call: Exchange) -> None:
        if call.kind == "understood" and call not in self._sent:
            self._sent[call] = self._describe(call)[:2]
        named = (value for name, value in call.headers.items() if matching.CREDENTIAL.search(name))
        self._credentials.update(value.rpartition(" ")[2] for value in named if value)

    def end_step(self, turn: Turn) -> None:
        waited = until = 0.0
        for call in self._of_step:  # Calls that overlap were waited for once.
            waited += max(0.0, (call.last_data_at or 0) - max(until, call.started_at))
            until = max(until, call.last_data_at or 0)
        self._of_step = []
        self._model_ms.append(round(waited * 1000))

    @property
    def key_variables(self) -> list[str]:
        held = (name for name, value in os.environ.items() if value.strip() in self._credentials)
        return sorted(name for name in held if re.fullmatch(KEY_VARIABLE, name, re.ASCII))

    def finish(self, watch: Observer, graded: Attempt, context: "GradingContext") -> RecordedAttempt | Reason:
        """The attempt as it is to be stored, or why it cannot be."""
        for call in watch.exchanges:
            self.note(call)
        transcript = context.transcript
        if graded.status == "error" or transcript.error or transcript.timed_out:
            return "too_few"
        if any(turn.incomplete_view for turn in transcript.steps):
            return "unreadable"
        if obstacle := next(_obstacles(watch), None):
            return obstacle
        if any(privacy.masked(turn.answer, context) != turn.answer for turn in transcript.steps):
            return "secret"  # Or what a "never" rule forbids, which the results file hides too.
        calls, answered = [], {self._sent[call][0] for call in watch.exchanges if call.answered}
        for call in watch.exchanges:
            (key, parts), completion, reply = self._sent[call], call.completion, call.reply
            if not call.answered and key in answered:
                continue  # A retry made it good.
            # Any error but this one may be gone tomorrow, or repeat the prompt.
            if not completion or (completion.fault and completion.fault.kind != "overlong"):
                return "too_few"
            assert call.format and call.status and reply is not None
            reply = reply if completion.fault else call.format.with_echo(reply, {})
            if self._holds_a_secret(reply):
                return "secret"
            text = matching.replace_all(reply.decode(errors="replace"), self._aliases)
            cost, status = call.price(watch.prices), min(call.status, 400)
            calls.append(
                RecordedCall(
                    role=call.role, key=key, parts=parts, status=status, reply=text, cost_micro_cents=cost
                )
            )
        ending = self._ending(graded, transcript)
        return RecordedAttempt(nonce=self.attempt.nonce, calls=calls, model_ms=self._model_ms, ending=ending)

    def _holds_a_secret(self, reply: bytes) -> bool:
        text = "\n".join([reply.decode(errors="replace"), *_joined_pieces(reply)])
        credentials = (each for each in self._credentials if len(each) >= _SHORTEST_SECRET)
        return redact(text) != text or any(each in text for each in credentials)


def _obstacles(watch: Observer) -> Iterator[Reason]:
    """Why the same requests would not prove that nothing has changed."""
    if watch.has_unattributed_call:
        yield "untied"
    if any(call.kind == "storage" for call in watch.exchanges):
        yield "other_route"
    if watch.unseen_because or not all(call.is_readable for call in watch.exchanges):
        yield "unreadable"
    if not any(call.role == "target" for call in watch.exchanges):
        yield "unobserved"


def hidden_state(watch: Observer) -> Reason | None:
    """What, behind the API, a change could repoint while the requests stay the same."""
    replies = {None, *(call.answered.id for call in watch.exchanges if call.answered)}
    for call in watch.exchanges:
        if (request := call.request) and (completion := call.answered):
            if request.hosted_state or request.previous_id not in replies:
                return "hosted"
            if completion.model and prices.base_name(completion.model) != prices.base_name(
                request.model or ""
            ):
                return "alias"
    return None


def _joined_pieces(reply: bytes) -> Iterator[str]:
    """The texts of a reply, with no escapes. A stream cuts them up, so pieces under one key are joined."""
    pieces = defaultdict[str, list[str]](list)

    def gather(key: str, value: Any) -> None:
        if isinstance(value, str):
            pieces[key].append(value)
        elif isinstance(value, dict | list):
            for name, item in value.items() if isinstance(value, dict) else ((key, each) for each in value):
                gather(name, item)

    for data in (event.data for event in wire.events(reply)) if wire.is_stream(reply) else [reply]:
        with suppress(ValueError):
            gather("", jsonio.parse(data))
    return ("".join(texts) for texts in pieces.values())


class Player(Tape):
    def __init__(
        self, attempt: "AttemptContext", masks: Masks, keep: Callable[[Sent], None], recorded: RecordedAttempt
    ) -> None:
        super().__init__(attempt, masks, keep)
        self._recorded, self._left = recorded, list(recorded.calls)
        self._model_ms = iter(recorded.model_ms)
        self.differences: list[Difference] = []
        self.stray: Sent | None = None
        """The first request that the recording does not have."""

    async def handle(self, exchange: Exchange, send: Send) -> None:
        exchange.answer_with(self._answer(exchange))

    def _answer(self, call: Exchange) -> Answer:
        if not self.differences:
            if answer := self._look_up(call):
                return answer
            for difference in self.differences:
                difference.caller = call.role
            if self.on_astray:
                self.on_astray()
        return Answer.refusal("this call is not in the recording, so the task will be run live")

    def _look_up(self, call: Exchange) -> Answer | None:
        if call.kind != "understood" or not call.format:
            self.differences = [Difference(part="other_route")]
            return None
        sent = self._describe(call)
        for index, recorded in enumerate(self._left):
            if recorded.key == sent.key:
                del self._left[index]
                call.cost_micro_cents = recorded.cost_micro_cents
                restored = {alias: value for value, alias in self._aliases.items()}
                body = matching.replace_all(recorded.reply, restored).encode()
                kind = "text/event-stream" if wire.is_stream(body) else "application/json"
                with suppress(*wire.MALFORMED):  # An error echoes nothing.
                    body = call.format.with_echo(body, call.document)
                return Answer(recorded.status, {"content-type": kind}, body)
        self.stray = sent
        expected = [recorded.parts for recorded in self._left if recorded.role == call.role]
        if expected:
            nearest = max(expected, key=lambda parts: matching.likeness(parts, sent.parts))
            self.differences = matching.differences(nearest, sent.parts) or [Difference(part="request")]
        else:
            self.differences = [Difference(part="more_calls")]
        return None

    def end_step(self, turn: Turn) -> None:
        """Limits on time must count the model's, which a replay does not spend."""
        waited = next(self._model_ms, 0)
        if turn.duration_ms is not None:
            turn.duration_ms += waited
        if bounds := turn.duration_range_ms:
            turn.duration_range_ms = bounds[0] + waited, bounds[1] + waited

    def finish(self, graded: Attempt, transcript: Transcript, timeout: float) -> list[Difference]:
        """How the attempt differed from its recording. Nothing, if it was the same."""
        if self.differences:
            return self.differences
        if (transcript.duration_ms or 0) > timeout * 1000:
            return [Difference(part="ending")]
        ending = self._ending(graded, transcript)
        parts = [part for part in ending if ending[part] != self._recorded.ending.get(part)]
        if self._left and parts[:1] != ["ending"]:
            return [Difference(part="fewer_calls", caller=self._left[0].role)]
        return [Difference(part=part) for part in parts[:1]]
