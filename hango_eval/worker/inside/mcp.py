"""Learning whether an MCP tool failed, under the OpenAI Agents SDK.

The SDK passes the text of an MCP result on to the model and drops its `isError` flag, so the flag is read
as the result arrives.
"""

import functools
import sys
from contextvars import ContextVar
from typing import Any

failed_by_call: ContextVar[dict[str, bool]] = ContextVar("failed_by_call")
"""For the running step, by the id of each call that an MCP server answered."""

_call_id: ContextVar[str | None] = ContextVar("mcp_call_id", default=None)


def watch() -> None:
    """Does nothing unless the SDK has been imported."""
    if utilities := getattr(sys.modules.get("agents.mcp.util"), "MCPUtil", None):
        _watch_invocations(utilities)


@functools.cache
def _watch_invocations(utilities: Any) -> None:
    invoke = utilities.invoke_mcp_tool.__func__

    @functools.wraps(invoke)
    async def watched(cls: Any, server: Any, tool: Any, context: Any, *arguments: Any, **options: Any) -> Any:
        server_class: type = type(server)
        _watch_results(server_class)
        token = _call_id.set(getattr(context, "tool_call_id", None))
        try:
            return await invoke(cls, server, tool, context, *arguments, **options)
        finally:
            _call_id.reset(token)

    utilities.invoke_mcp_tool = classmethod(watched)


@functools.cache
def _watch_results(server_class: Any) -> None:
    call_tool = server_class.call_tool

    @functools.wraps(call_tool)
    async def watched(*arguments: Any, **options: Any) -> Any:
        result = await call_tool(*arguments, **options)
        if call_id := _call_id.get():
            # The flag was renamed in version 2 of the mcp package.
            failed = getattr(result, "is_error", None) or getattr(result, "isError", None)
            failed_by_call.get({})[call_id] = bool(failed)
        return result

    server_class.call_tool = watched
