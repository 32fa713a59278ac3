"""JSON Schema with RE2 patterns, which no answer can make run for ever."""

import copy
import functools
from collections.abc import Iterator
from typing import Any

import jsonschema
from jsonschema import ValidationError
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from hango_eval.checks.base import compile_pattern, compiling
from hango_eval.errors import AttemptError


def _found(pattern: str, text: str) -> bool:
    return compile_pattern(pattern, False).search(text) is not None


def _pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> Iterator[ValidationError]:
    if isinstance(instance, str) and not _found(pattern, instance):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _pattern_properties(
    validator: Any, patterns: Any, instance: Any, schema: Any
) -> Iterator[ValidationError]:
    for key in instance if isinstance(instance, dict) else ():
        for pattern, part in patterns.items():
            if _found(pattern, key):
                yield from validator.descend(instance[key], part, path=key, schema_path=pattern)


def _additional_properties(validator: Any, allowed: Any, instance: Any, schema: Any) -> Any:
    if isinstance(instance, dict):
        patterns = schema.get("patternProperties", ())
        instance = {key: item for key, item in instance.items() if not any(_found(p, key) for p in patterns)}
    stock = jsonschema.Draft202012Validator.VALIDATORS["additionalProperties"]
    return stock(validator, allowed, instance, {"properties": schema.get("properties", {})})


@functools.cache
def _with_re2(dialect: Any) -> Any:
    keywords = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
    }
    return jsonschema.validators.extend(dialect, keywords)  # type: ignore[no-untyped-call]


def _parts(schema: dict[str, Any], dialect: Any) -> Iterator[tuple[dict[str, Any], Any]]:
    """Each subschema, with what resolves its references. Removes `$schema`, which would undo RE2."""
    specification = specification_with(dialect.META_SCHEMA["$schema"])
    root = specification.create_resource(schema)
    pending, seen = [(schema, Registry().resolver_with_root(root))], set()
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
    return resolver.lookup(reference) if isinstance(reference, str) and reference.startswith("#") else None


def _check_part(part: dict[str, Any], resolver: Any) -> None:
    for pattern in filter(None, (part.get("pattern"), *part.get("patternProperties", ()))):
        compiling(pattern)
    visited = {id(part)}
    while target := _follow(part, resolver):
        if id(target.contents) in visited:
            raise ValueError(f"the schema's reference {part['$ref']!r} leads back to itself")
        part, resolver = target.contents, target.resolver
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
    return f"the schema refers to {error.ref!r}, which is not inside it"


def find_fault(schema: dict[str, Any], answer: Any) -> ValidationError | None:
    """The most telling way in which `answer` breaks `schema`, which is changed."""
    dialect = jsonschema.validators.validator_for(schema)
    try:
        list(_parts(schema, dialect))
        # An empty registry, so that a `$ref` never makes a request.
        faults = _with_re2(dialect)(schema, registry=Registry()).iter_errors(answer)
        fault: ValidationError | None = jsonschema.exceptions.best_match(faults)
    except Unresolvable as error:
        raise AttemptError(_dangling(error)) from None
    except RecursionError:
        raise AttemptError("the schema refers to itself without end") from None
    return fault
