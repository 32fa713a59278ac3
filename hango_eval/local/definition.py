"""The parts of a task's `agent` object that this server acts on. Other fields are accepted and unused."""

from typing import Literal, get_args

from pydantic import BaseModel, Field

FileTool = Literal["ls", "read_file", "write_file", "edit_file", "delete", "glob", "grep"]
Tool = Literal[FileTool, "write_todos", "task"]
FILE_TOOLS: frozenset[str] = frozenset(get_args(FileTool))
ALL_TOOLS: frozenset[str] = frozenset(get_args(Tool))


class SubagentDefinition(BaseModel, frozen=True):
    name: str
    description: str
    system_prompt: str = ""
    tools: tuple[Tool, ...] = ()
    """Empty: the same as the main agent's."""


class AgentDefinition(BaseModel, frozen=True):
    model: str | None = None
    system_prompt: str | None = None
    tools: tuple[Tool, ...] = ()
    """The built-in tools to offer. Empty: all of them."""
    subagents: tuple[SubagentDefinition, ...] = ()
    interrupt_on: dict[Tool, bool] = {}
    """Tools whose calls wait for approval."""
    context_window: int = Field(default=100_000, gt=0)
    """Tokens of conversation that the model may be shown, not counting the system prompt and the tools."""
    max_turns: int = Field(default=50, gt=0)
    """Model calls in one run, after which it fails."""
