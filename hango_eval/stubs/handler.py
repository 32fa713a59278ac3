"""The handler that answers an attempt's tool calls from its task's stubs."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from hango_eval._util.jsonio import Json
from hango_eval._util.redaction import brief
from hango_eval.errors import AttemptError
from hango_eval.gateway.exchange import Answer, Exchange
from hango_eval.gateway.handlers import Handler, Send
from hango_eval.llm.conversation import ConversationFormat
from hango_eval.llm.formats import is_generating
from hango_eval.llm.framing import compact_json
from hango_eval.llm.wire import MALFORMED, Completion, ToolResult, ToolUse
from hango_eval.records.transcript import CALL_IN_TEXT, Step
from hango_eval.stubs.choice import StubChoice
from hango_eval.stubs.history import History, Withheld
from hango_eval.stubs.offered import defined_in, has_unnamed_tools, stored_tools
from hango_eval.suite.stubs import Stub

MAX_HIDDEN_ROUNDS = 50
"""For one request of the agent's. The agent's own limit does not count the replies that it never sees."""
_LOOPING = f"the model called only stubbed tools in {MAX_HIDDEN_ROUNDS} replies in a row"

# They describe the body as it was sent, and the agent gets it decoded, and perhaps changed.
_FRAMING_HEADERS = ("content-length", "content-encoding", "transfer-encoding", "connection")


class CannotStubError(Exception):
    """A stubbed tool could run if this call went on. Its message completes "the stubs cannot be used:"."""


@dataclass
class _Progress:
    """How far one request of the agent's has got."""

    request: Json
    """What to send to the model next."""
    rounds: list[Json] = field(default_factory=list)
    count: int = 0


class StubHandler(Handler):
    """One for each attempt at a task with stubs. `StubbedTarget` adds it, and reads the outcome from it."""

    is_before_observer = True

    def __init__(self, stubs: Sequence[Stub], fill: Callable[[str], str]) -> None:
        self.choice = StubChoice(stubs, fill)
        self.offered: set[str] = set()
        """Every tool that the model has been offered."""
        self.saw_a_call = False
        self.passed_unread_call = False
        """Whether it passed on an unread call in which no tool can be called, such as one for speech."""
        self.obstacle: str | None = None
        """Why the stubs cannot be used. Once it is set, every call is refused."""
        self.error: AttemptError | None = None
        self._is_looping = False
        self._loaded: set[str] = set()
        """The tools that messages have defined, as the result of a tool search does."""
        self._histories: dict[str, History] = {}
        self._interrupted: dict[bytes | None, _Progress] = {}
        """By the agent's request, those that got no reply. A retry goes on from there, so that no
        call is made, or counted against `times`, twice."""
        self._answers: dict[str, deque[ToolResult | None]] = defaultdict(deque)
        """By id, what each call of this step was given. It is None for a call that went to the real tool."""

    def objects_to(self, reason: str) -> str | None:
        self.obstacle = self.obstacle or reason
        return f"the stubs cannot be used: {reason}"

    async def handle(self, exchange: Exchange, send: Send) -> None:
        may_call_tools = exchange.is_turn or (exchange.kind == "unread" and _may_generate(exchange))
        if exchange.role != "target" or exchange.kind == "unrelated" or not may_call_tools:
            await self._pass_on(exchange, send)
            return
        self.saw_a_call = True
        try:
            answer = await self._converse(exchange, send)
        except CannotStubError as error:
            answer = Answer.refusal(str(self.objects_to(str(error))))
        except MALFORMED:
            answer = Answer.refusal(
                str(self.objects_to("a model call has a shape that the gate cannot add to"))
            )
        except AttemptError as error:  # A placeholder cannot be filled.
            self.error = error
            answer = Answer.refusal(str(error))
        exchange.answer_with(answer)

    async def _pass_on(self, exchange: Exchange, send: Send) -> None:
        """Pass on a request in which no tool can be called.

        It may ask for a summary of the conversation, so it must still get the calls that stubs answered.
        """
        self.passed_unread_call |= exchange.kind == "unread"
        for history in self._histories.values():
            if (
                exchange.role == "target"
                and exchange.request
                and isinstance(exchange.format, type(history.format))
            ):
                restored = exchange.document
                with suppress(*MALFORMED):
                    restored = history.restore(restored)
                await send(held := exchange.held(compact_json(restored)))
                exchange.answer_with(_with_body(held, held.reply or b""))
                return
        await send(exchange)

    async def _converse(self, exchange: Exchange, send: Send) -> Answer:
        """Ask the model until it gives a reply that the agent may see."""
        wire_format = self._editable_format(exchange)
        history = self._histories.setdefault(wire_format.name, History(wire_format))
        progress = self._interrupted.pop(exchange.body, None) or _Progress(history.restore(exchange.document))
        while progress.count < MAX_HIDDEN_ROUNDS and not self._is_looping:
            is_unchanged = progress.request is exchange.document
            held = exchange.held((is_unchanged and exchange.body) or compact_json(progress.request))
            try:
                await send(held)
            finally:
                if not held.answered:  # The provider failed, or the agent stopped waiting.
                    self._interrupted[exchange.body] = progress
            completion = held.answered
            if not completion:
                return _failure(held)
            body = held.reply or b""
            document = wire_format.whole_reply(body)
            reply = wire_format.reply_messages(document, progress.request)
            calls = wire_format.calls_in(reply)
            self._require_native_calls(completion, calls, has_tools=bool(_tools_of(exchange)))
            offered = self._offered_now(exchange, wire_format, progress.request, document, reply)
            results = self._answer(calls, offered)
            if not results:
                history.remember(exchange.document, reply, Withheld(progress.rounds))
                return _with_body(held, body)
            if any(call.id not in results for call in calls):
                body = wire_format.without_calls(body, results)
                shown = wire_format.reply_messages(wire_format.whole_reply(body), progress.request)
                if len(wire_format.calls_in(shown)) != len(calls) - len(results):
                    raise CannotStubError("a stubbed call cannot be taken out of the model's reply")
                history.remember(exchange.document, shown, Withheld(progress.rounds, reply, results))
                return _with_body(held, body)
            answers = wire_format.result_messages(reply, results, [])
            request = wire_format.continued(progress.request, reply, answers)
            progress.request = self._with_free_choice(wire_format, request, _tools_of(exchange))
            progress.rounds += [*reply, *answers]
            progress.count += 1
        self._is_looping = True
        return Answer.refusal(_LOOPING)

    def _editable_format(self, exchange: Exchange) -> ConversationFormat:
        if self.obstacle:
            raise CannotStubError(self.obstacle)
        if (
            exchange.headers.get("authorization", "").startswith("AWS4-")
            or "X-Amz-Signature=" in exchange.url
        ):
            raise CannotStubError(
                "the agent signs its model calls (AWS SigV4), so the gate cannot change them"
            )
        if not exchange.request or not isinstance(exchange.format, ConversationFormat):
            raise CannotStubError(
                f"the gate cannot read or add to a model call at {brief(exchange.path, 100)}"
            )
        for tool in exchange.request.hosted_tools:
            if self.choice.may_answer(tool):
                raise CannotStubError(_run_by_the_provider(tool))
        self.offered.update(_tools_of(exchange), exchange.request.hosted_tools)
        return exchange.format

    def _require_native_calls(self, completion: Completion, calls: list[ToolUse], *, has_tools: bool) -> None:
        """Raise unless every call of a stubbed tool in this reply is among `calls`, which we can answer."""
        for call in completion.tool_calls:
            if call not in calls and self.choice.may_answer(call.name):
                if any(result.call_id == call.id for result in completion.tool_results):
                    raise CannotStubError(_run_by_the_provider(call.name))
                raise CannotStubError(
                    f"the model called {brief(call.name, 80)!r} where the gate cannot answer"
                )
        has_markup = CALL_IN_TEXT.search(completion.text) is not None
        if has_tools and not has_markup:
            return
        # Without markup, a tool that the model has natively is only being talked about.
        suspects = self.choice.names if has_markup else self.choice.not_offered(self.offered)
        for name in filter(self.choice.may_answer, suspects):
            if _is_called_in(completion.text, name):
                raise CannotStubError(f"the model calls {name!r} in its text, where the gate cannot answer")
        if has_markup and not has_tools and self.choice.may_answer(""):
            raise CannotStubError("the model calls tools in its text, where the gate cannot answer")

    def _offered_now(
        self,
        exchange: Exchange,
        wire_format: ConversationFormat,
        request: Json,
        document: Json,
        reply: list[Json],
    ) -> set[str]:
        """The tools that the model could call in this reply. Another agent's tools are not among them."""
        loaded = set(defined_in([*wire_format.messages_of(request), *reply]))
        self._loaded |= loaded
        if request.get("previous_response_id") or request.get("conversation"):
            loaded = self._loaded  # The provider keeps the messages that defined them.
        offered = {*_tools_of(exchange), *defined_in(request.get("tools") or ()), *loaded}
        offered.update(stored_tools(request, document))
        if has_unnamed_tools(request, document, offered):
            offered.update(call.name for call in wire_format.calls_in(reply))
        self.offered |= offered
        return offered

    def _answer(self, calls: list[ToolUse], offered: set[str]) -> dict[str, ToolResult]:
        """The results of the calls that are stubbed, by id."""
        typos = self.choice.typos(self.offered) if calls else {}
        for call in calls:
            if call.name in typos:
                raise CannotStubError(typo(typos[call.name], call.name))
        results = {}
        for call in calls:
            result = self.choice.answer(call, offered)
            self._answers[call.id].append(result)
            if result:
                results[call.id] = result
        return results

    def _with_free_choice(self, wire_format: ConversationFormat, request: Json, tools: list[str]) -> Json:
        """A model that is forced to call a stubbed tool would call it for ever. It has now done so once."""
        *outer, key = wire_format.tool_choice_path
        settings = (request.get(outer[0]) or {}) if outer else request
        forced = wire_format.forced_tools(settings[key]) if settings.get(key) else None
        if forced is None or not all(map(self.choice.may_answer, forced or tools)):
            return request
        freed = {name: value for name, value in settings.items() if name != key}
        return request | {outer[0]: freed} if outer else freed

    def begin_step(self, step: Step) -> None:
        self._interrupted.clear()
        if step.new_session:
            self._histories.clear()

    def end_step(self, step: Step) -> None:
        for call in (call for reply in step.replies for call in reply.tool_calls):
            answers = self._answers.get(call.id or "")
            if answers and (result := answers.popleft()):
                call.stubbed = True
                call.output = result.output
                call.outcome = "error" if result.failed else "ok"
        self._answers.clear()
        step.unmatched_stubs = self.choice.unmatched
        self.choice.unmatched = []
        if self._is_looping and step.state:
            step.state = "failed"
            step.failure = _LOOPING


def typo(stubbed: str, offered: str) -> str:
    return f"the model is offered no tool {stubbed!r}. Did you mean {brief(offered, 80)!r}?"


def _run_by_the_provider(tool: str) -> str:
    name = brief(tool, 80)
    return f"the provider runs {name!r} itself. To let it run, put first: {{tool: {name}, real: true}}"


def _is_called_in(text: str, tool: str) -> bool:
    """A name that is an ordinary word, such as `search`, counts only where it is set apart from the prose."""
    name = re.escape(tool)
    pattern = rf"(?<![^\W_]){name}(?!\w)"
    if tool.isalpha() and tool.islower():
        pattern = rf"""(^|[:="'`<\[])[ *]*{name}[ *]*($|[:"'`>\]{{])|\b{name}[(\[]"""
    return re.search(pattern, text, re.IGNORECASE | re.MULTILINE) is not None


def _may_generate(exchange: Exchange) -> bool:
    return "upgrade" in exchange.headers or is_generating(exchange.url)


def _tools_of(exchange: Exchange) -> list[str]:
    parts = exchange.request.parts if exchange.request else []
    legacy = [function["name"] for function in exchange.document.get("functions") or ()]
    return [part.name for part in parts if part.kind == "tool"] + legacy


def _with_body(held: Exchange, body: bytes) -> Answer:
    headers = {name: value for name, value in held.reply_headers.items() if name not in _FRAMING_HEADERS}
    return Answer(held.status or 502, headers, body)


def _failure(held: Exchange) -> Answer:
    """What to tell the agent of a call that got no reply. A stream that broke off may hold a stubbed call."""
    if held.status and not 200 <= held.status < 300:
        return _with_body(held, held.reply or b"")
    fault = held.completion.fault if held.completion else None
    if held.kind == "unread" or (fault and fault.kind == "unreadable"):
        raise CannotStubError("the gate cannot read the model's reply")
    refusal = Answer.refusal(
        f"the model's provider failed: {fault.message if fault else 'it did not answer'}"
    )
    if fault and fault.kind != "transient":
        return refusal
    return Answer(502, {"content-type": "application/json"}, refusal.body)
