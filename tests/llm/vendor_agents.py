"""A retrieval agent on each vendor's own SDK. Run by the worker. The last word of its input names the SDK."""

import asyncio
import json
import os

import anthropic
import boto3
import openai
from botocore.config import Config
from google import genai

PROMPT = os.environ.get("PROMPT", "You track parcels for Fjordpost.")
CLAUDE = "global.anthropic.claude-haiku-4-5-20251001-v1:0"
bedrock = boto3.client("bedrock-runtime", config=Config(retries={"total_max_attempts": 1}))


def lookup_order(order: str) -> str:
    """Finds a consignment."""
    return os.environ.get("STATUS", "shipped")


def with_gemini(text, streamed, **options):
    with genai.Client(**options) as client:
        client.models.embed_content(model="gemini-embedding-001", contents=[text])
        config = {"tools": [lookup_order], "system_instruction": PROMPT}
        chat = client.chats.create(model="gemini-2.5-flash", config=config)
        replies = chat.send_message_stream(text) if streamed else [chat.send_message(text)]
        return "".join(part.text or "" for reply in replies for part in reply.parts)


def with_vertex(text, streamed):
    return with_gemini(text, streamed, vertexai=True, api_key=os.environ["GEMINI_API_KEY"])


def with_async_gemini(text, streamed):
    async def ask():
        async with genai.Client().aio as client:
            await client.models.embed_content(model="gemini-embedding-001", contents=[text])
            config = {"tools": [lookup_order], "system_instruction": PROMPT}
            chat = client.chats.create(model="gemini-2.5-flash", config=config)
            if not streamed:
                return (await chat.send_message(text)).text
            return "".join(
                [
                    part.text or ""
                    async for each in await chat.send_message_stream(text)
                    for part in each.parts
                ]
            )

    return asyncio.run(ask())


def _converse_stream(**request):
    block = {}
    pieces = []
    for event in bedrock.converse_stream(**request)["stream"]:
        block |= event.get("contentBlockStart", {}).get("start", {})
        delta = event.get("contentBlockDelta", {}).get("delta", {})
        pieces.append(delta.get("text") or delta.get("toolUse", {}).get("input", ""))
    if block:
        return {"toolUse": block["toolUse"] | {"input": json.loads("".join(pieces))}}
    return {"text": "".join(pieces)}


def with_converse(text, streamed):
    bedrock.invoke_model(modelId="amazon.titan-embed-text-v2:0", body=json.dumps({"inputText": text}))[
        "body"
    ].read()
    tools = {"tools": [{"toolSpec": {"name": "lookup_order", "inputSchema": {"json": {}}}}]}
    messages = [{"role": "user", "content": [{"text": text}]}]
    while True:
        request = {"modelId": CLAUDE, "system": [{"text": PROMPT}], "toolConfig": tools, "messages": messages}
        if streamed:
            block = _converse_stream(**request)
        else:
            [block] = bedrock.converse(**request)["output"]["message"]["content"]
        if not (call := block.get("toolUse")):
            return block["text"]
        result = {"toolUseId": call["toolUseId"], "content": [{"text": lookup_order(**call["input"])}]}
        messages += [
            {"role": "assistant", "content": [block]},
            {"role": "user", "content": [{"toolResult": result}]},
        ]


def _with_claude(client, model, text, streamed):
    with openai.OpenAI() as embedder:
        embedder.embeddings.create(model="text-embedding-3-small", input=text)
    tools = [{"name": "lookup_order", "input_schema": {"type": "object"}}]
    messages = [{"role": "user", "content": text}]
    while True:
        request = {"model": model, "system": PROMPT, "tools": tools, "messages": messages, "max_tokens": 99}
        if streamed:
            with client.messages.stream(**request) as stream:
                [block] = stream.get_final_message().content
        else:
            [block] = client.messages.create(**request).content
        if block.type == "text":
            return block.text
        result = {"type": "tool_result", "tool_use_id": block.id, "content": lookup_order(**block.input)}
        messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]


def with_invoke(text, streamed):
    with anthropic.AnthropicBedrock(base_url=bedrock.meta.endpoint_url, max_retries=0) as client:
        return _with_claude(client, CLAUDE, text, streamed)


def with_claude_on_vertex(text, streamed):
    place = {"region": "global", "project_id": "p", "access_token": os.environ["ANTHROPIC_API_KEY"]}
    with anthropic.AnthropicVertex(max_retries=0, **place) as client:
        return _with_claude(client, "claude-haiku-4-5@20251001", text, streamed)


def answer(text):
    sdk, _, streamed = text.split()[-1].partition("-")
    return globals()[f"with_{sdk}"](text, bool(streamed))
