"""A task's `target`: a tagged union with a class for each way of naming an agent."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, RootModel, Tag

from hango_eval._util.validation import Authored
from hango_eval.errors import did_you_mean
from hango_eval.worker.references import FunctionReference, Use, is_live, version

_NAMED = ("hango", "chat")


class TargetSpec(BaseModel):
    """`model_dump()` gives it back as a task file has it."""

    model_config = ConfigDict(frozen=True, defer_build=True)
    kind: ClassVar[str]

    @property
    def identity(self) -> Any:
        """A JSON value that changes when the agent does. It is part of the agent's fingerprint."""
        return self.kind

    @property
    def functions(self) -> list[Use]:
        """The Python functions that it names."""
        return []


class HangoSpec(TargetSpec, RootModel[Literal["hango"]]):
    """The agent server at --base-url."""

    kind = "hango"


class ChatSpec(TargetSpec, RootModel[Literal["chat"]]):
    """A model and a prompt."""

    kind = "chat"


class PythonSpec(TargetSpec, RootModel[FunctionReference]):
    """A Python function or agent, as path/to/file.py:name or package.module:name."""

    kind = "python"

    @property
    def identity(self) -> str:
        return version(self.root)

    @property
    def functions(self) -> list[Use]:
        return [Use(self.root, "target")]


class CommandSpec(TargetSpec, Authored):
    """A program that reads the input on stdin and writes its answer on stdout."""

    kind = "command"

    command: list[Annotated[str, Field(pattern=r"^[^\x00]*$")]] = Field(
        min_length=1, description="The program and its arguments. No shell reads them."
    )

    @property
    def identity(self) -> Any:
        return self.command


def _kind(target: Any) -> str | None:
    if isinstance(target, TargetSpec):
        return target.kind
    if is_live(target):
        return "python"
    if isinstance(target, dict):
        return "command" if "command" in target else None
    if target in _NAMED:
        return str(target)
    return "python" if isinstance(target, str) and ":" in target else None


def _recognised(target: Any) -> Any:
    if _kind(target) is None:
        hint = did_you_mean(str(target), _NAMED)
        raise ValueError(
            f"{target!r} is not hango, chat, path/to/file.py:name or an object with 'command'.{hint}"
        )
    return target


AnyTarget = Annotated[
    Annotated[HangoSpec, Tag("hango")]
    | Annotated[ChatSpec, Tag("chat")]
    | Annotated[PythonSpec, Tag("python")]
    | Annotated[CommandSpec, Tag("command")],
    Discriminator(_kind),
    BeforeValidator(_recognised),
]
DEFAULT_TARGET = HangoSpec.model_construct("hango")
