"""A task's `target`: a tagged union with a class for each way of naming an agent."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, RootModel, Tag

from hango_eval import usercode
from hango_eval.errors import did_you_mean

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
    def functions(self) -> list[str]:
        """The Python functions that it names."""
        return []


class HangoSpec(TargetSpec, RootModel[Literal["hango"]]):
    """The agent server at --base-url."""

    kind = "hango"


class ChatSpec(TargetSpec, RootModel[Literal["chat"]]):
    """A model and a prompt."""

    kind = "chat"


class PythonSpec(TargetSpec, RootModel[usercode.FunctionReference]):
    """A Python function, as path/to/file.py:function."""

    kind = "python"

    @property
    def identity(self) -> str:
        return usercode.version(self.root)

    @property
    def functions(self) -> list[str]:
        return [self.root]


def _kind(target: Any) -> str | None:
    if isinstance(target, TargetSpec):
        return target.kind
    if target in _NAMED:
        return str(target)
    return "python" if isinstance(target, str) and ":" in target else None


def _recognised(target: Any) -> Any:
    if _kind(target) is None:
        hint = did_you_mean(str(target), _NAMED)
        raise ValueError(f"{target!r} is not hango, chat or path/to/file.py:function.{hint}")
    return target


AnyTarget = Annotated[
    Annotated[HangoSpec, Tag("hango")]
    | Annotated[ChatSpec, Tag("chat")]
    | Annotated[PythonSpec, Tag("python")],
    Discriminator(_kind),
    BeforeValidator(_recognised),
]
DEFAULT_TARGET = HangoSpec.model_construct("hango")
