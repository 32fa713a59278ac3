"""Reading a step from an HTTP target's reply, which is one document or a stream of events."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from hango_eval._util import jsonio
from hango_eval._util.http import Reply
from hango_eval._util.redaction import redact_error
from hango_eval._util.text import json_text, opening_text, shorten
from hango_eval.errors import AttemptError, UsageError
from hango_eval.llm import framing
from hango_eval.records.transcript import Step
from hango_eval.suite.target_spec import HttpSpec
from hango_eval.targets.reported import Report
from hango_eval.targets.server.fields import FieldReader, compile_field

_FIELDS = ("answer", "tool_calls", "input_tokens", "output_tokens", "trace_id")
_NULL = type(None)
_PLAIN_PATH = re.compile(r"[\w.]+")
_LABEL_KEYS = ("type", "event", "kind")
# `error`, `RUN_ERROR`, `RunError` and `response.failed`, but not `tool_error`, which an agent may survive.
_RUN_FAILED = re.compile(
    r"((thread|run|response|stream|turn|agent|team|workflow|chat|message|session|server|fatal|internal)[\W_]?)*"
    r"(error|errored|failed|failure|exception)([\W_]?event)?",
    re.IGNORECASE,
)
_ENDING_KEYS = ("status", "state", "finishReason", "finish_reason")


class _Event(NamedTuple):
    """One server-sent event, or one line of JSON Lines."""

    name: str
    data: str
    document: Any
    """None if the data is not JSON."""


def gist(body: bytes) -> str:
    """What a server said of its error, fit for a report."""
    return shorten(redact_error(opening_text(body)), 400)


def _event(name: str, data: str) -> _Event:
    with suppress(ValueError):
        return _Event(name, data, jsonio.parse(data))
    return _Event(name, data, None)


def _events(reply: Reply) -> list[_Event] | None:
    """None if the reply is no stream."""
    content_type = reply.headers.get("content-type", "")
    if re.search("ndjson|jsonl", content_type):
        return [_event("", line.decode(errors="replace")) for line in reply.body.splitlines() if line.strip()]
    if "event-stream" in content_type:
        sent = framing.events(reply.body)
        return [_event(each.event, each.data) for each in sent if each.data != framing.END_OF_STREAM]
    return None


def _says_failed(label: Any) -> bool:
    return isinstance(label, str) and _RUN_FAILED.fullmatch(label) is not None


def _reports_failure(event: _Event, *, is_last: bool) -> bool:
    """Whether it says that the run failed. An event may also tell of a tool's error, which is not that."""
    document = event.document if isinstance(event.document, dict) else {}
    labels = [event.name, *map(document.get, _LABEL_KEYS)]
    if any(map(_says_failed, labels)):
        return True
    has_error = bool(document.get("error") or document.get("errorCode"))
    if has_error and len(document) == 1:
        return True
    if not is_last or "tool" in repr([labels, list(document)]).lower():
        return False
    return has_error or any(_says_failed(document.get(key)) for key in _ENDING_KEYS)


def _joined(calls: Iterator[Any]) -> list[Any]:
    """OpenAI's format streams one call as pieces that share an `index`."""
    whole: list[Any] = []
    begun: dict[int, dict[str, Any]] = {}
    for call in calls:
        index = call.get("index") if isinstance(call, dict) else None
        if type(index) is not int or not isinstance(piece := call.get("function"), dict):
            whole.append(call)
            continue
        first = begun.get(index)
        if first is None or call.get("id") not in (None, "", first["id"]):
            first = {"id": call.get("id"), "name": "", "arguments": ""}
            begun[index] = first
            whole.append(first)
        if piece.get("name") != first["name"]:  # Some servers repeat the name in every piece.
            first["name"] += json_text(piece.get("name") or "")
        first["arguments"] += json_text(piece.get("arguments") or "")
    return whole


def _call(item: Any) -> dict[str, Any]:
    """A call as servers write it: a name, or an object in our form, OpenAI's, Anthropic's or LangChain's."""
    if not isinstance(item, dict):
        return {"name": item, "output": None, "is_error": None}
    if isinstance(item.get("function"), dict):
        item = item | item["function"]
    return {
        "name": item.get("name"),
        "id": item["id"] if isinstance(item.get("id"), str) else None,
        "arguments": next((item[key] for key in ("arguments", "args", "input") if key in item), None),
        "output": item.get("output", item.get("result")),
        "is_error": item.get("is_error", item.get("isError")),
    }


class ReplyReader:
    """Fills in a step from a successful reply, by the paths that one task's target names."""

    def __init__(self, spec: HttpSpec, title: str, source: str) -> None:
        """Raises UsageError, which names `source`, for a path that is not JMESPath."""
        expressions = {name: getattr(spec, name) for name in _FIELDS}
        for name, expression in expressions.items():
            try:
                compile_field(expression or "unset")
            except ValueError as error:
                cause = str(error).partition("\n")[0].rstrip(":")
                raise UsageError(
                    f"{source}: target.{name}: {expression!r} is not JMESPath: {cause}"
                ) from None
        self._subject = f"the reply to {title}"
        self.fields = FieldReader(expressions, self._subject, None)
        # A filter or a default gives an empty list even when it fits nothing in the reply.
        self._trusts_empty_list = _PLAIN_PATH.fullmatch(spec.tool_calls or "") is not None

    def read(self, reply: Reply, step: Step) -> None:
        """Raises AttemptError if the reply lacks what the task's target says it has."""
        events = _events(reply)
        if events is None:
            self._read_document(reply, step)
        else:
            self._read_stream(events, step)

    def _read_document(self, reply: Reply, step: Step) -> None:
        fields = self.fields
        document = self._parse(reply) if any(map(fields.has, _FIELDS)) else None
        if fields.has("answer"):
            answer = fields.of(document).read("answer", str, dict, list, int, float, bool, _NULL)
        else:
            answer = reply.body.decode("utf-8-sig", "replace")
        if answer is None:
            step.state = "failed"
            step.failure = "the reply's answer is null"
            return
        calls = None
        if fields.has("tool_calls"):
            with suppress(AttemptError):  # The calls are then unknown, so a mistyped path passes no rule.
                calls = fields.of(document).read("tool_calls", list, _NULL) or []
        self._record(json_text(answer), calls, [document], step)
        step.tools_unmatched = calls == [] and not self._trusts_empty_list

    def _parse(self, reply: Reply) -> Any:
        try:
            return jsonio.parse(reply.body)
        except ValueError as error:
            content_type = reply.headers.get("content-type", "no content type")
            raise AttemptError(f"{self._subject} ({content_type}) is not JSON: {error}") from None

    def _read_stream(self, events: list[_Event], step: Step) -> None:
        for event in events:
            if _reports_failure(event, is_last=event is events[-1]):
                step.state = "failed"
                step.failure = f"the stream has an error: {gist(event.data.encode())}"
                return
        documents = [event.document for event in events if event.document is not None]
        if self.fields.has("answer"):
            pieces = self._find_all(documents, "answer", str)
        else:
            pieces = [event.data for event in events]
        if not pieces:
            example = documents[len(documents) // 2] if documents else None
            raise self.fields.of(example).fault("answer", "has no event with")
        if not self.fields.has("tool_calls"):
            self._record("".join(pieces), None, documents, step)
            return
        found = self._find_all(documents, "tool_calls", list, dict, str)
        lists = [each if type(each) is list else [each] for each in found if each]
        calls = _joined(call for each in lists for call in each)
        self._record("".join(pieces), calls, documents, step)
        step.tools_unmatched = not calls and not (found and self._trusts_empty_list)

    def _find_all(self, documents: list[Any], name: str, *types: type) -> list[Any]:
        """Each kind of event has its own shape, so one that does not fit is no fault."""
        found = []
        for document in documents if self.fields.has(name) else ():
            with suppress(AttemptError):
                found.append(self.fields.of(document).read(name, *types, may_be_absent=True))
        return [value for value in found if value is not None]

    def _record(self, text: str, calls: list[Any] | None, documents: list[Any], step: Step) -> None:
        report = {"text": text, "tool_calls": calls and list(map(_call, calls))}
        for name, kind in (("input_tokens", int), ("output_tokens", int), ("trace_id", str)):
            found = self._find_all(documents, name, kind)
            report[name] = found[-1] if found else None
        Report.read(report, self._subject).record(step)
