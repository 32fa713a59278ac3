"""An agent that is just a model and a prompt: one chat completion per step."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence

from hango_eval._util.http import Reply
from hango_eval.errors import MissingSettingError, UsageError
from hango_eval.llm.client import ChatCompletions, Json
from hango_eval.records.transcript import Message, Observation, Transcript, Usage
from hango_eval.settings import Settings, from_environment, secret, url
from hango_eval.suite.task import Task
from hango_eval.targets.base import Case

# A folder's shared agent may hold these for its hango tasks.
_HANGO_KEYS = frozenset({"provider", "slug", "name", "description", "system_prompt", "subagents"})


def _faults(task: Task) -> Iterator[str]:
    agent = task.agent
    if not task.model:
        yield "the chat target needs 'agent.model'"
    if not isinstance(agent.get("system_prompt") or "", str):
        yield "'agent.system_prompt' should be a string"
    if agent.get("messages") or agent.get("stream"):
        yield "the chat target takes no 'agent.messages' or 'agent.stream'; use 'input' or 'steps'"
    tools = agent.get("tools") or []
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        yield "for the chat target, 'agent.tools' should be a list of tool definitions, not of names"


class ChatTarget:
    observes = frozenset[Observation]({"tools", "tokens"})

    def __init__(self, tasks: Sequence[Task], settings: Settings, on_throttle: Callable[[], None]) -> None:
        if faults := [f"{task.source}: {fault}" for task in tasks for fault in _faults(task)]:
            raise UsageError("\n".join(faults))
        if not (base_url := from_environment("HANGO_EVAL_CHAT_BASE_URL", url)):
            raise MissingSettingError(
                "set HANGO_EVAL_CHAT_BASE_URL, such as https://api.openai.com/v1, in the environment or in "
                f".env: {tasks[0].source} has the chat target"
            )
        self._timeout = settings.timeout
        self._client = ChatCompletions(
            "chat",
            base_url,
            from_environment("HANGO_EVAL_CHAT_API_KEY", secret),
            retry_for=settings.retry_for,
            reply_timeout=2 * settings.timeout,  # Never reached: a slow model fails, and is not retried.
            on_throttle=on_throttle,
        )

    async def run(self, case: Case, transcript: Transcript) -> None:
        agent = case.task.agent
        parameters = {key: value for key, value in agent.items() if key not in _HANGO_KEYS and value != []}
        opening = [{"role": "system", "content": prompt}] if (prompt := agent.get("system_prompt")) else []
        history, spent = opening, 0.0
        for step, text in zip(case.task.all_steps, case.inputs, strict=True):
            history = [*(opening if step.new_session else history), {"role": "user", "content": text}]
            transcript.messages.append(Message("user", text, new_session=step.new_session))
            transcript.steps_run += 1
            transcript.final_text, transcript.state = "", None
            reply = await self._ask(parameters | {"messages": history}, self._timeout - spent)
            if reply is None:
                transcript.timed_out, transcript.state, transcript.usage = True, "cancelled", Usage()
                transcript.duration_ms = round(self._timeout * 1000)
                return
            spent += time.monotonic() - reply.sent_at
            completion = self._client.completion(reply)
            history.append({"role": "assistant", "content": completion.text})
            transcript.messages.append(Message("assistant", completion.text, completion.tool_calls))
            transcript.add_usage(completion.usage)
            transcript.final_text, transcript.duration_ms = completion.text, round(spent * 1000)
            if completion.cut_short == "content_filter":
                transcript.state, transcript.failure = "failed", "the endpoint's content filter stopped it"
                return
            transcript.state = "succeeded"

    async def _ask(self, body: Json, seconds: float) -> Reply | None:
        """None when the model ran out of time. Failed tries and the waits between them are not its time."""
        service = self._client.service

        async def one_try() -> Reply | None:
            try:
                async with asyncio.timeout(seconds) as limit:
                    return await service.send("POST", self._client.path, body)
            except TimeoutError:
                if limit.expired():
                    return None
                raise

        return await service.retrying(self._client.route, one_try)

    async def close(self) -> None:
        await self._client.service.close()
