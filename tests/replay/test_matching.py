"""Seeded properties of how requests are compared, of what may vary in them, and of reading a reply."""

import gzip
import itertools
import json
import random
import string
import time
import uuid
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from hango_eval.errors import UsageError
from hango_eval.gateway.exchange import Exchange
from hango_eval.llm.formats import FORMATS
from hango_eval.replay import replies
from hango_eval.replay.capture import Capture
from hango_eval.replay.clock import DAY, Clock
from hango_eval.replay.matching import LearningMatcher, RecordingMatcher
from hango_eval.replay.parts import Masks, Part, PartReader, SentRequest
from hango_eval.replay.recording import RecordedAttempt, RecordedCall

NOW = datetime(2031, 3, 9, 14, 5, 30, 250_000, UTC).timestamp()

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


def sent(path, body, headers=None):
    exchange = Exchange("POST", f"http://provider.test{path}", headers or {}, json.dumps(body).encode())
    attempt = SimpleNamespace(nonce="kamorutesi", id="0" * 32, folder=None)
    reader = PartReader(attempt, Masks([]), "salt", time.time())
    return exchange.request and [part[:3] for part in reader.request(exchange).parts]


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


def test_the_parts_follow_every_change_of_the_body_and_not_its_layout():
    rng, compared = random.Random(4), 0
    for path, rest in BODIES.items():
        original = sent(path, body := {"model": "m"} | rest)
        for _ in range(300):
            assert sent(path, shuffled(body, rng)) == original
            if changed := sent(path, mutated(body, rng)):
                compared += 1
                assert changed != original
    assert compared > 700


def test_the_parts_have_no_credential_or_request_id():
    path, body = "/v1/messages", {"model": "m"} | BODIES["/v1/messages"]
    parts = sent(f"{path}?beta=true", body)
    incidental = "authorization x-api-key idempotency-key x-request-id traceparent x-stainless-retry-count"
    assert sent(f"{path}?key=1&beta=true", body, dict.fromkeys(incidental.split(), "1")) == parts
    assert sent(path, body) != parts
    for name in (
        "anthropic-beta",
        "anthropic-version",
        "x-portkey-config",
        "x-tenant-id",
        "content-type",
        "accept-language",
    ):
        assert sent(f"{path}?beta=true", body, {name: "1"}) != parts


def request(text, at):
    part = Part("tool_result", "tool", json.dumps(text))
    return SentRequest([part], [], {}, Clock(at - 2, at - 1, at))


def attempt_with(parts):
    """It has one call, which sent these parts."""
    timing = {"duration_ms": 0, "silence_ms": 0, "cost_micro_cents": 0}
    call = RecordedCall(
        role="target", parts=[(0, len(parts))], credentials={}, status=200, reply="", **timing
    )
    names = dict.fromkeys(("id", "tools", "set_up", "salt"), "")
    return RecordedAttempt(
        **names, status="passed", duration_ms=0, slowest_call_ms=0, model_ms=[], calls=[call]
    )


def replays(live, check, later, *, days_later=40):
    """Whether a text that was recorded as `live` and checked as `check` is repeated by `later`."""
    first = request(live, NOW)
    learner = LearningMatcher(Capture(attempt_with(first.parts), first.parts, [first.clock], "", ""))
    if not learner.take_call("target", request(check, NOW + 7)):
        return "never"
    stored = learner.capture.recorded(learner.learnt)[0].model_dump_json()
    matcher = RecordingMatcher(RecordedAttempt.model_validate_json(stored))
    return bool(matcher.take_call("target", request(later, NOW + days_later * DAY + 4000)))


def test_fresh_ids_are_learnt_and_the_words_around_them_still_count():
    rng = random.Random(5)
    makers = [
        lambda: str(uuid.UUID(int=rng.getrandbits(128))),
        lambda: f"ord_{rng.getrandbits(64):016x}",
        lambda: f"CMP-{rng.randint(1000, 9999)}",
        lambda: f"/tmp/{rng.getrandbits(48):012x}.txt",
        lambda: "".join(rng.choices(string.ascii_letters + string.digits + "-_", k=22)),
        lambda: json.dumps({"ticket_id": rng.randint(1000, 999_999) + 100_000}),
        lambda: json.dumps({"response_time": round(rng.uniform(0, 20), 4)}),
        lambda: f"took {rng.randint(1, 9000)}ms",
    ]
    for _ in range(300):
        chosen = rng.sample(makers, rng.randint(1, 4))
        live, check, later = ("\n".join(make() for make in chosen) for _ in range(3))
        assert replays(f"{live} costs 42", f"{check} costs 42", f"{later} costs 42") is True, (
            live,
            check,
            later,
        )
        assert replays(f"{live} costs 42", f"{check} costs 42", f"{later} costs 43") is False


@pytest.mark.parametrize(
    "layout",
    [
        "%Y-%m-%dT%H:%M:%S.%f+00:00",
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%d",
        "%A, %B %d, %Y",
        "%d %b %Y at %I:%M %p",
        "%m/%d/%Y (%A)",
        "%a %b %e %H:%M:%S",
        "-rw-r--r-- 1 root root 12 %b %e %H:%M notes",
        "%s",
    ],
)
def test_the_clock_may_move_on_but_not_stand_still(layout):
    def shown(seconds):
        moment = datetime.fromtimestamp(NOW + seconds, UTC)
        return f"It is {int(moment.timestamp()) if layout == '%s' else moment.strftime(layout)}."

    later = 40 * DAY + 4000
    assert replays(shown(0), shown(7), shown(later)) is True
    assert replays(shown(0), shown(7), shown(later - 9 * DAY)) is False


def test_a_time_keeps_its_distance_from_the_clock():
    def expiry(seconds, days):
        return (datetime.fromtimestamp(NOW + seconds, UTC) + timedelta(days)).isoformat()

    later = 40 * DAY + 4000
    outcomes = [replays(expiry(0, 30), expiry(7, 30), expiry(later, days)) for days in (30, 29, -30, 0)]
    assert outcomes == [True, False, False, False]


@pytest.mark.parametrize(
    ("live", "check", "later", "outcome"),
    [
        ("3 rows", "4 rows", "3 rows", "never"),
        ('{"price": 1234}', '{"price": 5678}', '{"price": 1234}', "never"),
        ('{"id": 7}', '{"id": 8}', '{"id": 9}', "never"),
        ("weighs 1200kg", "weighs 1300kg", "weighs 1200kg", "never"),
        ("the total number is 5001", "the total number is 5002", "the total number is 5003", "never"),
        ('{"amount": "USD4211"}', '{"amount": "USD9930"}', '{"amount": "USD1000"}', "never"),
        ("1280x1024", "1920x1080", "1280x1024", "never"),
        ("order number is 5001", "order number is 8842", "order number is 3127", True),
        ("id 3fa27b9c1", "id 77e0d12ab", "id undefined", False),
        ("id 3fa27b9c1", "id 77e0d12ab", "id 90C1D44EF", False),
        ("code ACTIVE", "code CLOSED", "code ACTIVE", "never"),
        ("confirmation XKQPLM", "confirmation BRTWZA", "confirmation 7HGT2K", True),
        ("POL-2041 CMP-1111", "POL-2041 CMP-2222", "POL-2042 CMP-3333", False),
        ("CMP-1111", "CMP-2222", "ERR-3333", False),
        ("CMP-1111-paid", "CMP-2222-paid", "CMP-3333-void", False),
        ("CMP-1111 CMP-1111", "CMP-2222 CMP-2222", "CMP-3333 CMP-4444", False),
        ("CMP-1111 CMP-5555", "CMP-2222 CMP-6666", "CMP-3333 CMP-3333", False),
        ("due 2031-04-01", "due 2031-04-01", "due 2031-04-02", False),
        ("open Sunday, from 14:05", "open Sunday, from 14:05", "open Sunday, from 14:05", True),
    ],
)
def test_only_what_varied_and_looks_like_an_id_or_a_time_is_ignored(live, check, later, outcome):
    assert replays(live, check, later) == outcome


def test_a_short_result_has_another_digest_under_another_prompt():
    def digest_under(prompt):
        parts = [Part("system", "system", json.dumps(prompt)), Part("tool_result", "pin", '"4821"')]
        capture = Capture(attempt_with(parts), parts, [Clock(0, 0, 0)] * 2, "", "")
        return capture.recorded({})[0].parts[1].digest

    assert digest_under("Be kind.") == digest_under("Be kind.") != digest_under("Be brief.")


def test_a_date_keeps_the_order_of_its_day_and_month():
    outcomes = [replays("03/09/2031", "03/09/2031", later) for later in ("04/18/2031", "18/04/2031")]
    assert outcomes == [True, False]


def test_seconds_are_not_milliseconds():
    later = int(NOW) + 40 * DAY + 4000
    assert replays(f"at {int(NOW)}", f"at {int(NOW) + 7}", f"at {later}000") is False


def test_a_date_is_mapped_only_where_it_stands_by_itself():
    text = "On 2031-03-09, not 2031-03-09T10:00 or 2031-03-09 10:00 or log-2031-03-09."
    body = json.dumps({"choices": [{"message": {"content": text}}]}).encode()
    mapped = replies.with_values(FORMATS["openai"], body, {"2031-03-09": "2031-04-18"})
    assert FORMATS["openai"].read_reply(200, mapped).text == text.replace("On 2031-03-09", "On 2031-04-18")


def test_an_id_is_mapped_wherever_a_stream_cuts_it():
    rng, wire_format = random.Random(7), FORMATS["openai"]
    text = "See CMP-4066, not CMP-40667 or XCMP-4066. CMP-4066"
    for _ in range(100):
        cuts = [0, *sorted(rng.sample(range(1, len(text)), rng.randint(0, 12))), len(text)]
        deltas = ({"content": text[start:end]} for start, end in itertools.pairwise(cuts))
        events = [json.dumps({"choices": [{"index": 0, "delta": delta}]}) for delta in deltas]
        body = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]).encode()
        mapped = replies.with_values(wire_format, body, {"CMP-4066": "CMP-8"})
        assert wire_format.read_reply(200, mapped).text == "See CMP-8, not CMP-40667 or XCMP-4066. CMP-8"


@pytest.mark.parametrize(
    "pattern", [r"\d+(\.\d+)?", r"\w*\d\w*", ".+", r"\b\d\d\b", r"\d+\.\d+", r"\s\d+", r"\$\d+", r": \d+"]
)
def test_a_pattern_that_would_hide_any_price_is_refused(pattern):
    with pytest.raises(UsageError, match="in stock"):
        Masks([r"stock: \d+", r"\d{4}-\d\d-\d\d", "[0-9a-f]{8,}", pattern])


def test_a_chunked_compressed_reply_reads_the_same_however_it_is_cut():
    rng = random.Random(6)
    for _ in range(100):
        rest = gzip.compress(body := rng.randbytes(rng.randint(1, 300)) + b"\r\n0\r\n")
        wire = b""
        while piece := rest[: rng.randint(1, 40)]:
            wire, rest = wire + b"%x;a=b\r\n%s\r\n" % (len(piece), piece), rest[len(piece) :]
        call = Exchange(
            "POST",
            "",
            {},
            None,
        )
        call.begin_reply(200, {"content-encoding": "gzip"}, chunked=True)
        for data in (wire[: (cut := rng.randrange(len(wire)))], wire[cut:] + b"0\r\n\r\n"):
            call.receive(data)
            assert body.startswith(call.reply or b"")
        assert call.reply == body
