"""A deepagents graph for `langgraph dev` that takes its prompt and subagents from each task's `agent`."""

from deepagents import create_deep_agent
from langchain.agents.middleware import TodoListMiddleware
from langchain_core.runnables import RunnableConfig

from hango_eval.local.scripted import ScriptedModel


def build(config: RunnableConfig):
    agent = config["configurable"]
    return create_deep_agent(
        ScriptedModel(),  # It needs no key. Put your own model here.
        system_prompt=agent.get("system_prompt"),
        subagents=agent.get("subagents"),
        interrupt_on=agent.get("interrupt_on"),
        middleware=[TodoListMiddleware()],
    )
