"""The profile that `doctor` writes as it goes: the user's own, with each alternative that it saw work."""

import json
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from hango_eval._util import jsonio
from hango_eval._util.jsonio import Json
from hango_eval._util.redaction import brief
from hango_eval.errors import AttemptError, UsageError
from hango_eval.records.transcript import Observation
from hango_eval.runner.doctor_server import alternatives as usual
from hango_eval.runner.doctor_server.walk import UnsureError
from hango_eval.settings import Settings
from hango_eval.suite.task import Task
from hango_eval.targets.server.endpoint import NO_SUCH_ROUTE, KeyRejectedError, RefusedError
from hango_eval.targets.server.hango import HangoApi, open_service
from hango_eval.targets.server.profile import BUILT_IN, build_profile, built_in, read_changes
from hango_eval.targets.server.target import require_settings

_MOST_LINES_TRIED = 16
_NO_KEY = re.compile(r"(missing|malformed|invalid) (api.?)?(key|token|jwt|auth)", re.IGNORECASE)

Proof = Callable[[], Awaitable[str]]
"""Tries the profile as it stands. It returns a detail for the diagnosis, or raises."""


class NotFoundError(AttemptError):
    """Neither the profile's route nor any alternative worked. The message lists what came back."""

    def __init__(self, first: AttemptError, tried: dict[str, str]) -> None:
        """`first` is what went wrong with the profile's own route, and `tried` the same for the others."""
        super().__init__(_report(first, tried))
        self.first = first


class FinalError(AttemptError):
    """The route is the right one, so the search ends. The profile keeps it, for the user to finish."""


def _merged(base: Json, changes: Json) -> Json:
    merged = dict(base)
    for key, value in changes.items():
        is_section = key not in ("auth", "headers", "body") and isinstance(value, dict)
        merged[key] = _merged(base.get(key) or {}, value) if is_section else value
    return merged


def _without_usual(changes: Json, usual: Json) -> Json:
    """Keep only the settings that differ from the built-in profile."""
    kept = {}
    for key, value in changes.items():
        if key not in ("auth", "headers", "body") and isinstance(value, dict):
            if inner := _without_usual(value, usual[key]):
                kept[key] = inner
        elif value != usual.get(key):
            kept[key] = value
    return kept


class ProfileDraft:
    """Holds the profile so far, and an `api` that follows it. The walk changes it through `search`."""

    def __init__(self, settings: Settings, tasks: Sequence[Task]) -> None:
        self._tasks = tasks
        self._settings = settings
        path = settings.api_profile
        self.new_file = Path(path) if path and not Path(path).exists() else None
        """Where the profile is to be saved."""
        self.given: Json = {} if self.new_file else read_changes(path)
        self.changes = self.given
        self.is_needed = False
        """Whether a run would go wrong without the changes that were found."""
        self.profile = build_profile(self.changes, path or BUILT_IN.name)
        require_settings(settings, self.profile)
        self.api = HangoApi(self.profile, open_service(self.profile, settings, lambda: None))

    def path_of(self, name: str) -> str | None:
        route = self.profile.routes[name]
        return route.path if route else None

    @property
    def sessions_path(self) -> str:
        """Where sessions are made."""
        return self.path_of("create_session") or "/v1/sessions"

    @property
    def run_path(self) -> str:
        """Where a run is read."""
        return self.path_of("read_run") or ""

    def is_given(self, name: str) -> bool:
        """Whether the user's own profile describes this route."""
        return bool(self.given.get("routes", {}).get(name))

    async def adopt(self, piece: Json) -> None:
        """Add `piece` to the profile."""
        await self.use(_merged(self.changes, piece))

    async def require(self, piece: Json) -> None:
        """Add a piece without which a run would go wrong."""
        await self.adopt(piece)
        self.is_needed = True

    async def use(self, changes: Json) -> None:
        """Make `changes` the whole of the profile."""
        profile = build_profile(changes, "doctor")
        service = self.api.service
        if profile.auth != self.profile.auth:
            await service.close()
            service = open_service(profile, self._settings, lambda: None)
        self.changes = changes
        self.profile = profile
        self.api = HangoApi(profile, service)

    async def search(
        self, name: str, prove: Proof, alternatives: usual.Groups, *, needed: bool = True
    ) -> str:
        """Return what `prove` says of the route `name`, or else of the first alternative that it accepts."""
        before = self.changes
        try:
            return await prove()
        except FinalError:
            raise
        except AttemptError as error:
            first = error
        await self.use(before)
        tried: dict[str, str] = {}
        unknown_keys: set[str] = set()
        for group in [*self._resets(name), *self._applied(alternatives)]:
            detail = await self._search_group(name, prove, group, tried, unknown_keys)
            if detail is not None:
                self.is_needed |= needed
                return "; ".join(filter(None, [detail, f"by {self._request(name)}"]))
        await self.use(before)
        raise NotFoundError(first, tried)

    async def _search_group(
        self, name: str, prove: Proof, group: list[Json], tried: dict[str, str], unknown_keys: set[str]
    ) -> str | None:
        """Try profiles that share a path. Notes in `tried` what came back, and gives None if none works."""
        for changes in group:
            route = changes.get("routes", {}).get(name) or {}
            keys = set(_key_paths(route.get("body"), route.get("path", "")))
            if keys & unknown_keys:
                continue
            await self.use(changes)
            try:
                return await prove()
            except FinalError:
                self.is_needed = True
                raise
            except (AttemptError, KeyRejectedError) as error:
                if isinstance(error, RefusedError) and error.reply.status in NO_SUCH_ROUTE:
                    tried.setdefault(self._request(name), _what_came_back(error))
                    break
                unknown = _called_unknown(keys, error)
                unknown_keys |= unknown
                # A complaint about anything but an unknown key is the better clue to what the server wants.
                if not unknown or self._request(name) not in tried:
                    tried[self._request(name)] = _what_came_back(error)
        return None

    async def search_auth(self, prove: Proof) -> str:
        """As `search`, for the header that carries the key."""
        try:
            return await prove()
        except (KeyRejectedError, RefusedError) as error:
            if not _misses_the_key(error):
                raise
            rejection = error
        before = self.changes
        for piece in usual.auth(re.findall(r"\b[Xx]-[A-Za-z-]+(?:[Kk]ey|[Tt]oken)\b", str(rejection))):
            await self.use(_merged(before, piece))
            try:
                detail = await prove()
            except (KeyRejectedError, RefusedError) as error:
                if _misses_the_key(error):
                    continue
                raise
            self.is_needed = True
            return f"{detail} with the key in {', '.join(self.profile.auth)}".strip()
        await self.use(before)
        raise rejection

    async def do_without(self, piece: Json, error: Exception, *needs: Observation) -> NoReturn:
        """Write the lack into the profile. It is a problem if the user or a check counts on the thing."""
        await self.adopt(piece)
        checks = [check for task in self._tasks for check in task.checks]
        is_expected = any(map(self.is_given, piece["routes"]))
        if is_expected or (needs and (not self._tasks or any(check.needs in needs for check in checks))):
            raise AttemptError(str(error))
        raise UnsureError(f"runs will do without this: {error}")

    def _resets(self, name: str) -> list[list[Json]]:
        """The profile without the user's own fields for this route, and then without the route at all."""
        if not self.is_given(name):
            return []
        routes = self.changes["routes"]
        own = {key: value for key, value in routes[name].items() if key != "fields"}
        return [[self.changes | {"routes": routes | {name: route}}] for route in (own, {})]

    def _applied(self, alternatives: usual.Groups) -> list[list[Json]]:
        return [[_merged(self.changes, piece) for piece in group] for group in alternatives]

    def _request(self, name: str) -> str:
        route = self.profile.routes[name]
        return f"{route.method} {route.path}" if route else "no route"

    @property
    def has_changed(self) -> bool:
        return self.changes != self.given

    def text(self) -> str:
        """The profile as JSON, with a line for each route."""
        document = _without_usual(self.changes, built_in())
        lines = []
        for key, value in document.items():
            if key == "routes":
                routes = ",\n".join(f"    {_member(name, route)}" for name, route in value.items())
                lines.append(f'  "routes": {{\n{routes}\n  }}')
            else:
                lines.append(f"  {_member(key, value)}")
        return "{\n" + ",\n".join(lines) + "\n}" if lines else "{}"

    def save(self) -> None:
        assert self.new_file
        try:
            with jsonio.replacing(self.new_file) as file:
                file.write(f"{self.text()}\n".encode())
        except OSError as error:
            raise UsageError(f"{self.new_file}: cannot be written: {error.strerror}\n{self.text()}") from None


def _misses_the_key(error: KeyRejectedError | RefusedError) -> bool:
    """Some middleware answers 400, and not 401, when it finds no key."""
    if isinstance(error, KeyRejectedError):
        return True
    return error.reply.status == 400 and bool(_NO_KEY.search(error.reply.describe()))


def _key_paths(body: Any, prefix: str) -> Iterator[str]:
    """Each key in a request's body, after its path, as in `/v1/runs.message.parts.text`."""
    if isinstance(body, list):
        for item in body:
            yield from _key_paths(item, prefix)
    elif isinstance(body, dict):
        for key, value in body.items():
            yield f"{prefix}.{key}"
            yield from _key_paths(value, f"{prefix}.{key}")


def _called_unknown(key_paths: set[str], error: Exception) -> set[str]:
    """The key that a strict server refused, so that no other body with it need be sent."""
    found = re.search(r"unknown (?:field|key|parameter|property)\W+([\w.]*\w)", str(error))
    named = {path for path in key_paths if found and path.endswith(f".{found[1]}")}
    return named if len(named) == 1 else set()


def _member(key: str, value: Any) -> str:
    return f"{json.dumps(key)}: {json.dumps(value)}"


def _what_came_back(error: Exception) -> str:
    return error.reply.describe() if isinstance(error, RefusedError) else str(error)


def _report(first: Exception, tried: dict[str, str]) -> str:
    lines = [str(first).replace(" `hango-eval doctor` looks for the route.", "")]
    # A reply other than "no such route" is the best clue, so those come first.
    telling = sorted(tried.items(), key=lambda pair: "HTTP 404" in pair[1] or "HTTP 405" in pair[1])
    lines += [f"tried {request}: {brief(reply, 300)}" for request, reply in telling[:_MOST_LINES_TRIED]]
    if len(tried) > _MOST_LINES_TRIED:
        lines.append(f"and {len(tried) - _MOST_LINES_TRIED} more")
    return "\n".join(lines)
