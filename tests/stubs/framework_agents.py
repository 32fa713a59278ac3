"""A refunds agent in each framework and SDK, over each API, streamed or not. Run by the worker.

Each keeps its conversation between steps, and serves one attempt.
"""

import agents
import pydantic_ai
from google import genai
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from refund_tools import TOOLS

GPT = "gpt-5.4-mini"
CLAUDE = "claude-haiku-4-5"
GEMINI = "gemini-2.5-flash"
THINKING = {"type": "enabled", "budget_tokens": 1024}


def with_pydantic_ai(model, streamed):
    settings = {
        "max_tokens": 2000,
        "anthropic_thinking": THINKING,
        "google_thinking_config": {"thinking_budget": 9},
    }
    agent = pydantic_ai.Agent(model, instructions="Be kind.", tools=TOOLS, model_settings=settings)
    history = []

    async def drain(context, events):
        async for _ in events:
            pass

    async def answer(text):
        run = await agent.run(text, message_history=history, event_stream_handler=drain if streamed else None)
        history.extend(run.new_messages())
        return run.output

    return answer


def with_agents_sdk(api, streamed):
    model = agents.OpenAIChatCompletionsModel(GPT, AsyncOpenAI()) if api == "openai" else GPT
    settings = agents.ModelSettings(store=False if api == "unstored" else None)
    tools = list(map(agents.function_tool, TOOLS))
    agent = agents.Agent("clerk", instructions="Be kind.", model=model, tools=tools, model_settings=settings)
    history = []
    options = {
        "chained": {"auto_previous_response_id": True},
        "kept": {"conversation_id": f"conv_{streamed}"},
    }
    options = options.get(api, {})

    async def answer(text):
        given = [*history, {"role": "user", "content": text}]
        if streamed:
            run = agents.Runner.run_streamed(agent, given, **options)
            async for _ in run.stream_events():
                pass
        else:
            run = await agents.Runner.run(agent, given, **options)
        if api == "chained":
            options["previous_response_id"] = run.last_response_id
        elif api != "kept":
            history[:] = run.to_input_list()
        return run.final_output

    return answer


def with_genai(streamed):
    client = genai.Client()
    config = {"tools": TOOLS, "thinking_config": {"thinking_budget": 9}}
    chat = client.chats.create(model=GEMINI, config=config)

    def answer(text):
        assert client  # It closes its connections when it is collected.
        replies = chat.send_message_stream(text) if streamed else [chat.send_message(text)]
        parts = [part for reply in replies for part in reply.candidates[0].content.parts]
        return "".join(part.text for part in parts if part.text and not part.thought)

    return answer


for streamed, suffix in ((False, ""), (True, "_streamed")):
    models = {
        "openai": f"openai-chat:{GPT}",
        "responses": f"openai-responses:{GPT}",
        "anthropic": f"anthropic:{CLAUDE}",
        "gemini": f"google:{GEMINI}",
    }
    chat_models = {
        "openai": ChatOpenAI(model=GPT, use_responses_api=False, streaming=streamed, stream_usage=True),
        "responses": ChatOpenAI(model=GPT, use_responses_api=True, streaming=streamed),
        "anthropic": ChatAnthropic(model=CLAUDE, streaming=streamed, thinking=THINKING, max_tokens=2000),
    }
    made = {f"pydantic_ai_{api}": with_pydantic_ai(model, streamed) for api, model in models.items()}
    made |= {f"langchain_{api}": create_agent(model, TOOLS) for api, model in chat_models.items()}
    for api in ("openai", "responses", "unstored", "chained", "kept"):
        made[f"agents_sdk_{api}"] = with_agents_sdk(api, streamed)
    made["google_genai"] = with_genai(streamed)
    globals().update((name + suffix, agent) for name, agent in made.items())
