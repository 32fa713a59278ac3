"""`doctor`'s walk over an agent server: each thing that a run needs, proved on a test agent of its own."""

import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple

from hango_eval._util.text import counted
from hango_eval._util.units import format_cost
from hango_eval.errors import AttemptError, NoVerdictError
from hango_eval.records.transcript import Usage
from hango_eval.runner.diagnosis import Diagnosis
from hango_eval.settings import Settings
from hango_eval.targets.server import Agent, Conversation, ExpectedUsage, Run, ServerApi
from hango_eval.targets.server.files import Writes
from hango_eval.targets.server.langgraph import LangGraphApi
from hango_eval.targets.server.target import agent_slug, require_settings

PATH = "/doctor.txt"
WORD = "teal"
INPUT = f"Save the word {WORD} to {PATH}, then say done."


class UnsureError(Exception):
    """A step found nothing wrong that matters, but could not confirm what it was for."""


class Step(NamedTuple):
    """One line of the diagnosis. `prove` returns its detail, or raises."""

    name: str
    prove: Callable[[], Awaitable[str]]
    needs: str | None = None
    """The step that must have worked first."""


class ServerWalk(ABC):
    """The steps that suit any `ServerApi`. Each leaves what the later ones need on the walk."""

    def __init__(self, definition: dict[str, Any], timeout: float) -> None:
        self.definition = definition
        self.timeout = timeout
        self.slug = agent_slug("doctor", None, os.urandom(4).hex())
        self.agent = Agent("", "")
        self.session_id = ""
        self.run = Run("", "", 0)
        self.conversation = Conversation([])

    @property
    @abstractmethod
    def api(self) -> ServerApi: ...

    @abstractmethod
    def further_steps(self) -> list[Step]:
        """The steps that only this kind of server has."""

    def steps(self) -> list[Step]:
        return [
            Step("reach the server", self.reach),
            Step("create an agent", self.create_agent),
            Step("find it again", self.find_agent, "create an agent"),
            Step("open a session", self.open_session, "create an agent"),
            Step("start a run", self.start_run, "open a session"),
            Step("read the run", self.read_run, "start a run"),
            Step("read the messages", self.read_messages, "read the run"),
            Step("read a file", self.read_file, "read the run"),
            Step("read the usage", self.read_usage, "read the run"),
            *self.further_steps(),
            Step("repeat a request", self.repeat_request, "read the run"),
            Step("cancel a run", self.cancel, "start a run"),
            Step("delete the agent", self.delete_agent, "create an agent"),
        ]

    async def walk(self) -> AsyncIterator[Diagnosis]:
        worked = set()
        stopped = False
        for name, prove, needs in self.steps():
            # Once there is an agent the walk goes on, so that the agent is deleted.
            if (needs and needs not in worked) or (stopped and not self.agent.slug):
                yield Diagnosis(name, "skipped", "")
                continue
            try:
                yield Diagnosis(name, "ok", await prove())
                worked.add(name)
            except UnsureError as doubt:
                yield Diagnosis(name, "unsure", str(doubt))
            except (AttemptError, NoVerdictError) as error:
                stopped |= isinstance(error, NoVerdictError)
                yield Diagnosis(name, "problem", str(error))

    async def reach(self) -> str:
        await self.api.check_server()
        return ""

    async def create_agent(self) -> str:
        self.agent = await self.api.provide_agent(self.slug, self.definition)
        self.slug = self.agent.slug
        return self.slug

    async def find_agent(self) -> str:
        if await self.api.provide_agent(self.slug, self.definition) != self.agent:
            raise AttemptError("asking for the same agent again gave another")
        return ""

    async def open_session(self) -> str:
        self.session_id = await self.api.open_session(self.agent)
        return str(self.session_id) or "the first run makes one"

    async def start_run(self) -> str:
        self.run = await self.api.start_run(self.agent, self.session_id, INPUT, self.slug, {})
        return self.run.id

    async def read_run(self) -> str:
        await self.api.wait(self.run, self.timeout)
        if self.run.state is None:
            raise AttemptError(
                "it was still live at --timeout. If it had ended, set states in an API profile."
            )
        return f"{self.run.state}; trace id {self.run.trace_id or 'unknown, so traces cannot be linked'}"

    async def read_messages(self) -> str:
        conversation = await self.api.conversation(self.run)
        self.conversation = conversation
        calls = conversation.tool_calls
        if doubt := conversation.doubt_about_calls:
            raise AttemptError(doubt)
        if not conversation.answered:
            cause = self.run.failure or "check the agent's model"
            raise UnsureError(f"the run ended in {self.run.state} with no answer: {cause}")
        if sum(not reply.tool_calls and bool(reply.content) for reply in conversation.last_replies[-2:]) > 1:
            raise AttemptError(
                "the run ends in several replies, so checks may read the wrong one as its answer. If one "
                "is of a kind that the model did not write, name it under blocks.ignored in an API profile."
            )
        if not calls:
            raise UnsureError("the answer was read, but the agent called no tool, so calls are unconfirmed")
        return f"{counted(len(conversation.messages), 'message')}, {counted(len(calls), 'tool call')}"

    async def read_file(self) -> str:
        content = await self.api.file(self.run, PATH, self.conversation)
        if content is None:
            raise UnsureError(f"the agent was not seen to write {PATH}, so the route is unconfirmed")
        return self.compare_file(content)

    def compare_file(self, content: str) -> str:
        written = Writes.to(PATH, self.conversation.tool_calls).texts
        if written:
            is_as_written = content.strip() in map(str.strip, written)
        else:
            is_as_written = content.strip(" \n.").lower() == WORD
        if not is_as_written:
            raise AttemptError(
                f"{PATH} does not hold what the agent wrote. "
                "Set routes.file or file_encoding in an API profile."
            )
        return f"{PATH} holds what the agent wrote"

    async def read_usage(self) -> str:
        return self.describe_usage(await self.whole_usage())

    async def whole_usage(self) -> Usage:
        expected = ExpectedUsage.of(self.run, self.conversation, self.conversation.messages, is_checked=True)
        return await self.api.usage(self.run, expected)

    def describe_usage(self, usage: Usage) -> str:
        if usage.tokens is None and "tokens" in self.api.observes:
            raise UnsureError("the run's usage never appeared, so limits on tokens and cost cannot be judged")
        if usage.cost_micro_cents is None:
            tokens = "unknown" if usage.tokens is None else usage.tokens
            raise UnsureError(f"tokens: {tokens}; the cost is unknown, so cost ceilings cannot be judged")
        return f"{usage.tokens} tokens, {format_cost(usage.cost_micro_cents)}"

    async def repeat_request(self) -> str:
        again = await self.api.start_run(self.agent, self.session_id, INPUT, self.slug, {})
        if again.id != self.run.id:
            await self.api.cancel(again)
            raise AttemptError("the same request started a second run, so a retry would be paid for twice")
        return "it gave the same run"

    async def cancel(self) -> str:
        await self.api.cancel(self.run)
        return ""

    async def delete_agent(self) -> str:
        await self.api.delete_agent(self.agent)
        return ""


class LangGraphWalk(ServerWalk):
    """The walk over a LangGraph server, whose routes are fixed."""

    def __init__(self, definition: dict[str, Any], settings: Settings) -> None:
        super().__init__(definition, settings.timeout)
        require_settings(settings, None)
        self._api = LangGraphApi(settings, lambda: None)

    @property
    def api(self) -> LangGraphApi:
        return self._api

    def further_steps(self) -> list[Step]:
        return [Step("follow its events", self.follow_events, "start a run")]

    async def follow_events(self) -> str:
        await self.api.check_stream(self.run)
        return ""
