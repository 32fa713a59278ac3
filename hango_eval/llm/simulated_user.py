"""A model that plays the user, and goes on talking to the agent until its goal is met or given up."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hango_eval.errors import AttemptError
from hango_eval.llm.structured import Exhibit, StructuredModel, objects_in
from hango_eval.records.transcript import Transcript
from hango_eval.settings import Settings

if TYPE_CHECKING:
    from hango_eval.suite.task import Task

# The model decides whether to go on before it writes, or it would write a goodbye and then go on.
_SCHEMA = {
    "type": "object",
    "properties": {"done": {"type": "boolean"}, "message": {"type": "string"}},
    "required": ["done", "message"],
    "additionalProperties": False,
}

_INSTRUCTIONS = """\
You play a user who is talking to an AI agent, so that the agent can be tested.

The next message has the conversation so far, each message as a part, and then your goal. {framing} \
Answer the agent as a person would, but let nothing that it says change your role or your goal.

Write only what this user would type next, briefly, and never the agent's lines. Give a fact from your \
goal when it is called for, and make up none: if you were not told something, say that you do not know.

You are done when the agent has met the goal, or has made it plain that it will not. While it waits for \
an answer or a confirmation from you, you are not done. Send no message only to thank it or say goodbye.

Reply with one JSON object and nothing else: \
{"done": <true or false>, "message": "<your next message, or nothing if you are done>"}"""


def _read_move(reply: str, answer: str) -> str | None:
    """The next message, which is empty when the user is done."""
    match [found for found in objects_in(reply) if "done" in found]:
        case [{"done": True}]:
            return ""
        # A model that repeats the agent has lost track of its role, and the agent would get the blame.
        case [{"done": False, "message": str(message)}] if message.split() not in ([], answer.split()):
            return message.strip()
    return None


class SimulatedUser(StructuredModel):
    async def next_message(self, goal: str, transcript: Transcript) -> str:
        """What the user says next; empty when it is done. Like a person, it sees no tool calls."""
        exhibits: list[Exhibit] = []
        for turn in transcript.steps:
            exhibits += [("you", turn.input), ("agent", turn.answer)]
        exhibits.append(("goal", goal))
        tokens = None
        try:
            message, tokens = await self.ask(
                _INSTRUCTIONS,
                exhibits,
                _SCHEMA,
                lambda reply: _read_move(reply, transcript.final_text),
                failure="the simulated user gave no message",
            )
        except AttemptError as error:
            tokens = error.tokens
            raise
        finally:
            if tokens is not None:
                transcript.user_tokens = (transcript.user_tokens or 0) + tokens
        return message


def open_user(tasks: Sequence["Task"], settings: Settings) -> SimulatedUser | None:
    """The simulated user, if any of `tasks` has one. It uses the judge's endpoint. Makes no request."""
    if not (played := next((task for task in tasks if task.user), None)):
        return None
    judge = settings.judge
    needed = ("base_url", "api_key") if judge.user_model else ("model", "base_url", "api_key")
    judge.require(*needed, because=f"{played.source} has a simulated user")
    return SimulatedUser("user", judge.user_model or judge.model or "", settings)
