"""A model endpoint that says what a test tells it, in chat completions, Responses and Anthropic's messages.

    def script(asked):
        return f"It is {asked.results[-1]}." if asked.results else Say(calls=[("add", {"a": 1, "b": 2})])

    with ScriptedModel(script) as model:
        run(env=model.env)

A script returns text, a `Say`, a `Fail`, or any `Response`. The reply takes the format of the request, and is
streamed if that asks. This module shares no code with the product, so that each checks the other.
"""

import itertools
import json
import re
from dataclasses import dataclass, replace

from tests.support import model_replies
from tests.support.http_server import Response, StandIn
from tests.support.model_replies import Fail, Say

KEY = "sk-model-0123456789abcdef"
APIS = {"openai": "/chat/completions", "responses": "/responses", "anthropic": "/v1/messages"}

RATE_LIMITED = Fail(429, "rate_limit_exceeded", "Rate limit reached.")
OVERLOADED = Fail(529, "overloaded_error", "Overloaded")
OUT_OF_QUOTA = Fail(429, "insufficient_quota", "You exceeded your current quota.")
OVERLONG = Fail(400, "context_length_exceeded", "The prompt is too long for this model's context window.")
FLAGGED = Fail(403, "403", "This model requires moderation. Your input was flagged.")
OVERLOADED_IN_A_200 = replace(OVERLOADED, status=200)
"""In a stream, it comes after the first event."""


def verdict(passed, reason="It meets the rubric."):
    return json.dumps({"pass": passed, "reason": reason})


def in_turn(*replies):
    """A script that gives each reply once, whoever asks, and then the last one again and again."""
    remaining = itertools.chain(replies, itertools.repeat(replies[-1]))
    return lambda asked: next(remaining)


def using(*calls, then="Done."):
    """A script that makes each (name, arguments) call in its own reply, and then answers."""
    return lambda asked: Say(calls=[calls[done]]) if (done := len(asked.results)) < len(calls) else then


@dataclass
class Asked:
    """One request, read the same way in every format."""

    api: str
    request: object
    body: dict
    messages: list
    """(role, text) for each message with text and each tool result, whose role is `tool`."""

    @property
    def model(self):
        return self.body.get("model")

    @property
    def key(self):
        headers = self.request.headers
        return headers.get("x-api-key") or headers.get("Authorization", "").removeprefix("Bearer ")

    @property
    def system(self):
        return "\n".join(text for role, text in self.messages if role in ("system", "developer"))

    @property
    def inputs(self):
        return [text for role, text in self.messages if role == "user"]

    @property
    def input(self):
        return self.inputs[-1]

    @property
    def parts(self):
        """(tag, text) for each part of what a judge or a simulated user is shown."""
        return [(tag, text) for tag, _, text in re.findall(r"(?s)<(\w+)-(\w+)>\n(.*?)\n</\1-\2>", self.input)]

    @property
    def results(self):
        """The outputs of tools since the user last spoke."""
        since = itertools.takewhile(lambda message: message[0] != "user", reversed(self.messages))
        return [text for role, text in since if role == "tool"][::-1]

    @property
    def tools(self):
        return [tool.get("function", tool).get("name") for tool in self.body.get("tools") or ()]


def _text(content):
    if isinstance(content, list):
        return "".join(block.get("text", "") for block in content)
    return content or ""


def _messages(body):
    if system := body.get("system") or body.get("instructions"):
        yield "system", _text(system)
    given = body.get("messages") or body.get("input") or []
    for message in [{"role": "user", "content": given}] if isinstance(given, str) else given:
        content = message.get("content")
        if message.get("type") == "function_call_output" or message.get("role") == "tool":
            yield "tool", _text(message.get("output") or content)
            continue
        for block in content if isinstance(content, list) else ():
            if block.get("type") == "tool_result":
                yield "tool", _text(block.get("content"))
        if "role" in message and (text := _text(content)):
            yield message["role"], text


def _hello_or_pass(asked):
    return verdict(True) if asked.model == "judge-model" else "hello"


class ScriptedModel(StandIn):
    def __init__(self, script=_hello_or_pass, key=KEY, tls=None):
        """With `key=None`, any key or none will do."""
        super().__init__(tls)
        self.script, self.key = script, key
        self.asked = []
        self._numbers = itertools.count(1)
        self._conversations = {}

    @property
    def bodies(self):
        return [asked.body for asked in self.asked]

    @property
    def env(self):
        """For an agent that uses the vendors' SDKs."""
        keys = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), self.key or KEY)
        return {"OPENAI_BASE_URL": f"{self.url}/v1", "ANTHROPIC_BASE_URL": self.url} | keys

    @property
    def judge_env(self):
        settings = {"MODEL": "judge-model", "BASE_URL": f"{self.url}/v1", "API_KEY": KEY}
        return {f"HANGO_EVAL_JUDGE_{name}": value for name, value in settings.items()}

    @property
    def chat_env(self):
        return {"HANGO_EVAL_CHAT_BASE_URL": f"{self.url}/v1", "HANGO_EVAL_CHAT_API_KEY": KEY}

    def handle(self, request):
        api = next((api for api, path in APIS.items() if request.path.endswith(path)), None)
        if not api or (api == "anthropic" and not request.headers.get("anthropic-version")):
            return Response(404, {"error": {"message": "no such route"}})
        body = request.json
        earlier = self._conversations.get(body.get("previous_response_id"), [])
        asked = Asked(api, request, body, [*earlier, *_messages(body)])
        self.asked.append(asked)
        if self.key and asked.key != self.key:
            reply = Fail(401, "invalid_api_key", f"Incorrect API key provided: {asked.key}")
        else:
            reply = self.script(asked)
        if isinstance(reply, Response):
            return reply
        number = next(self._numbers)
        if api == "responses":
            self._conversations[f"resp_{number}"] = asked.messages
        return model_replies.render(api, body, Say(reply) if isinstance(reply, str) else reply, number)
