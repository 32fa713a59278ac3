"""One shop agent in each real framework. Tests copy this file, and run it where those are installed."""

import os

FRAMEWORK, _, API = os.environ["PAIRING"].partition("/")
MODEL = "claude-haiku-4-5" if API == "anthropic" else "gpt-4o"

MCP_SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    given = request.get("params") or {}
    results = {
        "initialize": {
            "protocolVersion": given.get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "orders", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "lookup_order", "inputSchema": {"type": "object"}}]},
        "tools/call": {
            "content": [{"type": "text", "text": "see the log"}],
            "isError": given.get("arguments") == {"order": "other"},
        },
    }
    result = results.get(request["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


def lookup_order(order: str) -> str:
    """The status of an order."""
    return f"{order} shipped"


def issue_refund(order: str) -> str:
    """Pay an order back."""
    return "refunded"


if FRAMEWORK == "pydantic-ai":
    from pydantic import BaseModel
    from pydantic_ai import Agent, DeferredToolRequests, ModelRetry, Tool

    model = {"anthropic": "anthropic", "openai": "openai-chat", "responses": "openai-responses"}[
        API
    ] + f":{MODEL}"
    clerk = Agent(model, tools=[issue_refund])

    async def delegate(request: str) -> str:
        """Ask the clerk."""
        return (await clerk.run(request)).output

    def jam() -> str:
        """Fails."""
        raise ModelRetry("jammed")

    class Status(BaseModel):
        shipped: bool

    agent = Agent(model, tools=[lookup_order, delegate, jam])
    careful = Agent(
        model, tools=[Tool(issue_refund, requires_approval=True)], output_type=[str, DeferredToolRequests]
    )
    structured = Agent(model, output_type=Status)
    unusable = Agent(model, deps_type=Status)

    def function(text):
        return agent.run_sync(text)

elif FRAMEWORK == "agents-sdk":
    from agents import Agent, Runner, function_tool, set_default_openai_api
    from pydantic import BaseModel

    set_default_openai_api("chat_completions" if API == "openai" else "responses")
    clerk = Agent(name="clerk", model=MODEL, tools=[function_tool(issue_refund)])

    @function_tool
    async def delegate(request: str) -> str:
        """Ask the clerk."""
        return (await Runner.run(clerk, request)).final_output

    @function_tool
    def jam() -> str:
        """Fails."""
        raise ValueError("jammed")

    class Status(BaseModel):
        shipped: bool

    agent = Agent(
        name="shop", model=MODEL, tools=[function_tool(lookup_order), delegate, jam], handoffs=[clerk]
    )
    careful = Agent(name="shop", model=MODEL, tools=[function_tool(issue_refund, needs_approval=True)])
    structured = Agent(name="shop", model=MODEL, output_type=Status)

    def function(text):
        return Runner.run_sync(agent, text)

    async def through_mcp(text):
        import sys

        from agents.mcp import MCPServerStdio

        async with MCPServerStdio({"command": sys.executable, "args": ["-c", MCP_SERVER]}) as server:
            return await Runner.run(Agent(name="shop", model=MODEL, mcp_servers=[server]), text)

    async def streamed(text):
        return Runner.run_streamed(agent, text)

else:
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langchain.agents.structured_output import ToolStrategy
    from langchain.chat_models import init_chat_model
    from langchain_core.output_parsers import StrOutputParser
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_core.tools import ToolException, tool
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import MessagesState, StateGraph
    from pydantic import BaseModel

    options = {"use_responses_api": True} if API == "responses" else {}
    model = init_chat_model(MODEL, model_provider="anthropic" if API == "anthropic" else "openai", **options)
    clerk = create_agent(model, [issue_refund])

    def delegate(request: str) -> str:
        """Ask the clerk."""
        return clerk.invoke({"messages": [("user", request)]})["messages"][-1].text

    @tool
    def jam() -> str:
        """Fails."""
        raise ToolException("jammed")

    class Status(BaseModel):
        shipped: bool

    jam.handle_tool_error = True
    agent = create_agent(model, [lookup_order, delegate, jam])
    approval = HumanInTheLoopMiddleware({"issue_refund": True})
    careful = create_agent(model, [issue_refund], middleware=[approval], checkpointer=InMemorySaver())
    structured = create_agent(model, response_format=ToolStrategy(Status))
    remembering = create_agent(model, [lookup_order], checkpointer=InMemorySaver())
    chain = ChatPromptTemplate([("user", "{question}")]) | model | StrOutputParser()
    unusable = StateGraph(MessagesState)

    direct = create_agent(model, [tool(lookup_order, return_direct=True)])
    keyed = ChatPromptTemplate([("user", "{question}")]) | model | (lambda message: {"answer": message})

    def last_message(text):
        return function(text)["messages"][-1]

    def function(text):
        return agent.invoke({"messages": [("user", "Hi"), ("assistant", "Hello"), ("user", text)]})


def factory():
    return agent
