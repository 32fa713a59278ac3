"""Connects each model call, whichever way it comes, to the attempt that made it.

A call that does not say is tied by its content: to the attempt whose input, or earlier replies, it holds.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from hango_eval._util.jsonio import leaves
from hango_eval._util.log import log
from hango_eval.gateway.routes import AS_TEXT, is_keyless
from hango_eval.gateway.watch import Door, Watch

if TYPE_CHECKING:
    from hango_eval.gateway.calls import Answer, ModelCall

# A shorter reply or argument could be in any conversation.
_SHORTEST_CLUE = 8


class Switchboard:
    def __init__(self) -> None:
        self.watches: dict[str, Watch] = {}
        """By attempt, for as long as it runs."""
        self.replaying = False
        self.tying_by_content: set[Door] = {"server"}
        """A server that passes our `traceparent` on leaves it; a worker whose threads lose context joins."""
        self.lacked_a_key = self._warned = False
        self._abandoned: set[str] = set()
        self._under_way: dict[str, tuple[Watch, ModelCall]] = {}

    @property
    def handlers(self) -> dict[str, Callable[[Any], Any]]:
        """For the hook's messages, by topic."""
        return {"model_call": self._on_call, "model_reply": self._on_reply}

    def is_open(self, attempt_id: str) -> bool:
        return attempt_id in self.watches

    def forget(self, attempt_id: str) -> None:
        watch = self.watches.pop(attempt_id)
        watch.close()
        if watch.cut_short:  # Its threads may still be calling.
            self._abandoned.add(attempt_id)
        if watch.calls:
            self._under_way = {key: pair for key, pair in self._under_way.items() if pair[0] is not watch}

    def connect(
        self, call: "ModelCall", attempt_id: str | None, door: Door
    ) -> "tuple[Watch | None, Answer | None]":
        """The call's attempt, if it can be told, and the reply to give in the provider's place, if any."""
        from hango_eval.gateway.calls import Answer

        keyless = is_keyless(call.url, call.headers)
        # Reading the body takes time, so it is left until later wherever the address says enough.
        if call.role == "teardown" or (not call.at_provider and call.kind == "unrelated"):
            return None, Answer.refusal("there is no key", 401) if keyless else None
        if attempt_id in self._abandoned:
            return None, Answer.refusal("this attempt is over")
        watch = self.watches.get(attempt_id or "")
        if not watch and call.role == "target":
            watch = self._tie(call, door)
        if watch and (answer := watch.begin(call)):
            return watch, answer
        if keyless:
            self.lacked_a_key |= not self.replaying
            answer = Answer.refusal("there is no key, and this call is not in the recording", 401)
            call.receive_whole(answer)
            return watch, answer
        # Only a worker with no attempt under way is known not to be replaying: it is importing the agent.
        if self.replaying and (door != "worker" or self.watches):
            return None, Answer.refusal("a replay is under way, and this call belongs to no attempt")
        return watch, None

    def _tie(self, call: "ModelCall", door: Door) -> Watch | None:
        trace_id = call.headers.get("traceparent", "")[3:35]
        if door == "server" and (watch := self.watches.get(trace_id)):
            self.tying_by_content.discard(door)
            return watch
        # A thread of the worker's may also be serving a `setup` or a check.
        running = [w for w in self.watches.values() if w.door == door and (w.in_step or door == "worker")]
        if running and door == "worker":
            self.tying_by_content.add(door)
        claimants = _likeliest(call, running)
        if len(claimants) == 1:
            call.role = "target" if claimants[0].in_step else "setup"
            return claimants[0]
        if claimants and not self._warned and not self.replaying:
            self._warned = True
            log.warning(
                "a model call could not be tied to its attempt, so what it did is unknown. "
                "Use --concurrency 1, or have the agent pass on %s.",
                "the traceparent header" if door == "server" else "its context to the threads that it starts",
            )
        for watch in claimants:
            watch.untied = True
        return None

    def _on_call(self, message: dict[str, Any]) -> Any:
        """The hook asks before each call. It is given the reply, or told whether to report the real one."""
        from hango_eval.gateway.calls import ModelCall

        body = None if message["body"] is None else message["body"].encode(AS_TEXT)
        call = ModelCall(message["method"], message["url"], message["headers"], body, message["at_provider"])
        call.role = message["role"] or call.role
        watch, answer = self.connect(call, message["attempt"], "worker")
        if answer:
            return answer._asdict() | {"body": answer.body.decode(AS_TEXT)}
        if watch:
            self._under_way[message["id"]] = watch, call
        return watch is not None

    def _on_reply(self, message: dict[str, Any]) -> None:
        """The hook's news of a call: its status, then each piece of its body, then its end."""
        if message["id"] not in self._under_way:
            return
        watch, call = self._under_way[message["id"]]
        if "status" in message:
            call.status, call.reply_headers = message["status"], message["headers"]
            call.chunked = message.get("chunked", False)
        elif "data" in message:
            call.receive(message["data"].encode(AS_TEXT))
        else:
            call.read_to_the_end, call.error = message["end"], message.get("error")
            del self._under_way[message["id"]]
            watch.settle(call)


def _holds(text: str, clue: str) -> bool:
    """A short input counts only as a word of its own."""
    if len(clue) >= _SHORTEST_CLUE:
        return clue in text
    return re.search(rf"(?<!\w){re.escape(clue)}(?!\w)", text, re.ASCII) is not None


def _said_by_the_model(watch: Watch) -> Iterator[str]:
    """Its replies come back in the next request, and an argument may be a subagent's whole input."""
    for completion in filter(None, (call.answered for call in watch.calls)):
        yield completion.text
        for use in completion.tool_calls:
            yield from leaves(use.arguments)


def _claim(watch: Watch, ids: set[str | None], text: str) -> tuple[int, int, bool]:
    completions = filter(None, (call.answered for call in watch.calls))
    issued = {each for done in completions for each in (done.id, *(use.id for use in done.tool_calls))}
    inputs = [given.strip() for given in watch.inputs]
    clues = {*inputs, *(said.strip() for said in _said_by_the_model(watch) if len(said) >= _SHORTEST_CLUE)}
    held = [clue for clue in clues if clue and _holds(text, clue)]
    length = sum(len(clue) for clue in held if not any(clue != other and clue in other for other in held))
    return len(ids & issued), length, bool(inputs) and inputs[-1] in held


def _likeliest(call: "ModelCall", watches: Sequence[Watch]) -> list[Watch]:
    """Those whose input or earlier replies `call` holds most of. With several, it cannot be tied."""
    if len(watches) < 2 or not call.request:
        return list(watches)
    ids = {call.request.previous_id, *(result.call_id for result in call.request.tool_results)} - {None}
    # A system prompt's examples may be other tasks' inputs, so it is read last.
    for texts in (call.texts, (part.text for part in call.request.parts if part.kind == "system")):
        text = "\n".join(texts)
        claims = [_claim(watch, ids, text) for watch in watches]
        if any(best := max(claims)):
            break
    return [watch for watch, claim in zip(watches, claims, strict=True) if claim == best]
