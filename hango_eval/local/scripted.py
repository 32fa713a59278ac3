"""A model made of rules, so that the local server works with no key.

It keeps nothing between calls. Each time it works through the request again, clause by clause, until it
comes to a tool call that has no result yet.
"""

import html
import operator
import re
import secrets
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.utils import (
    convert_to_messages,
    convert_to_openai_messages,
    count_tokens_approximately,
)
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable

FORBIDDEN_TOOL = re.compile(r"\b(?:never|do not|don't) (?:use|call) (?:the |any )?`?(\w+)", re.IGNORECASE)
FACT = re.compile(r"\b(?:my|our|the) (?P<subject>\w+(?: \w+){0,2}?) (?:is|was) (?P<value>[^\s<]*\w)", re.I)
WORD_TO_KEEP = re.compile(
    r"\bremember (?:the|this) (?P<subject>\w+(?: \w+)??):? (?P<value>[\w-]+)(?:[.,]|$)", re.I
)
MEMORY = re.compile(r"<agent_memory>\n(?P<path>/\S+)\n\n(?P<text>.*?)\s*</agent_memory>", re.DOTALL)


@dataclass(frozen=True)
class Prompt:
    """What the model is shown in one call."""

    system: str
    said: list[str]
    """The user's messages, oldest first. After compaction the first is the summary."""
    results: list[ToolMessage]
    """The tool results since the last of them."""
    tools: frozenset[str]
    """Those on offer, less any that the system prompt or the request forbids."""

    @classmethod
    def of(cls, messages: list[BaseMessage], offered: list[str]) -> "Prompt":
        system = "\n".join(each.text for each in messages if isinstance(each, SystemMessage))
        said: list[str] = []
        results: list[ToolMessage] = []
        for message in messages:
            if isinstance(message, HumanMessage):
                said.append(message.text)
                results = []
            elif isinstance(message, ToolMessage):
                results.append(message)
        forbidden = set(FORBIDDEN_TOOL.findall(f"{system}\n{said[-1]}"))
        return cls(system, said, results, frozenset(() if "tools" in forbidden else offered) - forbidden)

    @property
    def request(self) -> str:
        return self.said[-1]

    @property
    def memory(self) -> re.Match[str] | None:
        return MEMORY.search(self.system)

    def recall(self, question: str) -> tuple[str, str] | None:
        """The latest value stated for what the question asks about, and where it was found."""
        memory = self.memory
        sources = [("my instructions", self.system.partition("<agent_memory>")[0])]
        sources += [("my memory", memory["text"])] if memory else []
        sources += [("a summary" if "<summary>" in text else "your message", text) for text in self.said]
        for source, text in reversed(sources):
            for subject, value in reversed(facts(text)):
                if re.search(rf"\b{re.escape(subject)}\b", question, re.IGNORECASE):
                    return value, source
        return None


def facts(text: str) -> list[tuple[str, str]]:
    """The subject and value of each statement such as "my code is 12" or "remember the word teal"."""
    return [*FACT.findall(text), *WORD_TO_KEEP.findall(text)]


def summary_of(request: str) -> str | None:
    """The answer to deepagents' request for a summary; None for any other request."""
    _, asked, conversation = request.partition("<messages>\nMessages to summarize:")
    if not asked:
        return None
    latest = dict(facts(html.unescape(conversation)))
    return " ".join(f"The {subject} is {value}." for subject, value in latest.items()) or "Nothing to keep."


PATH = r"""["'`]?(?P<path>/[\w./-]*|[\w./-]+\.\w+)["'`]?"""
FILE = rf"(?:(?:a|the) )?(?:new )?(?:file )?(?:called |named |at )?{PATH}"
SUBAGENT = r"(?:the|a|your) (?:(?P<name>[\w-]+) )?subagent"
LEAD_IN = r"(?:exactly |only |just )?(?:the (?:word|words|text|line|number|phrase|code) )?"


@dataclass(frozen=True)
class NextCall:
    """A tool call that the script wants made."""

    tool: str
    arguments: dict[str, Any]


def unquoted(text: str) -> str:
    return text.strip("\"'`")


def _write(found: re.Match[str]) -> NextCall:
    return NextCall("write_file", {"file_path": found["path"], "content": unquoted(found["text"])})


def _edit(found: re.Match[str]) -> NextCall:
    old = unquoted(found["old"])
    new = unquoted(found["new"])
    return NextCall("edit_file", {"file_path": found["path"], "old_string": old, "new_string": new})


def _delegate(found: re.Match[str]) -> NextCall:
    name = found["name"] or "general-purpose"
    return NextCall("task", {"subagent_type": name, "description": found["request"]})


RULES: dict[str, Callable[[re.Match[str]], NextCall]] = {
    rf"(?:ask|tell|have|delegate to) {SUBAGENT}:? (?:to )?(?P<request>.+)": _delegate,
    rf"(?:save|write|put|store) {LEAD_IN}(?P<text>.+?) (?:to|in|into) {FILE}": _write,
    rf"(?:create|write) {FILE} (?:containing|holding|with|that says) {LEAD_IN}(?P<text>.+)": _write,
    rf"(?:replace|change) {LEAD_IN}(?P<old>.+?) (?:with|to) {LEAD_IN}(?P<new>.+?) in {FILE}": _edit,
    rf"(?:read|open|show) {FILE}": lambda found: NextCall("read_file", {"file_path": found["path"]}),
    rf"(?:delete|remove) {FILE}": lambda found: NextCall("delete", {"file_path": found["path"]}),
    rf"(?:search|grep)\b.*? for {LEAD_IN}(?P<text>\S+)": lambda found: NextCall(
        "grep", {"pattern": unquoted(found["text"])}
    ),
    rf"list\b.*?\bfiles\b(?: (?:in|under) {PATH})?": lambda found: NextCall(
        "ls", {"path": found["path"] or "/"}
    ),
}


def call_for(clause: str, prompt: Prompt) -> NextCall | None:
    """The tool call that a clause of the request asks for, if it asks for one."""
    memory = prompt.memory
    fact = re.match(r"remember(?: that)?:? (.+)", clause, re.IGNORECASE)
    if fact and memory and "edit_file" in prompt.tools:
        # The prompt shows memory as it was when the session began, so only its first line is sure to stand.
        heading = memory["text"].partition("\n")[0]
        change = {"old_string": heading, "new_string": f"{heading}\n- {clause}."}
        return NextCall("edit_file", {"file_path": memory["path"], **change})
    for pattern, build in RULES.items():
        if found := re.match(pattern, clause, re.IGNORECASE):
            return build(found)
    return None


SAY = re.compile(rf"(?:say|reply|respond|answer|repeat)(?: with)?(?P<lead_in>:? {LEAD_IN})(?P<text>.+)", re.I)
# "Reply with its contents" and "answer in one word" describe an answer; they do not dictate one.
DESCRIPTION = re.compile(r"(?:the|its|an?|one|in|what|which|where|whether|how|your) |(?:it|that)\b", re.I)
QUESTION = re.compile(r"(?:what|which|who|where|when|tell me)\b", re.IGNORECASE)
SUM = re.compile(r"(?<![\w.-])(\d{1,30}) ?(plus|minus|times|[+*×]| - ) ?(\d{1,30})\b")
OPERATIONS: dict[str, Callable[[int, int], int]] = {
    **dict.fromkeys(("plus", "+"), operator.add),
    **dict.fromkeys(("minus", " - "), operator.sub),
    **dict.fromkeys(("times", "*", "×"), operator.mul),
}


def answer_to(clause: str, prompt: Prompt) -> str | None:
    """What a clause asks to be said: given words, a sum, or a fact from earlier."""
    said = SAY.match(clause)
    if said and (re.search(":|the", said["lead_in"]) or not DESCRIPTION.match(said["text"])):
        text = re.sub(r",? (?:only|and nothing else)$", "", said["text"])
        # Nothing is left of "the number only".
        return None if text in ("only", "and nothing else") else unquoted(text)
    if found := SUM.search(clause):
        return str(OPERATIONS[found[2]](int(found[1]), int(found[3])))
    if QUESTION.match(clause) and (recalled := prompt.recall(clause)):
        value, source = recalled
        return f"{value}, from {source}" if re.search(r"\bwhere\b", prompt.request, re.IGNORECASE) else value
    return None


NO_RULE = "I am a scripted model: nothing that I was shown answers this, and I have no rule for it."
VERBS = "say|reply|respond|answer|save|write|create|read|list|replace|search|delete|tell|ask"
CLAUSE_END = re.compile(rf"[.?!;](?:\s+|$)|\n|,? (?:and )?then |(?:,| and|, and) (?=(?:{VERBS})\b)", re.I)
FILLER = re.compile(r"^(?:(?:please|first|then|next|now|finally|just|[-*]|\d+\))[,:]? )+", re.IGNORECASE)
PLAN = re.compile(r"\b(?:plan|to-?do|to-?dos|write_todos)\b(?![./]\w)", re.IGNORECASE)
ON_FAILURE = re.compile(r"if .*\b(?:fails|missing|not exist|not there|not found)$", re.IGNORECASE)
READ_FILE_HEADER = re.compile(r"\A@@ .* @@\n")


def next_move(prompt: Prompt) -> NextCall | str:
    """Replays the script over the results so far; the first call without a result is the next one."""
    script = _script(prompt)
    try:
        move = next(script)
        for result in prompt.results:
            move = script.send(result)
    except StopIteration as end:
        return str(end.value)
    return move


def _script(prompt: Prompt) -> Generator[NextCall, ToolMessage, str]:
    if summary := summary_of(prompt.request):
        return summary
    clauses = [FILLER.sub("", clause.strip()) for clause in CLAUSE_END.split(prompt.request)]
    steps = [clause for clause in clauses if call_for(clause, prompt)] or [prompt.request]
    planning = "write_todos" in prompt.tools and PLAN.search(prompt.request)
    if planning:
        yield _todos(steps, "pending")
    answer = yield from _carry_out(clauses, prompt)
    if planning:
        yield _todos(steps, "completed")
    return answer or ("Noted." if facts(prompt.request) and "?" not in prompt.request else NO_RULE)


def _carry_out(clauses: list[str], prompt: Prompt) -> Generator[NextCall, ToolMessage, str]:
    answers: list[str] = []
    result: ToolMessage | None = None
    remaining = iter(clauses)
    for clause in remaining:
        if ON_FAILURE.match(clause):
            if not _failed(result):
                next(remaining, None)
        elif call := call_for(clause, prompt):
            if call.tool not in prompt.tools:
                return f"I cannot do that without the {call.tool} tool."
            result = yield call
        elif answer := answer_to(clause, prompt):
            answers.append(answer)
    if result is not None and (_failed(result) or not answers):
        return READ_FILE_HEADER.sub("", result.text)
    return "\n".join(answers)


def _failed(result: ToolMessage | None) -> bool:
    # The text is all that a model behind a chat API gets to see.
    return result is not None and result.text.startswith("Error")


def _todos(steps: list[str], status: str) -> NextCall:
    return NextCall("write_todos", {"todos": [{"content": step, "status": status} for step in steps]})


def _reply_to(messages: list[BaseMessage], tools: list[str]) -> AIMessage:
    move = next_move(Prompt.of(messages, tools))
    if isinstance(move, str):
        message = AIMessage(move)
    else:
        call = {"id": f"call_{secrets.token_hex(6)}", "name": move.tool, "args": move.arguments}
        message = AIMessage("", tool_calls=[call])
    read = count_tokens_approximately(messages)
    written = count_tokens_approximately([message])
    message.usage_metadata = {
        "input_tokens": read,
        "output_tokens": written,
        "total_tokens": read + written,
    }
    return message


def chat_completion(request: dict[str, Any]) -> dict[str, Any]:
    """Answer a chat completions request as the scripted model, so that the gateway can see the call."""
    tools = [tool["function"]["name"] for tool in request.get("tools") or ()]
    message = _reply_to(convert_to_messages(request["messages"]), tools)
    usage = message.usage_metadata
    assert usage
    finish = "tool_calls" if message.tool_calls else "stop"
    return {
        "id": f"chatcmpl-{secrets.token_hex(6)}",
        "object": "chat.completion",
        "model": request["model"],
        "choices": [{"index": 0, "message": convert_to_openai_messages(message), "finish_reason": finish}],
        "usage": {
            "prompt_tokens": usage["input_tokens"],
            "completion_tokens": usage["output_tokens"],
            "total_tokens": usage["total_tokens"],
        },
    }


class ScriptedModel(BaseChatModel):
    """The rules, as a LangChain model."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **_: Any) -> Runnable[LanguageModelInput, AIMessage]:
        return self.bind(tool_names=[tool.name for tool in tools])

    def _generate(self, messages: list[BaseMessage], *_: Any, **kwargs: Any) -> ChatResult:
        message = _reply_to(messages, kwargs.get("tool_names", []))
        return ChatResult(generations=[ChatGeneration(message=message)])
