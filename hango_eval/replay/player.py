"""The handler that answers an attempt's model calls from a recording."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from hango_eval.gateway.exchange import Answer, Exchange
from hango_eval.gateway.handlers import Handler, Send
from hango_eval.gateway.observer import Observer
from hango_eval.llm.wire import MALFORMED
from hango_eval.records.replay import Difference
from hango_eval.records.results import Attempt
from hango_eval.records.transcript import Step, Transcript
from hango_eval.replay import replies
from hango_eval.replay.matching import Matcher
from hango_eval.replay.parts import PartReader
from hango_eval.replay.recording import RecordedCall

_GRADERS = ("judge", "check")
_MOST_STAND_IN_REPLIES = 8


class Player(Handler):
    """Replays one recorded attempt. The runner asks it afterwards how the attempt differed, if it did."""

    def __init__(self, matcher: Matcher, reader: PartReader, *, is_paced: bool, is_regraded: bool) -> None:
        """When `is_paced`, each reply takes as long as it did live. When `is_regraded`, the task's checks
        have been edited: a grader's new calls are made for real, and only the status must be the same.
        """
        self.differences: list[Difference] = []
        self.on_divergence: Callable[[], object] = lambda: None
        self._matcher = matcher
        self._reader = reader
        self._is_paced = is_paced
        self._is_regraded = is_regraded
        self._model_ms = iter(matcher.recorded.model_ms)
        self._stand_in_replies = 0

    async def handle(self, exchange: Exchange, send: Send) -> None:
        if exchange.kind == "unrelated":
            return await send(exchange)
        if call := self._look_up(exchange):
            answer = self._answer(exchange, call)
            if self._is_paced and call.role == "target":
                await asyncio.sleep(call.silence_ms / 1000)
                answer = answer._replace(seconds=max(0, call.duration_ms - call.silence_ms) / 1000)
            return exchange.answer_with(answer)
        if not self.differences:
            return await send(exchange)
        return exchange.answer_with(self._way_out(exchange))

    def _look_up(self, exchange: Exchange) -> RecordedCall | None:
        if self.differences:
            return None
        if exchange.kind == "understood":
            sent = self._reader.request(exchange)
            call = self._matcher.take_call(exchange.role, sent)
            if call or (self._is_regraded and exchange.role in _GRADERS):
                return call
            self.differences = self._matcher.differences_in_call(exchange.role, sent)
        else:
            self.differences = [Difference(part="other_route")]
        for difference in self.differences:
            difference.caller = exchange.role
        self.on_divergence()
        return None

    def _answer(self, exchange: Exchange, call: RecordedCall) -> Answer:
        wire_format = exchange.format
        assert wire_format
        exchange.cost_micro_cents = call.cost_micro_cents
        present = self._reader.own_values
        own = {
            was: present[name] for name, was in self._matcher.recorded.own_values.items() if name in present
        }
        body = call.body
        if call.status < 400:
            with suppress(*MALFORMED):
                body = replies.with_values(wire_format, body, self._matcher.present_values | own)
                body = wire_format.with_echo(body, exchange.document)
        return Answer(call.status, {"content-type": wire_format.framing(body).content_type}, body)

    def _way_out(self, exchange: Exchange) -> Answer:
        """A reply that lets a diverged attempt end.

        An error could trip a circuit breaker in a server, which the live attempts would then meet. So the
        agent gets the recording's last answer where there is one, and an error only if it keeps asking.
        """
        calls = self._matcher.recorded.calls
        final = next((call for call in reversed(calls) if call.is_final and call.role == exchange.role), None)
        self._stand_in_replies += 1
        if final and exchange.is_turn and self._stand_in_replies <= _MOST_STAND_IN_REPLIES:
            answer = self._answer(exchange, final)
            if exchange.format and not exchange.format.read_reply(answer.status, answer.body).fault:
                return answer
        return Answer.refusal("this call is not in the recording, so the task will be run live")

    def end_step(self, step: Step) -> None:
        """Limits on time must count the model's, which a replay spends only when it is paced."""
        waited = next(self._model_ms, 0)
        if self._is_paced:
            return
        if step.duration_ms is not None:
            step.duration_ms += waited
        if bounds := step.duration_range_ms:
            step.duration_range_ms = (bounds[0] + waited, bounds[1] + waited)

    def finish(
        self, observer: Observer, graded: Attempt, transcript: Transcript, timeout: float
    ) -> list[Difference]:
        """How the attempt differed from its recording. Nothing, if it was the same."""
        if self.differences:
            return self.differences
        if observer.unseen_because or any(step.incomplete_view for step in transcript.steps):
            return [Difference(part="other_route")]
        if (transcript.duration_ms or 0) > timeout * 1000:
            return [Difference(part="ending")]
        ending = self._reader.ending(graded, transcript)
        found = self._matcher.differences_in_ending(
            ending, self._reader.clock(), with_checks=not self._is_regraded
        )
        left = [
            call for call in self._matcher.calls_left if not (self._is_regraded and call.role in _GRADERS)
        ]
        if left and not any(difference.part == "ending" for difference in found):
            return [Difference(part="fewer_calls", caller=left[0].role)]
        if not found and graded.status != self._matcher.recorded.status:
            return [Difference(part="checks")]
        return found
