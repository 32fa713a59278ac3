"""The script, as a LangChain chat model."""

import secrets
from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable

from hango_eval.local.scripted.script import next_move
from hango_eval.local.scripted.view import View


class ScriptedModel(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **_: Any) -> Runnable[LanguageModelInput, AIMessage]:
        return self.bind(tool_names=[tool.name for tool in tools])

    def _generate(self, messages: list[BaseMessage], *_: Any, **kwargs: Any) -> ChatResult:
        move = next_move(View.of(messages, kwargs.get("tool_names", [])))
        if isinstance(move, str):
            message = AIMessage(move)
        else:
            call = {"id": f"call_{secrets.token_hex(6)}", "name": move.tool, "args": move.arguments}
            message = AIMessage("", tool_calls=[call])
        read, written = count_tokens_approximately(messages), count_tokens_approximately([message])
        message.usage_metadata = {
            "input_tokens": read,
            "output_tokens": written,
            "total_tokens": read + written,
        }
        return ChatResult(generations=[ChatGeneration(message=message)])
