"""Names that a server gives away: in what it refuses, and where its replies hold values that we know."""

import re
from collections.abc import Iterator
from typing import Any

from hango_eval._util import jsonio
from hango_eval._util.http import Reply
from hango_eval.targets.server.fields import Record, folded

_MOST_NAMES = 8
_MOST_BYTES_READ = 4000
_KEY = re.compile(r"[A-Za-z_]\w*")
_SOUNDS_LIKE_INPUT = re.compile(
    r"input|message|msg|prompt|content|text|query|question|task|goal|instruction|utterance|parts|body",
    re.IGNORECASE,
)
_LABELS = ("title", "name", "display_name", "user_id", "user", "end_user_id", "external_id")
_WORD_BOUNDARY = re.compile(r"(?<=[a-z\d])(?=[A-Z])")
_MICRO_CENTS = "microcent|ucent"
# For each amount of usage, what the folded path to it may look like. The surest pattern comes first.
_AMOUNTS = {
    "input_tokens": [r"(input|prompt)token|tokens?(in|input|prompt)$|^intokens"],
    "output_tokens": [
        r"(output|completion|candidates?|response)token|tokens?(out|output|completion)$|^outtokens"
    ],
    "cost_micro_cents": [_MICRO_CENTS, r"(cost|amount|spend|charge)(total)?$"],
}


def input_names(refusal: Reply) -> list[str]:
    """The words in a refusal that may name the field for a run's input, such as `turn` or `turn.text`."""
    text = refusal.body[:_MOST_BYTES_READ].decode(errors="replace")
    said = " ".join(jsonio.leaves(jsonio.parsed_if_json(text)))
    names = []
    words = re.findall(r"[A-Za-z]\w*(?:\.[A-Za-z]\w*)*", f"{said} {text}")
    for path in filter(_SOUNDS_LIKE_INPUT.search, words):
        keys = path.split(".")
        for name in (keys[-1], ".".join(keys[-2:])):
            # Go's validators name the struct's field, as in `InputText`, and not its key in JSON.
            names += [_WORD_BOUNDARY.sub("_", name).lower(), name[0].lower() + name[1:]]
    return list(dict.fromkeys(names))[:_MOST_NAMES]


def required_labels(refusal: Reply) -> list[str]:
    """The fields that a refusal asks for and that any text will do for, such as `title`."""
    text = refusal.body[:_MOST_BYTES_READ].decode(errors="replace")
    if not re.search("required|missing|empty", text, re.IGNORECASE):
        return []
    # A refusal in the standard form for problems has a `title` of its own.
    named = {folded(word) for word in re.findall(r"\w+", text.replace('"title":', ""))}
    return [name for name in _LABELS if folded(name) in named]


def members(document: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Everything in an object and the objects inside it, each with its place, such as `payload.body`."""
    for key, value in document.items() if isinstance(document, dict) else ():
        if _KEY.fullmatch(key):
            yield prefix + key, value
            yield from members(value, f"{prefix}{key}.")


def place_of_only_list(reply: Record) -> str | None:
    """Where the reply has a list of objects under an unusual name, if nothing else could be meant."""
    if reply.values("items", list):
        return None
    lists = [(place, value) for place, value in members(reply.document) if isinstance(value, list)]
    match lists:
        case [(place, [dict(), *_])]:
            return place
    return None


def place_of_amount(name: str, row: Any) -> str | None:
    """Where a row of usage has this amount, if one place fits better than any other."""
    numbers = [
        place
        for place, value in members(row)
        if (type(value) in (int, float) or (isinstance(value, str) and value.isdecimal()))
        and "cache" not in folded(place)
    ]
    for pattern in _AMOUNTS[name]:
        places = [place for place in numbers if re.search(pattern, folded(place))]
        totals = [place for place in places if "total" in place.lower()]
        if len(totals or places) == 1:
            return (totals or places)[0]
    return None


def names_another_unit(report: Any) -> bool:
    """Whether a report of usage says that its money is in something other than micro-cents."""
    units = (
        folded(str(value))
        for each in jsonio.objects(report)
        for key, value in each.items()
        if "unit" in key.lower()
    )
    return any(
        re.search("usd|dollar|cent|credit", unit) and not re.search(_MICRO_CENTS, unit) for unit in units
    )
