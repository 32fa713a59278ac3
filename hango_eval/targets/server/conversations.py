"""Fetching the whole of a session's conversation, which a server may store late or in several places."""

import asyncio
from collections.abc import Mapping

from hango_eval.errors import AttemptError
from hango_eval.targets.server import Conversation, Run
from hango_eval.targets.server.endpoint import PAUSES_FOR_A_LAGGING_SERVER, Endpoint
from hango_eval.targets.server.messages import MessageReader, MessageShape
from hango_eval.targets.server.pages import Listing, Pager
from hango_eval.targets.server.steps import Steps

_FURTHER_PAUSES_FOR_AN_ANSWER = (0.5, 0.5, 1, 1)


class Conversations:
    """Gives `HangoApi` each run's conversation, from the `messages` route and any `steps` route."""

    def __init__(self, routes: Mapping[str, Endpoint], shape: MessageShape) -> None:
        self._endpoint = routes["messages"]
        self._pager = Pager(self._endpoint)
        self._reader = MessageReader(shape, self._endpoint.title, from_profile=True)
        self._steps = Steps(routes["steps"], shape) if "steps" in routes else None
        self._further_pauses: tuple[float, ...] = _FURTHER_PAUSES_FOR_AN_ANSWER
        """Dropped once they have passed in vain, since this server's runs may then end with no answer."""

    async def fetch(self, last_run: Run) -> Conversation:
        has_succeeded = last_run.state == "succeeded"
        for pause in (*PAUSES_FOR_A_LAGGING_SERVER, *self._further_pauses, 0):
            listing = await self.stored(last_run)
            conversation = self.read(listing, last_run)
            if not has_succeeded or conversation.ends_in_an_answer:
                break
            await asyncio.sleep(pause)
        else:
            self._further_pauses = ()
        if has_succeeded:
            self._check_whole(conversation, listing)
        if self._steps:
            await self._steps.add_calls(conversation, last_run)
        if has_succeeded:
            _mark_unread_results(conversation)
        return conversation

    async def stored(self, run: Run, query: str = "") -> Listing:
        return await self._pager.whole(query, **run.variables)

    def read(self, listing: Listing, last_run: Run) -> Conversation:
        return self._reader.read_pages(listing.pages, last_run.id)

    def _check_whole(self, conversation: Conversation, listing: Listing) -> None:
        """Where nothing marks the last page, only the conversation itself can show that it was cut short."""
        endpoint = self._endpoint
        if not conversation.messages:
            raise AttemptError(f"{endpoint.title} gave no messages for a run that succeeded")
        has_input = any(message.role == "user" for message in conversation.messages)
        if not listing.is_surely_whole and not (has_input and conversation.ends_in_an_answer):
            lacking = "answer" if has_input else "input"
            raise AttemptError(
                f"{endpoint.title} gave messages without the run's {lacking}, and with no 'next_cursor', "
                f"so some may be unread.{endpoint.fields.advice('next_cursor')}"
            )


def _mark_unread_results(conversation: Conversation) -> None:
    """A model is asked again only once its calls are answered. So these were, but we cannot tell how."""
    for reply in conversation.last_replies[:-1]:
        for call in reply.tool_calls:
            if call.output is None:
                call.output = ""
