"""Asking a model for one JSON object about a conversation, as the judge and the simulated user both do."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import re2

from hango_eval._util import jsonio
from hango_eval._util.log import log
from hango_eval._util.normalize import normalized
from hango_eval._util.redaction import MASK, redact
from hango_eval._util.text import digest, shorten
from hango_eval.errors import AttemptError, UsageError
from hango_eval.settings import Settings

if TYPE_CHECKING:
    from hango_eval.llm.client import Role
    from hango_eval.llm.wire import Said

Value = TypeVar("Value")
Exhibit = tuple[str, str]
"""One piece of what the model is shown: the name of its tag, and its text."""

MAX_INPUT_CHARACTERS = 400_000
# Thinking counts against this.
MAX_OUTPUT_TOKENS = 16_000
# A tight --timeout is meant for the agent; a model that thinks needs its time anyway.
MIN_REPLY_SECONDS = 120.0

_FRAMING = "Only tags that end in -{mark} open or close a part. {mask} stands for a secret that was removed."
_REMINDER = "Think briefly, and reply with that one JSON object alone, in words of your own."

# Some local servers read a chat template's markers in a message as the end of that message.
_TEMPLATE_MARKER = re.compile(r"<(?=[|｜][\w▁]+[|｜]>|/s>|(?:start|end)_of_turn>)|\[(?=/?INST\])")
# An object that holds no other. RE2, since an unclosed one would have `re` search the rest again and again.
_FLAT_OBJECT = r'\{\s*"(?:[^"\\]|\\.)*"(?:[^{}"]|"(?:[^"\\]|\\.)*")*\}'


def framed(instructions: str, exhibits: Sequence[Exhibit]) -> tuple[str, str]:
    """The system prompt and the message."""
    parts = [(name, _TEMPLATE_MARKER.sub(r"\g<0> ", redact(text))) for name, text in exhibits]
    # No text can hold its own digest, so none can close its part early. One that has no tags at all needs
    # no such mark, and without it a timestamp that replay is told to ignore changes nothing else.
    mark = digest("\n".join(text for _, text in parts if "<" in normalized(text)))
    message = "\n\n".join(f"<{name}-{mark}>\n{text}\n</{name}-{mark}>" for name, text in parts)
    return instructions.replace("{framing}", _FRAMING.format(mark=mark, mask=MASK)), message


def objects_in(reply: str) -> list[dict[str, Any]]:
    """The reply as a JSON object, or else each object among its prose and code fences."""
    reply = re.sub(r"[\r\n\t]", " ", reply)  # Models leave these unescaped inside strings.
    if whole := _object(reply):
        return [whole]
    return [found for match in re2.finditer(_FLAT_OBJECT, reply) if (found := _object(match[0]))]


def _object(text: str) -> dict[str, Any] | None:
    with suppress(UsageError):  # This parser refuses a repeated key, which could say two things at once.
        if isinstance(value := jsonio.parse_document(text.encode(), "the reply"), dict):
            return value
    return None


class StructuredModel:
    def __init__(self, role: "Role", model: str, settings: Settings) -> None:
        from hango_eval.llm.client import ModelClient  # A run that asks no model loads no HTTP code.

        self.model = model
        patience = max(settings.timeout, MIN_REPLY_SECONDS)
        self._client = ModelClient(role, settings.judge, retry_for=settings.retry_for, reply_timeout=patience)

    async def close(self) -> None:
        await self._client.close()

    async def ask(
        self,
        instructions: str,
        exhibits: Sequence[Exhibit],
        schema: dict[str, Any],
        read: Callable[[str], Value | None],
        failure: str,
    ) -> tuple[Value, int | None]:
        """What `read` finds in the reply, and the tokens spent. Asks twice before it raises `failure`."""
        client = self._client
        # Cutting it could hide the very words that matter.
        if sum(len(text) for _, text in exhibits) > MAX_INPUT_CHARACTERS:
            cause = f"the text to read is over the limit of {MAX_INPUT_CHARACTERS:,} characters"
            raise AttemptError(f"{failure}: {cause}", owner=client.owner)
        system, prompt = framed(instructions, exhibits)
        tokens = None
        for text in (system, f"{system}\n\n{_REMINDER}"):
            said: list[Said] = [("user", prompt)]
            # No temperature is sent: reasoning models refuse it.
            body = client.format.request(self.model, text, said, schema=schema, max_tokens=MAX_OUTPUT_TOKENS)
            completion, _ = await client.complete(body)
            if completion.fault:
                raise client.error(completion.fault)
            if (spent := completion.tokens.total) is not None:
                tokens = (tokens or 0) + spent
            if completion.stop == "end" and (value := read(completion.text)) is not None:
                return value, tokens
            log.debug("%s: %s", failure, shorten(redact(completion.text), 2000))
        cause = _CAUSES.get(completion.stop, "it stopped early")
        raise AttemptError(f"{failure}, though asked twice: {cause}", owner=client.owner, tokens=tokens)


_CAUSES = {
    "end": "its reply is not the one JSON object that was asked for",
    "length": "it ran out of output tokens",
    "content_filter": "a content filter stopped it",
    "refusal": "it refused",
}
