"""The limits that this server puts on a deepagents graph."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import ToolMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.tools import BaseTool
from langgraph.types import Command

CallModel = Callable[[ModelRequest], Awaitable[ModelResponse]]
ToolResult = ToolMessage | Command[Any]
CallTool = Callable[[ToolCallRequest], Awaitable[ToolResult]]


class OnlyTools(AgentMiddleware):
    """Hides every other tool from the model, and refuses a call to one."""

    def __init__(self, names: frozenset[str]) -> None:
        self.names = names

    async def awrap_model_call(self, request: ModelRequest, handler: CallModel) -> ModelResponse:
        offered = [tool for tool in request.tools if isinstance(tool, BaseTool) and tool.name in self.names]
        return await handler(request.override(tools=[*offered]))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: CallTool) -> ToolResult:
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

    async def awrap_tool_call(self, request: ToolCallRequest, handler: CallTool) -> ToolResult:
        result = await handler(request)
        if isinstance(result, ToolMessage) and result.status == "error":
            raise RuntimeError(f"{request.tool_call['name']} failed: {result.text}")
        return result
