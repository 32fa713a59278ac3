"""From an agent's definition to a deepagents graph, with its file system and this server's limits."""

import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, get_args

from deepagents import SubAgent, create_deep_agent
from deepagents.backends import CompositeBackend, StoreBackend
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from deepagents.middleware.summarization import SummarizationMiddleware
from langchain.agents.middleware import (
    AgentMiddleware,
    ModelCallLimitMiddleware,
    ModelRequest,
    ModelResponse,
    TodoListMiddleware,
    ToolCallRequest,
)
from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import ToolMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.tools import BaseTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import get_runtime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command
from pydantic import BaseModel, Field

from hango_eval.local.models import ServerOptions, chat_model

MEMORY_FOLDER = "/memories/"
MEMORY_FILE = f"{MEMORY_FOLDER}AGENTS.md"
# deepagents shows the model neither the path nor the text of an empty memory file.
EMPTY_MEMORY = "# Memory\n"
DEFAULT_WINDOW = 100_000
STATED_WINDOW = re.compile(r"Your context window is ([1-9]\d{0,8}) tokens")


@dataclass(frozen=True)
class FileOwner:
    """Whose files a run works on."""

    agent_id: str
    session_id: str


class FileSystems:
    """Every session's files, and every agent's memory, in one store."""

    def __init__(self, *, memory: bool) -> None:
        self._store = InMemoryStore()
        self._memory = memory

    def backend(self, owner: Callable[[], FileOwner]) -> CompositeBackend:
        """The owner is looked up at each use, because one graph serves many sessions."""
        session = StoreBackend(store=self._store, namespace=lambda _: (owner().session_id,))
        agent = StoreBackend(store=self._store, namespace=lambda _: (owner().agent_id,))
        return CompositeBackend(session, {MEMORY_FOLDER: agent} if self._memory else {})

    def read(self, owner: FileOwner, path: str) -> str | None:
        content = self.backend(lambda: owner).download_files([path])[0].content
        return None if content is None else content.decode(errors="replace")

    def start_memory(self, owner: FileOwner) -> None:
        if self._memory and self.read(owner, MEMORY_FILE) is None:
            self.backend(lambda: owner).write(MEMORY_FILE, EMPTY_MEMORY)


FileTool = Literal["ls", "read_file", "write_file", "edit_file", "delete", "glob", "grep"]
Tool = Literal[FileTool, "write_todos", "task"]
FILE_TOOLS: frozenset[str] = frozenset(get_args(FileTool))
ALL_TOOLS: frozenset[str] = frozenset(get_args(Tool))


class SubagentDefinition(BaseModel, frozen=True):
    """A subagent that the main agent may hand work to."""

    name: str
    description: str
    system_prompt: str = ""
    tools: tuple[Tool, ...] = ()
    """Empty: the same as the main agent's."""


class AgentDefinition(BaseModel, frozen=True):
    """The fields of a task's `agent` from which the local server builds a graph."""

    model: str | None = None
    system_prompt: str | None = None
    tools: tuple[Tool, ...] = ()
    """The built-in tools to offer. Empty: all of them."""
    subagents: tuple[SubagentDefinition, ...] = ()
    interrupt_on: dict[Tool, bool] = {}
    """Tools whose calls wait for approval."""
    context_window: int | None = Field(default=None, gt=0)
    """Tokens of conversation that the model may be shown, not counting the system prompt and the tools."""
    max_turns: int = Field(default=50, gt=0)
    """Model calls in one run, after which it fails."""

    @property
    def window(self) -> int:
        """The system prompt may give it, so that a task needs no field that other servers refuse."""
        stated = STATED_WINDOW.search(self.system_prompt or "")
        return self.context_window or (int(stated[1]) if stated else DEFAULT_WINDOW)


CallModel = Callable[[ModelRequest], Awaitable[ModelResponse]]
_ToolOutput = ToolMessage | Command[Any]
CallTool = Callable[[ToolCallRequest], Awaitable[_ToolOutput]]


class OnlyTools(AgentMiddleware):
    """Hides every other tool from the model, and refuses a call to one."""

    def __init__(self, names: frozenset[str]) -> None:
        self.names = names

    async def awrap_model_call(self, request: ModelRequest, handler: CallModel) -> ModelResponse:
        offered = [tool for tool in request.tools if isinstance(tool, BaseTool) and tool.name in self.names]
        return await handler(request.override(tools=[*offered]))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: CallTool) -> _ToolOutput:
        call = request.tool_call
        if call["name"] in self.names:
            return await handler(request)
        return ToolMessage(
            f"Error: there is no tool {call['name']}.", tool_call_id=call["id"], status="error"
        )


class ContextWindow(AgentMiddleware):
    """Refuses a conversation that is too long, as a provider would. Compaction is what catches this."""

    def __init__(self, tokens: int) -> None:
        self.tokens = tokens

    async def awrap_model_call(self, request: ModelRequest, handler: CallModel) -> ModelResponse:
        needed = count_tokens_approximately(request.messages)
        if needed > self.tokens:
            raise ContextOverflowError(f"{needed} tokens do not fit the context window of {self.tokens}")
        return await handler(request)


class NoCompaction(AgentMiddleware):
    """Does nothing, under the name of deepagents' summariser, and so takes its place."""

    @property
    def name(self) -> str:
        return "SummarizationMiddleware"


class FatalToolErrors(AgentMiddleware):
    """Ends the run at the first tool error, where the model would otherwise get to react to it."""

    async def awrap_tool_call(self, request: ToolCallRequest, handler: CallTool) -> _ToolOutput:
        result = await handler(request)
        if isinstance(result, ToolMessage) and result.status == "error":
            raise RuntimeError(f"{request.tool_call['name']} failed: {result.text}")
        return result


Graph = CompiledStateGraph[Any, Any, Any, Any]
Middleware = AgentMiddleware[Any, Any, Any]

TOOLS_OF_CAPABILITY = {
    "tools": ALL_TOOLS,
    "files": FILE_TOOLS,
    "planning": {"write_todos"},
    "subagents": {"task"},
}
GENERAL_PURPOSE = SubagentDefinition.model_validate(GENERAL_PURPOSE_SUBAGENT)


class Graphs:
    """Compiling takes longer than a scripted run, so agents with equal definitions share one graph."""

    def __init__(self, options: ServerOptions, files: FileSystems) -> None:
        self._options = options
        self._backend = files.backend(lambda: get_runtime(FileOwner).context)
        self._checkpointer = InMemorySaver()
        self._compile_once = lru_cache(maxsize=256)(self._compile)

    def get(self, definition: AgentDefinition) -> Graph:
        return self._compile_once(definition.model_dump_json())

    def _compile(self, definition_json: str) -> Graph:
        agent = AgentDefinition.model_validate_json(definition_json)
        model = chat_model(self._options.endpoint, agent.model)
        tools = self._offered(agent.tools)
        # Declaring the general-purpose subagent is what puts it under the same limits as the rest.
        declared = {subagent.name: subagent for subagent in (GENERAL_PURPOSE, *agent.subagents)}
        subagents = [
            SubAgent(
                name=subagent.name,
                description=subagent.description,
                system_prompt=subagent.system_prompt,
                middleware=self._middleware(agent, model, self._offered(subagent.tools or agent.tools)),
            )
            for subagent in declared.values()
        ]
        # deepagents tells the model to keep its memory with edit_file.
        remembers = "memory" not in self._options.without and "edit_file" in tools
        return create_deep_agent(
            model,
            system_prompt=agent.system_prompt,
            middleware=self._middleware(agent, model, tools),
            subagents=subagents,
            memory=[MEMORY_FILE] if remembers else None,
            interrupt_on={tool: True for tool, waits in agent.interrupt_on.items() if waits} or None,
            backend=self._backend,
            checkpointer=self._checkpointer,
            context_schema=FileOwner,
        )

    def _offered(self, wanted: Iterable[str]) -> frozenset[str]:
        switched_off = (TOOLS_OF_CAPABILITY.get(name, ()) for name in self._options.without)
        return (frozenset(wanted) or ALL_TOOLS).difference(*switched_off)

    def _middleware(
        self, agent: AgentDefinition, model: BaseChatModel, tools: frozenset[str]
    ) -> list[Middleware]:
        middleware: list[Middleware] = [
            self._compaction(model),
            ContextWindow(agent.window),
            ModelCallLimitMiddleware(run_limit=agent.max_turns, exit_behavior="error"),
            OnlyTools(tools),
        ]
        if "write_todos" in tools:
            middleware.append(TodoListMiddleware())
        if "error-recovery" in self._options.without:
            middleware.append(FatalToolErrors())
        return middleware

    def _compaction(self, model: BaseChatModel) -> Middleware:
        if "compaction" in self._options.without:
            return NoCompaction()
        # With no trigger it acts on an overflow alone: of our window, or of the endpoint's own.
        return SummarizationMiddleware(
            model, backend=self._backend, keep=("messages", 2), trim_tokens_to_summarize=None
        )
