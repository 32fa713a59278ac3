"""Text made safe, short or comparable: what a person would read in it, and nothing else."""

import functools
import hashlib
import json
import re
import unicodedata
from pathlib import Path
from typing import Any

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WORKFLOW_COMMAND = re.compile(r"^([^\S\n]*:)(?=:)|(##)(?=\[)", re.MULTILINE)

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


def composed(text: str) -> str:
    """Make composed and decomposed accents compare equal."""
    return unicodedata.normalize("NFC", text)


def well_formed(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold and RE2 refuses."""
    return text.encode(errors="replace").decode()


def without_controls(text: str) -> str:
    """Replace control and direction characters, keeping tabs and line feeds."""
    return _CONTROLS.sub("\ufffd", text.replace("\r\n", "\n"))


def printable(text: str) -> str:
    """Make text inert on a terminal and in a GitHub Actions log."""
    return _WORKFLOW_COMMAND.sub(r"\g<0> ", without_controls(text))


def shorten(text: str, limit: int) -> str:
    """Return one line of at most `limit` characters. Redact first: a cut secret is not recognised."""
    line = " ".join(text.split(maxsplit=limit)[:limit])
    return line if len(line) <= limit else line[: limit - 1] + "…"


def clip(text: str, limit: int) -> str:
    """The first `limit` characters, with a mark if there were more. Lines are kept."""
    return text if len(text) <= limit else text[:limit] + "…"


def opening_text(body: bytes) -> str:
    """Enough of a reply for an error message. It is long, so that a secret is still whole to be redacted."""
    return body[:100_000].decode(errors="replace")


def json_text(value: Any) -> str:
    """Text as it is, and any other JSON value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def digest(content: str | bytes, length: int = 16) -> str:
    data = content.encode(errors="replace") if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[:length]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.lru_cache(maxsize=256)
def compile_pattern(pattern: str, ignore_case: bool = False) -> Any:
    """A user's pattern, in RE2, which no text can make run for ever. Raises ValueError."""
    import re2

    options = re2.Options()
    options.log_errors = False
    options.case_sensitive = not ignore_case
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(error.args[0].decode(errors="replace")) from None


def slugify(text: str, limit: int = 60) -> str:
    """Lower-case ASCII words joined by hyphens."""
    plain = unicodedata.normalize("NFKD", text.lower().replace("đ", "d"))
    plain = "".join(letter for letter in plain if not unicodedata.combining(letter))
    return "-".join(re.findall("[a-z0-9]+", plain))[:limit].strip("-")


def safe_name(label: str) -> str:
    """One flat file name per label; a digest keeps `a/b` and `a b` apart."""
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,119}", label) and ".." not in label:
        return label
    return f"{slugify(label) or 'run'}-{digest(composed(label), 8)}"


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
    start = 0
    opened = None
    for tag in REASONING_TAG.finditer(text):
        closes = tag[1]
        name = tag[2].lower()
        if opened is None and not closes:
            opened = tag
        elif opened and closes and name == opened[2].lower():
            kept.append(text[start : opened.start()])
            start = tag.end()
            opened = None
        elif not opened and not start and name == "think":
            start = tag.end()  # Some chat templates put the opening tag in the prompt.
    if opened and not "".join([*kept, text[start : opened.start()]]).strip():
        return ""  # It was cut off before it began to answer.
    return "".join([*kept, text[start:]]).strip() if start else text
