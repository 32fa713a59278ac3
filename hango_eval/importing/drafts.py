"""From a conversation to a task: the user's words as inputs, the results as stubs, the calls as checks."""

import itertools
import json
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hango_eval._util import jsonio
from hango_eval._util.jsonio import Json
from hango_eval.checks import placeholders
from hango_eval.importing.conversations import Conversation
from hango_eval.importing.secrets import is_secrets_name, without_secrets
from hango_eval.llm.conversation import ChatMessage
from hango_eval.llm.wire import ToolResult
from hango_eval.suite.files import PREFIX
from hango_eval.suite.stubs import ANY_TOOL

REFUSAL = "This tool is not available in this task."

_OUTPUT_TOOL = re.compile(
    r"final_result(_\w+)?|final_answer|set_model_response|StructuredOutput|json_tool_call"
)
_OUTPUT_RESULT = re.compile(r"Returning structured response|Final result processed")
_HAND_OFF_TOOL = re.compile(r"(transfer|hand_?off)(_back)?_to_\w+|handoff")
_HAND_OFF_RESULT = re.compile(r'\{"assistant": ?"[^"]*"\}$|Transferred to .*, adopting the role')
_TO_A_PERSON = re.compile(r"human|live|operator|person|representative|staff|user")
_REMINDER = re.compile(r"(?s)<system-reminder>.*?(</system-reminder>|$)")
_WORDS_OF_FREE_TEXT = 6


@dataclass
class _Call:
    """A call that the model made, and its result if the conversation has one."""

    tool: str
    arguments: Any
    result: ToolResult | None = None

    @property
    def output(self) -> str:
        return self.result.output if self.result else ""

    @cached_property
    def stable_arguments(self) -> Json:
        """The arguments that a model would write the same again: no prose, and nothing masked."""
        stable = {}
        for key, value in self.arguments.items() if isinstance(self.arguments, dict) else ():
            written = json.dumps(value, ensure_ascii=False)
            is_prose = any(map(_is_prose, jsonio.leaves(value)))
            if not (is_prose or is_secrets_name(key) or "{{" in key) and without_secrets(written) == written:
                stable[key] = jsonio.map_strings(value, _without_placeholders)
        return stable

    @property
    def is_output(self) -> bool:
        """Whether it is how the framework takes the agent's answer."""
        return bool(_OUTPUT_TOOL.fullmatch(self.tool) or _OUTPUT_RESULT.match(self.output))

    @property
    def is_hand_off(self) -> bool:
        """`transfer_to_savings` and `transfer_to_human` are named like one, but act on the world."""
        if _HAND_OFF_RESULT.match(self.output):
            return True
        if not _HAND_OFF_TOOL.fullmatch(self.tool) or _TO_A_PERSON.search(self.tool):
            return False
        if not self.arguments or re.search("^hand|agent|assistant", self.tool):
            return True
        has_amount = re.search(r"\d", json.dumps(self.arguments))
        return self.output.startswith("Successfully transferred") and not has_amount


def draft_task(conversation: Conversation, rubrics: Sequence[str]) -> Json:
    """All of a task but its id and its target. Raises ValueError if the conversation cannot make one."""
    inputs = [_literal(without_secrets(text)) for text in _user_inputs(conversation.messages)]
    if not inputs:
        raise ValueError("the user says nothing in it")
    calls = _calls(conversation.messages)
    offered = [_Call(name, {}) for name in conversation.offered_tools]
    called = {call.tool for call in calls}
    tools = [*calls, *(each for each in offered if each.tool not in called)]
    real = dict.fromkeys(call.tool for call in tools if call.is_output or call.is_hand_off)
    stubs: list[Json] = [{"tool": name, "real": True} for name in real]
    stubs += _stubs([call for call in calls if call.tool not in real])
    stubs.append({"tool": ANY_TOOL, "error": REFUSAL})
    checks = [{"kind": "judge", "value": rubric} for rubric in rubrics] or _checks(calls)
    asked = {"input": inputs[0]} if len(inputs) == 1 else {"steps": [{"input": text} for text in inputs]}
    return asked | {"stubs": stubs, "checks": checks}


def _user_inputs(messages: Sequence[ChatMessage]) -> list[str]:
    """What the user says with no reply in between is one step."""
    steps: list[list[str]] = [[]]
    for message in messages:
        if message.role == "assistant":
            steps.append([])
        # Some agents put their own instructions into the user's messages.
        elif message.role == "user" and (text := _REMINDER.sub("", message.text)).strip():
            steps[-1].append(text)
    return ["\n\n".join(texts) for texts in steps if texts]


def _calls(messages: Sequence[ChatMessage]) -> list[_Call]:
    calls = []
    waiting: dict[str, deque[_Call]] = defaultdict(deque)
    for message in messages:
        for use in message.calls:
            if not use.name.strip() or ANY_TOOL in use.name or "{{" in use.name:
                raise ValueError("a tool that is called in it has no usable name")
            calls.append(_Call(use.name, use.arguments))
            waiting[use.id].append(calls[-1])
        for result in message.results:
            if waiting[result.call_id]:
                waiting[result.call_id].popleft().result = result
    return calls


def _is_prose(text: str) -> bool:
    return sum(word[0].isalpha() for word in text.split()) >= _WORDS_OF_FREE_TEXT


def _stubs(calls: Sequence[_Call]) -> Iterator[Json]:
    results: dict[str, dict[str, list[ToolResult]]] = defaultdict(lambda: defaultdict(list))
    arguments_of: dict[str, Json] = {}
    for call in calls:
        if call.result:
            arguments = call.stable_arguments
            key = json.dumps(arguments, sort_keys=True)
            arguments_of.setdefault(key, arguments)
            results[call.tool][key].append(call.result)
    for tool, by_arguments in results.items():
        # A stub also fits a call with more arguments than it names, so the most exact ones come first.
        for key in sorted(by_arguments, key=lambda key: -len(arguments_of[key])):
            fits: Json = (
                {"tool": tool, "arguments": arguments_of[key]} if arguments_of[key] else {"tool": tool}
            )
            yield from (fits | answer for answer in _in_turn(by_arguments[key]))


def _in_turn(results: Sequence[ToolResult]) -> list[Json]:
    """The results of calls that are alike, each for as many calls as it answered, and the last for good."""
    runs = [(answer, len(list(same))) for answer, same in itertools.groupby(map(_answer, results))]
    return [*({"times": times} | answer for answer, times in runs[:-1]), runs[-1][0]]


def _answer(result: ToolResult) -> Json:
    text = _literal(without_secrets(result.output))
    if result.failed:
        return {"error": text if text.strip() else "The tool failed."}
    return {"returns": text}


def _checks(calls: Sequence[_Call]) -> list[Json]:
    checks = {}
    for call in calls:
        # A call that failed was probably a slip, and a better agent would not make it.
        has_failed = (call.result and call.result.failed) or call.output.startswith("Error")
        if not has_failed and not call.is_output:
            check: Json = {"kind": "tool_called", "value": call.tool}
            if arguments := call.stable_arguments:
                check["arguments"] = arguments
            checks[json.dumps(check, sort_keys=True)] = check
    return list(checks.values()) or [{"kind": "run_state", "value": "succeeded"}]


def _without_placeholders(text: str) -> str:
    if "{{" in text and (placeholders.PLACEHOLDER.search(text) or placeholders.mistyped(text)):
        return placeholders.as_literal(text)
    return text


def _literal(text: str) -> str:
    """Text that a task takes as it is, though it looks like a placeholder or the name of a file."""
    text = _without_placeholders(text)
    return f" {text}" if text.startswith(PREFIX) else text
