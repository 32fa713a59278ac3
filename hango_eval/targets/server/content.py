"""The content of a stored message, sorted into text, tool calls, their results and what is unknown."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hango_eval._util.redaction import brief
from hango_eval.errors import AttemptError
from hango_eval.targets.server.fields import FieldReader, Names, Record, folded, outline

_BLOCK_TEXT = ["text", "text.value", "text.text", "text.content", "content", "value"]
_BLOCK = FieldReader({"kind": ["type", "kind"], "text": _BLOCK_TEXT}, "", None)
# What a kind means if the profile does not list it. A kind may hold a tool's name, as `tool-summarize` does.
_KINDS_BY_SOUND = {
    "tool_result": r".*(tool|function).*(result|response|output|return(ed)?|completed|finished|failed|error)",
    "tool_call": r"(?!.*(approv|confirm|permi)).*(tool|function)(call|called|use|invocation|invoked|request)",
    "reference": r"tool(call|use|invocation)(id|ref)",
    "summary": r"(?!.*(tool|call|final|answer|result)).*(summar|compact).*",
    "text": r"(?!.*context).*text",
}


@dataclass(slots=True)
class Content:
    """One message's content, sorted by kind."""

    text: str = ""
    closing_text: str = ""
    """The end of `text` that follows the last call or result, if there is one."""
    calls: list[Any] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)
    unknown: list[tuple[str, Any]] = field(default_factory=list)
    """Each block of an unknown kind, with that kind."""
    has_summary: bool = False
    refers_to_a_call: bool = False
    """Whether a block gives a call's id, while the call itself is kept elsewhere."""
    is_present: bool = False
    is_blank: bool = True
    """Whether it has no text and no block of any kind."""


class ContentReader:
    """Sorts the content of one route's messages, by the profile's names for kinds of block."""

    def __init__(self, blocks: Mapping[str, Sequence[str]], route: str) -> None:
        self._blocks = Names(blocks)
        self._route = route
        self.meaning_of = functools.lru_cache(maxsize=256)(self._meaning_of)

    def _meaning_of(self, kind: str) -> str | None:
        by_sound = (name for name, sound in _KINDS_BY_SOUND.items() if re.fullmatch(sound, folded(kind[:80])))
        return self._blocks.get(kind) or next(by_sound, None)

    def read(self, message: Record) -> Content:
        content = Content()
        texts = {}
        for spelling, value in message.readings("content"):
            if isinstance(value, dict) and message.fields.is_usual("content") and not _kind_of(value):
                continue  # A wrapper, whose members are readings of their own.
            content.is_present = True
            if not value:
                continue
            content.is_blank = False
            if isinstance(value, str):
                texts[spelling] = value
            elif text := self._sort_blocks(value if isinstance(value, list) else [value], content, message):
                texts[spelling] = text
        if len(texts) > 1 and len({"".join(text.split()) for text in texts.values()}) > 1:
            raise message.disagreement("content", list(texts))
        content.text = next(iter(texts.values()), "")
        return content

    def _sort_blocks(self, blocks: list[Any], content: Content, message: Record) -> str:
        """Put each block that is not text in its place in `content`, and return the text."""
        texts = []
        texts_before_a_call = None
        for block in blocks:
            if not isinstance(block, dict):
                texts.append("" if block is None else str(block))
                continue
            for meaning, kind in self._kinds_in(block).items():
                if meaning == "text":
                    texts.append(self._text_of(_BLOCK.of(block), message))
                elif meaning in ("tool_call", "tool_result"):
                    (content.calls if meaning == "tool_call" else content.results).append(block)
                    texts_before_a_call = len(texts)
                elif meaning == "summary":
                    content.has_summary = True
                elif meaning == "reference":
                    content.refers_to_a_call = True
                elif meaning is None:
                    content.unknown.append((kind, block))
        if texts_before_a_call is not None:
            content.closing_text = "".join(texts[texts_before_a_call:])
        return "".join(texts)

    def _kinds_in(self, block: dict[str, Any]) -> dict[str | None, str]:
        """The block's kind, by its meaning. One with no type is named by the keys that hold its substance."""
        if kind := _kind_of(block):
            # As a role, `tool` is a result. As a block, it is a call that holds its own.
            return {self.meaning_of(kind) or ("tool_call" if kind == "tool" else None): kind}
        known = {self.meaning_of(key): key for key, value in block.items() if value and self.meaning_of(key)}
        if len(block) > 1:
            known.pop("reference", None)  # With more than an id, it may be a call or a result itself.
        key = "text" if "text" in block else next(iter(block), "text")
        meaning = self.meaning_of(key)
        return known or {None if meaning == "reference" else meaning: key}

    def _text_of(self, block: Record, message: Record) -> str:
        if texts := block.values("text", str):
            return str(texts[0])
        if block.unread() or block.values("text", dict, list, int):
            raise AttemptError(
                f"{self._route} gave a block of content with no 'text' that is a string; it holds "
                f"{brief(outline(block.document), 200)}.{message.fields.advice('content')}"
            )
        return ""


def _kind_of(block: dict[str, Any]) -> str | None:
    return next(iter(_BLOCK.of(block).values("kind", str)), None)
