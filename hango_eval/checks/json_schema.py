"""JSON Schema with formats checked, decimals exact, and texts compared as they read.

Its patterns are RE2, which no answer can make run for ever.
"""

import copy
import functools
import re
from collections.abc import Callable, Iterator
from datetime import date, time
from fractions import Fraction
from typing import Any

import jsonschema
from jsonschema import FormatChecker, ValidationError
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from hango_eval._util import jsonio
from hango_eval._util.text import normalized
from hango_eval.checks.text import compiling, exact, matches
from hango_eval.errors import AttemptError

_METASCHEMA = re.compile(r"https?://json-schema\.org/")

# jsonschema checks the other formats only with further packages, and without them lets anything pass.
_FORMATS = FormatChecker(["date", "ipv4", "ipv6", "uuid"])

_TIME = re.compile(
    r"(\d\d:\d\d):([0-5]\d|60)(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)", re.ASCII | re.IGNORECASE
)
_LABEL = r"(?!-)[a-z0-9-]{1,63}(?<!-)"
_SHAPES = {
    "duration": r"P(?=.)(\d+W|(\d+Y)?(\d+M)?(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?)",
    "email": r'([^\s@"(),:;<>]+|"[^"]*")@[^\s@.,;<>]+(\.[^\s@.,;<>]+)*',
    "hostname": rf"(?=.{{1,253}}$){_LABEL}(\.{_LABEL})*\.?",
    "uri": r"[a-z][a-z0-9+.-]*:[\w.~:/?#\[\]@!$&'()*+,;=%-]*",
}


def _is_time(text: str) -> bool:
    return bool((found := _TIME.fullmatch(text)) and time.fromisoformat(found[1]))


def _is_date_time(text: str) -> bool:
    day = text[:10]
    mark = text[10:11]
    clock = text[11:]
    return day[4:8:3] == "--" and mark in ("T", "t") and bool(date.fromisoformat(day)) and _is_time(clock)


def _add_format(name: str, fits: Callable[[str], object]) -> None:
    _FORMATS.checks(name, raises=ValueError)(lambda value: not isinstance(value, str) or bool(fits(value)))


_add_format("time", _is_time)
_add_format("date-time", _is_date_time)
for _name, _shape in _SHAPES.items():
    _add_format(_name, re.compile(_shape, re.ASCII | re.IGNORECASE).fullmatch)


def _as_it_reads(stock: Any) -> Any:
    def keyword(validator: Any, wanted: Any, instance: Any, schema: Any) -> Any:
        return stock(
            validator, *(jsonio.map_strings(side, normalized) for side in (wanted, instance)), schema
        )

    return keyword


def _multiple_of(validator: Any, step: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
    if validator.is_type(instance, "number") and Fraction(exact(instance)) % Fraction(exact(step)):
        yield ValidationError(f"{instance!r} is not a multiple of {step}")


def _pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> Iterator[ValidationError]:
    if isinstance(instance, str) and not matches(instance, pattern):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _pattern_properties(
    validator: Any, patterns: Any, instance: Any, schema: Any
) -> Iterator[ValidationError]:
    for key in instance if isinstance(instance, dict) else ():
        for pattern, part in patterns.items():
            if matches(key, pattern):
                yield from validator.descend(instance[key], part, path=key, schema_path=pattern)


def _additional_properties(validator: Any, allowed: Any, instance: Any, schema: Any) -> Any:
    if isinstance(instance, dict):
        patterns = schema.get("patternProperties", ())
        instance = {key: item for key, item in instance.items() if not any(matches(key, p) for p in patterns)}
    stock = jsonschema.Draft202012Validator.VALIDATORS["additionalProperties"]
    return stock(validator, allowed, instance, {"properties": schema.get("properties", {})})


@functools.cache
def _extended(dialect: Any) -> Any:
    keywords = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "multipleOf": _multiple_of,
        **{
            name: _as_it_reads(dialect.VALIDATORS[name])
            for name in ("const", "enum")
            if name in dialect.VALIDATORS
        },
    }
    return jsonschema.validators.extend(dialect, keywords)  # type: ignore[no-untyped-call]


def _parts(schema: dict[str, Any], dialect: Any) -> Iterator[tuple[dict[str, Any], Any]]:
    """Each subschema, with what resolves its references. Removes `$schema`, which would undo RE2."""
    specification = specification_with(dialect.META_SCHEMA["$schema"])
    root = specification.create_resource(schema)
    pending = [(schema, Registry().resolver_with_root(root))]
    seen = set()
    for part, resolver in pending:
        if not isinstance(part, dict) or id(part) in seen:
            continue
        seen.add(id(part))
        part.pop("$schema", None)
        yield part, resolver
        for child in specification.subresources_of(part):
            if isinstance(child, dict):
                pending.append((child, resolver.in_subresource(specification.create_resource(child))))
        if target := _follow(part, resolver):
            pending.append((target.contents, target.resolver))


def _follow(part: Any, resolver: Any) -> Any:
    reference = part.get("$ref") if isinstance(part, dict) else None
    known = not isinstance(reference, str) or _METASCHEMA.match(reference)
    return None if known else resolver.lookup(reference)


def _check_part(part: dict[str, Any], resolver: Any) -> None:
    for pattern in filter(None, (part.get("pattern"), *part.get("patternProperties", ()))):
        compiling(pattern)
    dynamic = part.get("$dynamicRef")
    if isinstance(dynamic, str):
        resolver.lookup(dynamic)
    visited = {id(part)}
    while target := _follow(part, resolver):
        if id(target.contents) in visited:
            raise ValueError(f"the schema's reference {part['$ref']!r} leads back to itself")
        part = target.contents
        resolver = target.resolver
        visited.add(id(part))


def check_schema(schema: dict[str, Any]) -> None:
    """Raises ValueError."""
    if not isinstance(schema.get("$schema", ""), str):
        raise ValueError("not a JSON Schema: $schema should be a string")
    dialect: Any = jsonschema.validators.validator_for(schema)
    keywords: set[str] = set()
    try:
        dialect.check_schema(schema, format_checker=None)  # Its `regex` format is Python's.
        for part, resolver in _parts(copy.deepcopy(schema), dialect):
            _check_part(part, resolver)
            keywords.update(part)
    except jsonschema.SchemaError as error:
        raise ValueError(f"not a JSON Schema: {error.message}") from None
    except Unresolvable as error:
        raise ValueError(_dangling(error)) from None
    # jsonschema would match these patterns with Python's engine.
    if {"unevaluatedProperties", "patternProperties"} <= keywords:
        raise ValueError("with patternProperties, use additionalProperties, not unevaluatedProperties")


def _dangling(error: Unresolvable) -> str:
    return f"the schema refers to {error.ref!r}, which is not inside it. Copy it under $defs"


def find_fault(schema: dict[str, Any], answer: Any) -> ValidationError | None:
    """The most telling way in which `answer` breaks `schema`, which is changed."""
    dialect = jsonschema.validators.validator_for(schema)
    try:
        list(_parts(schema, dialect))
        # An empty registry, so that a `$ref` never makes a request.
        faults = _extended(dialect)(schema, registry=Registry(), format_checker=_FORMATS).iter_errors(answer)
        fault: ValidationError | None = jsonschema.exceptions.best_match(faults)
    except Unresolvable as error:
        raise AttemptError(_dangling(error)) from None
    except RecursionError:
        raise AttemptError("the schema refers to itself without end") from None
    return fault
