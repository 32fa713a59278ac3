"""Tells a user which function to write, when an agent cannot be run just by its name.

Most real agents need a context object that only their author can build, and there are more frameworks than
we could adapt. In both cases the answer is a short function, so the messages here spell it out.
"""

import re
import sys
import traceback
from collections.abc import Iterator
from typing import Any, get_args

from hango_eval.errors import AttemptError

_WITH_CONTEXT = {
    "agents": (
        "from agents import Runner",
        "async def answer(text):",
        "    return await Runner.run(agent, text, context={context}(...))",
    ),
    "langgraph": (
        "async def answer(text):",
        '    return await agent.ainvoke({{"messages": [("user", text)]}}, context={context}(...))',
    ),
    "pydantic_ai": (
        "async def answer(text):",
        "    return await agent.run(text, deps={context}(...))",
    ),
}
"""By package, for the frameworks whose agents we can run but for their context."""

_OTHER_FRAMEWORKS = {
    "google.adk": (
        "from google.adk.runners import InMemoryRunner",
        "async def answer(text):",
        "    events = await InMemoryRunner(agent).run_debug(text, quiet=True)",
        "    return events[-1].content.parts[0].text",
    ),
    "llama_index": (
        "async def answer(text):",
        "    return str(await agent.run(text))",
    ),
    "strands": (
        "from strands import Agent",
        "def answer(text):",
        "    agent = Agent(...)  # A new one for each attempt.",
        "    return str(agent(text))",
    ),
}
_ANY_OBJECT = (
    "def answer(text):",
    "    return str(agent.{method}(text))",
)
_USUAL_METHODS = ("run", "invoke", "chat", "ask", "query", "respond", "kickoff")
_CONTEXT_PARAMETER = re.compile(r"(?:RunContextWrapper|ToolContext)\[(?:[\w<>]+\.)*(?!Any\b|None)(\w+)\]")

_printed: set[str] = set()


def _comes_from(value: Any, package: str) -> bool:
    return any(f"{base.__module__}.".startswith(f"{package}.") for base in type(value).__mro__)


def _package_of(value: Any) -> str | None:
    return next((package for package in _WITH_CONTEXT if _comes_from(value, package)), None)


def _advice(lines: tuple[str, ...], **blanks: str) -> str:
    code = "\n".join(f"    {line}" for line in lines).format(**blanks)
    return f"Make the target a function like this one:\n{code}"


def function_for(agent: Any) -> str:
    """The advice for an object that is neither a function nor an agent that we can run."""
    for package, lines in _OTHER_FRAMEWORKS.items():
        if _comes_from(agent, package):
            return _advice(lines)
    methods = (name for name in _USUAL_METHODS if hasattr(type(agent), name))
    return _advice(_ANY_OBJECT, method=next(methods, "run"))


def function_with_context(agent: Any, context: str | None = None) -> str:
    """The advice for an agent that we could run if we had its context, whose type is named `context`."""
    package = _package_of(agent) or "langgraph"  # A LangChain runnable may have a graph inside.
    return _advice(_WITH_CONTEXT[package], context=context or _declared_context(agent) or "Context")


def _declared_context(agent: Any) -> str | None:
    """The name of the type in `Agent[Context](...)` or `StateGraph(context_schema=Context)`."""
    if _comes_from(agent, "agents"):
        declared = next(iter(get_args(getattr(agent, "__orig_class__", None))), None)
    else:
        declared = getattr(agent, "context_schema", None)
    if isinstance(declared, type) and declared not in (Any, object, type(None)):
        return declared.__name__
    return None


def warn_of_declared_context(agent: Any) -> None:
    """Only a warning, since many agents declare a context and can do without it."""
    if context := _declared_context(agent):
        problem = f"the agent declares a context of type {context}, but is run without one"
        _warn_once(problem, function_with_context(agent))


def _warn_once(problem: str, advice: str) -> None:
    """A report shortens an attempt's error to one line, so the function is printed whole here."""
    if advice not in _printed:
        _printed.add(advice)
        print(f"warning: {problem}. {advice}", file=sys.stderr)


def _missing_context(agent: Any, symptom: str, context: str | None = None) -> AttemptError:
    advice = function_with_context(agent, context)
    problem = f"the agent needs a context, and {symptom} without one"
    _warn_once(problem, advice)
    return AttemptError(f"{problem}. {advice}")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):  # A chain of causes can be a circle.
        if error is not None:
            yield error
            error = error.__cause__


def check_crash(agent: Any, error: Exception) -> None:
    """Raises AttemptError if `agent`, which we ran without a context, crashed for that reason."""
    for cause in _causes(error):
        frames = [frame for frame, _ in traceback.walk_tb(cause.__traceback__)]
        used_none = isinstance(cause, AttributeError | TypeError) and "'NoneType' object" in str(cause)
        if used_none and frames and _holds_no_context(frames[-1]):
            raise _missing_context(agent, f"crashed in {frames[-1].f_code.co_name}") from error


def _holds_no_context(frame: Any) -> bool:
    """Whether the function reads the context, from the object in which its framework hands that over."""
    names = frame.f_code.co_names
    if "get_runtime" in names and "context" in names:
        return True
    holders = [value for value in frame.f_locals.values() if _package_of(value)]
    read = [name for name in ("context", "deps") if name in names]
    return any(getattr(holder, name, "") is None for holder in holders for name in read)


def check_failed_tools(agent: Any, result: Any, run: dict[str, Any]) -> None:
    """Raises AttemptError if a tool that asks for a context failed, in a `run` that had none.

    The Agents SDK catches what a tool raises and keeps no trace of it, so the tool's signature has to tell.
    """
    failed = {call["name"] for reply in run["replies"] for call in reply["tool_calls"] if call["is_error"]}
    if not failed or not _comes_from(agent, "agents"):
        return
    for tool in (tool for item in result.new_items for tool in item.agent.tools if tool.name in failed):
        annotations = getattr(getattr(tool, "__wrapped__", None), "__annotations__", {})
        if wanted := _CONTEXT_PARAMETER.search(str(annotations)):
            raise _missing_context(agent, f"its tool {tool.name} failed", wanted[1])
