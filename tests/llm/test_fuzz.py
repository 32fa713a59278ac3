"""No body, however mangled, makes a reader raise, return a wrong type, or run away with time or memory.

For a long run under caps on both: `python -m tests.llm.test_fuzz ROUNDS [SEED]`.
"""

import base64
import dataclasses
import json
import random
import resource
import signal
import sys
import tracemalloc
import zlib

import pytest

from hango_eval.llm.formats import FORMATS
from hango_eval.llm.prices import cost_micro_cents
from tests.support import bedrock_replies
from tests.support.scripted_model import Fail, Say, render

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
GEMINI_REQUEST = {
    "systemInstruction": {"parts": [{"text": "Be brief."}]},
    "tools": [{"functionDeclarations": [{"name": "add"}]}, {"googleSearch": {}}],
    "contents": [
        {"role": "model", "parts": [{"functionCall": {"name": "add", "args": {"a": 1}, "id": "c"}}]},
        {
            "parts": [
                {"functionResponse": {"name": "add", "response": {"output": 2}, "id": "c"}},
                {"text": "a"},
            ]
        },
    ],
}
CONVERSE_REQUEST = {
    "system": [{"text": "Be brief."}],
    "toolConfig": {"tools": [{"toolSpec": {"name": "add"}}], "toolChoice": {"any": {}}},
    "messages": [
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c", "name": "add", "input": {}}}]},
        {
            "role": "user",
            "content": [{"toolResult": {"toolUseId": "c", "content": [{"json": 2}]}}, {"text": "a"}],
        },
    ],
}
STREAMED_ARGUMENTS = [
    {"name": "add", "willContinue": True},
    {
        "partialArgs": [{"jsonPath": "$.a[0].b", "stringValue": "x", "willContinue": True}],
        "willContinue": True,
    },
    {"partialArgs": [{"jsonPath": "$.n", "numberValue": 1}]},
]
STATELESS_REPLY = {
    "data": [],
    "output": [],
    "predictions": [{"embeddings": {"statistics": {"token_count": 1}}}],
    "embedding": [],
    "inputTextTokenCount": 1,
    "meta": {"billed_units": {"input_tokens": 1, "search_units": 0}},
    "usage": {"prompt_tokens": 1, "cost": 0.5, "cost_in_usd_ticks": 1, "prompt_tokens_details": {}},
}


def sample(api):
    request = FORMATS[api].request("m", "Be brief.", [("user", "a"), ("assistant", "b")], tools=[TOOL])
    request[FORMATS[api].messages_key].append(RESULTS[api])
    return request


SAMPLES = [
    *((api, sample(api)) for api in RESULTS),
    ("gemini", GEMINI_REQUEST),
    ("bedrock-converse", CONVERSE_REQUEST),
    ("bedrock-invoke", CONVERSE_REQUEST | {"model": "nova"}),
    ("bedrock-invoke", sample("anthropic") | {"anthropic_version": "1"}),
    ("bedrock-invoke", sample("openai")),
]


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


def reshaped_frame(frame, rng):
    """Bedrock's frame with its JSON changed and its checksums right, so that the reader gets past them."""
    headers_end = 12 + int.from_bytes(frame[4:8])
    kind = frame[frame.index(b"-type") + 8 :].split(b"\r:")[0].decode()
    payload = json.loads(frame[headers_end:-4])
    if kind == "chunk" and rng.random() < 0.9:
        inner = reshaped(json.loads(base64.b64decode(payload["bytes"])), rng)
        return bedrock_replies.frame(kind, {"bytes": base64.b64encode(json.dumps(inner).encode()).decode()})
    return bedrock_replies.frame(kind, reshaped(payload, rng), rng.choice(["event"] * 9 + ["exception"]))


def with_odd_headers(frame, rng):
    framed = bytearray(frame[:-4])
    framed[rng.randrange(12, 60)] = rng.choice([0, 1, 6, 7, 9, 255])
    return bytes(framed) + zlib.crc32(framed).to_bytes(4)


def streamed_arguments():
    for call in STREAMED_ARGUMENTS:
        event = {"candidates": [{"content": {"parts": [{"functionCall": call}]}}]}
        yield b"data: %s\n\n" % json.dumps(event).encode()


def mangled_reply(api, request, rng):
    streamed = {"stream": rng.random() < 0.7, "stream_options": {"include_usage": True}}
    sent = render(api, {"model": "m"} | request | streamed, rng.choice(SAYS)).body
    pieces = [json.dumps(sent).encode()] if isinstance(sent, dict) else list(sent)
    if api == "gemini" and streamed["stream"] and rng.random() < 0.5:
        pieces[:0] = streamed_arguments()
    for _ in range(rng.randint(1, 3)):
        at, kind = rng.choice([rng.randrange(len(pieces)), -1]), rng.random()
        piece = pieces[at]
        if kind < 0.65:
            head, brace, rest = piece.partition(b"{")
            try:
                if piece.startswith(b"\0"):
                    pieces[at] = rng.choice([reshaped_frame] * 4 + [with_odd_headers])(piece, rng)
                    continue
                pieces[at] = head + json.dumps(reshaped(json.loads(brace + rest), rng)).encode() + b"\n\n"
            except (ValueError, LookupError, TypeError, RecursionError):
                continue
        elif kind < 0.8:
            pieces[at] = rng.choice([b"", piece * 2, rng.choice(pieces)])
        else:
            cut = rng.randint(0, len(piece))
            pieces[at] = piece[:cut] + rng.choice(ODD_BYTES) + piece[cut + rng.choice([0, 1, 50]) :]
    return b"".join(pieces)


def one_round(rng):
    if rng.random() < 0.1:
        wire_format = rng.choice([each for each in FORMATS.values() if not each.is_turn])
        request = {key: [["a"], {"text": "b"}] for key in ("input", "texts", "content", "prompt")}
        body = json.dumps(reshaped(STATELESS_REPLY, rng)).encode()
    else:
        api, request = rng.choice(SAMPLES)
        wire_format = FORMATS[api]
        body = mangled_reply(api, request, rng)

    completion = wire_format.read_reply(rng.choice([200] * 9 + [400]), body)
    texts = [completion.text, completion.model or "", completion.id or "", str(completion.fault)]
    texts += [text for call in completion.tool_calls for text in (call.id, call.name)]
    if parsed := wire_format.read_request(reshaped(request, rng), "/model/m/invoke"):
        texts += [text for part in parsed.parts for text in (part.name, part.text)] + parsed.hosted_state
    assert all(type(text) is str for text in texts), body
    assert all(n is None or (type(n) is int and n >= 0) for n in dataclasses.astuple(completion.tokens)), body
    assert (cost_micro_cents(completion, "m", own={"m": (1, 2, 0.5)}) or 0) >= 0, body
    if not completion.fault:
        assert wire_format.read_reply(200, wire_format.with_echo(body, {})) == completion, body
        rewritten = wire_format.rewrite_reply(body, lambda documents: None)
        assert wire_format.read_reply(200, rewritten) == completion, body
    assert all(type(document) is dict for document in wire_format.reply_documents(body)), body
    return completion.fault.kind if completion.fault else "read"


def test_mangled_bodies():
    rng = random.Random(20)
    assert {one_round(rng) for _ in range(3000)} >= {"read", "transient", "unreadable"}


def floods(api, times):
    """Streams that repeat one event, for each event of a reply."""
    events = list(render(api, {"model": "m", "stream": True}, SAYS[0]).body)
    if api == "gemini":
        events[:0] = streamed_arguments()
    for at, event in enumerate(events):
        yield b"".join([*events[:at], event * times, *events[at:]])
    yield from (b"data: {}\n" + filler * times * 20 for filler in (b"\r", b"data:\n", b":\n", b"x", b"\xf0"))


@pytest.mark.parametrize("api", dict(SAMPLES))
def test_memory_stays_in_proportion_to_the_body(api):
    FORMATS[api].read_reply(200, b"")  # Its imports are not counted.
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
    for api in dict(SAMPLES):
        for body in floods(api, 20_000):
            signal.setitimer(signal.ITIMER_PROF, 2 + len(body) / 1e6)
            FORMATS[api].read_reply(200, body)
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(f"{rounds:,} rounds, and every flood, within the caps")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
