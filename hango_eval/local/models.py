"""A local server's options, the model behind its agents, and what that model's calls cost."""

from dataclasses import dataclass, field
from typing import Any

from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from pydantic import SecretStr

from hango_eval.local.scripted import ScriptedModel


@dataclass(frozen=True)
class ModelEndpoint:
    """An OpenAI-compatible chat endpoint that stands in for the scripted model."""

    url: str
    model: str | None = None
    """None: each agent's own `model`."""
    key: str | None = field(default=None, repr=False)
    max_tokens: int | None = None
    temperature: float | None = None


@dataclass(frozen=True)
class ServerOptions:
    """What `serve` was started with."""

    api_key: str | None = field(default=None, repr=False)
    """None: any bearer key is accepted."""
    without: frozenset[str] = frozenset()
    """Capabilities that are switched off."""
    endpoint: ModelEndpoint | None = None
    """None: the scripted model."""


# Nominal, whatever the model: $1 for a million input tokens and $5 for a million output tokens.
MICRO_CENTS_PER_INPUT_TOKEN = 100
MICRO_CENTS_PER_OUTPUT_TOKEN = 500


def chat_model(endpoint: ModelEndpoint | None, agents_model: str | None) -> BaseChatModel:
    if endpoint is None:
        return ScriptedModel()
    from langchain_openai import ChatOpenAI  # slow to import, and the scripted model has no use for it

    return ChatOpenAI(
        base_url=endpoint.url,
        model=endpoint.model or agents_model or "default",
        # Given no key, the client would send OPENAI_API_KEY to whatever the URL names.
        api_key=SecretStr(endpoint.key or "none"),
        max_completion_tokens=endpoint.max_tokens,
        temperature=endpoint.temperature,
        use_responses_api=False,
        disable_streaming=True,
    )


@dataclass(eq=False)
class Meter(AsyncCallbackHandler):
    """Adds up every model call of one run, those of subagents and summaries included."""

    input_tokens: int = 0
    output_tokens: int = 0
    model_calls: int = 0

    @property
    def cost_micro_cents(self) -> int:
        return (
            self.input_tokens * MICRO_CENTS_PER_INPUT_TOKEN
            + self.output_tokens * MICRO_CENTS_PER_OUTPUT_TOKEN
        )

    async def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        self.model_calls += 1
        generation = response.generations[0][0]
        message = generation.message if isinstance(generation, ChatGeneration) else None
        if isinstance(message, AIMessage) and message.usage_metadata:
            self.input_tokens += message.usage_metadata["input_tokens"]
            self.output_tokens += message.usage_metadata["output_tokens"]
