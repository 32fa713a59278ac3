"""What the scripted model says in Gemini's format, and how it reads Gemini's requests."""

import json

from tests.support.http_server import Response
from tests.support.model_replies import Fail, Say, event_stream, pieces_of, signature

_STATUS_NAMES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED"}
_FINISH = {"end": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY", "refusal": "PROHIBITED_CONTENT"}


def messages(body):
    if system := body.get("systemInstruction"):
        yield "system", _text(system)
    for content in body["contents"]:
        for part in content.get("parts", ()):
            if "functionResponse" in part:
                response = part["functionResponse"]["response"]
                output = next(iter(response.values())) if len(response) == 1 else response
                yield "tool", output if isinstance(output, str) else json.dumps(output)
        if text := _text(content):
            yield "assistant" if content.get("role") == "model" else "user", text


def _text(content):
    return "".join(part.get("text", "") for part in content.get("parts", ()) if not part.get("thought"))


def render(body, reply, number):
    if isinstance(reply, Fail):
        code = 503 if reply.status in (200, 529) else reply.status
        error = {"code": code, "message": reply.message, "status": _STATUS_NAMES.get(code, "UNAVAILABLE")}
        if reply.status == 200 and body.get("stream"):
            return event_stream([next(_events(body, Say("Well"), number)), {"error": error}])
        return Response(code, {"error": error}, reply.headers)
    if body.get("stream"):
        return event_stream(_events(body, reply, number), reply.each_event)
    return Response(200, _document(body, reply, number, _parts(reply, lambda text: [text]), is_last=True))


def _parts(say, cut):
    parts = [{"text": piece, "thought": True} for piece in cut(say.reasoning) if piece]
    parts += [{"text": piece} for piece in cut(say.text) if piece]
    calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in say.calls]
    if calls and say.reasoning:  # Only the first call is signed.
        calls[0]["thoughtSignature"] = signature(calls[0]["functionCall"]["name"])
    return parts + calls


def _events(body, say, number):
    parts = _parts(say, pieces_of) or [{"text": ""}]
    for position, part in enumerate(parts, 1):
        yield _document(body, say, number, [part], is_last=position == len(parts))


def _document(body, say, number, parts, is_last):
    candidate = {"content": {"role": "model", "parts": parts}, "index": 0}
    usage = {"promptTokenCount": say.input_tokens, "totalTokenCount": say.input_tokens}
    if is_last:
        candidate["finishReason"] = _FINISH[say.stop]
        usage |= {
            "cachedContentTokenCount": say.cached_tokens,
            "candidatesTokenCount": say.output_tokens - say.reasoning_tokens,
            "thoughtsTokenCount": say.reasoning_tokens,
            "totalTokenCount": say.input_tokens + say.output_tokens,
        }
    return {
        "candidates": [candidate],
        "usageMetadata": {key: value for key, value in usage.items() if value},
        "modelVersion": say.model or body.get("model"),
        "responseId": f"gemini-{number}",
    }
