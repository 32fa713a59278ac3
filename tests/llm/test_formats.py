import json

import pytest

from hango_eval.llm.formats import FORMATS, format_of
from hango_eval.llm.wire import Tokens, ToolResult, ToolUse
from tests.support.model_replies import Say, render

CHAT, RESPONSES, MESSAGES = (FORMATS[name] for name in ("openai", "responses", "anthropic"))
each_format = pytest.mark.parametrize("wire_format", [CHAT, RESPONSES, MESSAGES], ids=lambda each: each.name)


def sent(wire_format, reply, **body):
    body = render(wire_format.name, {"model": "m"} | body, reply).body
    return json.dumps(body).encode() if isinstance(body, dict) else b"".join(body)


def read(wire_format, document):
    return wire_format.read_reply(200, json.dumps(document).encode())


def stream(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/v1/chat/completions", CHAT),
        ("/openai/deployments/d/chat/completions/", CHAT),
        ("/v1/responses", RESPONSES),
        ("/anthropic/v1/messages", MESSAGES),
        ("/v1/threads/t/messages", None),
        ("/v1/models", None),
    ],
)
def test_routes(path, expected):
    assert format_of(path) is expected


@each_format
@pytest.mark.parametrize("streamed", [False, True])
def test_why_it_stopped_and_that_reasoning_is_not_the_answer(wire_format, streamed):
    def completion(say):
        return wire_format.read_reply(200, sent(wire_format, say, stream=streamed))

    for stop in ("end", "length", "refusal"):
        assert completion(Say("Well", stop=stop)).stop == stop
    assert completion(Say("<think>Maybe 42? No.</think>It is 41.", reasoning="42")).text == "It is 41."
    assert completion(Say("<think>Maybe 42", stop="length")).text == ""


@each_format
def test_a_stream_cut_at_any_byte_is_whole_or_a_transient_fault(wire_format):
    whole = sent(wire_format, Say("Né.", [("add", {"a": 1})]), stream=True)
    expected = wire_format.read_reply(200, whole)
    cuts = [wire_format.read_reply(200, whole[:end]) for end in range(0, len(whole), 7)]
    assert all(cut.fault.kind == "transient" if cut.fault else cut == expected for cut in cuts)
    assert cuts[len(cuts) // 2].fault


@each_format
def test_a_stream_reads_the_same_however_its_lines_end(wire_format):
    plain = sent(wire_format, Say("a\u2028b\x85c"), stream=True)
    variants = [plain.replace(b"\n", b"\r\n"), b": PROCESSING\n\n" + plain, plain.rstrip(), b"\n" + plain]
    assert [wire_format.read_reply(200, body).text for body in variants] == ["a\u2028b\x85c"] * 4


def test_tokens_that_only_the_total_counts_are_output():
    usage = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 925}
    completion = read(CHAT, {"choices": [{"message": {"content": "a"}}], "usage": usage})
    assert completion.tokens == Tokens(20, 905)


def test_a_streamed_chat_completion_has_no_tokens_unless_they_were_asked_for():
    assert CHAT.read_reply(200, sent(CHAT, Say("a"), stream=True)).tokens == Tokens(None, None)


def test_anthropics_input_includes_the_cache_and_a_compaction():
    compaction = {"type": "compaction", "input_tokens": 1000, "output_tokens": 100}
    usage = {
        "input_tokens": 5,
        "cache_read_input_tokens": 20,
        "cache_creation_input_tokens": 30,
        "cache_creation": {"ephemeral_1h_input_tokens": 10},
        "output_tokens": 7,
        "iterations": [compaction, {"type": "message", "input_tokens": 5, "output_tokens": 7}],
    }
    assert read(MESSAGES, {"content": [], "usage": usage}).tokens == Tokens(1055, 107, 20, 30, 10)


@pytest.mark.parametrize("index", [{}, {"index": 0}])
@pytest.mark.parametrize("ids", [("a", "b"), ("", "")])
def test_whole_calls_streamed_under_one_index_stay_apart(index, ids):
    calls = [
        index | {"id": call_id, "function": {"name": name, "arguments": '{"n": 1}'}}
        for call_id, name in zip(ids, ("look", "drop"), strict=True)
    ]
    body = stream({"choices": [{"delta": {"tool_calls": calls}, "finish_reason": "stop"}]})
    assert [(call.name, call.arguments) for call in CHAT.read_reply(200, body).tool_calls] == [
        ("look", {"n": 1}),
        ("drop", {"n": 1}),
    ]


def test_arguments_that_are_not_json_are_kept_as_written():
    [call] = CHAT.read_reply(200, sent(CHAT, Say(calls=[("add", '{"a": 1')]))).tool_calls
    assert call.arguments == '{"a": 1'


def test_the_providers_own_tools_and_commentary_in_a_response():
    def message(phase, text):
        return {"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]}

    output = [
        message("commentary", "Let me look."),
        {"type": "web_search_call", "id": "w", "status": "completed", "action": {"query": "q"}},
        {"type": "mcp_call", "id": "m", "name": "drop_table", "arguments": "{}", "error": "denied"},
        {"type": "shell_call", "id": "x", "call_id": "s", "action": {"commands": ["ls"]}},
        {"type": "not_invented_yet"},
        message("final_answer", "No."),
    ]
    completion = read(RESPONSES, {"output": output})
    assert (completion.text, completion.web_searches) == ("No.", 1)
    assert completion.tool_calls == [
        ToolUse("w", "web_search", {"action": {"query": "q"}}),
        ToolUse("m", "drop_table", {}),
        ToolUse("s", "shell", {"action": {"commands": ["ls"]}}),
    ]
    assert completion.tool_results == [ToolResult("w", "", False), ToolResult("m", "denied", True)]


def test_anthropics_own_tools():
    error = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    content = [
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "q"}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": error},
    ]
    completion = read(MESSAGES, {"content": content})
    assert completion.tool_calls == [ToolUse("s", "web_search", {"query": "q"})]
    assert completion.tool_results == [ToolResult("s", json.dumps(error), True)]


def test_each_result_in_one_anthropic_message_is_a_part():
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": "no", "is_error": True},
        {"type": "tool_result", "tool_use_id": "b"},
        {"type": "text", "text": "Go on."},
    ]
    request = MESSAGES.read_request({"messages": [{"role": "user", "content": results}]})
    assert request.tool_results == [ToolResult("a", "no", True), ToolResult("b", "", None)]
    assert [(part.kind, part.text) for part in request.parts[1:]] == [
        ("tool_result", "no"),
        ("tool_result", ""),
        ("message", "Go on."),
    ]


def saying(*blocks):
    return [{"role": "user", "content": list(blocks)}]


@pytest.mark.parametrize(
    ("wire_format", "body", "expected"),
    [
        (CHAT, {"web_search_options": {}}, ["web_search_options"]),
        (CHAT, {"messages": saying({"type": "file", "file": {"file_id": "f"}})}, ["file"]),
        (CHAT, {"messages": saying({"type": "image_url", "image_url": {"url": "https://a/b"}})}, ["file"]),
        (CHAT, {"messages": saying({"type": "image_url", "image_url": {"url": "data:,"}})}, []),
        (RESPONSES, {"prompt": {"id": "p"}, "conversation": "c"}, ["conversation", "prompt"]),
        (RESPONSES, {"tools": [{"type": "file_search"}, {"type": "mcp"}]}, ["file_search", "mcp"]),
        (RESPONSES, {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}, ["shell"]),
        (RESPONSES, {"tools": [{"type": "not_invented_yet"}]}, ["not_invented_yet"]),
        (RESPONSES, {"input": saying({"type": "input_file", "file_id": "f"})}, ["file"]),
        (RESPONSES, {"tools": [{"type": "shell"}], "previous_response_id": "r", "background": False}, []),
        (MESSAGES, {"mcp_servers": [{"url": "u"}], "container": "c"}, ["container", "mcp_servers"]),
        (MESSAGES, {"tools": [{"type": "web_search_20250305"}]}, ["web_search_20250305"]),
        (MESSAGES, {"messages": saying({"type": "document", "source": {"file_id": "f"}})}, ["file"]),
        (
            MESSAGES,
            {"messages": saying({"type": "tool_use", "id": "", "name": "", "input": {"file_id": "f"}})},
            [],
        ),
        (MESSAGES, {"tools": [{"type": "bash_20250124"}, {"name": "add"}]}, []),
    ],
)
def test_hosted_state(wire_format, body, expected):
    assert wire_format.read_request({wire_format.messages_key: []} | body).hosted_state == expected


@pytest.mark.parametrize("streamed", [False, True])
def test_a_responses_echo_can_be_stripped_and_restored(streamed):
    request = {"instructions": "Secret plan.", "tools": [{"name": "secret_tool"}], "prompt": {"id": "secret"}}
    reply = sent(RESPONSES, Say('The "response".'), stream=streamed, **request)

    stripped = RESPONSES.with_echo(reply, {})
    restored = RESPONSES.with_echo(stripped, request)

    assert b"secret" in reply and b"secret" not in stripped.lower()
    assert RESPONSES.read_reply(200, stripped) == RESPONSES.read_reply(200, reply)
    assert restored.replace(b" ", b"") == reply.replace(b" ", b"")
