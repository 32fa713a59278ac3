"""The tool calls in a server's stored messages, with their results and outcomes."""

import base64
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from hango_eval._util import jsonio
from hango_eval.errors import AttemptError
from hango_eval.llm import wire
from hango_eval.records.transcript import ToolCall
from hango_eval.targets.server.fields import NULL, FieldReader, Names

_STATUSES = Names(
    {
        "error": ["error", "errored", "failed", "failure", "denied", "rejected", "timeout"],
        "ok": ["ok", "success", "succeeded", "completed", "complete", "done"],
    }
)
_SOUNDS_LIKE_AN_ERROR = re.compile(r"\W*(error|exception|traceback)\b", re.IGNORECASE)

Outcome = Literal["ok", "error"] | None


@dataclass(frozen=True)
class Readers:
    """How the messages of one route are read."""

    route: str
    message: FieldReader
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
        fields = self._readers.call
        made: list[ToolCall] = []
        own: dict[str, ToolCall] = {}
        for item in stored:
            call = ToolCall(fields.read(item, "name", str), self._arguments(item))
            call_id = first_id(fields, item, "id")
            if call_id is None:
                self._without_id.append(call)
            elif call_id in own and own[call_id] == call:
                continue
            elif call_id in own and own[call_id].name != call.name:
                raise AttemptError(f"{self._readers.route} gave two different tool calls with one id")
            else:
                own[call_id] = call
            made.append(call)
            # Some servers keep a call's result on the call itself.
            if any(name in ("output", "result") and value for name, value in self._outputs(item)):
                self._fill(call, item, self._readers.result)
        self._by_id |= own
        return made

    def _arguments(self, item: Any) -> Any:
        fields = self._readers.call
        # Go leaves out empty arguments. They are missing only if something unread could be them.
        may_be_absent = fields.is_usual("arguments") and not any(
            isinstance(jsonio.parsed_if_json(value), dict) for value in fields.unread(item).values()
        )
        written = fields.read(
            item, "arguments", str, dict, list, NULL, may_be_absent=may_be_absent, meaning=_as_arguments
        )
        if written is None and not fields.readings(item, "arguments") and may_be_absent:
            return {}
        if isinstance(written, str) and written.startswith(("eyJ", "e30=")):
            with suppress(ValueError):  # A JSON object in base64, as Go writes []byte.
                return jsonio.parse(base64.b64decode(written, validate=True))
        return wire.arguments_of(written)

    def add_result_block(self, block: Any, text: str) -> None:
        """`text` is its message's, which is the output if the block has none."""
        fields = self._readers.result
        call_id = first_id(fields, block, "id")
        self._fill(
            self._call_for(call_id, block, fields, "id"), block, fields, "" if self._outputs(block) else text
        )

    def add_result_message(self, item: Any, text: str) -> None:
        fields = self._readers.message
        call = self._call_for(first_id(fields, item, "tool_call_id"), item, fields, "tool_call_id")
        self._fill(call, item, fields, text)

    def _call_for(self, call_id: str | None, item: Any, fields: FieldReader, id_field: str) -> ToolCall:
        if call_id in self._by_id:
            return self._by_id[call_id]
        names = self._readers.result.values(item, "name", str)
        for index, call in enumerate(self._without_id):
            if call.name in names:
                return self._without_id.pop(index)
        if call_id is None:
            raise fields.fault(item, id_field, "has no")
        # Calls may be absent from a message, so this is the surest sign that they were missed.
        raise AttemptError(
            f"{self._readers.route} gave a tool's reply to a call that is in no message's 'tool_calls'."
            + self._readers.message.advice("tool_calls")
        )

    def _outputs(self, item: Any) -> list[tuple[str, Any]]:
        return self._readers.result.readings(item, "output")

    def _fill(self, call: ToolCall, item: Any, fields: FieldReader, text: str = "") -> None:
        outputs = [value for _, value in self._outputs(item)]
        call.output = text or wire.output_of(next(filter(None, outputs), ""))
        call.outcome = self._outcome(item, fields, call.output)

    def _outcome(self, item: Any, fields: FieldReader, output: str) -> Outcome:
        if prefix := self._readers.error_prefix:
            return "error" if output.lstrip().startswith(prefix) else "ok"
        if not fields.is_usual("is_error"):
            failed = fields.read(item, "is_error", bool, may_be_absent=True)
            if failed is None:
                return None
            return "error" if failed else "ok"
        readings = [reading for reading in fields.readings(item, "is_error") if reading[1] not in (None, "")]
        outcomes = [_outcome_in(spelling, value) for spelling, value in readings]
        flags = [
            outcome for outcome, (_, value) in zip(outcomes, readings, strict=True) if type(value) is bool
        ]
        if "error" in outcomes:
            # A status of "completed" only says that the tool ran, but a flag speaks of the outcome.
            if "ok" in flags:
                raise fields.disagreement("is_error", [spelling for spelling, _ in readings])
            return "error"
        if flags:
            return "ok"
        # Go leaves out a flag that is false. That is believed unless something else hints at a failure.
        has_other_flag = any(type(value) is bool for value in fields.unread(item).values())
        if None in outcomes or has_other_flag or _SOUNDS_LIKE_AN_ERROR.match(output):
            return None
        return "ok"


def _outcome_in(spelling: str, value: Any) -> Outcome:
    if spelling in ("status", "outcome"):
        status = _STATUSES.get(value)
        if status is None:
            return None
        return "error" if status == "error" else "ok"
    failed = not value if spelling in ("ok", "success") else bool(value)
    return "error" if failed else "ok"


def _as_arguments(written: Any) -> str:
    return repr(wire.arguments_of(written))


def first_id(fields: FieldReader, item: Any, name: str) -> str | None:
    """A stored item may have an `id` of its own beside the call's, so the two need not agree."""
    return next((str(value) for value in fields.values(item, name, str, int) if value != ""), None)
