"""Numbers as people and models write them: `1,234.50`, `1.234,5`, `42,5`, `−$3`, `1 000`."""

import re
from collections import deque
from decimal import Decimal

from hango_eval._util.normalize import normalized

_CURRENCY = "$€£¥₹₫₩"
_DIGITS = r"""
    (?P<english>[1-9]\dLEADING(?:,\d\d)*(?:,\d{3})+(?!\d)(?:\.\d+)?)
  | (?P<european>[1-9]\d{0,2}(?:(?:\.\d{3})+,\d+|(?:\.\d{3}){2,}(?!\d)))
  | (?P<spaced>[1-9]\d{0,2}(?:[SPACE]\d{3})+(?!\d)(?:[.,]\d+)?)
  | (?P<plain>\d+(?:,\d+(?!,?\d)|\.\d+)?|(?<![\w.])\.\d+)
"""
_NUMBER = rf"(?P<minus>(?<![\w)%-])-[{_CURRENCY}]?)?(?:{_DIGITS})(?P<exponent>[eE][-+]?\d{{1,3}}(?!\w))?"
# In a sentence, an ordinary space parts two numbers; only a typographer's space groups digits.
_IN_TEXT = re.compile(_NUMBER.replace("SPACE", "'").replace("LEADING", "*"), re.VERBOSE)
_CELL = _NUMBER.replace("SPACE", "' ").replace("LEADING", "{0,2}")
_ALONE = re.compile(rf"\+?[{_CURRENCY}]?\ ?{_CELL}\ ?[{_CURRENCY}%]?", re.VERBOSE)
_GROUPING_SPACE = re.compile(r"(?<=\d)[\u00a0\u2009\u202f](?=\d{3}(?!\d))")
_LIST = re.compile(r"\d+(?:,\d{1,2}){2,}(?!,?\d)")
_LONGEST = 400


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
    found = _ALONE.fullmatch(normalized(text).strip()) if len(text) <= _LONGEST else None
    return _value(found) if found else None


def last_number(text: str) -> Decimal | None:
    """A comma before exactly three digits groups thousands; in `42,5` it is a decimal mark."""
    if not (digit := re.search(r"\d", text[::-1])):
        return None
    end = len(text) - digit.start()
    text = normalized(_GROUPING_SPACE.sub("'", text[max(end - _LONGEST, 0) : end + 1]))
    found = deque(_IN_TEXT.finditer(_LIST.sub(lambda items: items[0].replace(",", "; "), text)), maxlen=1)
    return _value(found[0]) if found else None


def exact(number: float) -> Decimal:
    """The decimal that was typed, not the binary fraction nearest to it."""
    return Decimal(repr(number))
