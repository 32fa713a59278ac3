"""An agent that asks one question through a vendor's SDK, set up in the way that its input names."""

import asyncio
import json
import os
import sys
from pathlib import Path

import httpx2

from hango_eval._util.collector import collect_less_often

collect_less_often()  # The SDK is imported in each of many short processes.

MODEL = "gpt-4o"


def knob(name, default):
    path = Path("knobs.json")
    return json.loads(path.read_text()).get(name, default) if path.exists() else default


def ask(text, stream=False, **client):
    from openai import OpenAI

    create = OpenAI(**client).chat.completions.create
    request = {"model": MODEL, "messages": [{"role": "user", "content": text}]}
    if not stream:
        return create(**request).choices[0].message.content
    chunks = create(**request, stream=True, stream_options={"include_usage": True})
    if text.startswith("hasty"):
        with chunks:
            return next(chunks) and "It is shipped."
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def with_a_suffix(request):
    """As a transport that adapts requests for a router would."""
    body = json.loads(request.content)
    body["messages"][0]["content"] += knob("suffix", "")
    headers = {"authorization": request.headers["authorization"]}
    return httpx2.Request("POST", request.url, headers=headers, json=body, extensions=request.extensions)


class Subclass(httpx2.HTTPTransport):
    def handle_request(self, request):
        return super().handle_request(with_a_suffix(request))


class Wrapper(httpx2.BaseTransport):
    def __init__(self):
        self.wrapped = httpx2.HTTPTransport()

    def handle_request(self, request):
        return self.wrapped.handle_request(with_a_suffix(request))


def own_route(body):
    """The project's own service, which speaks the model's API and calls the model."""
    said = ask(json.loads(body)["messages"][0]["content"] + knob("suffix", ""))
    return {"choices": [{"message": {"role": "assistant", "content": said}}]}


def app(environ, start_response):
    start_response("200 OK", [("content-type", "application/json")])
    return [json.dumps(own_route(environ["wsgi.input"].read())).encode()]


TRANSPORTS = {
    "subclass": Subclass,
    "wrapper": Wrapper,
    "app": lambda: httpx2.WSGITransport(app),
    "mock": lambda: httpx2.MockTransport(
        lambda request: httpx2.Response(200, json=own_route(request.content))
    ),
}


def federated(text):
    """As Anthropic's SDK does with a workload's identity, it first exchanges that for a key."""
    url = os.environ["ANTHROPIC_BASE_URL"]
    key = httpx2.post(f"{url}/v1/oauth/token", json={}).json()["access_token"]
    body = {"model": MODEL, "max_tokens": 9, "messages": [{"role": "user", "content": text}]}
    headers = {"x-api-key": key, "anthropic-version": "2023-06-01"}
    return httpx2.post(f"{url}/v1/messages", json=body, headers=headers).json()["content"][0]["text"]


async def over_aiohttp(text):
    from openai import AsyncOpenAI, DefaultAioHttpClient

    async with AsyncOpenAI(http_client=DefaultAioHttpClient()) as client:
        messages = [{"role": "user", "content": text + knob("suffix", "")}]
        return (
            (await client.chat.completions.create(model=MODEL, messages=messages)).choices[0].message.content
        )


def answer(text):
    if text == "aiohttp":
        return asyncio.run(over_aiohttp(text))
    if text in TRANSPORTS:
        return ask(text, http_client=httpx2.Client(transport=TRANSPORTS[text]()))
    if text == "federated":
        return federated(text)
    if text.startswith("zstd"):
        import httpx  # httpx2 reads Zstandard with another package.

        return ask(text, text.endswith("stream"), http_client=httpx.Client())
    return ask(text, text.endswith("stream"))


if __name__ == "__main__":
    print(answer(sys.stdin.read()))
