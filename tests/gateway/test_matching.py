"""Seeded properties of the request's key, of suggested masks, and of reading a reply in pieces."""

import gzip
import json
import random
import uuid
from datetime import datetime, timedelta

from hango_eval.gateway import matching
from hango_eval.gateway.exchange import Exchange
from hango_eval.gateway.matching import Digests, Masks

BODIES = {
    "/v1/chat/completions": {
        "messages": [
            {"role": "system", "content": "Be kind."},
            {"role": "user", "content": "Hi", "name": "a"},
        ],
        "tools": [{"type": "function", "function": {"name": "f", "parameters": {"required": ["x", "y"]}}}],
        "response_format": {"type": "json_object"},
    },
    "/v1/responses": {
        "instructions": "Be kind.",
        "input": [
            {"role": "user", "content": "Hi"},
            {"type": "function_call_output", "call_id": "1", "output": "4"},
        ],
        "reasoning": {"effort": "low"},
    },
    "/v1/messages": {
        "system": [{"type": "text", "text": "Be kind.", "cache_control": {"type": "ephemeral"}}],
        "messages": [
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "4"}]}
        ],
        "max_tokens": 5,
    },
}


def sent(path, body, headers=None, masks=()):
    call = Exchange("POST", f"http://provider.test{path}", headers or {}, json.dumps(body).encode())
    return call.request and Digests(Masks(masks), {}).of_request(call)


def shuffled(value, rng):
    if isinstance(value, dict):
        return {key: shuffled(value[key], rng) for key in rng.sample(list(value), len(value))}
    return [shuffled(item, rng) for item in value] if isinstance(value, list) else value


def mutated(value, rng):
    """`value` with one thing, at any depth, changed, added or removed."""
    if not isinstance(value, dict | list):
        return f"{value}!"
    copy = value.copy()
    place = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if (choice := rng.random()) < 0.15:
        del copy[place]
    elif choice < 0.3:
        copy = copy | {"extra": None} if isinstance(copy, dict) else [*copy, copy[place]]
    else:
        copy[place] = mutated(copy[place], rng)
    return copy


def test_the_key_follows_every_change_of_the_body_and_not_its_layout():
    rng, compared = random.Random(4), 0
    for path, rest in BODIES.items():
        original = sent(path, body := {"model": "m"} | rest)
        for _ in range(300):
            assert sent(path, shuffled(body, rng))[:2] == original[:2]
            if changed := sent(path, mutated(body, rng)):
                compared += 1
                assert changed.key != original.key
    assert compared > 700


def test_the_key_has_no_credential_or_request_id():
    path, body = "/v1/messages", {"model": "m"} | BODIES["/v1/messages"]
    key = sent(f"{path}?beta=true", body).key
    incidental = (
        "authorization x-api-key api-key idempotency-key x-request-id traceparent x-stainless-retry-count"
    )
    assert sent(f"{path}?key=1&beta=true", body, dict.fromkeys(incidental.split(), "1")).key == key
    assert sent(path, body).key != key
    for name in ("anthropic-beta", "anthropic-version", "x-portkey-config"):
        assert sent(f"{path}?beta=true", body, {name: "1"}).key != key


def test_a_suggested_mask_hides_what_varies_and_leaves_the_words():
    rng, path = random.Random(5), "/v1/chat/completions"
    varying = [
        lambda: str(uuid.UUID(int=rng.getrandbits(128))),
        lambda: (datetime(2020, 1, 1) + timedelta(seconds=rng.uniform(0, 1e8))).isoformat(),
        lambda: f"ord_{rng.getrandbits(64):016x}",
        lambda: f"{rng.uniform(0, 99):.3f} ms",
    ]

    def request(words, values, masks=()):
        text = f"{words} {' and '.join(values)}."
        return sent(path, {"model": "m", "messages": [{"role": "user", "content": text}]}, masks=masks)

    for _ in range(40):
        makers = rng.sample(varying, rng.randint(1, 3))
        values = [[make() for make in makers] for _ in range(3)]
        recorded, first, second = (request("Note", each) for each in values)
        matching.mark_what_varies(found := matching.differences(recorded.parts, first.parts), first, second)
        [(varies, mask)] = [(difference.varies, difference.mask) for difference in found]
        assert varies and len({request("Note", each, [mask]).key for each in values}) == 1
        assert request("Note", values[0], [mask]).key != request("Mind", values[0], [mask]).key


def test_a_chunked_compressed_reply_reads_the_same_however_it_is_cut():
    rng = random.Random(6)
    for _ in range(100):
        rest = gzip.compress(body := rng.randbytes(rng.randint(1, 300)) + b"\r\n0\r\n")
        wire = b""
        while piece := rest[: rng.randint(1, 40)]:
            wire, rest = wire + b"%x;a=b\r\n%s\r\n" % (len(piece), piece), rest[len(piece) :]
        call = Exchange("POST", "", {}, None, reply_headers={"content-encoding": "gzip"}, chunked=True)
        for data in (wire[: (cut := rng.randrange(len(wire)))], wire[cut:] + b"0\r\n\r\n"):
            call.receive(data)
            assert body.startswith(call.reply or b"")
        assert call.reply == body
