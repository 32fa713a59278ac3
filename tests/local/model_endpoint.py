"""An OpenAI-compatible endpoint whose replies a test decides."""

import json
import uuid

from langchain_core.messages import convert_to_messages

from hango_eval.local.scripted import View, next_move
from tests.support.http_server import Response, StandIn

CHAT = "/chat/completions"
PROMPT_TOKENS, COMPLETION_TOKENS = 1000, 10


def offered(request):
    return [tool["function"]["name"] for tool in request.get("tools", [])]


def scripted(request):
    """Answers by the scripted model's rules, from what came over the wire alone."""
    return next_move(View.of(convert_to_messages(request["messages"]), offered(request)))


def completion(move):
    if isinstance(move, str):
        message = {"content": move}
    else:
        function = {"name": move.tool, "arguments": json.dumps(move.arguments)}
        message = {"tool_calls": [{"id": uuid.uuid4().hex, "type": "function", "function": function}]}
    return {
        "id": uuid.uuid4().hex,
        "object": "chat.completion",
        "model": "stand-in",
        "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **message}}],
        "usage": {
            "prompt_tokens": PROMPT_TOKENS,
            "completion_tokens": COMPLETION_TOKENS,
            "total_tokens": PROMPT_TOKENS + COMPLETION_TOKENS,
        },
    }


class ModelEndpoint(StandIn):
    def __init__(self):
        super().__init__()
        self.reset()

    def reset(self):
        self.asked = []
        # Returns the text, a tool call, or a whole response.
        self.answer = scripted

    def handle(self, request):
        if request.path != CHAT:
            return Response(404)
        asked = {**request.json, "authorization": request.headers["Authorization"]}
        self.asked.append(asked)
        move = self.answer(asked)
        return move if isinstance(move, Response) else Response(200, completion(move))
