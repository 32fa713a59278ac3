"""A model endpoint that speaks chat completions and Anthropic's messages, and says what a test tells it."""

import json

from tests.support.http_server import Response, StandIn

KEY = "sk-model-0123456789abcdef"


def verdict(passed, reason="It meets the rubric."):
    return json.dumps({"pass": passed, "reason": reason})


def completion(text, finish="stop", **message):
    choice = {
        "index": 0,
        "finish_reason": finish,
        "message": {"role": "assistant", "content": text} | message,
    }
    usage = {"prompt_tokens": 30, "completion_tokens": 7, "total_tokens": 37}
    head = {"id": "c1", "object": "chat.completion", "created": 1, "model": "m"}
    return Response(200, head | {"choices": [choice], "usage": usage})


def message(text, stop="end_turn"):
    thinking = {"type": "thinking", "thinking": verdict(False), "signature": "s"}
    usage = {"input_tokens": 20, "cache_read_input_tokens": 10, "output_tokens": 7}
    head = {"id": "m1", "type": "message", "role": "assistant", "model": "m", "stop_reason": stop}
    return Response(200, head | {"content": [thinking, {"type": "text", "text": text}], "usage": usage})


class FakeModel(StandIn):
    def __init__(self):
        super().__init__()
        self.key = KEY
        self.reply = lambda body: verdict(True) if body["model"] == "judge-model" else "hello"
        """Given a request's body, returns the model's text or a whole Response."""

    @property
    def bodies(self):
        return [request.json for request in self.requests]

    @property
    def judge_env(self):
        settings = {"MODEL": "judge-model", "BASE_URL": f"{self.url}/v1", "API_KEY": KEY}
        return {f"HANGO_EVAL_JUDGE_{name}": value for name, value in settings.items()}

    @property
    def chat_env(self):
        return {"HANGO_EVAL_CHAT_BASE_URL": f"{self.url}/v1", "HANGO_EVAL_CHAT_API_KEY": KEY}

    def handle(self, request):
        headers = request.headers
        if request.path == "/v1/chat/completions":
            key, wrap = headers.get("Authorization", "").removeprefix("Bearer "), completion
        elif request.path == "/v1/messages" and headers.get("anthropic-version") == "2023-06-01":
            key, wrap = headers.get("x-api-key"), message
        else:
            return Response(404, {"error": {"message": "no such route"}})
        if key != self.key:
            return Response(401, {"error": {"message": f"Incorrect API key provided: {key}"}})
        reply = self.reply(request.json)
        return reply if isinstance(reply, Response) else wrap(reply)
