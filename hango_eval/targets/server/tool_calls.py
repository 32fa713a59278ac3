"""The tool calls in a server's stored messages, with their results and outcomes."""

import base64
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal, NamedTuple, cast

from hango_eval._util import jsonio
from hango_eval.errors import AttemptError
from hango_eval.llm import wire
from hango_eval.records.transcript import ToolCall
from hango_eval.targets.server.fields import NULL, FieldReader, Names, Record

CALL_WRAPPERS = ("function", "tool_call", "tool_use", "function_call", "call", "tool", "payload", "data")
RESULT_WRAPPERS = ("tool_result", "tool_response", "function_response", "function", "payload", "data")

_STATUSES = Names(
    {
        "error": [
            "error",
            "errored",
            "failed",
            "failure",
            "denied",
            "rejected",
            "timeout",
            "cancelled",
            "canceled",
        ],
        "ok": ["ok", "success", "succeeded", "completed", "complete", "done"],
    }
)
_STATUS_SPELLINGS = ("status", "outcome", "conclusion")
_NAMES_A_FAILURE = re.compile("error|fail|exception", re.IGNORECASE)
_SOUNDS_LIKE_AN_ERROR = re.compile(r"\W*(error|exception|traceback|(ok|success)\W+false)\b", re.IGNORECASE)

Outcome = Literal["ok", "error"] | None


class _Reading(NamedTuple):
    """What one spelling of `is_error` says of a call."""

    spelling: str
    outcome: Outcome
    is_flag: bool


class Readers(NamedTuple):
    """How one route's tool calls are read."""

    route: str
    holder: FieldReader
    """For what holds the calls: a message or a step."""
    call: FieldReader
    result: FieldReader
    error_prefix: str | None


class ToolCallReader:
    """Reads one conversation's tool calls, and puts each result on the call that it answers."""

    def __init__(self, readers: Readers) -> None:
        self._readers = readers
        self._by_id: dict[str, ToolCall] = {}
        self._without_id: list[ToolCall] = []

    def add_calls(self, stored: Iterable[Any]) -> list[ToolCall]:
        """One message's calls. A call that it holds both as a block and in a list counts once."""
        made: list[ToolCall] = []
        own: dict[str, ToolCall] = {}
        for item in stored:
            record = self._readers.call.of(item)
            call = ToolCall(record.read("name", str), _arguments(record))
            ids = record.ids("id")
            twin = own.get(ids[-1]) if ids else None
            if twin == call:
                continue
            if twin and twin.name != call.name:
                raise AttemptError(f"{self._readers.route} gave two different tool calls with one id")
            if not ids:
                self._without_id.append(call)
            own |= dict.fromkeys(ids, call)
            made.append(call)
            if _holds_its_result(result := self._readers.result.of(item)):
                self._fill(call, result, _output(result))
        self._by_id |= own
        return made

    def add_result_block(self, result: Record, text: str) -> None:
        """`text` is its message's, which is the output if the block has none."""
        output = _output(result) if result.readings("output") or not text else text
        self._fill(self._call_for(result, "id"), result, output)

    def add_result_message(self, message: Record, text: str) -> None:
        call = self._call_for(message, "tool_call_id")
        self._fill(call, message, text or _output(self._readers.result.of(message.document)))

    def _call_for(self, result: Record, id_field: str) -> ToolCall:
        ids = result.ids(id_field)
        for call_id in reversed(ids):
            if call_id in self._by_id:
                return self._by_id[call_id]
        names = self._readers.result.of(result.document).values("name", str)
        for index, call in enumerate(self._without_id):
            if call.name in names:
                return self._without_id.pop(index)
        if not ids:
            raise result.fault(id_field, "has no")
        # Calls may be absent from a message, so this is the surest sign that they were missed.
        raise AttemptError(
            f"{self._readers.route} gave a tool's reply to a call that is in no message's 'tool_calls'."
            + self._readers.holder.advice("tool_calls")
        )

    def _fill(self, call: ToolCall, result: Record, output: str) -> None:
        call.output = output
        if prefix := self._readers.error_prefix:
            call.outcome = "error" if output.lstrip().startswith(prefix) else "ok"
        else:
            call.outcome = _outcome(result, output)


def _arguments(call: Record) -> Any:
    # Go leaves out empty arguments. They are missing only if something unread could be them.
    if call.fields.is_usual("arguments") and not call.readings("arguments"):
        unread = map(jsonio.parsed_if_json, call.unread().values())
        if not any(isinstance(value, dict) for value in unread):
            return {}
    written = call.read("arguments", str, dict, list, NULL, meaning=_as_arguments)
    if isinstance(written, str) and written.startswith(("eyJ", "e30=")):
        with suppress(ValueError):  # A JSON object in base64, as Go writes []byte.
            return jsonio.parse(base64.b64decode(written, validate=True))
    return wire.arguments_of(written)


def _as_arguments(written: Any) -> str:
    return repr(wire.arguments_of(written))


def _holds_its_result(call: Record) -> bool:
    """Some servers keep a call's result on the call itself. One that failed may have only an error."""
    for spelling, value in call.readings("output"):
        if value and (spelling in ("output", "result", "response") or not call.fields.is_usual("output")):
            return True
    return call.fields.is_usual("is_error") and any(reading.outcome == "error" for reading in _outcomes(call))


def _output(result: Record) -> str:
    outputs = [value for _, value in result.readings("output")]
    return wire.output_of(next(filter(None, outputs), ""))


def _outcome(result: Record, output: str) -> Outcome:
    if not result.fields.is_usual("is_error"):
        failed = result.read("is_error", bool, may_be_absent=True)
        if failed is None:
            return None
        return "error" if failed else "ok"
    readings = _outcomes(result)
    outcomes = [reading.outcome for reading in readings]
    flags = [reading.outcome for reading in readings if reading.is_flag]
    if "error" in outcomes:
        # A status of "completed" only says that the tool ran, but a flag speaks of the outcome.
        if "ok" in flags:
            raise result.disagreement("is_error", [reading.spelling for reading in readings])
        return "error"
    if flags:
        return "ok"
    # Go leaves out a flag that is false. That is believed unless something else hints at a failure.
    unread = result.unread().items()
    has_other_flag = any(
        type(value) is bool or (value and _NAMES_A_FAILURE.search(key)) for key, value in unread
    )
    if None in outcomes or has_other_flag or _SOUNDS_LIKE_AN_ERROR.match(output):
        return None
    return "ok"


def _outcomes(result: Record) -> list[_Reading]:
    """What each spelling of `is_error` says."""
    readings = []
    for spelling, value in result.readings("is_error"):
        if value in (None, ""):
            continue
        if spelling in ("type", "kind"):
            if not _NAMES_A_FAILURE.search(str(value)):
                continue
            outcome: Outcome = "error"
        elif spelling in _STATUS_SPELLINGS:
            outcome = cast(Outcome, _STATUSES.get(value))
        else:
            failed = not value if spelling in ("ok", "success") else bool(value)
            outcome = "error" if failed else "ok"
        readings.append(_Reading(spelling, outcome, type(value) is bool))
    return readings
