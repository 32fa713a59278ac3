"""Whatever users' code returns, as JSON values that the gate can match and store."""

import dataclasses
import datetime
import enum
import json
import math
import numbers
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from hango_eval._util.text import well_formed

_MAX_NESTING = 50


def _simpler(value: Any) -> Any:
    """One step from an object that JSON has no form for towards one that it has."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if not isinstance(value, type):
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if hasattr(type(value), "model_dump"):  # A pydantic model.
            return value.model_dump()
        if hasattr(type(value), "tolist"):  # A numpy array or scalar.
            return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def plain(value: Any, _parents: tuple[int, ...] = ()) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else well_formed(value)
    if value is None or type(value) in (bool, int):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else str(value)
    if id(value) in _parents or len(_parents) > _MAX_NESTING:
        return "…"
    parents = (*_parents, id(value))
    if isinstance(value, (list, tuple, set, frozenset)):
        return [plain(item, parents) for item in value]
    if isinstance(value, (dict, Mapping)):
        return {as_text(key): plain(item, parents) for key, item in value.items()}
    return plain(_simpler(value), parents)


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    value = plain(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def plain_seed(seed: Any, placeholders: Iterable[str]) -> Any:
    """`seed`, with all that `{{seed.a.b}}` placeholders name in it, be that a key or an attribute."""
    root = {"seed": plain(seed)}
    for placeholder in placeholders:
        with suppress(KeyError, AttributeError):  # The gate says which one is missing.
            real: Any = {"seed": seed}
            view, (*parents, last) = root, placeholder.split(".")
            for key in parents:
                real = _key_or_attribute(real, key)
                if not isinstance(view.get(key), dict):
                    view[key] = {}
                view = view[key]
            if last not in view:
                view[last] = plain(_key_or_attribute(real, last))
    return root["seed"]


def _key_or_attribute(holder: Any, key: str) -> Any:
    return holder[key] if isinstance(holder, Mapping) else getattr(holder, key)
