"""Graphs that the real server runs. It loads this file in its own environment."""

import asyncio
from dataclasses import dataclass

from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, StateBackend, StoreBackend
from deepagents.middleware.summarization import SummarizationMiddleware
from langchain.agents.middleware import TodoListMiddleware, before_agent
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, MessagesState, StateGraph

from hango_eval.local.graphs import EMPTY_MEMORY, MEMORY_FILE, MEMORY_FOLDER, AgentDefinition, ContextWindow
from hango_eval.local.scripted import ScriptedModel


def deep(config: RunnableConfig):
    """Everything that the tasks in evals/tasks call for."""
    agent, model = config["configurable"], ScriptedModel()
    if agent.get("unbuildable"):
        raise ValueError("this graph cannot be built")
    memory = StoreBackend(namespace=lambda _: (agent["assistant_id"],))
    backend = CompositeBackend(StateBackend(), {MEMORY_FOLDER: memory})

    @before_agent
    async def start_memory(state, runtime):
        if (await backend.aread(MEMORY_FILE)).error:
            await backend.awrite(MEMORY_FILE, EMPTY_MEMORY)

    return create_deep_agent(
        model,
        system_prompt=agent.get("system_prompt"),
        subagents=agent.get("subagents"),
        interrupt_on=agent.get("interrupt_on"),
        backend=backend,
        memory=[MEMORY_FILE],
        middleware=[
            SummarizationMiddleware(
                model, backend=backend, keep=("messages", 2), trim_tokens_to_summarize=None
            ),
            ContextWindow(AgentDefinition(system_prompt=agent.get("system_prompt")).window),
            TodoListMiddleware(),
            start_memory,
        ],
    )


@dataclass
class Context:
    prefix: str = ""


def _chain(*nodes):
    return StateGraph(MessagesState, Context).add_sequence(nodes).add_edge(START, nodes[0].__name__).compile()


async def look_up(state):
    call = {"id": "call-1", "name": "look_up", "args": {}}
    return {"messages": [AIMessage("", tool_calls=[call]), ToolMessage("found", tool_call_id="call-1")]}


async def crash(state):
    raise RuntimeError("the model's provider said no")


async def dawdle(state):
    await asyncio.sleep(600)


async def forget(state):
    blocks = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "hello"}]
    return {"messages": [*(RemoveMessage(message.id) for message in state["messages"]), AIMessage(blocks)]}


async def repeat(state, runtime):
    return {"messages": [AIMessage(runtime.context.prefix + state["messages"][-1].content)]}


crashing, slow = _chain(look_up, crash), _chain(look_up, dawdle)
forgetful, echo = _chain(look_up, forget), _chain(repeat)
