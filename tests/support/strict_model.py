"""A scripted model that refuses what the vendors refuse in a conversation's shape.

Every call must be answered at once, in the vendor's layout. Signed reasoning must come back untouched.
"""

from tests.support.http_server import Response
from tests.support.model_replies import signature
from tests.support.scripted_model import ScriptedModel


class StrictModel(ScriptedModel):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.refusals = []
        self._unanswered = {}
        """By the id of a response or a conversation, the calls that it ends in."""

    def handle(self, request):
        body = request.json
        try:
            if request.path.endswith("/responses"):
                _check_responses(body, self._unanswered.get(_continued(body), ()))
            else:
                checks = (check for ending, check in _CHECKS.items() if request.path.endswith(ending))
                next(checks, bool)(body)
        except AssertionError as error:
            self.refusals.append((request.path, str(error), body))
            return Response(400, {"error": {"type": "invalid_request_error", "message": str(error)}})
        return super().handle(request)

    def replied(self, asked, say, number):
        ids = [f"call_{number}_{n}" for n in range(len(say.calls))]
        self._unanswered[f"resp_{number}"] = ids
        if asked.body.get("conversation"):
            self._unanswered[asked.body["conversation"]] = ids


def _continued(body):
    return body.get("previous_response_id") or body.get("conversation")


def _check_chat(body):
    waiting = []
    for message in body["messages"]:
        if message["role"] == "tool":
            assert message["tool_call_id"] in waiting, "a tool message answers no call"
            waiting.remove(message["tool_call_id"])
            continue
        assert not waiting, f"no tool message answers {waiting}"
        assert message.get("tool_calls") != [], "tool_calls is empty"
        for call in message.get("tool_calls") or ():
            assert call.keys() == {"id", "type", "function"}, f"a call has the keys {list(call)}"
            waiting.append(call["id"])
    assert not waiting, f"no tool message answers {waiting}"


def _check_responses(body, kept):
    items = body["input"] if isinstance(body["input"], list) else []
    ids = [item["id"] for item in items if item.get("id")]
    assert len(set(ids)) == len(ids), "an item is repeated"
    waiting = list(kept)
    for item in items:
        if item.get("type") == "function_call":
            waiting.append(item["call_id"])
        elif item.get("type") == "function_call_output":
            assert item["call_id"] in waiting, "an output answers no call"
            waiting.remove(item["call_id"])
        elif item.get("type") == "reasoning" and body.get("store") is False:
            assert item.get("encrypted_content"), "items are not kept when store is false"
    assert not waiting, f"no output answers {waiting}"


def _check_blocks(messages, call_id, result_id):
    """Anthropic and Converse: the next message begins with the results of exactly these calls."""
    waiting = []
    for message in messages:
        blocks = (
            message["content"] if isinstance(message["content"], list) else [{"text": message["content"]}]
        )
        assert blocks and all(block.get("text", "x").strip() for block in blocks), "a text is empty"
        assert sorted(filter(None, map(result_id, blocks))) == waiting, f"the results are not for {waiting}"
        assert all(map(result_id, blocks[: len(waiting)])), "the results do not come first"
        waiting = sorted(filter(None, map(call_id, blocks)))
    assert not waiting, f"nothing answers {waiting}"


def _check_anthropic(body):
    def call_id(block):
        if block.get("type") == "thinking":
            assert block["signature"] == signature(block["thinking"]), "a thinking block was changed"
        if block.get("type") == "tool_use":
            assert isinstance(block["input"], dict), "a call's input is not an object"
            return block["id"]
        return None

    _check_blocks(body["messages"], call_id, lambda block: block.get("tool_use_id"))
    for message in body["messages"]:
        kinds = [block["type"] for block in message["content"] if isinstance(block, dict)]
        assert "tool_use" not in kinds or "thinking" not in body or kinds[0] == "thinking", (
            "its thinking is lost"
        )


def _check_converse(body):
    def call_id(block):
        if reasoning := block.get("reasoningContent", {}).get("reasoningText"):
            assert reasoning["signature"] == signature(reasoning["text"]), "the reasoning was changed"
        return block.get("toolUse", {}).get("toolUseId")

    _check_blocks(body["messages"], call_id, lambda block: block.get("toolResult", {}).get("toolUseId"))


def _check_gemini(body):
    waiting = []
    for content in body["contents"]:
        assert content.get("parts"), "a content has no parts"
        calls = [part for part in content["parts"] if "functionCall" in part]
        if content.get("role") == "model":
            if calls and not waiting and body.get("generationConfig", {}).get("thinkingConfig"):
                expected = signature(calls[0]["functionCall"]["name"])
                assert calls[0].get("thoughtSignature") == expected, "the first call's signature is lost"
            waiting += [(call["functionCall"]["name"], call["functionCall"].get("id")) for call in calls]
            continue
        responses = [part["functionResponse"] for part in content["parts"] if "functionResponse" in part]
        assert [(each["name"], each.get("id")) for each in responses] == waiting, f"expected {waiting}"
        waiting = []
    assert not waiting, f"nothing answers {waiting}"


_CHECKS = {
    "/chat/completions": _check_chat,
    "/v1/messages": _check_anthropic,
    ("/converse", "/converse-stream"): _check_converse,
    "enerateContent": _check_gemini,
}
