"""Telling which attempt made a call that does not say: the one whose input or earlier replies it holds."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from hango_eval._util.jsonio import leaves
from hango_eval.gateway.observer import Observer

if TYPE_CHECKING:
    from hango_eval.gateway.exchange import Exchange

# A shorter reply or argument could be in any conversation.
_SHORTEST_CLUE = 8


class _Claim(NamedTuple):
    """How much of an attempt a request holds. The fields are in order of their weight."""

    ids: int
    characters: int
    has_latest_input: bool


def _holds(text: str, clue: str) -> bool:
    """A short input counts only as a word of its own."""
    if len(clue) >= _SHORTEST_CLUE:
        return clue in text
    return re.search(rf"(?<!\w){re.escape(clue)}(?!\w)", text, re.ASCII) is not None


def _said_by_the_model(observer: Observer) -> Iterator[str]:
    """Its replies come back in the next request, and an argument may be a subagent's whole input."""
    for completion in observer.completions:
        yield completion.text
        for use in completion.tool_calls:
            yield from leaves(use.arguments)


def _issued_ids(observer: Observer) -> Iterator[str | None]:
    for completion in observer.completions:
        yield completion.id
        yield from (use.id for use in completion.tool_calls)


def _claim(observer: Observer, ids: set[str | None], text: str) -> _Claim:
    inputs = [given.strip() for given in observer.inputs]
    replies = [said.strip() for said in _said_by_the_model(observer) if len(said) >= _SHORTEST_CLUE]
    held = [clue for clue in {*inputs, *replies} if clue and _holds(text, clue)]
    whole = [clue for clue in held if not any(clue != other and clue in other for other in held)]
    return _Claim(
        ids=len(ids.intersection(_issued_ids(observer))),
        characters=sum(map(len, whole)),
        has_latest_input=bool(inputs) and inputs[-1] in held,
    )


def likeliest(exchange: "Exchange", observers: Sequence[Observer]) -> list[int]:
    """The indexes of the attempts that the request holds most of. With several, it cannot be attributed."""
    request = exchange.request if len(observers) > 1 else None
    if not request:
        return list(range(len(observers)))
    ids = {request.previous_id, *(result.call_id for result in request.tool_results)} - {None}
    system_prompts = [part.text for part in request.parts if part.kind == "system"]
    # A system prompt's examples may be other tasks' inputs, so it is read last.
    for texts in (exchange.texts, system_prompts):
        text = "\n".join(texts)
        claims = [_claim(observer, ids, text) for observer in observers]
        if any(max(claims)):
            break
    best = max(claims)
    return [index for index, claim in enumerate(claims) if claim == best]
