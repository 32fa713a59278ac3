"""What a person would read in a text: one form for look-alike characters, and no reasoning."""

import functools
import re
import unicodedata

_LOOK_ALIKES = {
    **dict.fromkeys("‘’‚‛ʼʹ′´", "'"),
    **dict.fromkeys("“”„‟″«»", '"'),
    **dict.fromkeys("‐‑‒–−", "-"),
    **dict.fromkeys("\r\x85\u2028\u2029", "\n"),
}
# Unicode calls these compatible with plain digits, but 10² is not 102.
_CHANGES_MEANING = ("<super>", "<sub>", "<fraction>")
_NOT_PLAIN = re.compile(r"[^\x00-\x0c\x0e-\x7f]")

_TAG = "think|thinking|thought|reasoning"
REASONING_TAG = re.compile(rf"(?<!`)<(/?)({_TAG})>(?!`(?!``))", re.IGNORECASE)


@functools.lru_cache(maxsize=65536)
def plain_character(character: str) -> str:
    """What a character reads as: nothing, if it is invisible."""
    if character in _LOOK_ALIKES:
        return _LOOK_ALIKES[character]
    if unicodedata.category(character) == "Cf" or "\ufe00" <= character <= "\ufe0f":
        return ""
    if unicodedata.decomposition(character).startswith(_CHANGES_MEANING):
        return character
    return "".join(_LOOK_ALIKES.get(part, part) for part in unicodedata.normalize("NFKC", character))


def normalized(text: str) -> str:
    """One string for texts that differ only in their kind of quote, hyphen, space, width or accent."""
    if text.isascii() and "\r" not in text:
        return text
    text = text.replace("\r\n", "\n")
    plain = {ord(character): plain_character(character) for character in set(_NOT_PLAIN.findall(text))}
    return unicodedata.normalize("NFC", text.translate(plain))


def without_reasoning(text: str) -> str:
    """Remove the `<think>` blocks in which some models reason before they answer."""
    if "<" not in text:
        return text
    kept: list[str] = []
    start, opened = 0, None
    for tag in REASONING_TAG.finditer(text):
        closes, name = tag[1], tag[2].lower()
        if opened is None and not closes:
            opened = tag
        elif opened and closes and name == opened[2].lower():
            kept.append(text[start : opened.start()])
            start, opened = tag.end(), None
        elif not opened and not start and name == "think":
            start = tag.end()  # Some chat templates put the opening tag in the prompt.
    if opened and not "".join([*kept, text[start : opened.start()]]).strip():
        return ""  # It was cut off before it began to answer.
    return "".join([*kept, text[start:]]).strip() if start else text
