"""What the two model APIs have in common."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from hango_eval import jsonio
from hango_eval.errors import NoVerdictError
from hango_eval.http import HttpError, Reply, Service
from hango_eval.transcript import ToolCall, Usage

Json = dict[str, Any]


@dataclass(slots=True)
class Completion:
    text: str
    usage: Usage
    cut_short: str | None = None
    """The API's word for why the model did not answer in full, such as `length` or `refusal`."""
    tool_calls: list[ToolCall] = field(default_factory=list)


def token_count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**40 else None


class ModelClient:
    path: ClassVar[str]
    substitutes: ClassVar[Mapping[str, str | None]]
    """Parameters of `structured_request` that some servers refuse, and the name to use instead, if any."""

    def __init__(self, role: str, base_url: str, key: str | None, **patience: Any) -> None:
        """`role` is `judge` or `chat`, as in the names of its settings. `patience` goes to `Service`."""
        self._role = role
        self.service = Service(self.root(base_url.removesuffix(self.path)), self.headers(key), **patience)

    def root(self, base_url: str) -> str:
        return base_url

    def headers(self, key: str | None) -> dict[str, str]:
        raise NotImplementedError

    def structured_request(self, model: str, system: str, prompt: str, schema: Json, max_tokens: int) -> Json:
        """The body that asks for one JSON object. It has no temperature, which reasoning models refuse."""
        raise NotImplementedError

    def parse(self, document: Any) -> Completion:
        raise NotImplementedError

    @property
    def route(self) -> str:
        return f"the {self._role} endpoint: POST {self.path}"

    async def post(self, body: Json) -> Reply:
        return await self.service.retrying(self.route, lambda: self.service.send("POST", self.path, body))

    def completion(self, reply: Reply) -> Completion:
        if reply.status in (401, 402, 403):
            raise NoVerdictError(
                f"the {self._role} endpoint at {self.service.base_url} refused the key "
                f"({reply.describe()}); check HANGO_EVAL_{self._role.upper()}_API_KEY"
            )
        if not reply.ok:
            raise HttpError(f"{self.route}: {reply.describe()}")
        try:
            return self.parse(jsonio.parse(reply.body))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise HttpError(f"{self.route}: the reply is not a completion ({reply.describe()})") from None
