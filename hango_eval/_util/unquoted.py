"""Words typed without quotes, which stay text until a field wants something else.

Pydantic turns the text into a number or a flag for a field of that type. A free-form field has no type to
go by, so there an unquoted word means what it would in JSON.
"""

import json
import math
import re
from typing import Annotated, Any

from pydantic import BeforeValidator

_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_FLAGS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}


class Unquoted(str):
    __slots__ = ()


def resolved(value: Any, *, only_exact: bool = False) -> Any:
    """`value` as plain JSON. With `only_exact`, `1.10` stays text, since the number would lose its zero."""
    if type(value) is Unquoted:
        if value in _FLAGS:
            return _FLAGS[value]
        if _JSON_NUMBER.fullmatch(value) and math.isfinite(number := json.loads(value)):
            return number if not only_exact or repr(number) == value else str(value)
        return str(value)
    if isinstance(value, list):
        return [resolved(item, only_exact=only_exact) for item in value]
    if isinstance(value, dict):
        return {key: resolved(item, only_exact=only_exact) for key, item in value.items()}
    return value


JsonData = Annotated[Any, BeforeValidator(lambda value: resolved(value))]
JsonObject = Annotated[dict[str, Any], BeforeValidator(lambda value: resolved(value))]
