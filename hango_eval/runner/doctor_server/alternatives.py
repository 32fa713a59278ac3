"""The usual alternatives to each of hango's assumed routes. Only `doctor` tries them, never a run.

An alternative is a piece of a profile. They come in groups that share a path, so that the rest of a group
can be skipped once the server says that it has no such path.
"""

from typing import Any

from hango_eval._util.jsonio import Json
from hango_eval.targets.server.endpoint import with_query

Groups = list[list[Json]]

_KEY_HEADERS = ("X-API-Key", "Api-Key", "X-Hango-Key", "X-Hango-Token", "X-Auth-Token", "Authorization")

_AGENT_NAMES: list[Json] = [
    {"agent_id": "{agent_id}"},
    {"agent": "{slug}"},
    {"agent_slug": "{slug}"},
    {"agent": "{agent_id}"},
    {"agentId": "{agent_id}"},
    {"agent_name": "{slug}"},
]


_WAYS_TO_SAY = (
    "/messages",
    "/turns",
    "/chat",
    "/inputs",
    "/input",
    "/prompt",
    "/run",
    "/invoke",
    ":run",
    ":sendMessage",
)
_KEY_NAMES = ("idempotency_key", "request_id")
_BLOCKS: list[Json] = [{"type": "text", "text": "{input}"}, {"text": "{input}"}]
_SAID: list[Json] = [
    {"content": "{input}"},
    {"text": "{input}"},
    *({key: [block]} for block in _BLOCKS for key in ("content", "parts")),
]
_MESSAGES = [message for said in _SAID for message in ({"role": "user"} | said, said)]


def auth(named: list[str]) -> list[Json]:
    """The headers that may carry the key, beginning with any that the server has `named`."""
    headers = [{name: "{api_key}"} for name in dict.fromkeys([*named, *_KEY_HEADERS])]
    headers += [{"Authorization": f"{scheme} {{api_key}}"} for scheme in ("Token", "ApiKey")]
    return [{"auth": each} for each in headers]


def _inputs() -> list[Json]:
    """The bodies that may carry a run's input: as text, or as a message that stands alone or is wrapped."""
    texts: list[Json] = [
        {key: "{input}"} for key in ("input", "message", "prompt", "content", "text", "query")
    ]
    texts += [{"input": [block]} for block in _BLOCKS]
    wrapped: list[Json] = [{"input": {key: "{input}"}} for key in ("message", "prompt")]
    for message in _MESSAGES:
        wrapped += [{"message": message}, {"input": message}, {"messages": [message]}, {"input": [message]}]
        wrapped += [{"input": {"messages": [message]}}, message]
    return texts + [body for body in wrapped if body not in texts]


def inputs_named(names: list[str]) -> list[Json]:
    """The bodies that may carry a run's input under a name that the server has asked for."""
    values: list[Any] = ["{input}", *_MESSAGES, *([each] for each in (*_MESSAGES, _BLOCKS[0]))]
    bodies = []
    for name in names:
        for body in values:
            for key in reversed(name.split(".")):
                body = {key: body}
            bodies.append(body)
    return bodies


def route(name: str, settings: Json | None) -> Json:
    return {"routes": {name: settings}}


def _paths(name: str, *paths: str, method: str = "GET") -> Groups:
    return [[route(name, {"method": method, "path": path})] for path in dict.fromkeys(paths)]


def _session_paths(session: str) -> list[str]:
    """`session` is where sessions are made. One made under its agent is often read at the top level."""
    return list(
        dict.fromkeys([f"/v1/{session.rpartition('/')[2]}/{{session_id}}", f"{session}/{{session_id}}"])
    )


def create_agent() -> Groups:
    """The route is known, but an agent may have no id other than its slug."""
    by_slug = {"fields": {"id": "slug || agent.slug || data.slug || metadata.name"}}
    return [[{"routes": dict.fromkeys(("create_agent", "find_agent", "replace_agent"), by_slug)}]]


def find_agent() -> Groups:
    endings = ("/{slug}", "/by-slug/{slug}", "?slug={slug}", "")
    return _paths("find_agent", *(f"/v1/agents{ending}" for ending in endings))


def delete_agent() -> Groups:
    return _paths(
        "delete_agent", "/v1/agents/{agent_id}", "/v1/agents/{agent_id}?force=true", method="DELETE"
    )


def create_session() -> Groups:
    groups: Groups = []
    for noun in ("sessions", "threads", "conversations"):
        # A 404 here may be about the agent, so each body is a group of its own.
        bodies = _AGENT_NAMES if noun == "sessions" else _AGENT_NAMES[:1]
        requests: list[Json] = [{"path": f"/v1/{noun}", "body": body} for body in bodies]
        requests += [{"path": f"/v1/agents/{{{name}}}/{noun}", "body": {}} for name in ("agent_id", "slug")]
        groups += [[route("create_session", request)] for request in requests]
    # A session may belong to no agent, if each run names its own.
    return [*groups, [route("create_session", {"path": "/v1/sessions", "body": {}})]]


def run_places(session: str | None) -> list[tuple[str, Json]]:
    """Each path at which a run may be started, with the ids that its body needs.

    With no `session`, the first run has to make one.
    """
    in_session = {"session_id": "{session_id}"}
    places: list[tuple[str, Json]] = []
    if session:
        noun = session.rpartition("/")[2].removesuffix("s")
        places += [(f"{path}/runs", {}) for path in _session_paths(session)]
        names = dict.fromkeys(("session_id", f"{noun}_id", noun, f"{noun}Id", f"{noun}_name"))
        places += [("/v1/runs", {name: "{session_id}"}) for name in names]
    for noun in ("runs", "chat"):
        places += [(f"/v1/{noun}", name | in_session) for name in _AGENT_NAMES[:3]]
        places += [(f"/v1/agents/{{{name}}}/{noun}", in_session) for name in ("agent_id", "slug")]
    if session:
        places += [(f"{path}/runs", _AGENT_NAMES[0]) for path in _session_paths(session)]
        places += [(path + ending, {}) for ending in _WAYS_TO_SAY for path in _session_paths(session)]
    return places


def start_run(places: list[tuple[str, Json]], bodies: list[Json] | None = None) -> Groups:
    bodies = _inputs() if bodies is None else bodies
    return [
        [route("start_run", {"path": path, "body": ids | body}) for body in bodies] for path, ids in places
    ]


def with_a_key(headers: Json, body: Any) -> list[Json]:
    """A request to start a run, with an idempotency key in each of the usual places."""
    requests = [{"headers": headers | {"Idempotency-Key": "{key}"}, "body": body}]
    if isinstance(body, dict):
        requests += [{"headers": headers, "body": body | {name: "{key}"}} for name in _KEY_NAMES]
    return [*requests, {"headers": headers | {"X-Idempotency-Key": "{key}"}, "body": body}]


def read_run(session: str) -> Groups:
    nested = [f"{path}/runs/{{run_id}}" for path in _session_paths(session)]
    return _paths("read_run", *nested, "/v1/agents/{agent_id}/runs/{run_id}")


def cancel_run(run: str) -> Groups:
    """`run` is the path at which a run is read."""
    runs = [run, "/v1/runs/{run_id}"]
    posts = [f"{path}{verb}" for path in runs for verb in ("/cancel", ":cancel", "/stop", "/abort")]
    return _paths("cancel_run", *posts, method="POST") + _paths("cancel_run", run, method="DELETE")


def _of_a_session(session: str, *nouns: str) -> list[str]:
    """Where a session's things may be listed: under it, or at the top with a filter."""
    nested = [f"{path}/{noun}" for noun in nouns for path in _session_paths(session)]
    return [*nested, *(f"/v1/{nouns[0]}?{name}={{session_id}}" for name in ("session_id", "session"))]


def messages(session: str) -> Groups:
    paths = _of_a_session(session, "messages", "transcript", "state", "history", "items", "events", "entries")
    paths += [f"/v1/runs/{{run_id}}/{noun}" for noun in ("messages", "items", "steps")]
    return _paths("messages", *paths, *_session_paths(session))


def steps(session: str, run: str) -> Groups:
    """`run` is the path at which a run is read. A list of steps often begins with the newest by default."""
    paths = []
    for noun in ("tool_calls", "tool-calls", "steps", "toolCalls", "tool_invocations", "toolInvocations"):
        paths += [f"{run}/{noun}", f"/v1/{noun}?run_id={{run_id}}"]
        paths += [f"/v1/{noun}?session_id={{session_id}}&run_id={{run_id}}"]
        paths += [f"{path}/{noun}?run_id={{run_id}}" for path in _session_paths(session)]
    return [
        [route("steps", {"path": each}) for each in (with_query(path, "order=asc"), path)] for path in paths
    ]


def file(session: str) -> Groups:
    endings = ["/files?path={path}", "/files{path}", "/files/{path}"]
    verbs = ("/content", "/read", "/download", "/raw", ":read", ":download")
    endings += [f"/files{verb}?path={{path}}" for verb in verbs]
    for noun in ("fs", "vfs", "workspace"):
        endings += [f"/{noun}/{verb}?path={{path}}" for verb in ("read", "content", "file")]
    for noun in ("file", "fs", "vfs", "workspace", "workspace/files", "artifacts", "contents"):
        endings += [f"/{noun}{{path}}", f"/{noun}?path={{path}}"]
    paths = [path + ending for path in _session_paths(session) for ending in endings]
    paths += [
        f"/v1/files{verb}?session_id={{session_id}}&path={{path}}" for verb in ("", "/content", ":read")
    ]
    return _paths("file", *paths, "/v1/runs/{run_id}/files{path}", "/v1/runs/{run_id}/files?path={path}")


def list_files(session: str) -> Groups:
    listings = _of_a_session(session, "files", "workspace", "artifacts", "fs", "state")
    return _paths("list_files", *listings, *_session_paths(session))


def listed_file(listing: str) -> Groups:
    """The list at the path `listing` gives either a file's content or its id."""
    listed_at = listing.partition("?")[0]
    folders = (listed_at, f"/v1/{listed_at.rpartition('/')[2]}", "/v1/files", "/v1/blobs")
    endings = ("/content", "/contents", "/download", "")
    return _paths("file", listing, *(f"{folder}/{{file_id}}{end}" for folder in folders for end in endings))


def usage(run: str) -> Groups:
    return _paths("usage", f"{run}/usage", "/v1/runs/{run_id}/usage", run)
