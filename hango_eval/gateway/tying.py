"""Which attempt made a call that does not say: the one whose input, or earlier replies, the call holds."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from hango_eval.gateway.calls import ModelCall
from hango_eval.records.transcript import leaves

if TYPE_CHECKING:
    from hango_eval.gateway.watch import Watch

# A shorter reply or argument could be in any conversation.
_SHORTEST_CLUE = 8


def _holds(text: str, clue: str) -> bool:
    """A short input counts only as a word of its own."""
    if len(clue) >= _SHORTEST_CLUE:
        return clue in text
    return re.search(rf"(?<!\w){re.escape(clue)}(?!\w)", text, re.ASCII) is not None


def _said_by_the_model(watch: "Watch") -> Iterator[str]:
    """Its replies come back in the next request, and an argument may be a subagent's whole input."""
    for completion in filter(None, (call.answered for call in watch.calls)):
        yield completion.text
        for use in completion.tool_calls:
            yield from leaves(use.arguments)


def _claim(watch: "Watch", ids: set[str | None], text: str) -> tuple[int, int, bool]:
    completions = filter(None, (call.answered for call in watch.calls))
    issued = {each for done in completions for each in (done.id, *(use.id for use in done.tool_calls))}
    inputs = [given.strip() for given in watch.inputs]
    clues = {*inputs, *(said.strip() for said in _said_by_the_model(watch) if len(said) >= _SHORTEST_CLUE)}
    held = [clue for clue in clues if clue and _holds(text, clue)]
    length = sum(len(clue) for clue in held if not any(clue != other and clue in other for other in held))
    return len(ids & issued), length, bool(inputs) and inputs[-1] in held


def likeliest(call: ModelCall, watches: Sequence["Watch"]) -> list["Watch"]:
    """Those with the best claim to `call`. If there are several, it cannot be tied."""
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
