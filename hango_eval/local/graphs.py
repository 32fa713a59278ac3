"""From an agent's definition to a deepagents graph."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from deepagents import SubAgent, create_deep_agent
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from deepagents.middleware.summarization import SummarizationMiddleware
from langchain.agents.middleware import AgentMiddleware, ModelCallLimitMiddleware, TodoListMiddleware
from langchain_core.language_models import BaseChatModel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import get_runtime

from hango_eval.local.definition import ALL_TOOLS, FILE_TOOLS, AgentDefinition, SubagentDefinition
from hango_eval.local.files import MEMORY_FILE, Files, Owner
from hango_eval.local.middleware import ContextWindow, FatalToolErrors, NoCompaction, OnlyTools
from hango_eval.local.models import chat_model
from hango_eval.local.options import ServerOptions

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

    def __init__(self, options: ServerOptions, files: Files) -> None:
        self._options = options
        self._backend = files.backend(lambda: get_runtime(Owner).context)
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
            context_schema=Owner,
        )

    def _offered(self, wanted: Iterable[str]) -> frozenset[str]:
        switched_off = (TOOLS_OF_CAPABILITY.get(name, ()) for name in self._options.without)
        return (frozenset(wanted) or ALL_TOOLS).difference(*switched_off)

    def _middleware(
        self, agent: AgentDefinition, model: BaseChatModel, tools: frozenset[str]
    ) -> list[Middleware]:
        middleware: list[Middleware] = [
            self._compaction(model),
            ContextWindow(agent.context_window),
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
