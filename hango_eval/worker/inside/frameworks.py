"""Calling the agents of pydantic-ai, the OpenAI Agents SDK and LangChain, and reading their results.

Objects are known by the names of their classes, so no framework is imported that the agent did not import.
"""

import asyncio
import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hango_eval.worker.inside import glue, mcp
from hango_eval.worker.inside.context import as_text, plain


@dataclass
class SessionState:
    """What one session of an attempt carries from step to step."""

    id: str = field(default_factory=lambda: os.urandom(16).hex())
    last_result: Any = None
    seen_messages: set[str] = field(default_factory=set)


def _is_a(value: Any, package: str, *names: str) -> bool:
    return any(
        base.__name__ in names and base.__module__.partition(".")[0] == package
        for base in type(value).__mro__
    )


def _member(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


class _Run:
    """One step of an agent, in the form that the gate reads."""

    def __init__(self) -> None:
        self.replies: list[dict[str, Any]] = []
        self.delegated = False
        self._unanswered: dict[str, dict[str, Any]] = {}

    def reply(self, text: str) -> None:
        self.replies.append({"text": plain(text), "tool_calls": []})

    def call(self, call_id: str, name: str, arguments: Any) -> None:
        made = {"id": call_id, "name": name, "arguments": plain(arguments), "output": None, "is_error": None}
        self._unanswered[call_id] = made
        self.replies[-1]["tool_calls"].append(made)

    def result(self, call_id: str, output: Any, is_error: bool | None) -> None:
        if made := self._unanswered.pop(call_id, None):
            made.update(output="" if output is None else as_text(output), is_error=is_error)

    def ending(self, answer: Any, usage: Any, *, waiting: bool) -> dict[str, Any]:
        # Frameworks count 0 when the provider gave no usage.
        tokens = {name: _member(usage, name) for name in ("input_tokens", "output_tokens")}
        return {
            "text": "" if waiting or answer is None else as_text(answer),
            "state": "awaiting_approval" if waiting else "succeeded",
            "replies": self.replies,
            "delegated": self.delegated,
            **(tokens if any(tokens.values()) else {}),
        }


# pydantic-ai


async def _run_pydantic_ai(agent: Any, text: str, conversation: SessionState) -> Any:
    earlier = conversation.last_result
    return await agent.run(text, message_history=earlier.all_messages() if earlier else None)


async def _read_pydantic_ai(result: Any, text: str, conversation: SessionState) -> dict[str, Any]:
    run = _Run()
    for message in result.new_messages():
        if message.kind == "response":
            run.reply("".join(part.content for part in message.parts if part.part_kind == "text"))
        for part in message.parts:
            if part.part_kind.endswith("tool-call"):
                run.call(part.tool_call_id, part.tool_name, part.args or {})
            elif part.part_kind.endswith("tool-return"):
                run.result(part.tool_call_id, part.content, getattr(part, "outcome", "success") != "success")
            elif part.part_kind == "retry-prompt":
                run.result(part.tool_call_id, part.content, True)
    usage = result.usage if hasattr(result.usage, "input_tokens") else result.usage()  # A method in 1.x.
    return run.ending(
        result.output, usage, waiting=_is_a(result.output, "pydantic_ai", "DeferredToolRequests")
    )


# The OpenAI Agents SDK

_STOCK_TOOL_ERRORS = ("An error occurred while running the tool", "Tool execution was not approved")


async def _run_agents_sdk(agent: Any, text: str, conversation: SessionState) -> Any:
    runner = importlib.import_module("agents").Runner
    if earlier := conversation.last_result:  # After a handoff, the user is talking to the other agent.
        return await runner.run(
            earlier.last_agent, [*earlier.to_input_list(), {"role": "user", "content": text}]
        )
    return await runner.run(agent, text)


def _tool_failed(tool: Any, output: Any) -> bool | None:
    """The SDK has no flag for it: a tool that raises answers with a stock sentence, or with its own."""
    if isinstance(output, str):
        timed_out = tool is not None and output.startswith(f"Tool '{tool.name}' timed out after")
        if timed_out or output.startswith(_STOCK_TOOL_ERRORS):
            return True
        wording = getattr(tool, "_failure_error_function", None)
        if wording and getattr(wording, "__name__", "") != "default_tool_error_function":
            return None
    return False


async def _read_agents_sdk(result: Any, text: str, conversation: SessionState) -> dict[str, Any]:
    if not getattr(result, "is_complete", True):
        async for _ in result.stream_events():
            pass
    run = _Run()
    names = {}
    for response in result.raw_responses:
        messages = [item for item in response.output if _member(item, "type") == "message"]
        run.reply(
            "".join(_member(part, "text") or "" for item in messages for part in _member(item, "content"))
        )
        for item in response.output:
            if (kind := _member(item, "type") or "").endswith("_call"):
                call_id = _member(item, "call_id") or _member(item, "id")
                names[call_id] = _member(item, "name") or kind.removesuffix("_call")
                arguments = _member(item, "arguments") or _member(item, "input") or _member(item, "action")
                run.call(call_id, names[call_id], arguments)
                if not _member(item, "call_id"):  # The provider ran it.
                    failed = bool(_member(item, "error")) or _member(item, "status") == "failed"
                    run.result(call_id, _member(item, "output") or _member(item, "error"), failed)
    for item in result.new_items:
        if item.type in ("tool_call_output_item", "handoff_output_item"):
            call_id = _member(item.raw_item, "call_id")
            output = _member(item.raw_item, "output")
            tool = next((tool for tool in item.agent.tools if tool.name == names.get(call_id)), None)
            failed = _tool_failed(tool, output)
            may_be_mcp = tool is None and item.agent.mcp_servers and item.type == "tool_call_output_item"
            if not failed:
                failed = mcp.failed_by_call.get({}).get(call_id, None if may_be_mcp else failed)
            run.result(call_id, output, failed)
            run.delegated |= getattr(tool, "_is_agent_tool", False)
    waiting = bool(getattr(result, "interruptions", None))
    return run.ending(result.final_output, result.context_wrapper.usage, waiting=waiting)


# LangChain and LangGraph


def _messages(result: Any) -> list[Any] | None:
    """The messages in a LangGraph graph's state, or None if the result is no such state."""
    state = result.value if _is_a(result, "langgraph", "GraphOutput") else result
    messages = _member(state, "messages")
    if isinstance(messages, list) and messages and _is_a(messages[-1], "langchain_core", "BaseMessage"):
        return messages
    return None


def _text_of(message: Any) -> str:
    blocks = [message.content] if isinstance(message.content, str) else message.content
    texts = []
    for block in blocks:
        if isinstance(block, str):
            texts.append(block)
        elif block.get("type") == "text":
            texts.append(block["text"])
    return "".join(texts)


async def _run_langchain(agent: Any, text: str, conversation: SessionState) -> Any:
    question = importlib.import_module("langchain_core.messages").HumanMessage(text)
    earlier = conversation.last_result
    config = {"configurable": {"thread_id": conversation.id}}
    if _is_a(agent, "langgraph", "Pregel"):
        if not earlier or agent.checkpointer:
            return await agent.ainvoke({"messages": [question]}, config)
        return await agent.ainvoke({**earlier, "messages": [*earlier["messages"], question]}, config)
    history = [*(_messages(earlier) or ()), question]
    if _is_a(getattr(agent, "bound", agent), "langchain_core", "BaseChatModel"):
        return {"messages": [*history, await agent.ainvoke(history, config)]}
    # A chain has inputs of its own, and whatever memory it keeps.
    keys = agent.get_input_jsonschema().get("required", ())
    given = [question] if keys == ["messages"] else text
    return await agent.ainvoke({keys[0]: given} if len(keys) == 1 else given, config)


async def _read_langchain(result: Any, text: str, conversation: SessionState) -> dict[str, Any]:
    messages = _messages(result) or []
    # The messages of earlier steps come back too.
    asked = [place for place, m in enumerate(messages) if m.type == "human" and _text_of(m) == text]
    start = asked[-1] if asked else 0
    new = [message for message in messages[start:] if message.id not in conversation.seen_messages]
    conversation.seen_messages.update(message.id for message in new if message.id)
    run = _Run()
    usages = []
    for message in new:
        if _is_a(message, "langchain_core", "AIMessage"):
            run.reply(_text_of(message))
            usages.append(message.usage_metadata)
            for call in (*message.tool_calls, *message.invalid_tool_calls):
                run.call(call["id"], call["name"] or "", call["args"])
        elif message.type == "tool":
            run.result(message.tool_call_id, _text_of(message), message.status == "error")
    usage = all(usages) and {
        key: sum(each[key] for each in usages) for key in ("input_tokens", "output_tokens")
    }
    answer = _member(result, "structured_response")
    if answer is None and new and new[-1].type == "tool":  # The tool has `return_direct`.
        answer = _text_of(new[-1])
    if answer is None:
        answer = next((reply["text"] for reply in reversed(run.replies) if reply["text"].strip()), "")
    waiting = bool(_member(result, "__interrupt__") or getattr(result, "interrupts", None))
    return run.ending(answer, usage, waiting=waiting)


class Framework(NamedTuple):
    """How to recognise and run one framework's agents, and to recognise and read their results."""

    is_agent: Callable[[Any], bool]
    is_result: Callable[[Any], bool]
    run: Callable[[Any, str, SessionState], Any]
    read: Callable[[Any, str, SessionState], Any]


FRAMEWORKS = (
    Framework(
        lambda value: _is_a(value, "pydantic_ai", "AbstractAgent", "Agent"),
        lambda value: _is_a(value, "pydantic_ai", "AgentRunResult"),
        _run_pydantic_ai,
        _read_pydantic_ai,
    ),
    Framework(
        lambda value: _is_a(value, "agents", "Agent"),
        lambda value: _is_a(value, "agents", "RunResultBase"),
        _run_agents_sdk,
        _read_agents_sdk,
    ),
    Framework(
        lambda value: _is_a(value, "langchain_core", "Runnable"),
        lambda value: _messages(value) is not None,
        _run_langchain,
        _read_langchain,
    ),
)


_this_thread = threading.local()
_HAVE_RUN_SYNC = {"pydantic_ai.agent": "AbstractAgent", "agents": "Runner"}


def share_loop(loop: asyncio.AbstractEventLoop) -> None:
    """Have `run_sync`, when this thread calls it, wait for `run` on `loop`.

    Left alone, it makes a loop for each thread. But an agent keeps its connections, and they work only on
    the loop that opened them, so attempts side by side would break each other's calls.
    """
    _this_thread.loop = loop
    for module, name in _HAVE_RUN_SYNC.items():
        owner = getattr(sys.modules.get(module), name, None)
        if hasattr(owner, "run_sync"):
            _redirect_run_sync(owner)


@functools.cache
def _redirect_run_sync(owner: Any) -> None:
    method = vars(owner)["run_sync"]
    original = getattr(method, "__func__", method)

    @functools.wraps(original)
    def run_sync(self: Any, *arguments: Any, **options: Any) -> Any:
        if not hasattr(_this_thread, "loop"):
            return original(self, *arguments, **options)
        return asyncio.run_coroutine_threadsafe(self.run(*arguments, **options), _this_thread.loop).result()

    owner.run_sync = classmethod(run_sync) if isinstance(method, classmethod) else run_sync


def is_agent(value: Any) -> bool:
    return any(framework.is_agent(value) for framework in FRAMEWORKS)


def objection(value: Any) -> str | None:
    """Why an object that a framework made cannot be a target, if that can be told without running it."""
    if _is_a(value, "langgraph", "StateGraph"):
        return "it is a graph that has not been compiled; name what its compile() returns"
    if _is_a(value, "langgraph", "Pregel") and "messages" not in value.channels:
        return "the graph's state has no 'messages'; name a function that calls it"
    needs = value.deps_type if _is_a(value, "pydantic_ai", "AbstractAgent") else None
    if isinstance(needs, type) and needs not in (object, type(None)):
        advice = glue.function_with_context(value, needs.__name__)
        return f"the agent needs deps of type {needs.__name__}. {advice}"
    if _is_a(value, "strands", "Agent"):
        return f"a Strands agent keeps one history for all callers. {glue.function_for(value)}"
    return None


def _output_of(returned: Any) -> str | None:
    """The answer in what a chain gave, or in a lone message. Neither shows the calls that led to it."""
    if _is_a(returned, "langchain_core", "BaseMessage"):
        return _text_of(returned)
    keys = [key for key in ("output", "answer") if isinstance(returned, dict) and key in returned]
    if keys:
        return _output_of(returned[keys[0]])
    return None if returned is None else as_text(returned)


async def answer(returned: Any, text: str, conversation: SessionState) -> dict[str, Any]:
    """Run `returned` if it is an agent, and read it if it is, or gives, a framework's result."""
    agent = None
    for framework in FRAMEWORKS:
        if framework.is_agent(returned):
            agent = returned
            try:
                returned = await framework.run(agent, text, conversation)
                conversation.last_result = returned
            except Exception as error:
                glue.check_crash(agent, error)
                raise
        if framework.is_result(returned):
            run = await framework.read(returned, text, conversation)
            glue.check_failed_tools(agent, returned, run)
            return {"run": run}
    is_output = agent is not None or _is_a(returned, "langchain_core", "BaseMessage")
    return {"value": _output_of(returned) if is_output else plain(returned)}
