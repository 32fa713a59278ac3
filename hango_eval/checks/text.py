"""Finding text and RE2 patterns, the same way in every check: text that reads the same is the same."""

import functools
import re
from typing import Any

import re2

from hango_eval._util.normalize import normalized, plain_character
from hango_eval._util.text import composed
from hango_eval.checks.placeholders import PLACEHOLDER

_SPACES = re.compile(r"\s+")
# An ASCII escape is taken whole, so that the backslash before a special character goes with it.
_PATTERN_PART = re.compile(r"\\[\x00-\x7f]|\\?([^\x00-\x7f])")


@functools.lru_cache(maxsize=256)
def compile_pattern(pattern: str, ignore_case: bool) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.case_sensitive = not ignore_case
    return re2.compile(pattern, options)


def escaped(text: str) -> str:
    """The pattern that matches just this text."""
    return str(re2.escape(text))


def compiling(pattern: str) -> str:
    """Raises ValueError for a pattern that RE2 refuses."""
    if "\b" in pattern:
        raise ValueError(r"the pattern holds a backspace; in double quotes, write a word boundary as \\b")
    try:
        compile_pattern(PLACEHOLDER.sub("x", pattern), False)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(f"the pattern does not compile (RE2 syntax, as in Go): {cause}") from None
    return pattern


def _is_typographic(wanted: str) -> bool:
    """A search for a bare ’ or an invisible character is about that very character."""
    return normalized(wanted) != wanted and not any(map(str.isalnum, wanted))


def _comparable(text: str, wanted: str, ignore_case: bool) -> tuple[str, str]:
    form = composed if _is_typographic(wanted) else normalized
    text, wanted = form(text), form(wanted)
    return (text.casefold(), wanted.casefold()) if ignore_case else (text, wanted)


def contains(text: str, wanted: str, ignore_case: bool = False) -> bool:
    """A space in `wanted` also stands for several, or for a line break."""
    text, wanted = _comparable(text, wanted, ignore_case)
    return wanted in text or (" " in wanted and wanted in _SPACES.sub(" ", text))


def equals(text: str, wanted: str, ignore_case: bool = False) -> bool:
    text, wanted = (part.strip() for part in _comparable(text, wanted, ignore_case))
    return wanted in (text, _SPACES.sub(" ", text))


def masked(text: str, forbidden: str, ignore_case: bool = False) -> str:
    """`text` with nothing left in it that `contains` would find."""
    if not contains(text, forbidden, ignore_case):
        return text
    text, forbidden = _comparable(text, forbidden, False)
    pattern = compile_pattern(r"[\s\v\x1c-\x1f\pZ]+".join(map(escaped, forbidden.split(" "))), ignore_case)
    rest: list[str] = pattern.split(text)
    # RE2 does not know that ß is ss in upper case.
    return (
        "[masked]".join("" if contains(part, forbidden, ignore_case) else part for part in rest) or "[masked]"
    )


def _plain_part(part: re.Match[str]) -> str:
    return escaped(plain_character(part[1])) if part[1] else part[0]


def matches(text: str, pattern: str, ignore_case: bool = False) -> bool:
    """Whether the pattern is found in the text as it is, or with both in their normal form."""
    pattern = composed(pattern)
    if compile_pattern(pattern, ignore_case).search(composed(text)):
        return True
    plain_text, plain_pattern = normalized(text), _PATTERN_PART.sub(_plain_part, pattern)
    if (plain_text, plain_pattern) == (text, pattern) or _is_typographic(pattern):
        return False
    try:
        return compile_pattern(plain_pattern, ignore_case).search(plain_text) is not None
    except re2.error:  # A range of special characters has no plain form.
        return False
