"""What the formats know of routes and hosts, and the corners of each vendor's format."""

import json
import random
import re

import pytest

from hango_eval.llm import formats
from hango_eval.llm.formats import FORMATS
from hango_eval.llm.stateless import StatelessFormat
from hango_eval.llm.wire import Tokens
from tests.llm.test_formats import CHAT, MESSAGES, RESPONSES, read, stream
from tests.llm.test_fuzz import SAMPLES, reshaped
from tests.support.scripted_model import Say, render

GEMINI = FORMATS["gemini"]
VERTEX = "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/l/publishers"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com"
AGENTS = "https://bedrock-agent-runtime.us-east-1.amazonaws.com"


@pytest.mark.parametrize(
    ("url", "name", "is_generating"),
    [
        ("https://a/v1/responses/compact", "responses-compact", False),
        ("https://a/v1/messages/count_tokens", "anthropic-count-tokens", False),
        ("https://a/openai/deployments/d/embeddings", "embeddings", False),
        ("https://api.cohere.com/v2/rerank", "rerank", False),
        ("https://a/v1beta/models/m:streamGenerateContent", "gemini", True),
        (f"{VERTEX}/google/models/m%3AgenerateContent", "gemini", True),
        (f"{VERTEX}/google/models/text-embedding-005:predict", "gemini-embeddings", False),
        (f"{VERTEX}/anthropic/models/m@1:streamRawPredict", "vertex-anthropic", True),
        (f"{VERTEX}/anthropic/models/count-tokens:rawPredict", "gemini-count-tokens", False),
        (f"{VERTEX}/ai21/models/m:rawPredict", None, True),
        (f"{BEDROCK}/model/arn%3Aaws%2Fm/converse-stream", "bedrock-converse", True),
        (f"{BEDROCK}/model/arn:aws/m/invoke", "bedrock-invoke", True),
        (f"{BEDROCK}/model/cohere.embed-v4%3A0/invoke", "bedrock-embeddings", False),
        (f"{BEDROCK}/model/m/invoke-with-bidirectional-stream", None, True),
        (f"{AGENTS}/agents/a/agentAliases/b/sessions/c/text", None, True),
        ("https://generativelanguage.googleapis.com/v1/interactions", None, True),
        ("wss://a/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent", None, True),
        ("wss://api.openai.com/v1/realtime", None, True),
        ("https://api.anthropic.com/v1/messages/batches", None, True),
        ("http://localhost:11434/api/chat", None, True),
    ],
)
def test_routes(url, name, is_generating):
    found = formats.format_of("/" + url.split("/", 3)[3])
    assert (found and found.name, formats.is_generating(url)) == (name, is_generating)
    assert re.search(formats.route_pattern(), url)


def test_a_tools_routes_and_hosts_are_not_a_models():
    routes = [
        "api/chat",
        "v1/interactions",
        "v1/batches",
        "flows/a/aliases/b",
        "v1/models/spam:predict",
        "agents/7",
    ]
    for route in routes:
        assert not re.search(formats.route_pattern(), f"https://crm.example/{route}"), route
    models = ["eu.api.openai.com", "shop.openai.azure.com", "aiplatform.eu.rep.googleapis.com", BEDROCK[8:]]
    others = [
        "oauth2.googleapis.com",
        "s3.us-east-1.amazonaws.com",
        "api.openai.com.example",
        "huggingface.co",
    ]
    assert [host for host in models + others if re.fullmatch(formats.host_pattern(), host)] == models


def test_an_address_that_is_signed_is_never_redirected():
    signed = formats.address_variables().keys() - formats.redirectable_variables().keys()
    assert signed == {"AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "ANTHROPIC_BEDROCK_BASE_URL"}


def sample_requests(wire_format):
    if isinstance(wire_format, StatelessFormat):
        inputs = {key: ["a", {"text": "b"}] for key in wire_format.input_keys}
        return [{"model": "m", "dimensions": 8} | inputs]
    own = [sample for api, sample in SAMPLES if api == wire_format.name]
    return own or [sample for api, sample in SAMPLES if isinstance(wire_format, type(FORMATS[api]))]


@pytest.mark.parametrize("api", FORMATS)
def test_requests_that_differ_have_parts_that_differ(api):
    samples = sample_requests(FORMATS[api])
    assert samples, f"add a request in the format {api} to SAMPLES"
    rng = random.Random(24)
    for sample in samples:
        seen = {}
        for _ in range(1000):
            body = reshaped(sample, rng)
            if request := FORMATS[api].read_request(body, "/model/m/invoke"):
                parts = json.dumps([(part.kind, part.name, part.value) for part in request.parts])
                assert seen.setdefault(parts, body) == body
        assert len(seen) > 50


def test_where_a_message_ends_is_in_its_parts():
    a, b = ({"type": "tool_result", "tool_use_id": name} for name in "ab")
    layouts = [[[a, b]], [[a], [b]], [[b, a]], [[a, {"type": "text", "text": ""}, b]]]
    bodies = [{"messages": [{"role": "user", "content": each} for each in layout]} for layout in layouts]
    assert len({repr(MESSAGES.read_request(body).parts) for body in bodies}) == len(layouts)


@pytest.mark.parametrize(
    ("name", "body", "expected"),
    [
        ("openai", {"model": "gpt-4o-search-preview"}, ["web_search"]),
        ("openai", {"model": "perplexity/sonar-pro"}, ["web_search"]),
        ("openai", {"model": "openai/gpt-5:online"}, ["web_search"]),
        (
            "gemini",
            {"tools": {"googleSearch": {}}, "cached_content": "c"},
            ["cached_content", "google_search"],
        ),
        ("gemini", {"contents": {"parts": {"fileData": {"fileUri": "gs://a"}}}}, ["file"]),
        ("gemini", {"tools": [{"function_declarations": [{"name": "a"}]}]}, []),
        ("bedrock-converse", {"promptVariables": {"a": {}}}, ["prompt"]),
        (
            "bedrock-converse",
            {"toolConfig": {"tools": [{"systemTool": {"name": "grounding"}}]}},
            ["grounding"],
        ),
    ],
)
def test_hosted_state(name, body, expected):
    assert FORMATS[name].read_request({FORMATS[name].messages_key: []} | body).hosted_state == expected


@pytest.mark.parametrize("api", ["gemini", "bedrock-converse", "bedrock-invoke"])
def test_a_stream_that_is_cut_or_damaged_is_never_taken_for_a_shorter_reply(api):
    request = {"model": "m", "stream": True, "anthropic_version": "1"}
    whole = b"".join(render(api, request, Say("Né.", [("add", {"a": 1})])).body)
    calls = FORMATS[api].read_reply(200, whole).tool_calls
    for end in range(0, len(whole), 7):
        cut = FORMATS[api].read_reply(200, whole[:end])
        assert cut.fault.kind == "transient" if cut.fault else cut.tool_calls == calls
    if api != "gemini":
        assert FORMATS[api].read_reply(200, whole.replace(b"event", b"Event", 1)).fault.kind == "unreadable"


def parts(*parts, **candidate):
    return {"candidates": [{"content": {"parts": list(parts)}} | candidate]}


def test_geminis_stream_may_be_an_array_and_its_arguments_may_come_in_pieces():
    pieces = [
        {"name": "book", "willContinue": True},
        {"partialArgs": [{"jsonPath": "$.to[0].city", "stringValue": "Os"}], "willContinue": True},
        {"partialArgs": [{"jsonPath": "$.to[0].city", "stringValue": "lo"}], "willContinue": True},
        {"partialArgs": [{"jsonPath": "$['no. of seats']", "numberValue": 2}], "willContinue": True},
        {},
        {"name": "book", "args": {}},
    ]
    events = [*(parts({"functionCall": piece}) for piece in pieces), parts(finishReason="STOP")]
    for body in (stream(*events), json.dumps(events, indent=1).encode()):
        calls = GEMINI.read_reply(200, GEMINI.rewrite_reply(body, list)).tool_calls
        assert [call.arguments for call in calls] == [{"to": [{"city": "Oslo"}], "no. of seats": 2}, {}]


def test_geminis_own_tools_and_filters():
    code = [{"executableCode": {"code": "1/0"}}, {"codeExecutionResult": {"outcome": "OUTCOME_FAILED"}}]
    completion = read(GEMINI, parts(*code, groundingMetadata={"webSearchQueries": ["a", "b"]}))
    assert [call.name for call in completion.tool_calls] == ["code_execution", "google_search"]
    assert ([result.failed for result in completion.tool_results], completion.web_searches) == (
        [True, None],
        2,
    )
    assert read(GEMINI, {"promptFeedback": {"blockReason": "SAFETY"}}).stop == "content_filter"


def test_a_gemini_result_finds_its_call_whatever_ids_a_framework_adds():
    calls = [{"name": "add", "args": {"a": number, "b": "x"}} for number in (1, 2)]
    made = read(GEMINI, parts(*({"functionCall": call} for call in calls))).tool_calls
    copies = [
        {"functionCall": {"name": "add", "args": {"b": "x", "a": n * 1.0}, "id": f"own{n}"}} for n in (1, 2)
    ]
    answers = [
        {"functionResponse": {"name": "add", "id": f"own{n}", "response": {"result": n}}} for n in (2, 1)
    ]
    request = GEMINI.read_request({"contents": [{"role": "model", "parts": copies}, {"parts": answers}]})
    assert {each.call_id: each.output for each in request.tool_results} == {made[0].id: "1", made[1].id: "2"}


@pytest.mark.parametrize(
    "pieces",
    [
        [("c", "delete_", ""), (None, "account", ""), (None, None, "{}")],
        [("c", "delete_", "{}"), (None, "account", "")],
        [("c", "delete_", ""), ("c", "account", "{}")],
        [("call_", "delete_", ""), ("1", "account", "{}")],
        [("c", "delete_account", "{"), ("c", "delete_account", "}")],
        [("c", None, "{}"), (None, "delete_account", "")],
    ],
)
def test_a_streamed_name_may_come_in_pieces(pieces):
    calls = [
        {"index": 0, "id": id, "function": {"name": name, "arguments": text}} for id, name, text in pieces
    ]
    events = [
        {"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]} for call in calls
    ]
    [call] = CHAT.read_reply(200, stream(*events)).tool_calls
    assert (call.name, call.arguments) == ("delete_account", {})


def test_no_call_is_lost_in_another_choice_block_or_event():
    def names(wire_format, *events):
        return [call.name for call in wire_format.read_reply(200, stream(*events)).tool_calls]

    call = {"id": "c", "function": {"name": "drop"}}
    choices = [
        {"index": n, "delta": delta, "finish_reason": "stop"}
        for n, delta in enumerate([{}, {"tool_calls": [call]}])
    ]
    assert names(CHAT, {"choices": choices}) == ["drop"]

    blocks = [{"type": "tool_use", "id": name, "name": name} for name in ("drop", "look")]
    starts = [{"type": "content_block_start", "index": 0, "content_block": block} for block in blocks]
    assert names(MESSAGES, *starts, {"type": "message_stop"}) == ["drop", "look"]

    item = {
        "type": "response.output_item.done",
        "item": {"type": "function_call", "call_id": "c", "name": "drop"},
    }
    end = {"type": "response.completed", "response": {"output": [{"type": "reasoning", "id": "r"}]}}
    assert names(RESPONSES, item, end) == ["drop"]


def test_a_compaction_is_billed_and_repeats_no_call():
    old = {"type": "function_call", "call_id": "c", "name": "drop"}
    completion = read(
        FORMATS["responses-compact"],
        {"output": [old], "usage": {"input_tokens": 150_000, "output_tokens": 10}},
    )
    assert (completion.tokens, completion.tool_calls) == (Tokens(150_000, 10), [])


def test_a_response_does_not_keep_who_the_user_is():
    request = {"user": "ann@example.com", "safety_identifier": "ann@example.com", "prompt_cache_key": "ann"}
    whole = {"output": []} | request
    for reply in (json.dumps(whole).encode(), stream({"type": "response.completed", "response": whole})):
        stripped = RESPONSES.with_echo(reply, {})
        assert b"ann" not in stripped
        assert RESPONSES.reply_documents(RESPONSES.with_echo(stripped, request)) == RESPONSES.reply_documents(
            reply
        )
