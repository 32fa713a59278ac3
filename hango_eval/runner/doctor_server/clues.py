"""Names that a server gives away: in what it refuses, and in the shape of its replies."""

import re
from collections.abc import Iterator
from typing import Any

from hango_eval._util.http import Reply
from hango_eval.targets.server.fields import FieldReader

_MOST_NAMES = 6
_MOST_BYTES_READ = 4000
_SOUNDS_LIKE_INPUT = re.compile(
    r"input|message|msg|prompt|content|text|query|question|task|goal|instruction|utterance|parts",
    re.IGNORECASE,
)
_WORD_BOUNDARY = re.compile(r"(?<=[a-z\d])(?=[A-Z])")


def input_names(refusal: Reply) -> list[str]:
    """The words in a refusal that may name the field for a run's input."""
    text = refusal.body[:_MOST_BYTES_READ].decode(errors="replace")
    names = []
    for word in filter(_SOUNDS_LIKE_INPUT.search, re.findall(r"[A-Za-z]\w*", text)):
        # Go's validators name the struct's field, as in `InputText`, and not its key in JSON.
        names += [_WORD_BOUNDARY.sub("_", word).lower(), word[0].lower() + word[1:]]
    return list(dict.fromkeys(names))[:_MOST_NAMES]


def name_of_only_list(fields: FieldReader, document: Any) -> str | None:
    """The key of a list of objects under an unusual name, if nothing else in the reply could be meant."""
    if fields.values(document, "items", list) or fields.readings(document, "input_tokens"):
        return None
    unread = fields.unread(document).items()
    match [(key, value) for key, value in unread if isinstance(value, list | dict)]:
        case [(key, [dict(), *_])] if re.fullmatch(r"[A-Za-z_]\w*", key):
            return key
    return None


def places_of(text: str, message: Any, prefix: str = "") -> Iterator[str]:
    """The keys under which a stored message holds `text`, written as `payload.body`."""
    for key, value in message.items() if isinstance(message, dict) else ():
        if not re.fullmatch(r"[A-Za-z_]\w*", key):
            continue
        blocks = value if isinstance(value, list) else []
        if value == text or any(isinstance(block, dict) and text in block.values() for block in blocks):
            yield prefix + key
        else:
            yield from places_of(text, value, f"{prefix}{key}.")
