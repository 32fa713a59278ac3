"""The SDKs for Gemini, Vertex and Bedrock accept the scripted model, and we read what they read."""

import json
from dataclasses import replace

import pytest

from hango_eval.llm.formats import format_of, is_generating
from hango_eval.llm.prices import cost_micro_cents
from hango_eval.llm.wire import Tokens
from tests.support.scripted_model import (
    KEY,
    OVERLOADED_IN_A_200,
    RATE_LIMITED,
    Say,
    ScriptedModel,
    in_turn,
    using,
)

pytestmark = pytest.mark.process
genai = pytest.importorskip("google.genai")
boto3 = pytest.importorskip("boto3")

CALLS = [("add", {"a": 1, "note": "é\u2028\n"}), ("add", {})]
SAY = Say("Two sums.", CALLS, "Hm.", input_tokens=50, cached_tokens=20, output_tokens=9, reasoning_tokens=4)
CLAUDE_ON_BEDROCK = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
QUESTION = [{"role": "user", "content": "1 + 1?"}]

streamed_or_not = pytest.mark.parametrize("streamed", [False, True])


class Tapped(ScriptedModel):
    """Keeps the last exchange, and can send each reply through `rewrite_reply` first."""

    edit = None

    def handle(self, request):
        response = super().handle(request)
        self.format = format_of(request.path)
        body = (
            json.dumps(response.body).encode() if isinstance(response.body, dict) else b"".join(response.body)
        )
        if self.edit:
            body = self.format.rewrite_reply(body, self.edit)
        headers = {name.lower(): str(value) for name, value in response.headers.items()}
        self.request = self.format.read_request(request.json, request.path)
        self.completion = self.format.read_reply(response.status, body, headers)
        self.cost = cost_micro_cents(self.completion, self.request.model, self.url + request.path)
        assert is_generating(self.url + request.target) == self.request.is_turn
        headers["content-type"] = self.format.framing(body).content_type
        return replace(response, body=body, headers=headers)


@pytest.fixture
def model():
    with Tapped(in_turn(SAY)) as model:
        yield model


def gemini(model, vertexai=False):
    return genai.Client(api_key=KEY, vertexai=vertexai, http_options={"base_url": model.url})


def bedrock(model):
    from botocore.config import Config

    return boto3.client(
        "bedrock-runtime",
        "us-east-1",
        endpoint_url=model.url,
        aws_access_key_id=KEY,
        aws_secret_access_key="secret",
        config=Config(retries={"total_max_attempts": 1}),
    )


def ask_gemini(model, streamed, vertexai=False):
    with gemini(model, vertexai) as client:
        given = {"model": "gemini-2.5-flash", "contents": "1 + 1?"}
        models = client.models
        replies = (
            list(models.generate_content_stream(**given)) if streamed else [models.generate_content(**given)]
        )
    return [(call.name, call.args) for reply in replies for call in reply.function_calls or ()]


def ask_vertex(model, streamed):
    return ask_gemini(model, streamed, vertexai=True)


def ask_converse(model, streamed):
    given = {"modelId": CLAUDE_ON_BEDROCK, "messages": [{"role": "user", "content": [{"text": "1 + 1?"}]}]}
    if not streamed:
        blocks = bedrock(model).converse(**given)["output"]["message"]["content"]
        return [
            (block["toolUse"]["name"], block["toolUse"]["input"]) for block in blocks if "toolUse" in block
        ]
    calls = []
    for event in bedrock(model).converse_stream(**given)["stream"]:
        if "contentBlockStart" in event:
            calls.append([event["contentBlockStart"]["start"]["toolUse"]["name"], ""])
        elif piece := event.get("contentBlockDelta", {}).get("delta", {}).get("toolUse"):
            calls[-1][1] += piece["input"]
    return [(name, json.loads(written)) for name, written in calls]


def ask_claude(client, name, streamed):
    given = {"model": name, "messages": QUESTION, "max_tokens": 9}
    if streamed:
        with client.messages.stream(**given) as stream:
            reply = stream.get_final_message()
    else:
        reply = client.messages.create(**given)
    return [(block.name, block.input) for block in reply.content if block.type == "tool_use"]


def ask_claude_on_bedrock(model, streamed):
    from anthropic import AnthropicBedrock

    keys = {"aws_access_key": KEY, "aws_secret_key": "secret", "aws_region": "us-east-1"}
    with AnthropicBedrock(base_url=model.url, max_retries=0, **keys) as client:
        return ask_claude(client, CLAUDE_ON_BEDROCK, streamed)


def ask_claude_on_vertex(model, streamed):
    from anthropic import AnthropicVertex

    place = {"region": "global", "project_id": "p", "access_token": KEY}
    with AnthropicVertex(base_url=model.url, max_retries=0, **place) as client:
        return ask_claude(client, "claude-haiku-4-5@20251001", streamed)


# Micro-cents for 30 tokens of input, 20 cached and 9 of output. A regional profile costs a tenth more.
COSTS = {
    ask_gemini: 30 * 30 + 20 * 3 + 9 * 250,
    ask_vertex: 30 * 30 + 20 * 3 + 9 * 250,
    ask_converse: 30 * 110 + 20 * 11 + 9 * 550,
    ask_claude_on_bedrock: 30 * 110 + 20 * 11 + 9 * 550,
    ask_claude_on_vertex: 30 * 100 + 20 * 10 + 9 * 500,
}
each_sdk = pytest.mark.parametrize("ask", COSTS)


@each_sdk
@streamed_or_not
def test_we_read_what_the_sdk_reads_and_it_reads_what_we_frame(model, ask, streamed):
    assert ask(model, streamed) == CALLS

    completion = model.completion
    assert (completion.text, completion.stop) == ("Two sums.", "end")
    assert [(call.name, call.arguments) for call in completion.tool_calls] == CALLS
    assert (completion.tokens, model.cost) == (Tokens(50, 9, cache_read=20), COSTS[ask])
    assert [part.text for part in model.request.parts if part.kind == "message"] == ["1 + 1?"]

    def rename(documents):
        for document in documents:
            document |= json.loads(json.dumps(document).replace('"add"', '"subtract"'))

    model.edit = rename
    assert [name for name, _ in ask(model, streamed)] == ["subtract", "subtract"]


@each_sdk
@pytest.mark.parametrize("failure", [RATE_LIMITED, OVERLOADED_IN_A_200])
def test_an_error_is_one_to_the_sdk_and_to_us(model, ask, failure):
    model.script = in_turn(failure)

    with pytest.raises(Exception, match=failure.message):
        ask(model, streamed=True)

    assert (model.completion.fault.kind, model.completion.fault.message) == ("transient", failure.message)


@streamed_or_not
@pytest.mark.parametrize(
    ("name", "content"),
    [("us.amazon.nova-pro-v1:0", [{"text": "1 + 1?"}]), ("openai.gpt-oss-20b-1:0", "1 + 1?")],
)
def test_invoke_model_carries_each_models_own_format(model, name, content, streamed):
    client = bedrock(model)
    invoke = client.invoke_model_with_response_stream if streamed else client.invoke_model

    list(invoke(modelId=name, body=json.dumps({"messages": [{"role": "user", "content": content}]}))["body"])

    assert (model.request.model, model.request.parts[-1].text) == (name, "1 + 1?")
    assert [(call.name, call.arguments) for call in model.completion.tool_calls] == CALLS
    assert model.completion.tokens == Tokens(50, 9, cache_read=20)
    assert model.cost > 0


def test_geminis_calls_have_no_ids_and_are_matched_with_their_results(model):
    def double(a: int) -> int:
        return 2 * a

    def script(asked):
        if asked.results:
            return "Done."
        return Say(calls=[("double", {"a": 1}), ("double", {"a": 4}), ("double", {"a": 1})])

    model.script = script
    with gemini(model) as client:
        config = {"tools": [double], "system_instruction": "Be brief."}
        assert client.chats.create(model="m", config=config).send_message("Go.").text == "Done."
        results = model.request.tool_results
        parts = [(part.kind, part.name) for part in model.request.parts if part.kind != "parameter"]
        client.models.generate_content(model="m", contents="Go.")

    outputs = {result.call_id: result.output for result in results}
    assert [outputs[call.id] for call in model.completion.tool_calls] == ["2", "8", "2"]
    assert len(outputs) == 3
    assert parts[1:5] == [
        ("system", "system"),
        ("tool", "double"),
        ("message", "user"),
        ("message", "assistant"),
    ]


def test_a_converse_request_is_split_into_its_parts(model):
    model.script = using(("add", {"a": 1}))
    client = bedrock(model)
    given = {
        "modelId": "arn:aws:bedrock:us-east-1:1:inference-profile/" + CLAUDE_ON_BEDROCK,
        "system": [{"text": "Be brief."}],
        "toolConfig": {"tools": [{"toolSpec": {"name": "add", "inputSchema": {"json": {}}}}]},
        "guardrailConfig": {"guardrailIdentifier": "g", "guardrailVersion": "DRAFT"},
        "messages": [{"role": "user", "content": [{"text": "1 + 1?"}]}],
    }
    reply = client.converse(**given)["output"]["message"]
    [call] = model.completion.tool_calls
    result = {"toolUseId": call.id, "content": [{"json": {"sum": 2}}], "status": "error"}
    given["messages"] += [reply, {"role": "user", "content": [{"toolResult": result}]}]

    client.converse(**given)

    assert [(part.kind, part.name, part.text) for part in model.request.parts[1:]] == [
        ("parameter", "guardrailConfig", ""),
        ("system", "system", "Be brief."),
        ("tool", "add", ""),
        ("message", "user", "1 + 1?"),
        ("message", "assistant", ""),
        ("tool_result", "add", '{"sum": 2}'),
    ]
    assert (model.request.tool_results[0].failed, model.request.hosted_state) == (True, ["guardrail"])
    assert model.cost == 30 * 110 + 7 * 550


def test_embeddings_count_in_tokens_and_cost_and_counting_tokens_is_free(model):
    import anthropic
    import openai

    def seen():
        assert not model.request.is_turn
        return model.completion.tokens.total, model.cost

    texts = ["a", "b"]
    with openai.OpenAI(base_url=model.url, api_key=KEY) as client:
        client.embeddings.create(model="text-embedding-3-small", input=texts)
    assert seen() == (10, 20)
    assert [part.text for part in model.request.parts if part.kind == "message"] == texts
    for vertexai in (False, True):
        with gemini(model, vertexai) as client:
            client.models.embed_content(model="gemini-embedding-001", contents=texts)
            assert seen() == (10, 150)
            client.models.count_tokens(model="gemini-2.5-flash", contents="a")
            assert seen() == (0, 0)
    client = bedrock(model)
    client.invoke_model(modelId="amazon.titan-embed-text-v2:0", body=json.dumps({"inputText": "a"}))
    assert seen() == (5, 10)
    client.invoke_model(modelId="cohere.embed-english-v3", body=json.dumps({"texts": texts}))
    assert seen() == (10, None)
    client.count_tokens(modelId=CLAUDE_ON_BEDROCK, input={"invokeModel": {"body": b"{}"}})
    assert seen() == (0, 0)
    with anthropic.Anthropic(base_url=model.url, api_key=KEY) as client:
        client.messages.count_tokens(model="claude-haiku-4-5", messages=QUESTION)
    assert seen() == (0, 0)
