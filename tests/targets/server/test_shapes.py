"""The usual shapes of messages and lists, read with the built-in profile."""

import asyncio
import json
import random

import pytest

from hango_eval._util.http import Service
from hango_eval.errors import AttemptError
from hango_eval.targets.server import MAX_SLUG_LENGTH, Conversation, Run
from hango_eval.targets.server.hango import HangoApi
from hango_eval.targets.server.messages import MessageReader
from hango_eval.targets.server.profile import build_profile
from hango_eval.targets.server.target import agent_slug
from tests.support.http_server import Response, StandIn

ASKS = {"role": "user", "content": "go"}
ANSWERS = {"role": "assistant", "content": "done"}
ARGS = {"path": "/a"}
RM = {"name": "rm", "arguments": ARGS}
CALL = {"id": "c", **RM}
CALLS = {"role": "assistant", "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "c", "content": "no"}
USE = {"type": "tool_use", "id": "c", "name": "rm", "input": ARGS}
BLOCK = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "no"}]}


def column(text):
    return {"String": text, "Valid": True}


# In each, the agent calls `rm`, which fails with the output "no".
SHAPES = {
    "blocks": [
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "hm"}, USE]},
        {"role": "user", "content": [BLOCK | {"is_error": True}]},
    ],
    "listed and in blocks": [CALLS | {"content": [USE]}, RESULT | {"is_error": True}],
    "functions": [
        CALLS | {"tool_calls": [{"id": "c", "function": {"name": "rm", "arguments": json.dumps(ARGS)}}]},
        RESULT | {"status": "error"},
    ],
    "typed parts": [
        {"role": "agent", "parts": [{"kind": "tool_call", "call_id": "c", "tool": "rm", "args": ARGS}]},
        {"role": "tool", "parts": [{"kind": "tool_result", "call_id": "c", "output": "no", "ok": False}]},
    ],
    "parts without types or ids": [
        {"role": "model", "parts": [{"functionCall": {"name": "rm", "args": ARGS}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "rm", "response": "no", "error": "x"}}]},
    ],
    "items of their own": [
        {"role": "assistant", "content": "Removing."},
        {
            "type": "function_call",
            "id": "item-1",
            "call_id": "c",
            "name": "rm",
            "arguments": json.dumps(ARGS),
        },
        {"type": "function_call_output", "id": "item-2", "call_id": "c", "output": "no", "status": "failed"},
    ],
    "the result on the call": [CALLS | {"tool_calls": [CALL | {"result": "no", "is_error": True}]}],
    "a block that holds its result": [
        {"author": "agent", "parts": [{"type": "tool", **CALL, "response": "no", "status": "error"}]}
    ],
    "untagged structs": [
        {
            "Role": "assistant",
            "Content": "",
            "ToolCalls": [{"ID": "c", "Name": "rm", "Args": "eyJwYXRoIjoiL2EifQ=="}],
        },
        {"Role": "tool", "Content": "no", "ToolCalls": None, "ToolCallID": "c", "IsError": True},
    ],
    "nullable columns": [
        {"Role": "assistant", "Content": {"String": "", "Valid": False}, "ToolCalls": [CALL]},
        {"Role": "tool", "Content": column("no"), "ToolCallID": column("c"), "Status": "STEP_STATUS_FAILED"},
    ],
    "wrapped": [
        {"seq": 2, "message": CALLS},
        {"role": "tool", "content": "no", "tool_result": {"call_id": "c", "is_error": True}},
    ],
    "wrappers within wrappers": [
        {
            "content": {
                "role": "ai",
                "parts": [{"type": "tool_call", "tool_call": {"id": "c", "function": RM}}],
            }
        },
        {"content": {"role": "tool", "parts": [{"tool_response": {"id": "c", "result": "no", "ok": False}}]}},
    ],
    "under the key that its type names": [
        {"id": "m2", "type": "ai", "ai": {"text": "", "tool_calls": [CALL]}},
        {"id": "m3", "type": "tool_result", "tool_result": {"tool_call": "c", "output": "no", "ok": False}},
    ],
    "named by its one key": [
        {"id": "m2", "assistant_message": {"parts": [{"text": "Removing.", "tool_call": CALL}]}},
        {"id": "m3", "tool_result": {"tool_call_id": "c", "error": "no"}},
    ],
    "events": [
        {"kind": "ToolCalled", "data": {"call_id": "c", "tool": "rm", "args": ARGS}},
        {"kind": "HistoryCompacted", "data": {"content": "So far"}},
        {"kind": "ToolFailed", "data": {"call_id": "c", "output": "no"}},
    ],
    "a summary as a block": [
        {"role": "assistant", "content": [{"type": "summary", "text": "So far"}]},
        CALLS,
        RESULT | {"is_error": True},
    ],
    "content as an object": [
        {"role": "assistant", "content": {"text": "", "tool_calls": [CALL]}},
        {"role": "tool", "content": {"text": "no", "tool_call_id": "c", "is_error": True}},
    ],
}


def read(*stored, changes=None):
    reader = MessageReader(build_profile(changes or {}, "test"), "the route", from_profile=True)
    return reader.read_pages([list(stored)], "run")


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_the_same_conversation(shape, order):
    conversation = read(*[ASKS, *SHAPES[shape], ANSWERS][::order])

    assert [(c.name, c.arguments, c.output, c.outcome) for c in conversation.tool_calls] == [
        ("rm", ARGS, "no", "error")
    ]
    assert [message.role for message in conversation.messages] == ["user", "assistant", "assistant"]
    assert conversation.ends_in_an_answer and not conversation.unknown_content


@pytest.mark.parametrize(
    ("result", "outcome"),
    [
        ({}, "ok"),
        ({"is_error": False, "content": "Error log"}, "ok"),
        ({"status": "completed", "is_error": True}, "error"),
        ({"content": "Error: no such file"}, None),
        ({"went_wrong": True}, None),
        ({"status": "odd"}, None),
        ({"content": {"status": "cancelled", "data": {"status": "failed", "role": "user"}}}, "ok"),
        ({"content": '{"ok": false}'}, None),
        ({"exception": {"message": "no"}}, None),
    ],
)
def test_a_missing_flag_means_success_unless_something_hints_otherwise(result, outcome):
    assert read(ASKS, CALLS, RESULT | result).tool_calls[0].outcome == outcome


@pytest.mark.parametrize(
    "stored",
    [
        [ANSWERS | {"parts": [{"type": "text", "text": "something else"}]}],
        [CALLS, RESULT | {"is_error": False, "status": "failed"}],
        [CALLS | {"content": [USE | {"name": "ls"}]}],
        [CALLS | {"tool_calls": [CALL | {"input": {"path": "/b"}}]}],
    ],
)
def test_readings_that_disagree_are_an_error(stored):
    with pytest.raises(AttemptError, match=r"disagree|different"):
        read(ASKS, *stored)


def test_what_may_be_a_call_is_noticed_until_a_profile_names_it():
    deed = ANSWERS | {"content": [CALL | {"type": "deed"}]}

    assert read(ASKS, ANSWERS | {"invocations": [CALL]}).unknown_content == "invocations"
    assert read(ASKS, deed).unknown_content == "deed"
    for changes in (
        {"blocks": {"tool_call": ["deed"]}},
        {"message": {"tool_calls": "content[?type == 'deed']"}},
    ):
        named = read(ASKS, deed, changes=changes)
        assert (named.unknown_content, [call.name for call in named.tool_calls]) == (None, ["rm"])


def test_a_tool_whose_name_sounds_like_a_summary_is_not_passed_over():
    part = {"type": "tool-summarize", "input": ARGS}

    assert read(ASKS, ANSWERS | {"content": [part]}).unknown_content == "tool-summarize"


def test_an_answer_that_is_called_a_summary_is_still_the_answer():
    assert read(ASKS, ANSWERS | {"type": "final_summary"}).ends_in_an_answer


def test_a_run_that_is_kept_in_one_message_has_its_turns_and_its_answer():
    texts = [{"type": "text", "text": text} for text in ("Let me see.", "done")]
    second = [USE | {"id": "d"}, BLOCK | {"tool_use_id": "d"}]

    messages = read(ASKS, ANSWERS | {"content": [texts[0], USE, BLOCK, *second, texts[1]]}).messages

    said = [(message.content, len(message.tool_calls)) for message in messages]
    assert said == [("go", 0), ("Let me see.", 1), ("", 1), ("done", 0)]


@pytest.mark.parametrize(
    ("reply", "is_in_doubt"),
    [
        ({"content": ""}, True),
        ({"created_at": 1}, True),
        ({"content": "Let me see.", "tool_calls": 2}, True),
        ({"parts": [{"text": "Let me see."}, {"tool_invocation_id": "c"}]}, True),
        ({"content": "Let me see.", "tool_call_ids": ["c"]}, True),
        ({"content": "Let me see.", "tool_calls": 0, "parallel_tool_calls": True}, False),
        ({"content": [{"type": "thinking", "thinking": "hm"}]}, False),
        ({"content": "", "reasoning": "hm"}, False),
        ({"content": "Let me see.", "tool_calls": 0, "tool_calls_url": "/calls"}, False),
    ],
)
def test_a_reply_may_show_that_its_calls_are_kept_elsewhere(reply, is_in_doubt):
    conversation = read(ASKS, {"role": "assistant", **reply}, ANSWERS)

    assert bool(conversation.doubt_about_calls) == is_in_doubt


def damaged(value, rng):
    """`value` with some of its parts dropped, or replaced by JSON of another type."""
    if rng.random() < 0.06:
        return rng.choice([None, "", "text", 0, 7, True, [], [1], [[]], {}, {"type": []}, USE, BLOCK])
    if isinstance(value, dict):
        return {key: damaged(item, rng) for key, item in value.items() if rng.random() > 0.04}
    return [damaged(item, rng) for item in value] if isinstance(value, list) else value


def test_damaged_messages_are_read_or_refused_and_never_crash():
    rng = random.Random(3)
    reader = MessageReader(build_profile({}, "test"), "the route", from_profile=True)
    refused = 0
    for shape in [*SHAPES.values()] * 300:
        stored = [damaged(message, rng) for message in (ASKS, *shape, ANSWERS)]
        try:
            reader.read_pages([stored], "run").replies(0, ["go"])
        except AttemptError as error:
            assert "the route" in str(error)
            refused += 1
    assert 0 < refused < len(SHAPES) * 300


def test_a_runs_replies_are_found_after_compaction_has_shortened_the_list():
    messages = read({"role": "system", "content": "A summary."}, ASKS, CALLS, RESULT, ANSWERS).messages

    assert Conversation(messages).replies(10, ["first", "go"]) == messages[1:]


def paged(style, items, start, size):
    """One page of `items`, and the headers that go with it."""
    end = start + size
    page = items[start:end]
    more = end < len(items)
    bodies = {
        "cursor": {"messages": page} | ({"next_cursor": str(end)} if more else {}),
        "pageToken": {"items": page, "nextPageToken": str(end) if more else ""},
        "starting_after": {"data": page, "has_more": more, "last_id": str(end)},
        "after": {"data": {"messages": page, "has_more": more}},
        "offset": {"items": page, "meta": {"total": len(items)}},
        "from": page,
        "after_seq": {"messages": page or None, "next_after_seq": min(end, len(items))},
    }
    return bodies[style], {"Link": f'</next?from={end}>; rel="next"'} if more and style == "from" else {}


class Pages(StandIn):
    def handle(self, request):
        return Response(200, *paged(self.style, self.items, int(request.query.get(self.style, 0)), self.size))


def test_every_kind_of_paging_gives_the_whole_list_in_order():
    rng = random.Random(1)
    styles = ["cursor", "pageToken", "starting_after", "after", "offset", "from", "after_seq"]

    async def texts(server):
        async with Service(server.url, {}) as service:
            api = HangoApi(build_profile({}, "test"), service)
            conversation = await api.conversation(Run("run", "session", 0, state="succeeded"))
            return [message.content for message in conversation.messages]

    with Pages() as server:
        for server.style in styles * 6:
            said = [str(number) for number in range(2 * rng.randint(1, 6))]
            stored = [{"role": ["user", "assistant"][int(text) % 2], "content": text} for text in said]
            stored = stored[:: rng.choice([1, -1])]
            server.items = [message | {"id": str(place)} for place, message in enumerate(stored, 1)]
            server.size = rng.randint(1, 5)

            assert asyncio.run(texts(server)) == said, (server.style, server.size)


def test_a_slug_fits_and_keeps_its_ending():
    rng = random.Random(2)
    for _ in range(200):
        name, namespace = ("".join(rng.choices("aZ9_-. é", k=rng.randrange(70))) for _ in range(2))

        slug = agent_slug(name, namespace, "0123abcd")

        assert len(slug) <= MAX_SLUG_LENGTH and slug.endswith("-0123abcd") and "--" not in slug
        assert set(slug) <= set("abcdefghijklmnopqrstuvwxyz0123456789-")
    assert (
        agent_slug("long-conversation-compaction", "pr-12", "0123abcd")
        == "eval-long-conversation-co-pr-12-0123abcd"
    )
