"""The handler that turns an attempt's model calls into facts about each step.

Those are its tool calls, turns, tokens and cost, whether its provider failed it, and whether the view of it
is complete. An agent that calls no model imports none of the formats.
"""

import asyncio
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from hango_eval._util.text import digest
from hango_eval.gateway.handlers import Handler, Send
from hango_eval.llm.faults import Fault
from hango_eval.records.transcript import Step, Usage

if TYPE_CHECKING:
    from hango_eval.gateway.exchange import Exchange
    from hango_eval.gateway.tool_calls import ToolCalls
    from hango_eval.llm.prices import OwnPrices
    from hango_eval.llm.wire import Completion, ToolResult

_SECONDS_TO_SEND = 0.05
"""By then a request has left, so reading it while the model is at work delays nothing."""
_REPORT_TOLERANCE = 1.05
"""Some frameworks estimate their tokens, so a report may be a little above what was seen."""


def usage_of(exchange: "Exchange", prices: "OwnPrices | None") -> Usage:
    completion = exchange.completion
    if not completion or not exchange.is_readable:
        return Usage()
    if completion.fault:
        return Usage(0, 0, 0)
    return Usage(completion.tokens.input, completion.tokens.output, exchange.price(prices))


class Observer(Handler):
    """All that is seen of one attempt's model calls. The gateway gives one to each watched attempt."""

    def __init__(self, prices: "OwnPrices | None", timeout: float, *, amends_steps: bool = True) -> None:
        """Without `amends_steps` it only keeps the exchanges, for a target that knows its own calls."""
        self.prices = prices
        self.exchanges: list[Exchange] = []
        self.inputs: list[str] = []
        self.models: set[str] = set()
        """Those that answered the agent."""
        self.in_step = False
        self.was_cut_short = False
        self.has_unattributed_call = False
        """Whether a call may have been this attempt's, or another's."""
        self.unseen_because: str | None = None
        """Why a call that is not among `exchanges` may have been made."""
        self._timeout = timeout
        self._amends_steps = amends_steps
        self._is_closed = False
        self._counted = 0
        self._offered_tools: dict[Exchange, dict[str, str]] = {}
        self._last_tools: tuple[list[object], dict[str, str]] = ([], {})
        self._shared_results: dict[ToolResult, ToolResult] = {}
        self._tool_calls: ToolCalls | None = None
        self._quiet_steps: list[Step] = []

    @property
    def completions(self) -> "Iterator[Completion]":
        return filter(None, (exchange.answered for exchange in self.exchanges))

    async def handle(self, exchange: "Exchange", send: Send) -> None:
        self.exchanges.append(exchange)
        timer = asyncio.get_running_loop().call_later(_SECONDS_TO_SEND, self._read_request, exchange)
        try:
            await send(exchange)
        finally:
            timer.cancel()
            # The entrance delivers an answer first, and the agent goes on while the request is read.
            asyncio.get_running_loop().call_soon(self._forget_request, exchange)

    def lose_sight(self, reason: str) -> None:
        self.unseen_because = self.unseen_because or reason

    def close(self) -> None:
        self._is_closed = True

    def _read_request(self, exchange: "Exchange") -> None:
        if self._is_closed or exchange in self._offered_tools:
            return
        tools = [part for part in exchange.request.parts if part.kind == "tool"] if exchange.request else []
        definitions = [tool.value for tool in tools]
        if definitions != self._last_tools[0]:
            self._last_tools = (definitions, {tool.name: digest(json.dumps(tool.value)) for tool in tools})
        self._offered_tools[exchange] = self._last_tools[1]

    def _forget_request(self, exchange: "Exchange") -> None:
        if not self._is_closed:
            self._read_request(exchange)
            exchange.forget_request(self._shared_results)

    def begin_step(self, step: Step) -> None:
        self.inputs.append(step.input)
        self.in_step = True

    def end_step(self, step: Step) -> None:
        self.in_step = False
        self.was_cut_short = step.timed_out or step.state is None
        made = self.exchanges[self._counted :]
        self._counted = len(self.exchanges)
        if not self._amends_steps:
            return
        calls = [exchange for exchange in made if exchange.role == "target" and exchange.is_model_call]
        if not (calls or self._tool_calls or self._gap_in_view([])):
            # Until a call is seen, nothing says whether the agent's calls are visible at all.
            self._quiet_steps.append(step)
            return
        self._add_tool_calls(step, [call for call in calls if call.is_readable and call.is_turn])
        for quiet in self._quiet_steps:
            self._add_totals(quiet, [])
        self._quiet_steps = []
        self._add_totals(step, calls)
        if fault := self._provider_fault(step, calls):
            step.provider_fault = (fault.kind, str(fault))

    def _add_tool_calls(self, step: Step, calls: "Sequence[Exchange]") -> None:
        from hango_eval.gateway.tool_calls import ToolCalls

        self._tool_calls = self._tool_calls or ToolCalls()
        self._tool_calls.add(step, calls)
        for call in calls:
            self._read_request(call)
            offered = self._offered_tools[call]
            step.offered_tools = (step.offered_tools or {}) | offered
            if completion := call.answered:
                self.models.update(filter(None, [completion.model]))
                step.note_plain_reply(completion.text, had_tools=bool(offered))
            elif not call.completion:
                step.note_plain_reply(_partial_reply(call), had_tools=False)

    def _gap_in_view(self, calls: "Sequence[Exchange]") -> str | None:
        if self.has_unattributed_call:
            return "a model call could not be attributed to its attempt"
        if not all(call.is_readable for call in calls):
            return "a model call was made in a format, or through a client, that the gate cannot read"
        return self.unseen_because

    def _may_still_call_a_tool(self, call: "Exchange") -> bool:
        return bool(self._offered_tools.get(call)) and not call.completion and call.closed_at is None

    def _add_totals(self, step: Step, calls: "Sequence[Exchange]") -> None:
        """What was seen replaces the target's own totals, since a framework leaves its subagents out."""
        reported = step.usage
        seen = sum((usage_of(call, self.prices) for call in calls if call.is_readable), Usage(0, 0, 0))
        reports_more = seen.tokens is not None and (reported.tokens or 0) > seen.tokens * _REPORT_TOLERANCE
        gap = self._gap_in_view(calls)
        if step.state == "succeeded" and any(map(self._may_still_call_a_tool, calls)):
            gap = gap or "the agent answered while a model call was still under way"
        if reports_more:
            gap = gap or f"the agent reports {reported.tokens:,} tokens, and the gate saw {seen.tokens:,}"
        if gap:
            step.incomplete_view = gap
            step.saw_subagents = False
            if not reports_more or self.has_unattributed_call:
                step.usage = Usage()
                step.reply_count = None
            return
        if seen.tokens is not None:
            reported.input_tokens = seen.input_tokens
            reported.output_tokens = seen.output_tokens
        if seen.cost_micro_cents is not None:
            reported.cost_micro_cents = seen.cost_micro_cents
        # Embeddings alone do not show that the model which calls the tools is visible too.
        if any(exchange.is_turn for exchange in self.exchanges if exchange.role == "target"):
            step.saw_tools = True
            step.saw_subagents = True
            step.reply_count = sum(1 for call in calls if call.is_turn and call.answered)

    def _provider_fault(self, step: Step, calls: "Sequence[Exchange]") -> Fault | None:
        """A fault that no retry made good, even if the agent caught it; or any, in a step that timed out."""
        answered = set()
        for call in reversed(calls):
            if fault := call.provider_fault:
                if step.timed_out or call.conversation not in answered:
                    return fault
            elif call.completion:
                answered.add(call.conversation)
            elif step.timed_out and call.is_readable and _silence(call) >= self._timeout / 2:
                return Fault("transient", "it sent nothing for more than half of --timeout")
        return None


def _silence(call: "Exchange") -> float:
    """For how many seconds the agent waited in vain for more of this reply."""
    return (call.closed_at or time.monotonic()) - (call.last_progress_at or call.started_at)


def _partial_reply(call: "Exchange") -> str:
    """What the agent got of a reply before it hung up. It may have acted on a tool call in there."""
    from hango_eval.llm.wire import MALFORMED

    body = call.reply
    if not body or not call.format:
        return ""
    with suppress(*MALFORMED):
        body = call.format.with_echo(body, {})
    return body.decode(errors="replace")
