"""Models of what people type, and pydantic's errors as sentences that name the file, place and cause."""

import json
import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from hango_eval._util.jsonio import map_leaves
from hango_eval.errors import UsageError, did_you_mean

Model = TypeVar("Model", bound=BaseModel)
Location = tuple[str | int, ...]
"""The keys and indexes that lead to a value in a document."""

_MAX_FAULTS_PER_FILE = 20
# What other eval tools call our keys.
_SYNONYMS = {
    "prompt": "input",
    "question": "input",
    "assert": "checks",
    "assertions": "checks",
    "tests": "cases",
}

_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_FLAGS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}


class Authored(BaseModel):
    """A model of something that people type, where an unknown key is probably a typo."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)
    _known_keys: ClassVar[frozenset[str]]

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        cls._known_keys = frozenset(field.alias or name for name, field in cls.model_fields.items())

    @model_validator(mode="before")
    @classmethod
    def _suggest_keys(cls, data: Any) -> Any:
        # The suggestion rides on the key, so that pydantic reports it along with every other fault.
        if isinstance(data, dict) and not data.keys() <= cls._known_keys:
            return {
                key if key in cls._known_keys else f"{key!r}.{cls._hint(key)}": value
                for key, value in data.items()
            }
        return data

    @classmethod
    def _hint(cls, key: str) -> str:
        return did_you_mean(_SYNONYMS.get(key, key), cls._known_keys)


class InvalidValueError(ValueError):
    """What is wrong with one value of a document."""

    def __init__(self, location: Location, cause: str, key: str | None = None) -> None:
        """`key` is the one below `location` that the cause is about."""
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
        super().__init__(f"{place}: {cause}" if place else cause)
        self.path = location
        self.cause = cause
        self.key = key
        self.location = location if key is None else (*location, key)


def _describe(fault: Mapping[str, Any]) -> InvalidValueError:
    path = list(fault["loc"])
    context = fault.get("ctx", {})
    key = None
    match fault["type"]:
        case "extra_forbidden":
            cause = f"unknown key {path[-1]}"
            key = str(path.pop())[1:].partition("'")[0]
        case "missing":
            cause = f"{path.pop()!r} is missing"
        case "union_tag_invalid":
            choices = context["expected_tags"].replace("'", "").split(", ")
            tag = context["tag"].replace("-", "_")
            # A bare `contains` is about the answer, though `file_contains` is nearer in spelling.
            likely = [f"final_{tag}"] if f"final_{tag}" in choices else choices
            hint = did_you_mean(tag, likely) or f" Choose from {', '.join(choices)}."
            cause = f"unknown kind {context['tag']!r}.{hint}"
        case "union_tag_not_found":
            cause = f"{context['discriminator']} is missing"
        case "model_type" | "model_attributes_type" | "dict_type" | "dataclass_type":
            cause = "should be a JSON object"
        case "string_type":
            cause = "should be text, in double quotes"
        case "too_short":
            cause = "should not be empty"
        case _:
            cause = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if path[:1] == ["target"]:
        del path[1:2]  # Its kind, which no file spells out.
    return InvalidValueError(tuple(path), cause, key)


def faults_in(error: ValidationError) -> list[InvalidValueError]:
    faults = error.errors(include_input=False, include_url=False)
    return [_describe(fault) for fault in faults[:_MAX_FAULTS_PER_FILE]]


def validate(model: type[Model], data: Any, source: str, context: Any = None) -> Model:
    try:
        return model.model_validate(data, context=context)
    except ValidationError as error:
        raise UsageError("\n".join(f"{source}: {fault}" for fault in faults_in(error))) from None


class Unquoted(str):
    """A word typed without quotes, which stays text until a field wants something else.

    Pydantic turns it into a number or a flag for a field of that type. A free-form field has no type to go
    by, so there it means what it would in JSON.
    """

    __slots__ = ()


def resolved(value: Any, *, only_exact: bool = False) -> Any:
    """`value` as plain JSON. With `only_exact`, `1.10` stays text, since the number would lose its zero."""

    def meaning(word: str) -> Any:
        if type(word) is not Unquoted:
            return word
        if _JSON_NUMBER.fullmatch(word) and math.isfinite(number := json.loads(word)):
            return number if not only_exact or repr(number) == word else str(word)
        return _FLAGS.get(word, str(word))

    return map_leaves(value, meaning)


JsonData = Annotated[Any, BeforeValidator(lambda value: resolved(value))]
JsonObject = Annotated[dict[str, Any], BeforeValidator(lambda value: resolved(value))]
