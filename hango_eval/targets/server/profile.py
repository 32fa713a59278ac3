"""API profiles: a server's routes, bodies, fields and names. A user's file overlays `profile.json`."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from hango_eval._util import jsonio, redaction
from hango_eval._util.jsonio import Json
from hango_eval._util.validation import validate
from hango_eval.errors import UsageError, did_you_mean
from hango_eval.suite.target_spec import VARIABLE
from hango_eval.targets.server.endpoint import Headers, Route
from hango_eval.targets.server.fields import folded
from hango_eval.targets.server.messages import MessageShape

BUILT_IN = Path(__file__).with_name("profile.json")

_AGENT = ("agent_id", "slug")
_SESSION = ("session_id", *_AGENT)
_RUN = ("run_id", *_SESSION)
_PAGE = ("cursor", "offset")
_VARIABLES = {
    "create_agent": ("agent", "slug"),
    "find_agent": ("slug", *_PAGE),
    "replace_agent": ("agent", "slug"),
    "delete_agent": _AGENT,
    "create_session": _AGENT,
    "add_input": ("input", "key", *_SESSION),
    "start_run": ("input", "key", *_SESSION),
    "events": _RUN,
    "read_run": _RUN,
    "cancel_run": _RUN,
    "messages": (*_RUN, *_PAGE),
    "steps": (*_RUN, *_PAGE),
    "list_files": (*_RUN, *_PAGE),
    "file": ("path", "file_id", *_RUN),
    "usage": (*_RUN, *_PAGE),
}
_REQUIRED_ROUTES = ("create_agent", "start_run", "read_run", "messages")
_LISTING_ROUTES = ("find_agent", "messages", "steps", "list_files", "usage")
# Few servers need these, so they are used only where a profile gives them a path.
_EXTRA_ROUTES = ("add_input", "steps", "list_files")
# A user's value takes the place of these. Other objects are merged key by key.
_REPLACED_WHOLE = ("auth", "headers", "body")


class Profile(MessageShape):
    """Everything that the gate assumes about a server's API."""

    auth: Headers
    routes: dict[str, Route | None]
    state_event: str | list[str]
    states: dict[str, list[str]]
    file_encoding: Literal["text", "base64", "raw"] | None
    """None leaves it to be told from the replies."""
    usage_delay: float | None = Field(ge=0, le=300)
    """Seconds after a run's end during which its usage may still grow."""


def built_in() -> Json:
    """hango's own profile, with the usual spellings of paging given to each route that lists things."""
    document: Json = jsonio.parse(BUILT_IN.read_bytes())
    lists = document.pop("lists")
    for name in _LISTING_ROUTES:
        route = document["routes"][name]
        route["fields"] = lists["fields"] | route["fields"]
        route["within"] += lists["within"]
    return document


def _overlay(base: Json, changes: Any, place: str, faults: list[str]) -> Any:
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


def _with_usual_names(own: dict[str, list[str]], usual: dict[str, list[str]]) -> dict[str, list[str]]:
    """A user's names join the usual ones, and win where one name is in both."""
    taken = {folded(name) for names in own.values() for name in names}
    return {
        meaning: [name for name in names if folded(name) not in taken] + own.get(meaning, [])
        for meaning, names in usual.items()
    }


def _faults(profile: Profile) -> Iterator[str]:
    if unknown := set(VARIABLE.findall(repr(profile.auth))) - {"api_key"}:
        yield f"auth: unknown variable {{{unknown.pop()}}}; use {{api_key}}"
    for name, route in profile.routes.items():
        if route is None:
            if name in _REQUIRED_ROUTES:
                yield f"routes.{name}: all routes but {', '.join(_REQUIRED_ROUTES)} can be null"
        elif unknown := route.variables.difference(_VARIABLES[name]):
            known = ", ".join(f"{{{variable}}}" for variable in _VARIABLES[name])
            yield f"routes.{name}: unknown variable {{{unknown.pop()}}}; it has {known}"
        elif "file_id" in route.variables and not profile.routes["list_files"]:
            yield f"routes.{name}: {{file_id}} needs routes.list_files, which gives each file's id"


def build_profile(changes: Any, source: str) -> Profile:
    """The built-in profile with `changes` laid over it. Errors name `source`."""
    usual = built_in()
    faults: list[str] = []
    document = _overlay(usual, changes, "", faults)
    for name in _EXTRA_ROUTES:
        with suppress(TypeError, KeyError):  # A profile of the wrong shape is refused below.
            if document["routes"][name]["path"] is None:
                document["routes"][name] = None
    profile = validate(Profile, document, source)
    faults += _faults(profile)
    if faults:
        raise UsageError("\n".join(f"{source}: {fault}" for fault in faults))
    for section in ("states", "roles", "blocks"):
        getattr(profile, section).update(_with_usual_names(changes.get(section, {}), usual[section]))
    for route in filter(None, map(profile.routes.get, _LISTING_ROUTES)):
        # A list is often named after its route, as `tool_invocations` is after `/toolInvocations`.
        noun = route.path.partition("?")[0].rpartition("/")[2].replace("-", "_")
        names = route.fields["items"]
        if isinstance(names, list) and noun.isidentifier() and folded(noun) not in map(folded, names):
            route.fields["items"] = [*names, noun]
    own_routes = changes.get("routes", {})
    has_own_way = own_routes.get("replace_agent") or "path" in own_routes.get("create_agent", {})
    if has_own_way and "find_agent" not in own_routes:
        # The profile has its own routes for agents, so ours for finding one is not assumed.
        profile.routes["find_agent"] = None
    for value in profile.auth.values():
        # Whatever its header is called, a literal here is a key.
        if "{api_key}" not in value:
            redaction.register(value.rpartition(" ")[2])
    return profile


def read_changes(path: str | None) -> Any:
    """What a user's profile holds, unchecked."""
    if not path:
        return {}
    changes = jsonio.read_document(Path(path), max_megabytes=1)
    redaction.register_named(changes)
    return changes


def load_profile(path: str | None) -> Profile:
    return build_profile(read_changes(path), path or BUILT_IN.name)
