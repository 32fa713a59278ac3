"""An agent that makes one model call, through the client that its input names, and answers with the reply."""

import asyncio
import json
import os
import sys

URL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
HEADERS = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "X-Odd": "kept"}
TIMEOUT = float(os.environ.get("READ_TIMEOUT", 60))


def _httpx(body, module="httpx"):
    with __import__(module).stream("POST", URL, content=body, headers=HEADERS, timeout=TIMEOUT) as reply:
        yield from reply.iter_lines()


def _httpx2(body):
    return _httpx(body, "httpx2")


def _async(body):
    import httpx

    async def call():
        async with (
            httpx.AsyncClient() as client,
            client.stream("POST", URL, content=body, headers=HEADERS, timeout=TIMEOUT) as reply,
        ):
            return [seen(line) async for line in reply.aiter_lines()]

    return asyncio.run(call())


def _requests(body):
    import requests

    return requests.post(URL, body, headers=HEADERS, stream=True, timeout=TIMEOUT).iter_lines(
        decode_unicode=True
    )


def _urllib(body):
    import gzip
    from urllib.request import Request, urlopen

    reply = urlopen(Request(URL, body, HEADERS), timeout=TIMEOUT)
    return (
        line.decode().rstrip() for line in (gzip.open(reply) if reply.headers["content-encoding"] else reply)
    )


def _urllib3(body):
    import urllib3

    return (
        urllib3.request("POST", URL, body=body, headers=HEADERS, timeout=TIMEOUT).data.decode().splitlines()
    )


def _aiohttp(body):
    import aiohttp

    async def call():
        async with aiohttp.request(
            "POST", URL, data=body, headers=HEADERS, timeout=aiohttp.ClientTimeout(sock_read=TIMEOUT)
        ) as reply:
            return [seen(line.decode().rstrip()) async for line in reply.content]

    return asyncio.run(call())


def _piecemeal(body):
    from http.client import HTTPConnection

    _, _, host, path = URL.split("/", 3)
    connection = HTTPConnection(host)
    connection.putrequest("POST", f"/{path}")
    for name, value in (HEADERS | {"Content-Length": len(body)}).items():
        connection.putheader(name, value)
    connection.endheaders(body)
    return connection.getresponse().read().decode().splitlines()


def _generator(body):
    import urllib3

    headers = HEADERS | {"Content-Length": str(len(body))}
    return urllib3.request("POST", URL, body=iter([body]), headers=headers).data.decode().splitlines()


def seen(line):
    """Lets the test know that a stream's first event got here before its second was sent."""
    if line.startswith("data:"):
        open("first-event-seen", "w").close()  # noqa: PTH123
    return line


def answer(text):
    client, _, manner = text.partition("-")
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": text}]}
    if manner == "stream":
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    lines = []
    for line in map(seen, globals()[f"_{client}"](json.dumps(body, indent=1).encode())):
        if line == "data: [DONE]":
            break  # As many do, without reading to the end or closing.
        lines.append(line)
    return "".join(lines)


if __name__ == "__main__":
    print(json.dumps([answer(text) for text in sys.argv[1:]]) if sys.argv[1:] else answer(sys.stdin.read()))
