"""All that is seen of one attempt's model calls."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Literal

from hango_eval.errors import AttemptError
from hango_eval.llm.faults import provider_error
from hango_eval.records.transcript import Turn
from hango_eval.worker.lease import DisturbedError

if TYPE_CHECKING:
    from hango_eval.gateway.calls import Answer, ModelCall
    from hango_eval.gateway.facts import ToolCalls
    from hango_eval.gateway.tape import Tape
    from hango_eval.llm.prices import OwnPrices
    from hango_eval.llm.wire import ToolResult

Door = Literal["worker", "command", "server", "client"]
"""How the agent's calls come: from the hook, to its own address, to `--gateway`, or from our own client."""

_SECONDS_TO_SEND = 0.05


class Watch:
    def __init__(self, door: Door, prices: "OwnPrices | None", tape: "Tape | None") -> None:
        self.door, self.prices, self.tape = door, prices, tape
        self.calls: list[ModelCall] = []
        self.inputs: list[str] = []
        self.in_step = self.cut_short = False
        self.untied = False
        """Whether a call may have been this attempt's, or another's."""
        self.model: str | None = None
        """The first that answered the agent."""
        self._unsettled: set[ModelCall] = set()
        self._counted = 0
        self._results: dict[ToolResult, ToolResult] = {}
        self._tools: ToolCalls | None = None
        self._quiet_turns: list[Turn] = []

    def begin(self, call: "ModelCall") -> "Answer | None":
        """The reply to give in the provider's place. None if the call is to be made."""
        self.calls.append(call)
        self._unsettled.add(call)
        if answer := self.tape and self.tape.answer(call):
            call.receive_whole(answer)
            self.settle(call)
            return answer
        asyncio.get_running_loop().call_later(_SECONDS_TO_SEND, self.settle, call)
        return None

    def settle(self, call: "ModelCall") -> None:
        """Read the request, while the model is at work or once it has replied, so as to delay no call."""
        if call in self._unsettled:
            self._unsettled.remove(call)
            if self.tape:
                self.tape.note(call)
            call.forget_request(self._results)

    def settle_all(self) -> None:
        for call in list(self._unsettled):
            self.settle(call)

    def close(self) -> None:
        """The attempt is over, and nothing will ask about the requests that are still unread."""
        self._unsettled.clear()

    @contextmanager
    def step(self, turn: Turn) -> Iterator[None]:
        """Around the sending of `turn`. What was seen is added to it, also when the target raises."""
        self.inputs.append(turn.input)
        self.in_step = True
        try:
            yield
        except AttemptError:
            self._end_step(turn)  # The provider's own words say more than the agent's exception.
            raise
        except DisturbedError:
            with suppress(AttemptError):
                self._end_step(turn)  # What it spent counts all the same.
            raise
        else:
            self._end_step(turn)
        finally:
            self.in_step, self.cut_short = False, turn.timed_out or turn.state is None

    def _end_step(self, turn: Turn) -> None:
        self.settle_all()
        made, self._counted = self.calls[self._counted :], len(self.calls)
        calls = [c for c in made if c.role == "target" and c.kind in ("understood", "unreadable")]
        if self.tape:
            self.tape.end_step(turn, calls)
        if self.door != "client":
            self._amend(turn, calls)
            if calls:
                _raise_for_provider(turn, calls)

    def _amend(self, turn: Turn, calls: "list[ModelCall]") -> None:
        if self.untied:
            turn.saw_subagents = False
            turn.usage.input_tokens = turn.usage.output_tokens = turn.usage.cost_micro_cents = None
        if not calls and not self._tools:
            self._quiet_turns.append(turn)
            return
        from hango_eval.gateway import facts  # An agent that calls no model pays for none of this.

        self._tools = self._tools or facts.ToolCalls()
        readable = [call for call in calls if call.is_readable]
        self._tools.add(turn, readable)
        answers = (call.answered.model for call in readable if call.answered)
        self.model = self.model or next(answers, None)
        if len(readable) == len(calls) and not self.untied:
            # Now that the agent's calls are known to be visible, a step without one made none.
            for quiet in [*self._quiet_turns, turn]:
                if (quiet is turn and calls) or not (quiet.reply_count or quiet.usage.tokens):
                    facts.count(quiet, calls if quiet is turn else [], self.prices)
            self._quiet_turns = []


def _raise_for_provider(turn: Turn, calls: "list[ModelCall]") -> None:
    from hango_eval.gateway import facts

    if fault := facts.providers_fault(turn, calls):
        turn.state = None
        raise provider_error(str(fault), fault.kind)
