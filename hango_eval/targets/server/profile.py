"""API profiles: a server's routes, bodies, fields and names. `profile.json` is hango's own."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hango_eval._util import jsonio, redaction
from hango_eval._util.validation import validate
from hango_eval.errors import UsageError, did_you_mean
from hango_eval.suite.target_spec import VARIABLE
from hango_eval.targets.server.endpoint import Headers, Route
from hango_eval.targets.server.messages import MessageShape

BUILT_IN = Path(__file__).with_name("profile.json")

_AGENT, _RUN = {"slug", "agent"}, {"session_id", "run_id"}
_VARIABLES = {
    "create_agent": _AGENT,
    "replace_agent": _AGENT,
    "delete_agent": {"slug", "agent_id"},
    "create_session": {"agent_id"},
    "start_run": {"agent_id", "session_id", "input", "key"},
    "events": _RUN,
    "read_run": _RUN,
    "cancel_run": _RUN,
    "messages": _RUN | {"cursor", "offset"},
    "file": {"session_id", "path"},
    "usage": _RUN,
}
_OPTIONAL_ROUTES = ("events", "file", "usage")
# A user's value takes the place of these; other objects are merged key by key.
_REPLACED_WHOLE = ("auth", "headers", "body")


class Profile(MessageShape):
    auth: Headers
    routes: dict[str, Route | None]
    state_event: str
    states: dict[str, list[str]]


def _overlay(base: dict[str, Any], changes: Any, place: str, faults: list[str]) -> Any:
    if not isinstance(changes, dict):
        return changes
    merged = dict(base)
    for key, value in changes.items():
        if key in _REPLACED_WHOLE or (key in base and not isinstance(base[key], dict)):
            merged[key] = value
        elif key in base:
            merged[key] = _overlay(base[key], value, f"{place}{key}.", faults)
        else:
            faults.append(f"unknown key {place + key!r}.{did_you_mean(key, base)}")
    return merged


def _faults(profile: Profile) -> Iterator[str]:
    if unknown := set(VARIABLE.findall(repr(profile.auth))) - {"api_key"}:
        yield f"auth: unknown variable {{{unknown.pop()}}}; use {{api_key}}"
    for name, route in profile.routes.items():
        if route is None:
            if name not in _OPTIONAL_ROUTES:
                yield f"routes.{name}: only {', '.join(_OPTIONAL_ROUTES)} can be null"
        elif (
            unknown := set(VARIABLE.findall(repr([route.path, route.headers, route.body]))) - _VARIABLES[name]
        ):
            known = ", ".join(f"{{{variable}}}" for variable in sorted(_VARIABLES[name]))
            yield f"routes.{name}: unknown variable {{{unknown.pop()}}}; it has {known}"


def load_profile(path: str | None) -> Profile:
    document, faults = jsonio.parse(BUILT_IN.read_bytes()), list[str]()
    if path:
        changes = jsonio.read_document(Path(path), max_megabytes=1)
        redaction.register_named(changes)
        document = _overlay(document, changes, "", faults)
    profile = validate(Profile, document, path or BUILT_IN.name)
    if faults := faults + list(_faults(profile)):
        raise UsageError("\n".join(f"{path}: {fault}" for fault in faults))
    for value in profile.auth.values():  # Whatever its header is called, a literal here is a key.
        if "{api_key}" not in value:
            redaction.register(value.rpartition(" ")[2])
    return profile
