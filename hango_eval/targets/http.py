"""An agent behind one HTTP route: a POST a step, answered with JSON or with a stream of events."""

import asyncio
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from typing import Any

import httpx

from hango_eval._util import jsonio, redaction
from hango_eval._util.http import CONNECT_SECONDS, Reply, Service
from hango_eval._util.redaction import brief
from hango_eval._util.retry import TransientError
from hango_eval._util.text import json_text, opening_text
from hango_eval._util.transport import CONNECTION_FAULTS, NEVER_SENT
from hango_eval.errors import AttemptError, MissingSettingError, UsageError
from hango_eval.llm import wire
from hango_eval.records.transcript import Observation, Transcript, Turn
from hango_eval.settings import Settings
from hango_eval.suite.target_spec import HttpSpec
from hango_eval.suite.task import Task
from hango_eval.targets import AttemptContext, Session
from hango_eval.targets.reported import Report
from hango_eval.targets.server import endpoint

_FIELDS = ("answer", "tool_calls", "input_tokens", "output_tokens", "trace_id")
_NULL = type(None)
_REFUSALS = (400, 413, 422)
_NAMES_AN_EXCEPTION = re.compile(rb"\w(Error|Exception)\b")


class HttpTarget:
    def __init__(self, tasks: Sequence[Task], settings: Settings, on_throttle: Callable[[], None]) -> None:
        self._settings, self._on_throttle = settings, on_throttle
        self._services: dict[str, Service] = {}
        self._routes = {task.id: self._route(task) for task in tasks}

    def _route(self, task: Task) -> "_Route":
        spec, settings = task.target, self._settings
        assert isinstance(spec, HttpSpec)
        address, headers = spec.url, httpx.Headers(spec.headers)
        if spec.is_relative:
            if not settings.base_url:
                raise MissingSettingError(
                    f"set HANGO_EVAL_BASE_URL or --base-url (in the action: base-url): {task.source} "
                    f"has the relative url {address}"
                )
            address = f"{settings.base_url}/{address.lstrip('/')}"
            # The key is for that server, so any other gets it only on request.
            if settings.api_key and "{api_key}" not in repr(spec.headers):
                headers.setdefault("Authorization", "Bearer {api_key}")
        if "{api_key}" in repr(spec.headers) and not settings.api_key:
            raise MissingSettingError(f"set HANGO_EVAL_API_KEY: a header in {task.source} has {{api_key}}")
        redaction.register_named({name: value for name, value in spec.headers.items() if "{" not in value})
        origin, path = re.findall(r"(\w+://[^/?]*)(.*)", address)[0]
        if origin not in self._services:
            self._services[origin] = Service(
                origin,
                {"Accept": "application/json, text/event-stream, */*"},
                retry_for=settings.retry_for,
                reply_timeout=2 * settings.timeout,  # Never reached: a slow agent fails, and is not retried.
                connect_timeout=min(CONNECT_SECONDS, settings.timeout / 2),
                on_throttle=self._on_throttle,
            )
        return _Route(task, spec, self._services[origin], path or "/", dict(headers), settings.api_key)

    def observes(self, task: Task) -> frozenset[Observation]:
        fields = self._routes[task.id].fields
        seen: dict[Observation, bool] = {
            "tools": fields.has("tool_calls"),
            "tokens": fields.has("input_tokens") and fields.has("output_tokens"),
        }
        return frozenset(name for name in seen if seen[name])

    def open(self, attempt: AttemptContext) -> AbstractAsyncContextManager[Session]:
        return nullcontext(_HttpSession(self._routes[attempt.task.id], attempt))

    async def close(self) -> None:
        for service in self._services.values():
            await service.close()


class _Route:
    def __init__(
        self,
        task: Task,
        spec: HttpSpec,
        service: Service,
        path: str,
        headers: dict[str, str],
        key: str | None,
    ) -> None:
        self._spec, self._service, self._path, self._headers, self._key = spec, service, path, headers, key
        self.title = f"POST {path.partition('?')[0]}"
        expressions = {name: getattr(spec, name) for name in _FIELDS}
        for name, expression in expressions.items():
            try:
                _ = expression and endpoint.compile_field(expression)
            except ValueError as error:
                cause = str(error).partition("\n")[0].rstrip(":")
                raise UsageError(
                    f"{task.source}: target.{name}: {expression!r} is not JMESPath: {cause}"
                ) from None
        self.fields = endpoint.FieldReader(expressions, f"the reply to {self.title}", None)

    async def post(self, values: dict[str, Any], headers: dict[str, str], seconds: float) -> Reply:
        """Raises TimeoutError if the agent takes more than `seconds`."""
        service, values = self._service, values | {"api_key": self._key}
        path = endpoint.fill_path(self._path, values)
        body = endpoint.fill_body(self._spec.body, values)
        headers = headers | {name: endpoint.fill_text(value, values) for name, value in self._headers.items()}

        async def one_try() -> Reply:
            try:
                async with asyncio.timeout(seconds):
                    return await service.send("POST", path, body, headers, is_transient=_is_turned_away)
            except TransientError as error:
                fault = error.__context__
                if isinstance(fault, CONNECTION_FAULTS) and not isinstance(fault, NEVER_SENT):
                    raise AttemptError(f"{self.title}: the connection broke: {error}") from None
                raise

        reply = await endpoint.retry_or_stop(service, self.title, one_try)
        endpoint.refuse_if_unauthorised(reply)
        return reply


def _is_turned_away(reply: Reply) -> bool:
    """Only then is a step sent again: one that took effect would be in the session twice."""
    return reply.status in (429, 503, 529)


def _gist(body: bytes) -> str:
    return brief(opening_text(body), 400)


def _events(reply: Reply) -> Iterator[tuple[str, str]] | None:
    """The name and the data of each, if the reply is a stream."""
    kind = reply.headers.get("content-type", "")
    if re.search("ndjson|jsonl", kind):
        return (("", line.decode(errors="replace")) for line in reply.body.splitlines() if line.strip())
    if "event-stream" in kind:
        return (
            (event.event, event.data) for event in wire.events(reply.body) if event.data != wire.END_OF_STREAM
        )
    return None


def _call(item: Any) -> dict[str, Any]:
    """A call as servers write it: a name, or an object in our form, OpenAI's, Anthropic's or LangChain's."""
    if not isinstance(item, dict):
        return {"name": item, "output": None, "is_error": None}
    item = item | item["function"] if isinstance(item.get("function"), dict) else item
    arguments = next((item[key] for key in ("arguments", "args", "input") if key in item), None)
    output = item.get("output", item.get("result"))
    call = {"name": item.get("name"), "id": wire.string(item.get("id")), "arguments": arguments}
    return call | {"output": output, "is_error": item.get("is_error")}


class _HttpSession:
    def __init__(self, route: _Route, attempt: AttemptContext) -> None:
        self._route, self._fields, self._attempt = route, route.fields, attempt
        self._sessions, self._messages = 1, list[dict[str, str]]()

    async def send(self, turn: Turn, seconds: float) -> None:
        if turn.new_session:
            self._sessions, self._messages = self._sessions + 1, []
        self._messages.append({"role": "user", "content": turn.input})
        values = {
            "input": turn.input,
            "session": self._attempt.session_id(self._sessions),
            "messages": self._messages,
        }
        try:
            reply = await self._route.post(values, self._attempt.headers, seconds)
        except TimeoutError:
            turn.time_out(seconds)
            return
        turn.duration_ms = round((time.monotonic() - reply.sent_at) * 1000)
        # A bare 500 may be the agent's crash or its provider's outage, so it blames nobody.
        if reply.status in _REFUSALS or (reply.status == 500 and _NAMES_AN_EXCEPTION.search(reply.body)):
            turn.state, turn.failure = (
                "failed",
                f"{_gist(reply.body)} (the server said {reply.status})".lstrip(),
            )
        elif not reply.ok:
            hint = ". Check the target's url." * (reply.status in (404, 405))
            raise AttemptError(f"{self._route.title}: {reply.describe()}{hint}")
        elif (events := _events(reply)) is not None:
            self._read_stream(events, turn)
        else:
            self._read_document(reply, turn)
        self._messages.append({"role": "assistant", "content": turn.answer})

    async def read_files(self, transcript: Transcript) -> None:
        """They cannot be seen."""

    def _read_document(self, reply: Reply, turn: Turn) -> None:
        fields, text, document = self._fields, reply.body.decode("utf-8-sig", "replace"), None
        if any(map(fields.has, _FIELDS)):
            try:
                document = jsonio.parse(reply.body)
            except ValueError as error:
                kind = reply.headers.get("content-type", "no content type")
                raise AttemptError(
                    f"the reply to {self._route.title} ({kind}) is not JSON: {error}"
                ) from None
        if fields.has("answer"):
            answer = fields.read(document, "answer", str, dict, list, int, float, bool, _NULL)
            if answer is None:
                turn.state, turn.failure = "failed", "the reply's answer is null"
                return
            text = json_text(answer)
        calls = None
        with suppress(
            AttemptError
        ):  # Calls that are not there are unknown, so a mistyped path passes no rule.
            calls = (
                fields.read(document, "tool_calls", list, _NULL) or [] if fields.has("tool_calls") else None
            )
        self._record(text, calls, [document], turn)

    def _read_stream(self, events: Iterator[tuple[str, str]], turn: Turn) -> None:
        fields, pieces, documents = self._fields, [], []
        for name, data in events:
            document = None
            with suppress(ValueError):
                documents.append(document := jsonio.parse(data))
            if name == "error" or (isinstance(document, dict) and _is_error(document)):
                turn.state, turn.failure = "failed", f"the stream has an error: {_gist(data.encode())}"
                return
            pieces.append(self._find(document, "answer", str) if fields.has("answer") else data)
        if all(piece is None for piece in pieces):
            raise fields.fault(
                documents[len(documents) // 2] if documents else None, "answer", "has no event with"
            )
        found = [self._find(document, "tool_calls", list, dict) or [] for document in documents]
        calls = [call for each in found for call in (each if isinstance(each, list) else [each])]
        self._record(
            "".join(filter(None, pieces)), calls if fields.has("tool_calls") else None, documents, turn
        )

    def _find(self, document: Any, name: str, *types: type) -> Any:
        """Each kind of event has its own shape, so one that does not fit is no fault."""
        with suppress(AttemptError):
            return self._fields.read(document, name, *types, may_be_absent=True)
        return None

    def _record(self, text: str, calls: list[Any] | None, documents: list[Any], turn: Turn) -> None:
        report = {"text": text, "tool_calls": calls and list(map(_call, calls))}
        for name, kind in (("input_tokens", int), ("output_tokens", int), ("trace_id", str)):
            found = (self._find(document, name, kind) for document in reversed(documents))
            report[name] = next((value for value in found if value is not None), None)
        Report.read(report, f"the reply to {self._route.title}").record(turn)


def _is_error(event: dict[str, Any]) -> bool:
    """Stricter than for a model's stream: an agent's event may well tell of a tool's `error`."""
    return event.get("type") == "error" or (bool(event.get("error")) and len(event) == 1)
