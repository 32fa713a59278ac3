"""What the scripted model says through Bedrock's Converse and InvokeModel, whole or in binary frames."""

import base64
import json
import re
import struct
from binascii import crc32

from tests.support.http_server import Response
from tests.support.model_replies import WRITERS, Fail, Say, pieces_of, signature, written

_EXCEPTIONS = {400: "ValidationException", 403: "AccessDeniedException", 429: "ThrottlingException"}
_STOPS = {"length": "max_tokens", "content_filter": "content_filtered", "refusal": "guardrail_intervened"}


def frame(kind, payload, message_type="event"):
    fields = {
        f":{message_type}-type": kind,
        ":content-type": "application/json",
        ":message-type": message_type,
    }
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode())
        for name, value in fields.items()
    )
    data = json.dumps(payload).encode()
    framed = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
    framed += struct.pack(">I", crc32(framed)) + headers + data
    return framed + struct.pack(">I", crc32(framed))


def render(api, body, reply, number):
    if isinstance(reply, Fail) and (reply.status != 200 or not body.get("stream")):
        status = {200: 503, 529: 503, 401: 403}.get(reply.status, reply.status)
        kind = _EXCEPTIONS.get(status, "ServiceUnavailableException")
        return Response(status, {"message": reply.message}, {"x-amzn-ErrorType": kind} | reply.headers)
    say = Say() if isinstance(reply, Fail) else reply
    document, events = _document_and_events(api, body, say, number)
    if not body.get("stream"):
        return Response(200, document)
    if api == "bedrock-converse":
        frames = [frame(*event.popitem()) for event in events]
    else:
        frames = [
            frame("chunk", {"bytes": base64.b64encode(json.dumps(e).encode()).decode()}) for e in events
        ]
    if isinstance(reply, Fail):
        frames[1:] = [frame("serviceUnavailableException", {"message": reply.message}, "exception")]

    def chunks():
        for position, each in enumerate(frames):
            if say.each_event:
                say.each_event(position)
            yield each

    return Response(200, chunks(), {"Content-Type": "application/vnd.amazon.eventstream"})


def _document_and_events(api, body, say, number):
    """InvokeModel speaks the model's own format, and Nova's is that of Converse."""
    if api == "bedrock-converse" or "nova" in body["model"]:
        document = _converse(say, number)
        return document, _converse_events(document)
    document_of, events_of = WRITERS["anthropic" if "anthropic_version" in body else "openai"]
    body = body | {"model": re.sub(r"^(\w+\.)?anthropic\.|-v1:0$", "", body["model"])}
    document = document_of(body, say, number)
    events = events_of(document, body | {"stream_options": {"include_usage": True}})
    return document, (event for event in events if event != "[DONE]")


def _converse(say, number):
    reasoning = {"reasoningText": {"text": say.reasoning, "signature": signature(say.reasoning)}}
    content = [{"reasoningContent": reasoning}] if say.reasoning else []
    content += [{"text": say.text}] if say.text else []
    for n, (name, arguments) in enumerate(say.calls):
        content.append({"toolUse": {"toolUseId": f"tooluse_{number}_{n}", "name": name, "input": arguments}})
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": _STOPS.get(say.stop, "tool_use" if say.calls else "end_turn"),
        "usage": {
            "inputTokens": say.input_tokens - say.cached_tokens,
            "cacheReadInputTokens": say.cached_tokens,
            "outputTokens": say.output_tokens,
            "totalTokens": say.input_tokens + say.output_tokens,
        },
        "metrics": {"latencyMs": 1},
    }


def _converse_events(document):
    yield {"messageStart": {"role": "assistant"}}
    for index, block in enumerate(document["output"]["message"]["content"]):
        at = {"contentBlockIndex": index}
        if call := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
            yield {"contentBlockStart": at | {"start": start}}
            deltas = [{"toolUse": {"input": piece}} for piece in pieces_of(written(call["input"]))]
        elif "text" in block:
            deltas = [{"text": piece} for piece in pieces_of(block["text"])]
        else:
            reasoning = block["reasoningContent"]["reasoningText"]
            deltas = [{"reasoningContent": {key: text}} for key, text in reasoning.items()]
        yield from ({"contentBlockDelta": at | {"delta": delta}} for delta in deltas)
        yield {"contentBlockStop": at}
    yield {"messageStop": {"stopReason": document["stopReason"]}}
    yield {"metadata": {"usage": document["usage"], "metrics": document["metrics"]}}
