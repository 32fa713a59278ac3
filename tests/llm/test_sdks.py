"""The vendors' own SDKs are the reference: they accept the scripted model, and we read what they read."""

import json

import anthropic
import openai
import pytest

from hango_eval.llm.formats import FORMATS, format_of
from hango_eval.llm.wire import Tokens, ToolResult
from tests.support import model_replies
from tests.support.scripted_model import KEY, OVERLOADED_IN_A_200, Say, ScriptedModel, in_turn, using

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
TOOL = {"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": SCHEMA}}
CALLS = [("add", {"a": 1, "note": "é\u2028\n"}), ("add", {})]
SAY = Say("Two sums.", CALLS, "Hm.", input_tokens=50, cached_tokens=20, output_tokens=9, reasoning_tokens=4)

each_api = pytest.mark.parametrize("api", ["openai", "responses", "anthropic"])
streamed_or_not = pytest.mark.parametrize("streamed", [False, True])


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        yield model


def through_the_sdk(model, api, body, streamed):
    """The final reply as the SDK adds it up, with every document checked against the SDK's own types."""
    options = {"api_key": KEY, "max_retries": 0, "_strict_response_validation": True}
    if api == "anthropic":
        with anthropic.Anthropic(base_url=model.url, **options) as client:
            if not streamed:
                return client.messages.create(**body)
            with client.messages.stream(**body) as stream:
                return stream.get_final_message()
    with openai.OpenAI(base_url=f"{model.url}/v1", **options) as client:
        route = client.responses if api == "responses" else client.chat.completions
        if not streamed:
            return route.create(**body)
        if api == "responses":
            with route.stream(**body) as stream:
                return stream.get_final_response()
        with route.stream(**body, stream_options={"include_usage": True}) as stream:
            return stream.get_final_completion()


def on_the_wire(api, body, reply):
    sent = model_replies.render(api, body, reply).body
    return json.dumps(sent).encode() if isinstance(sent, dict) else b"".join(sent)


@each_api
@streamed_or_not
@pytest.mark.process
def test_we_read_from_the_wire_what_the_sdk_does(model, api, streamed):
    model.script, wire_format = in_turn(SAY), FORMATS[api]
    body = wire_format.request("m", "Be brief.", [("user", "1 + 1?")])

    theirs = through_the_sdk(model, api, body, streamed).model_dump_json(warnings=False).encode()
    sent = on_the_wire(api, model.bodies[-1], SAY)

    assert format_of(model.asked[-1].request.path) is wire_format
    for completion in (wire_format.read_reply(200, theirs), wire_format.read_reply(200, sent)):
        assert (completion.text, completion.model, completion.stop) == ("Two sums.", "m", "end")
        assert [(call.name, call.arguments) for call in completion.tool_calls] == CALLS
        assert completion.tokens == Tokens(50, 9, cache_read=20)


@each_api
@pytest.mark.process
def test_a_request_that_an_sdk_continues_is_split_into_its_parts(model, api):
    model.script, wire_format = using(("add", {"a": 1})), FORMATS[api]
    body = wire_format.request("m", "Be brief.", [("user", "1 + 1?")], tools=[TOOL], max_tokens=9)
    reply = through_the_sdk(model, api, body, streamed=False)
    [call] = wire_format.read_reply(200, reply.model_dump_json().encode()).tool_calls
    if api == "openai":
        body["messages"] += [
            reply.choices[0].message,
            {"role": "tool", "tool_call_id": call.id, "content": "2"},
        ]
    elif api == "responses":
        body["input"] += [*reply.output, {"type": "function_call_output", "call_id": call.id, "output": "2"}]
    else:
        result = {"type": "tool_result", "tool_use_id": call.id, "content": [{"type": "text", "text": "2"}]}
        body["messages"] += [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": [result]},
        ]

    assert "Done." in through_the_sdk(model, api, body, streamed=False).model_dump_json()

    request = wire_format.read_request(model.bodies[-1])
    said = [
        (part.kind, part.name, part.text) for part in request.parts if part.kind not in ("parameter", "tool")
    ]
    assert said == [
        ("model", "model", ""),
        ("system", "system", "Be brief."),
        ("message", "user", "1 + 1?"),
        ("message", "assistant", ""),
        ("tool_result", "add", "2"),
    ]
    assert [part.name for part in request.parts if part.kind == "tool"] == model.asked[-1].tools == ["add"]
    assert (request.tool_results, request.hosted_state) == ([ToolResult(call.id, "2")], [])


@each_api
@pytest.mark.process
def test_an_error_in_a_stream_is_one_to_the_sdk_and_to_us(model, api):
    model.script = in_turn(OVERLOADED_IN_A_200)

    with pytest.raises((openai.APIError, anthropic.APIError, RuntimeError)):
        through_the_sdk(model, api, FORMATS[api].request("m", None, [("user", "Hi")]), streamed=True)

    fault = FORMATS[api].read_reply(200, on_the_wire(api, model.bodies[-1], OVERLOADED_IN_A_200)).fault
    assert (fault.kind, fault.message) == ("transient", "Overloaded")
