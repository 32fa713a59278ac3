"""Finding text, RE2 patterns and numbers, the same way in every check: what reads the same is the same.

Numbers are read as people and models write them: `1,234.50`, `1.234,5`, `42,5`, `−$3`, `1 000`.
"""

import re
from collections import deque
from decimal import Decimal

from hango_eval._util.text import compile_pattern, composed, normalized, plain_character
from hango_eval.checks.placeholders import PLACEHOLDER

_SPACES = re.compile(r"\s+")
# An ASCII escape is taken whole, so that the backslash before a special character goes with it.
_PATTERN_PART = re.compile(r"\\[\x00-\x7f]|\\?([^\x00-\x7f])")

_CURRENCY = "$€£¥₹₫₩"
_DIGITS = r"""
    (?P<english>[1-9]\dLEADING(?:,\d\d)*(?:,\d{3})+(?!\d)(?:\.\d+)?)
  | (?P<european>[1-9]\d{0,2}(?:(?:\.\d{3})+,\d+|(?:\.\d{3}){2,}(?!\d)))
  | (?P<spaced>[1-9]\d{0,2}(?:[SPACE]\d{3})+(?!\d)(?:[.,]\d+)?)
  | (?P<plain>\d+(?:,\d+(?!,?\d)|\.\d+)?|(?<![\w.])\.\d+)
"""
_NUMBER = rf"(?P<minus>(?<![\w)%-])-[{_CURRENCY}]?)?(?:{_DIGITS})(?P<exponent>[eE][-+]?\d{{1,3}}(?!\w))?"
# In a sentence, an ordinary space parts two numbers; only a typographer's space groups digits.
_IN_TEXT = "(?x)" + _NUMBER.replace("SPACE", "'").replace("LEADING", "*")
_CELL = _NUMBER.replace("SPACE", "' ").replace("LEADING", "{0,2}")
_ALONE = rf"(?x)\+?[{_CURRENCY}]?\ ?{_CELL}\ ?[{_CURRENCY}%]?"
_GROUPING_SPACE = re.compile(r"(?<=\d)[\u00a0\u2009\u202f](?=\d{3}(?!\d))")
_LIST = re.compile(r"\d+(?:,\d{1,2}){2,}(?!,?\d)")
_LONGEST = 400


def escaped(text: str) -> str:
    """The pattern that matches just this text."""
    import re2

    return str(re2.escape(text))


def compiling(pattern: str) -> str:
    """Raises ValueError for a pattern that RE2 refuses."""
    if "\b" in pattern:
        raise ValueError(r"the pattern holds a backspace; in double quotes, write a word boundary as \\b")
    try:
        compile_pattern(PLACEHOLDER.sub("x", pattern))
    except ValueError as cause:
        raise ValueError(f"the pattern does not compile (RE2 syntax, as in Go): {cause}") from None
    return pattern


def _is_typographic(wanted: str) -> bool:
    """A search for a bare ’ or an invisible character is about that very character."""
    return normalized(wanted) != wanted and not any(map(str.isalnum, wanted))


def _comparable(text: str, wanted: str, ignore_case: bool) -> tuple[str, str]:
    form = composed if _is_typographic(wanted) else normalized
    text = form(text)
    wanted = form(wanted)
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
    kept = ["" if contains(part, forbidden, ignore_case) else part for part in rest]
    return "[masked]".join(kept) or "[masked]"


def _plain_part(part: re.Match[str]) -> str:
    return escaped(plain_character(part[1])) if part[1] else part[0]


def matches(text: str, pattern: str, ignore_case: bool = False) -> bool:
    """Whether the pattern is found in the text as it is, or with both in their normal form."""
    pattern = composed(pattern)
    if compile_pattern(pattern, ignore_case).search(composed(text)):
        return True
    plain_text = normalized(text)
    plain_pattern = _PATTERN_PART.sub(_plain_part, pattern)
    if (plain_text, plain_pattern) == (text, pattern) or _is_typographic(pattern):
        return False
    try:
        return compile_pattern(plain_pattern, ignore_case).search(plain_text) is not None
    except ValueError:  # A range of special characters has no plain form.
        return False


def _value(found: re.Match[str]) -> Decimal:
    if digits := found["english"]:
        digits = digits.replace(",", "")
    elif digits := found["european"]:
        digits = digits.replace(".", "")
    else:
        digits = re.sub("[ ']", "", found["spaced"] or found["plain"])
    return Decimal(("-" if found["minus"] else "") + digits.replace(",", ".") + (found["exponent"] or ""))


def read_number(text: str) -> Decimal | None:
    """The number that `text` is, give or take a currency or per cent sign."""
    found = re.fullmatch(_ALONE, normalized(text).strip()) if len(text) <= _LONGEST else None
    return _value(found) if found else None


def last_number(text: str) -> Decimal | None:
    """A comma before exactly three digits groups thousands; in `42,5` it is a decimal mark."""
    digit = re.search(r"\d", text[::-1])
    if not digit:
        return None
    end = len(text) - digit.start()
    text = normalized(_GROUPING_SPACE.sub("'", text[max(end - _LONGEST, 0) : end + 1]))
    found = deque(re.finditer(_IN_TEXT, _LIST.sub(lambda items: items[0].replace(",", "; "), text)), maxlen=1)
    return _value(found[0]) if found else None


def exact(number: float) -> Decimal:
    """The decimal that was typed, not the binary fraction nearest to it."""
    return Decimal(repr(number))
