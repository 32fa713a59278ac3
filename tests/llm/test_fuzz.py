"""No body, however mangled, makes a reader raise, return a wrong type, or run away with time or memory.

For a long run under caps on both: `python -m tests.llm.test_fuzz ROUNDS [SEED]`.
"""

import dataclasses
import json
import random
import resource
import signal
import sys
import tracemalloc

import pytest

from hango_eval.llm.formats import FORMATS
from hango_eval.llm.prices import cost_micro_cents
from tests.support.model_replies import Fail, Say, render

ODD_VALUES = [
    None,
    True,
    -1,
    2**70,
    0.5,
    "",
    "x",
    "error",
    "\ud800",
    [],
    {},
    [None],
    [[]],
    [{}],
    {"type": []},
]
ODD_BYTES = [
    b"\n",
    b"\r",
    b"\n\n",
    b"data:",
    b"event: error\n",
    b"\xff",
    b"\0",
    b"[DONE]",
    b"[" * 2000,
    b"NaN",
]
TOOL = {"type": "function", "function": {"name": "add", "parameters": {}}}
SAYS = [
    Say("<think>a</think>b", [("add", {"a": [1]}), ("add", {})], "c", cached_tokens=3),
    Say("a", stop="refusal"),
    Fail(200, "overloaded_error", "Overloaded"),
]
RESULTS = {
    "openai": {"role": "tool", "tool_call_id": "c", "content": [{"type": "text", "text": "2"}]},
    "responses": {"type": "function_call_output", "call_id": "c", "output": "2"},
    "anthropic": {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "2"}]},
}


def reshaped(value, rng):
    """`value` with one thing inside it replaced or left out."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(ODD_VALUES)
    changed = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.15:
        del changed[key]
    else:
        changed[key] = reshaped(value[key], rng)
    return changed


def mangled_reply(api, request, rng):
    streamed = {"stream": rng.random() < 0.7, "stream_options": {"include_usage": True}}
    sent = render(api, request | streamed, rng.choice(SAYS)).body
    pieces = [json.dumps(sent).encode()] if isinstance(sent, dict) else list(sent)
    for _ in range(rng.randint(1, 3)):
        at, kind = rng.choice([rng.randrange(len(pieces)), -1]), rng.random()
        piece = pieces[at]
        if kind < 0.65:
            head, brace, rest = piece.partition(b"{")
            try:
                pieces[at] = head + json.dumps(reshaped(json.loads(brace + rest), rng)).encode() + b"\n\n"
            except (ValueError, RecursionError):
                continue
        elif kind < 0.8:
            pieces[at] = rng.choice([b"", piece * 2, rng.choice(pieces)])
        else:
            cut = rng.randint(0, len(piece))
            pieces[at] = piece[:cut] + rng.choice(ODD_BYTES) + piece[cut + rng.choice([0, 1, 50]) :]
    return b"".join(pieces)


def one_round(rng):
    api, wire_format = rng.choice(list(FORMATS.items()))
    request = wire_format.request("m", "Be brief.", [("user", "a"), ("assistant", "b")], tools=[TOOL])
    request[wire_format.messages_key].append(RESULTS[api])
    body = mangled_reply(api, request, rng)

    completion = wire_format.read_reply(rng.choice([200] * 9 + [400]), body)
    texts = [completion.text, completion.model or "", completion.id or "", str(completion.fault)]
    texts += [text for call in completion.tool_calls for text in (call.id, call.name)]
    if parsed := wire_format.read_request(reshaped(request, rng)):
        texts += [text for part in parsed.parts for text in (part.name, part.text)] + parsed.hosted_state
    assert all(type(text) is str for text in texts), body
    assert all(n is None or (type(n) is int and n >= 0) for n in dataclasses.astuple(completion.tokens)), body
    assert (cost_micro_cents(completion, "m", own={"m": (1, 2, 0.5)}) or 0) >= 0, body
    if not completion.fault:
        assert wire_format.read_reply(200, wire_format.with_echo(body, {})) == completion, body
    return completion.fault.kind if completion.fault else "read"


def test_mangled_bodies():
    rng = random.Random(20)
    assert {one_round(rng) for _ in range(1500)} >= {"read", "transient", "unreadable"}


def floods(api, times):
    """Streams that repeat one event, for each event of a reply."""
    events = list(render(api, {"model": "m", "stream": True}, SAYS[0]).body)
    for at, event in enumerate(events):
        yield b"".join([*events[:at], event * times, *events[at:]])
    yield from (b"data: {}\n" + filler * times * 20 for filler in (b"\r", b"data:\n", b":\n", b"x", b"\xf0"))


@pytest.mark.parametrize("api", FORMATS)
def test_memory_stays_in_proportion_to_the_body(api):
    for body in floods(api, 150):
        tracemalloc.start()
        try:
            FORMATS[api].read_reply(200, body)
            assert tracemalloc.get_traced_memory()[1] < 50_000 + 25 * len(body), body[-300:]
        finally:
            tracemalloc.stop()


def main(rounds, seed=0):
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    rng = random.Random(seed)
    for _ in range(rounds):
        signal.setitimer(signal.ITIMER_PROF, 0.5)  # Its signal ends the process.
        one_round(rng)
    for api, wire_format in FORMATS.items():
        for body in floods(api, 20_000):
            signal.setitimer(signal.ITIMER_PROF, 2 + len(body) / 1e6)
            wire_format.read_reply(200, body)
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(f"{rounds:,} rounds, and every flood, within the caps")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
