"""A task's `target`: a tagged union with a class for each way of naming an agent."""

import json
import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    RootModel,
    Tag,
    field_validator,
    model_validator,
)

from hango_eval._util.validation import Authored, JsonData
from hango_eval.errors import did_you_mean
from hango_eval.worker.references import FunctionReference, Use, is_live, version

_NAMED = ("hango", "chat")
VARIABLE = re.compile(r"\{(\w+)\}")
"""In an HTTP target, and in an API profile."""
HTTP_VARIABLES = {
    "url": ("input", "session"),
    "body": ("input", "messages", "session"),
    "headers": ("api_key", "session"),
}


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


# `RootModel[…]` would build each schema on import.
class HangoSpec(TargetSpec, RootModel):  # type: ignore[type-arg]
    """The agent server at --base-url."""

    kind = "hango"
    root: Literal["hango"]


class ChatSpec(TargetSpec, RootModel):  # type: ignore[type-arg]
    """A model and a prompt."""

    kind = "chat"
    root: Literal["chat"]


class PythonSpec(TargetSpec, RootModel):  # type: ignore[type-arg]
    """A Python function or agent, as path/to/file.py:name or package.module:name."""

    kind = "python"
    root: FunctionReference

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

    @field_validator("command", mode="before")
    @classmethod
    def _is_split(cls, command: Any) -> Any:
        if isinstance(command, str):
            raise ValueError(f"should be a list of words, such as {json.dumps(command.split())}")
        return command

    @property
    def identity(self) -> Any:
        return self.command


class HttpSpec(TargetSpec, Authored):
    """A route that takes one POST a step, and answers with JSON or a stream of events."""

    kind = "http"

    url: str = Field(description="A whole address, or a path below --base-url.")
    body: JsonData = Field(description="JSON with {input} or {messages} in it, and perhaps {session}.")
    headers: dict[str, str] = Field({}, description="A value may have {api_key} or {session} in it.")
    answer: str | None = Field(
        None, description="Where the answer is, in JMESPath. Default: the whole reply."
    )
    tool_calls: str | None = Field(None, description="Where the list of tool calls is.")
    input_tokens: str | None = None
    output_tokens: str | None = None
    trace_id: str | None = None

    @property
    def is_relative(self) -> bool:
        return not re.match(r"[^/?]*://", self.url)

    @property
    def identity(self) -> Any:
        return self.model_dump(exclude_defaults=True)

    @model_validator(mode="after")
    def _can_be_sent(self) -> Self:
        faults = []
        if not re.fullmatch(r"(https?://[\w.\[\]:-]+|(?![^/?]*:)[\w/][^\s#]*)([/?][^\s#]*)?", self.url):
            faults.append(
                "'url' should be an address such as http://localhost:8000/chat, or a path such as /chat"
            )
        if not all(re.fullmatch(r"[\w-]+: [ -~]*", f"{k}: {v}", re.ASCII) for k, v in self.headers.items()):
            faults.append("'headers' should hold only printable ASCII, with no space or colon in a name")
        for key, known in HTTP_VARIABLES.items():
            for name in sorted(set(VARIABLE.findall(json.dumps(getattr(self, key)))) - set(known)):
                faults.append(
                    f"{key!r} has the unknown variable {{{name}}}; it may have {{{'}, {'.join(known)}}}"
                )
        if not faults and not re.search(r"\{(input|messages)\}", json.dumps([self.url, self.body])):
            faults.append("'body' has neither {input} nor {messages}, so the agent would not get the input")
        if faults:
            raise ValueError("; ".join(faults))
        return self


def _kind(target: Any) -> str | None:
    if isinstance(target, TargetSpec):
        return target.kind
    if is_live(target):
        return "python"
    if isinstance(target, dict):
        if "command" in target:
            return "command"
        return "http" if "url" in target else None
    if target in _NAMED:
        return str(target)
    return "python" if isinstance(target, str) and ":" in target else None


def _recognised(target: Any) -> Any:
    if _kind(target) is None:
        hint = did_you_mean(str(target), _NAMED)
        raise ValueError(
            f"{target!r} is not hango, chat, path/to/file.py:name or an object with 'command' or 'url'.{hint}"
        )
    return target


AnyTarget = Annotated[
    Annotated[HangoSpec, Tag("hango")]
    | Annotated[ChatSpec, Tag("chat")]
    | Annotated[PythonSpec, Tag("python")]
    | Annotated[CommandSpec, Tag("command")]
    | Annotated[HttpSpec, Tag("http")],
    Discriminator(_kind),
    BeforeValidator(_recognised),
]
DEFAULT_TARGET = HangoSpec.model_construct("hango")
