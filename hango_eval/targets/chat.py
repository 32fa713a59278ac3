"""An agent that is just a model and a prompt: one chat completion per step."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext

from hango_eval._util.http import Reply
from hango_eval.errors import MissingSettingError, UsageError
from hango_eval.llm.client import ChatCompletions, Json
from hango_eval.records.transcript import Message, Observation, Transcript, Turn
from hango_eval.settings import Settings
from hango_eval.suite.task import Task
from hango_eval.targets.base import AttemptContext, Session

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
    def __init__(self, tasks: Sequence[Task], settings: Settings, on_throttle: Callable[[], None]) -> None:
        if faults := [f"{task.source}: {fault}" for task in tasks for fault in _faults(task)]:
            raise UsageError("\n".join(faults))
        if not (base_url := settings.chat.base_url):
            raise MissingSettingError(
                "set HANGO_EVAL_CHAT_BASE_URL, such as https://api.openai.com/v1, in the environment or in "
                f".env: {tasks[0].source} has the chat target"
            )
        self._client = ChatCompletions(
            "chat",
            base_url,
            settings.chat.api_key,
            retry_for=settings.retry_for,
            reply_timeout=2 * settings.timeout,  # Never reached: a slow model fails, and is not retried.
            on_throttle=on_throttle,
        )

    def observes(self, task: Task) -> frozenset[Observation]:
        return frozenset({"tools", "tokens"})

    def open(self, attempt: AttemptContext) -> AbstractAsyncContextManager[Session]:
        return nullcontext(_ChatSession(self._client, attempt.task.agent))

    async def close(self) -> None:
        await self._client.service.close()


class _ChatSession:
    def __init__(self, client: ChatCompletions, agent: Json) -> None:
        self._client = client
        self._parameters = {k: value for k, value in agent.items() if k not in _HANGO_KEYS and value != []}
        self._opening = [{"role": "system", "content": p}] if (p := agent.get("system_prompt")) else []
        self._history = self._opening

    async def send(self, turn: Turn, seconds: float) -> None:
        earlier = self._opening if turn.new_session else self._history
        self._history = [*earlier, {"role": "user", "content": turn.input}]
        reply = await self._ask(self._parameters | {"messages": self._history}, seconds)
        if reply is None:
            turn.record([])
            turn.timed_out, turn.state, turn.duration_ms = True, "cancelled", round(seconds * 1000)
            return
        took = time.monotonic() - reply.sent_at
        completion = self._client.completion(reply)
        self._history.append({"role": "assistant", "content": completion.text})
        turn.record([Message("assistant", completion.text, completion.tool_calls)])
        turn.state, turn.usage, turn.duration_ms = "succeeded", completion.usage, round(took * 1000)
        if completion.cut_short == "content_filter":
            turn.state, turn.failure = "failed", "the endpoint's content filter stopped it"

    async def read_files(self, transcript: Transcript) -> None:
        """A model leaves none."""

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
