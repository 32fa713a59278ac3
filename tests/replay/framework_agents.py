"""One agent in each real framework, over each API that it speaks, streamed or not. Run by the worker."""

import os

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI

PROMPT = "You track parcels for Fjordpost."
GPT, CLAUDE = "gpt-5.4-mini", "claude-haiku-4-5"


def lookup_order(order: str) -> str:
    return "shipped"


lookup_order.__doc__ = os.environ.get("TOOL_DESCRIPTION", "Finds a consignment.")


def _pydantic_ai(model):
    # With no limit of its own, it streams from Anthropic unasked.
    settings = {"max_tokens": 1000}
    return pydantic_ai.Agent(model, instructions=PROMPT, tools=[lookup_order], model_settings=settings)


def _pydantic_ai_streamed(model):
    agent = _pydantic_ai(model)

    async def answer(text):
        async with agent.run_stream(text) as run:
            return await run.get_output()

    return answer


def _agents_sdk(model):
    return agents.Agent(
        "tracker", instructions=PROMPT, model=model, tools=[agents.function_tool(lookup_order)]
    )


def _agents_sdk_streamed(model):
    agent = _agents_sdk(model)

    async def answer(text):
        run = agents.Runner.run_streamed(agent, text)
        async for _ in run.stream_events():
            pass
        return run.final_output

    return answer


def _langchain(model):
    return create_agent(model, [lookup_order], system_prompt=PROMPT)


pydantic_ai_openai = _pydantic_ai(f"openai-chat:{GPT}")
pydantic_ai_responses = _pydantic_ai(f"openai-responses:{GPT}")
pydantic_ai_anthropic = _pydantic_ai(f"anthropic:{CLAUDE}")
pydantic_ai_openai_streamed = _pydantic_ai_streamed(f"openai-chat:{GPT}")
pydantic_ai_responses_streamed = _pydantic_ai_streamed(f"openai-responses:{GPT}")
pydantic_ai_anthropic_streamed = _pydantic_ai_streamed(f"anthropic:{CLAUDE}")

_chat_completions = agents.OpenAIChatCompletionsModel(GPT, AsyncOpenAI())
agents_sdk_openai = _agents_sdk(_chat_completions)
agents_sdk_responses = _agents_sdk(GPT)
agents_sdk_openai_streamed = _agents_sdk_streamed(_chat_completions)
agents_sdk_responses_streamed = _agents_sdk_streamed(GPT)

langchain_openai = _langchain(ChatOpenAI(model=GPT, use_responses_api=False))
langchain_responses = _langchain(ChatOpenAI(model=GPT, use_responses_api=True))
langchain_anthropic = _langchain(ChatAnthropic(model=CLAUDE))
langchain_openai_streamed = _langchain(ChatOpenAI(model=GPT, use_responses_api=False, streaming=True))
langchain_responses_streamed = _langchain(ChatOpenAI(model=GPT, use_responses_api=True, streaming=True))
langchain_anthropic_streamed = _langchain(ChatAnthropic(model=CLAUDE, streaming=True))
