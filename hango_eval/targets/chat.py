"""An agent that is just a model and a prompt: one call of the model for each step."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext

from hango_eval._util.http import CONNECT_SECONDS
from hango_eval._util.jsonio import Json
from hango_eval.errors import UsageError
from hango_eval.llm.client import ModelClient
from hango_eval.llm.prices import OwnPrices, cost_micro_cents
from hango_eval.llm.wire import Completion, Said, Tokens
from hango_eval.records.transcript import Message, Observation, Step, ToolCall, Transcript, Usage
from hango_eval.settings import Settings
from hango_eval.suite.task import Task
from hango_eval.targets import AttemptContext, Session

# A folder's shared agent may hold these for its hango tasks.
_HANGO_KEYS = frozenset({"provider", "slug", "name", "description", "subagents"})
_OUTPUT_LIMITS = ("max_completion_tokens", "max_tokens")


def _faults(task: Task) -> Iterator[str]:
    """Yield each reason why the chat target cannot run this task."""
    agent = task.agent
    if not task.model:
        yield "the chat target needs 'agent.model'"
    if not isinstance(agent.get("system_prompt") or "", str):
        yield "'agent.system_prompt' should be a string"
    if agent.get("messages") or agent.get("input") or agent.get("stream"):
        yield "the chat target takes no 'messages', 'input' or 'stream' in 'agent'; use 'input' or 'steps'"
    tools = agent.get("tools") or []
    if not isinstance(tools, list) or not all(
        isinstance(tool, dict) and isinstance(tool.get("function", {}), dict) for tool in tools
    ):
        yield "for the chat target, 'agent.tools' should be a list of tool definitions, not of names"


class ChatTarget:
    """Runs the tasks that have the `chat` target. The runner makes one for the whole run.

    It holds the model's client, and refuses at the start any task that it could not run or price.
    """

    def __init__(self, tasks: Sequence[Task], settings: Settings, on_throttle: Callable[[], None]) -> None:
        faults = [f"{task.source}: {fault}" for task in tasks for fault in _faults(task)]
        if faults:
            raise UsageError("\n".join(faults))
        because = f"{tasks[0].source} has the chat target, which needs one such as https://api.openai.com/v1"
        settings.chat.require("base_url", because=because)
        self._prices = dict(settings.price)
        self._client = ModelClient(
            "chat",
            settings.chat,
            retry_for=settings.retry_for,
            # The step's own time limit comes first, so a slow model fails the attempt and is not retried.
            reply_timeout=2 * settings.timeout,
            connect_timeout=min(CONNECT_SECONDS, settings.timeout / 2),
            on_throttle=on_throttle,
        )
        self._refuse_unpriced(tasks, has_budget=settings.budget is not None)

    def _refuse_unpriced(self, tasks: Sequence[Task], has_budget: bool) -> None:
        """Raise UsageError if the budget or a check needs the cost of a model that has no known price."""
        task_by_model = {}
        for task in tasks:
            if has_budget or any(check.needs == "cost" for check in task.checks):
                task_by_model[task.model] = task
        sample = Completion(tokens=Tokens(1, 1))
        needed_by = "--budget" if has_budget else "a check"
        faults = [
            f"{task.source}: its target does not report cost, which {needed_by} "
            f"needs, since no price is known for {model!r}. Give one: --price {model}=INPUT,OUTPUT"
            for model, task in task_by_model.items()
            if cost_micro_cents(sample, model, self._client.base_url, self._prices) is None
        ]
        if faults:
            raise UsageError("\n".join(faults))

    def observes(self, task: Task) -> frozenset[Observation]:
        return frozenset({"tools", "tokens", "cost"})

    def open(self, attempt: AttemptContext) -> AbstractAsyncContextManager[Session]:
        return nullcontext(_ChatSession(self._client, attempt.task.agent, self._prices))

    async def close(self) -> None:
        await self._client.close()


class _ChatSession:
    """One attempt's conversation with the model. The runner calls `send` for each step."""

    def __init__(self, client: ModelClient, agent: Json, prices: OwnPrices) -> None:
        self._client = client
        self._agent = agent
        self._prices = prices
        self._history: list[Said] = []

    async def send(self, step: Step, seconds: float) -> None:
        if step.new_session:
            self._history = []
        self._history.append(("user", step.input))
        try:
            completion, took = await self._client.complete(self._request(), within=seconds)
        except TimeoutError:
            step.record([])
            step.time_out(seconds)
            return
        if fault := completion.fault:
            # Any other refusal may be the vendor's change, and not the task's.
            if fault.kind != "overlong":
                raise self._client.error(fault)
            step.record([])
            step.state = "failed"
            step.failure = f"PromptTooLong: {fault.message}"
            step.duration_ms = round(took * 1000)
            return
        self._history.append(("assistant", completion.text))
        step.record([Message("assistant", completion.text, _calls(completion))])
        cost = cost_micro_cents(completion, self._agent["model"], self._client.base_url, self._prices)
        step.usage = Usage(completion.tokens.input, completion.tokens.output, cost)
        step.failure = _failure(completion)
        step.duration_ms = round(took * 1000)
        step.state = "failed" if step.failure else "succeeded"

    async def read_files(self, transcript: Transcript) -> None:
        """Do nothing, since a model leaves no files."""

    def _request(self) -> Json:
        given = {key: value for key, value in self._agent.items() if key not in _HANGO_KEYS and value != []}
        wire_format = self._client.format
        limit = None
        if wire_format.name != "openai":
            # Each API has its own name for the output limit, and one task should run on all of them.
            limit = max((given.pop(key, None) for key in _OUTPUT_LIMITS), key=bool)
        model = given.pop("model")
        system = given.pop("system_prompt", None)
        tools = given.pop("tools", None)
        return wire_format.request(model, system, self._history, tools=tools or (), max_tokens=limit) | given


def _calls(completion: Completion) -> list[ToolCall]:
    """The gate runs no tools, so only a call that the provider ran itself has a result."""
    results = {result.call_id: result for result in completion.tool_results}
    calls = []
    for call in completion.tool_calls:
        if result := results.get(call.id):
            calls.append(
                ToolCall(call.name, call.arguments, result.output, "error" if result.failed else "ok")
            )
        else:
            calls.append(ToolCall(call.name, call.arguments))
    return calls


def _failure(completion: Completion) -> str | None:
    if completion.stop == "content_filter":
        return "ContentFilter: the endpoint's content filter stopped the answer"
    if completion.stop == "end" or completion.text.strip() or completion.tool_calls:
        return None
    if completion.stop == "length":
        return "OutputLimit: the model reached its limit of output tokens (length) before it answered"
    return f"NoAnswer: the model stopped before it answered ({completion.stop})"
