"""What the scripted model says, written in each vendor's format, whole or as a stream."""

import base64
import hashlib
import json
from dataclasses import dataclass, field

from tests.support.http_server import Response


@dataclass(frozen=True)
class Say:
    text: str = ""
    calls: list = field(default_factory=list)
    """(name, arguments) for each tool call."""
    reasoning: str = ""
    stop: str = "end"
    """Or `length`, `content_filter` or `refusal`."""
    model: str | None = None
    """The one that was asked for, unless this is set."""
    input_tokens: int = 30
    """With the cached ones."""
    cached_tokens: int = 0
    output_tokens: int = 7
    """With those of reasoning."""
    reasoning_tokens: int = 0
    each_event: object = None
    """Called with the number of each event of a stream before it is sent: wait, or raise ConnectionError."""


@dataclass(frozen=True)
class Fail:
    status: int
    code: str
    message: str
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})
    """By default they spare the SDKs their pause between tries."""


def render(api, body, reply, number=1):
    document_of, events_of = WRITERS[api]
    if isinstance(reply, Fail):
        error = {"type": reply.code, "code": reply.code, "message": reply.message, "param": None}
        wrapped = {"type": "error", "error": error} if api == "anthropic" else {"error": error}
        if reply.status != 200 or not body.get("stream"):
            return Response(reply.status, wrapped, reply.headers)
        if api == "responses":
            wrapped = error | {"type": "error", "sequence_number": 1}
        return event_stream([next(events_of(document_of(body, Say(), number), body)), wrapped])
    document = document_of(body, reply, number)
    return (
        event_stream(events_of(document, body), reply.each_event)
        if body.get("stream")
        else Response(200, document)
    )


def event_stream(events, each_event=None):
    def chunks():
        for number, event in enumerate(events):
            if each_event:
                each_event(number)
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
            yield f"{name}data: {data}\n\n".encode()

    return Response(200, chunks(), {"Content-Type": "text/event-stream"})


def pieces_of(text):
    size = len(text) // 3 + 1
    return [text[start : start + size] for start in range(0, len(text), size)]


def signature(reasoning):
    """What vouches for a model's reasoning when it is sent back."""
    return base64.b64encode(hashlib.sha256(reasoning.encode()).digest()[:6].hex().encode()).decode()


def written(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _chat_completion(body, say, number):
    message = {"role": "assistant", "content": say.text or None}
    if say.stop == "refusal":
        message |= {"content": None, "refusal": say.text or "No."}
    if say.reasoning:
        message["reasoning_content"] = say.reasoning
    if say.calls:
        message["tool_calls"] = [
            {
                "id": f"call_{number}_{n}",
                "type": "function",
                "function": {"name": name, "arguments": written(given)},
            }
            for n, (name, given) in enumerate(say.calls)
        ]
    finish = say.stop if say.stop in ("length", "content_filter") else "tool_calls" if say.calls else "stop"
    return {
        "id": f"chatcmpl-{number}",
        "object": "chat.completion",
        "created": 1,
        "model": say.model or body.get("model"),
        "choices": [{"index": 0, "finish_reason": finish, "message": message}],
        "usage": {
            "prompt_tokens": say.input_tokens,
            "completion_tokens": say.output_tokens,
            "total_tokens": say.input_tokens + say.output_tokens,
            "prompt_tokens_details": {"cached_tokens": say.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": say.reasoning_tokens},
        },
    }


def _chat_events(document, body):
    [choice] = document["choices"]
    head = {key: document[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}

    def chunk(delta, finish=None):
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk({"role": "assistant", "content": ""})
    for key in ("reasoning_content", "content", "refusal"):
        yield from (chunk({key: piece}) for piece in pieces_of(choice["message"].get(key) or ""))
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        yield chunk(
            {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
        )
        for piece in pieces_of(call["function"]["arguments"]):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, choice["finish_reason"])
    if (body.get("stream_options") or {}).get("include_usage"):
        yield head | {"choices": [], "usage": document["usage"]}
    yield "[DONE]"


def _response(body, say, number):
    output = []
    if say.reasoning:
        summary = [{"type": "summary_text", "text": say.reasoning}]
        output.append({"type": "reasoning", "id": f"rs_{number}", "summary": summary})
    if say.text or say.stop == "refusal":
        part = {"type": "output_text", "text": say.text, "annotations": []}
        content = [{"type": "refusal", "refusal": say.text or "No."} if say.stop == "refusal" else part]
        message = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed"}
        output.append(message | {"content": content})
    for n, (name, arguments) in enumerate(say.calls):
        call = {"type": "function_call", "id": f"fc_{number}_{n}", "call_id": f"call_{number}_{n}"}
        output.append(call | {"name": name, "arguments": written(arguments), "status": "completed"})
    reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(say.stop)
    return {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 1,
        "model": say.model or body.get("model"),
        "status": "incomplete" if reason else "completed",
        "error": None,
        "incomplete_details": reason and {"reason": reason},
        "instructions": body.get("instructions"),
        "prompt": body.get("prompt"),
        "tools": body.get("tools", []),
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "output": output,
        "usage": {
            "input_tokens": say.input_tokens,
            "output_tokens": say.output_tokens,
            "total_tokens": say.input_tokens + say.output_tokens,
            "input_tokens_details": {"cached_tokens": say.cached_tokens, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": say.reasoning_tokens},
        },
    }


def _item_events(item, at):
    if item["type"] == "function_call":
        yield "output_item.added", at | {"item": item | {"arguments": "", "status": "in_progress"}}
        for piece in pieces_of(item["arguments"]):
            yield "function_call_arguments.delta", at | {"delta": piece}
        yield "function_call_arguments.done", at | {"name": item["name"], "arguments": item["arguments"]}
    elif item["type"] == "message":
        [part], at = item["content"], at | {"content_index": 0}
        key = "refusal" if part["type"] == "refusal" else "text"
        yield "output_item.added", at | {"item": item | {"content": [], "status": "in_progress"}}
        yield "content_part.added", at | {"part": part | {key: ""}}
        for piece in pieces_of(part[key]):
            yield f"{part['type']}.delta", at | {"delta": piece, "logprobs": []}
        yield f"{part['type']}.done", at | {key: part[key], "logprobs": []}
        yield "content_part.done", at | {"part": part}
    else:
        yield "output_item.added", at | {"item": item}
    yield "output_item.done", at | {"item": item}


def _response_events(document, body):
    begun = {"response": document | {"status": "in_progress", "output": [], "usage": None}}
    events = [("created", begun), ("in_progress", begun)]
    for index, item in enumerate(document["output"]):
        events += _item_events(item, {"output_index": index, "item_id": item["id"]})
    events.append((document["status"], {"response": document}))
    for number, (kind, fields) in enumerate(events):
        yield {"type": f"response.{kind}", "sequence_number": number} | fields


def _message(body, say, number):
    content = (
        [{"type": "thinking", "thinking": say.reasoning, "signature": signature(say.reasoning)}]
        if say.reasoning
        else []
    )
    content += [{"type": "text", "text": say.text}] if say.text else []
    for n, (name, arguments) in enumerate(say.calls):
        content.append({"type": "tool_use", "id": f"toolu_{number}_{n}", "name": name, "input": arguments})
    stops = {"end": "tool_use" if say.calls else "end_turn", "length": "max_tokens"}
    return {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": say.model or body.get("model"),
        "content": content,
        "stop_reason": stops.get(say.stop, "refusal"),
        "stop_sequence": None,
        "usage": {
            "input_tokens": say.input_tokens - say.cached_tokens,
            "cache_read_input_tokens": say.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": say.output_tokens,
            "output_tokens_details": {"thinking_tokens": say.reasoning_tokens},
        },
    }


def _message_events(document, body):
    usage = document["usage"]
    begun = document | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield {"type": "message_start", "message": begun}
    yield {"type": "ping"}
    for index, block in enumerate(document["content"]):
        if (kind := block["type"]) == "tool_use":
            empty = block | {"input": {}}
            deltas = [
                {"type": "input_json_delta", "partial_json": p} for p in pieces_of(written(block["input"]))
            ]
        else:
            empty = block | {kind: ""}
            deltas = [{"type": f"{kind}_delta", kind: piece} for piece in pieces_of(block[kind])]
        if kind == "thinking":
            empty["signature"] = ""
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": document["stop_reason"], "stop_sequence": None}
    counts = {"input_tokens": None, "output_tokens": usage["output_tokens"]}
    yield {"type": "message_delta", "delta": delta, "usage": counts}
    yield {"type": "message_stop"}


WRITERS = {
    "openai": (_chat_completion, _chat_events),
    "responses": (_response, _response_events),
    "anthropic": (_message, _message_events),
}
