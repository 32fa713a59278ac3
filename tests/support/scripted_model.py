"""A model endpoint that says what a test tells it, in each format that the gateway reads.

    def script(asked):
        return f"It is {asked.results[-1]}." if asked.results else Say(calls=[("add", {"a": 1, "b": 2})])

    with ScriptedModel(script) as model:
        run(env=model.env)

It serves chat completions, Responses, Anthropic's messages (on Vertex and Bedrock too), Gemini and Converse.
Embeddings and token counts are answered without the script, and are listed in `requests` but not in `asked`.

A script returns text, a `Say`, a `Fail`, or any `Response`. The reply takes the format of the request, and is
streamed if that asks. This module shares no code with the product, so that each checks the other.
"""

import itertools
import json
import re
from dataclasses import dataclass, replace
from urllib.parse import unquote

from tests.support import bedrock_replies, gemini_replies, model_replies, stateless_replies
from tests.support.http_server import Response, StandIn
from tests.support.model_replies import Fail, Say

KEY = "sk-model-0123456789abcdef"
ROUTES = {
    "openai": "/chat/completions$",
    "responses": "/responses$",
    "anthropic": "/v1/messages$",
    "gemini": ":(generate|streamGenerate)Content$",
    "vertex-anthropic": ":(raw|streamRaw)Predict$",
    "bedrock-converse": "/converse(-stream)?$",
    "bedrock-invoke": "/invoke(-with-response-stream)?$",
}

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
        in_path = re.search(r"/models/([^/]+):\w+$|/model/(.+)/[\w-]+$", self.request.path)
        return unquote(in_path[1] or in_path[2]) if in_path else self.body.get("model")

    @property
    def streamed(self):
        return bool(self.body.get("stream") or re.search(r":stream\w+$|-stream$", self.request.path))

    @property
    def key(self):
        headers = self.request.headers
        authorization = headers.get("Authorization", "")
        if signed := re.match("AWS4-HMAC-SHA256 Credential=([^/]+)", authorization):
            return signed[1]
        return (
            headers.get("x-api-key") or headers.get("x-goog-api-key") or authorization.removeprefix("Bearer ")
        )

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
        tools = self.body.get("tools") or self.body.get("toolConfig", {}).get("tools") or ()
        declared = [each for tool in tools for each in tool.get("functionDeclarations", [tool])]
        return [(tool.get("function") or tool.get("toolSpec") or tool).get("name") for tool in declared]


def _text(content):
    if isinstance(content, list):
        return "".join(block.get("text", "") for block in content)
    return content or ""


def _messages(body):
    if "contents" in body:
        yield from gemini_replies.messages(body)
        return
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
            elif "toolResult" in block:
                pieces = block["toolResult"]["content"]
                yield "tool", "".join(each.get("text") or json.dumps(each.get("json")) for each in pieces)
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
    def gemini_env(self):
        return {"GOOGLE_GEMINI_BASE_URL": self.url, "GEMINI_API_KEY": self.key or KEY}

    @property
    def bedrock_env(self):
        return {
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.url,
            "AWS_ACCESS_KEY_ID": self.key or KEY,
            "AWS_SECRET_ACCESS_KEY": "a-secret-that-signs-nothing-real",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @property
    def judge_env(self):
        settings = {"MODEL": "judge-model", "BASE_URL": f"{self.url}/v1", "API_KEY": KEY}
        return {f"HANGO_EVAL_JUDGE_{name}": value for name, value in settings.items()}

    @property
    def chat_env(self):
        return {"HANGO_EVAL_CHAT_BASE_URL": f"{self.url}/v1", "HANGO_EVAL_CHAT_API_KEY": KEY}

    def handle(self, request):
        if answer := stateless_replies.answer(request):
            return answer
        api = next((api for api, route in ROUTES.items() if re.search(route, request.path)), None)
        if not api or (api == "anthropic" and not request.headers.get("anthropic-version")):
            return Response(404, {"error": {"message": "no such route"}})
        body = request.json
        earlier = self._conversations.get(body.get("previous_response_id") or body.get("conversation"), [])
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
            if body.get("conversation"):
                self._conversations[body["conversation"]] = asked.messages
        reply = Say(reply) if isinstance(reply, str) else reply
        if isinstance(reply, Say):
            self.replied(asked, reply, number)
        return render(api, body | {"model": asked.model, "stream": asked.streamed}, reply, number)

    def replied(self, asked, say, number):
        """For a subclass that keeps track of what it has said."""


def render(api, body, reply, number=1):
    """The response in any format. `body` has `model` and `stream`, even where the path would say them."""
    if api == "gemini":
        return gemini_replies.render(body, reply, number)
    if api.startswith("bedrock-"):
        return bedrock_replies.render(api, body, reply, number)
    return model_replies.render(api.removeprefix("vertex-"), body, reply, number)
