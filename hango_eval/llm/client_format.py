"""What chat completions, Responses and Anthropic's messages share. These are the formats that we call too."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from hango_eval._util.jsonio import Json
from hango_eval.llm import wire
from hango_eval.llm.conversation import ConversationFormat
from hango_eval.llm.wire import Part, Request, Said

# Models that search the web, or run tools at the provider, without being asked to.
_SEARCHING_MODEL = re.compile(r"search-(preview|api)|deep-research|(^|/)(sonar|compound)|:online\b")


class ClientFormat(ConversationFormat):
    """A format whose body has a model, tools and messages, as the judge and the chat target send it."""

    path: ClassVar[str]
    """After the base URL, which ends in the API's version."""
    system_key: ClassVar[str | None] = None
    hosted_parameters: ClassVar[frozenset[str]]
    substitutes: ClassVar[dict[str, str | None]]
    """Parameters of `request` that some servers refuse, and the name to use instead, if there is one."""

    def root(self, address: str) -> str:
        """The base URL, from an address that may have the route too."""
        return address.removesuffix(self.path)

    def headers(self, key: str | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    def request(
        self,
        model: str,
        system: str | None,
        messages: Sequence[Said],
        *,
        tools: Sequence[Json] = (),
        schema: Json | None = None,
        max_tokens: int | None = None,
    ) -> Json:
        """A body. `tools` are in this format or that of chat completions; `schema` asks for such JSON."""

    def parse_request(self, body: Json, path: str) -> Request:
        model = body.get("model") or self.model_in(path)
        request = wire.begin_request(model, body, ("model", "tools", self.system_key, self.messages_key))
        request.is_turn = self.is_turn
        request.previous_id = wire.string(body.get("previous_response_id"))
        if self.system_key and (system := body.get(self.system_key)):
            request.parts.append(Part("system", "system", system, wire.text_of(system)))
        hosted = {key for key in self.hosted_parameters if body.get(key) not in (None, False, [])}
        for tool in body.get("tools") or ():
            request.parts.append(Part("tool", _tool_name(tool), tool))
            if self._is_hosted(tool):
                hosted.add(str(tool["type"]))
                request.hosted_tools += _hosted_names(tool)
        if _names_a_file(body.get(self.messages_key)):
            hosted.add("file")
        if request.model and _SEARCHING_MODEL.search(request.model):
            hosted.add("web_search")
        request.hosted_state = sorted(hosted)
        self._read_conversation(body, request)
        return request

    def forced_tools(self, choice: Any) -> list[str] | None:
        if not isinstance(choice, dict):
            return [] if choice in ("required", "any") else None
        if choice.get("type") == "allowed_tools":
            allowed = choice.get("allowed_tools", choice)
            return list(map(_tool_name, allowed["tools"])) if allowed.get("mode") == "required" else None
        if choice.get("type") in ("auto", "none", "any"):
            return self.forced_tools(choice["type"])
        return [_tool_name(choice)]

    @abstractmethod
    def _read_conversation(self, body: Json, request: Request) -> None:
        """Add the body's messages to the request's parts, and its tools' results to both of its lists."""

    @abstractmethod
    def _is_hosted(self, tool: Json) -> bool:
        """Whether the provider runs this tool itself."""


def _tool_name(tool: Json) -> str:
    named = tool.get("function") or tool.get("custom") or tool
    return str(named.get("name") or tool.get("server_label") or tool.get("type"))


def _hosted_names(tool: Json) -> list[str]:
    """The names under which a reply reports the calls of a tool that the provider runs."""
    allowed = tool.get("allowed_tools")
    if isinstance(allowed, dict):
        allowed = allowed.get("tool_names")
    if allowed:
        return [str(name) for name in allowed]
    return [re.sub(r"(_preview)?(_\d{4}_\d\d_\d\d)?$", "", _tool_name(tool))]


def _names_a_file(messages: Any) -> bool:
    """Whether any message points at an uploaded file, or at one that the provider fetches."""
    level = [messages]
    while level:
        blocks = [block for block in level if isinstance(block, dict)]
        for block in blocks:
            address = block.get("url") or block.get("image_url") or block.get("file_url")
            if block.get("file_id") or (isinstance(address, str) and address.startswith("http")):
                return True
        level = [item for items in level if isinstance(items, list) for item in items]
        keys = ("content", "output", "source", "file", "image_url")
        level += [block[key] for block in blocks for key in keys if key in block]
    return False
