"""The steps that need runs of their own: a tool that fails, a second page, and a repeated request."""

from contextlib import suppress
from typing import Any

from hango_eval._util.jsonio import Json
from hango_eval.errors import AttemptError
from hango_eval.records.transcript import ToolCall
from hango_eval.runner.doctor_server import alternatives as usual
from hango_eval.runner.doctor_server.draft import ProfileDraft
from hango_eval.runner.doctor_server.walk import INPUT, WORD, ServerWalk, UnsureError
from hango_eval.targets.server import Conversation, Run
from hango_eval.targets.server.endpoint import RefusedError
from hango_eval.targets.server.files import Writes
from hango_eval.targets.server.hango import HangoApi
from hango_eval.targets.server.pages import Listing

_MISSING = "/doctor-missing.txt"
_FAILING_INPUT = (
    f"Read {_MISSING} with the read_file tool. "
    f"If that fails, create {_MISSING} containing {WORD}. Then say done."
)
_OUTCOME_ADVICE = "Set message.is_error, tool_result or tool_error_prefix in an API profile."
_SHORT_INPUT = "Reply with the word noted."
_PAGE_SIZES = ("limit=2", "page_size=2", "pageSize=2", "per_page=2")
_MESSAGES_TO_FILL_A_PAGE = 12


class Experiments:
    """Makes further runs in the session that a walk has opened, and writes what they show into the draft."""

    def __init__(self, walk: ServerWalk, draft: ProfileDraft) -> None:
        self._walk = walk
        self._draft = draft
        self._last_run: Run | None = None
        self._runs_made = 0

    @property
    def _api(self) -> HangoApi:
        return self._draft.api

    @property
    def _latest(self) -> Run:
        return self._last_run or self._walk.run

    @property
    def _key(self) -> str:
        """The idempotency key of the latest run."""
        return f"{self._walk.slug}-{self._runs_made}"

    async def _say(self, text: str) -> Run:
        """Make one more run in the session."""
        self._runs_made += 1
        run = await self._api.start_run(self._walk.agent, self._walk.run.session_id, text, self._key, {})
        self._last_run = run
        await self._api.wait(run, self._walk.timeout)
        if run.state is None:
            await self._api.cancel(run)
            raise AttemptError("a run was still live at --timeout")
        return run

    async def see_a_tool_fail(self) -> str:
        """A server that omits a false flag looks just like one that has no flag, until a tool fails."""
        outcomes = {call.outcome for call in self._walk.conversation.tool_calls}
        if "error" not in outcomes or None in outcomes:
            conversation = await self._api.conversation(await self._say(_FAILING_INPUT))
            failing = _call_that_fails(conversation)
            if failing is None and None in outcomes:
                raise AttemptError(f"nothing says how a tool call ended. {_OUTCOME_ADVICE}")
            if failing is None:
                raise UnsureError("the agent did not try to read a missing file, so this is unconfirmed")
            if "steps" in self._api.routes:
                await self._check_order_of_steps(conversation, failing)
            if failing.outcome != "error" or None in outcomes:
                return await self._tell_failures_by_text(failing)
        return "its result is marked as an error"

    async def _check_order_of_steps(self, conversation: Conversation, failing: ToolCall) -> None:
        """The missing file is written only after reading it has failed."""
        calls = conversation.tool_calls
        if Writes.to(_MISSING, calls[: calls.index(failing)]).happened:
            await self._draft.require({"message": {"tool_calls": None}})
            raise AttemptError(
                "the steps come newest first, so checks of tool calls cannot be judged. Ask for the oldest "
                "first in routes.steps.path of an API profile, and remove its message.tool_calls."
            )

    async def _tell_failures_by_text(self, failing: ToolCall) -> str:
        self._draft.is_needed = True
        output = (failing.output or "").lstrip()
        if output.lower().startswith("error"):
            await self._draft.adopt({"tool_error_prefix": output[: len("error")]})
            return "only its text marks it as an error"
        await self._draft.adopt({"message": {"is_error": None}, "tool_result": {"is_error": None}})
        raise AttemptError(
            "nothing tells its result from a success, so checks of a call's outcome cannot be judged. "
            + _OUTCOME_ADVICE
        )

    async def turn_the_page(self) -> str:
        return await self._draft.search("messages", self._read_two_pages, [])

    async def _read_two_pages(self) -> str:
        """Ask for small pages. If the server has no such option, make the session long enough for two."""
        whole = await self._api.conversations.stored(self._latest)
        if len(whole.pages) == 1 and (small := await self._in_small_pages(whole)):
            return f"{len(small.pages)} pages gave the same messages as one"
        # Paging that looks just as we assume it is not worth more paid runs.
        has_cursor = isinstance(whole.first_reply, dict) and "next_cursor" in whole.first_reply
        is_as_assumed = has_cursor and self._api.routes["messages"].fields.has("next_cursor")
        if len(whole.pages) == 1 and not is_as_assumed:
            for _ in range((_MESSAGES_TO_FILL_A_PAGE - len(whole.items)) // 2 + 1):
                await self._say(_SHORT_INPUT)
            whole = await self._api.conversations.stored(self._latest)
        if len(whole.pages) > 1:
            return f"{len(whole.items)} messages on {len(whole.pages)} pages"
        if not whole.is_surely_whole:
            raise UnsureError(f"all {len(whole.items)} messages came on one page, with no mark of the end")
        return f"not needed: all {len(whole.items)} messages came on one page, marked as the last"

    async def _in_small_pages(self, whole: Listing) -> Listing | None:
        """The same messages on several pages, if the server lets us choose a page's size."""
        for query in _PAGE_SIZES:
            try:
                small = await self._api.conversations.stored(self._latest, query)
            except RefusedError:
                continue
            if len(small.items) != len(whole.items):
                raise AttemptError(
                    f"with {query}, {len(small.items)} of {len(whole.items)} messages were read. "
                    "Set routes.messages.fields.next_cursor in an API profile."
                )
            if len(small.pages) > 1:
                expected = self._api.conversations.read(whole, self._latest)
                if self._api.conversations.read(small, self._latest) != expected:
                    raise AttemptError(f"with {query}, the pages gave the messages in another order")
                return small
        return None

    async def repeat_request(self) -> str:
        """Find where the server takes a key that makes a retry harmless."""
        walk = self._walk
        route = self._draft.profile.routes["start_run"]
        assert route
        has_key = "key" in route.variables
        if has_key and await self._is_repeatable(walk.run, walk.slug, INPUT, walk.session_id):
            return "it gave no second run"
        keyless = {"headers": _without_key(route.headers), "body": _without_key(route.body)}
        if has_key:
            await self._draft.require(usual.route("start_run", keyless))
        for request in usual.with_a_key(**keyless):
            is_new = request != {"headers": route.headers, "body": route.body}
            if is_new and await self._adopt_if_repeatable(request):
                self._draft.is_needed = True
                return "it started a second run, until the idempotency key was put in the right place"
        raise UnsureError(
            "the same request started a second run, so one whose reply is lost is not sent again. "
            "If the server takes an idempotency key, put {key} in routes.start_run of an API profile."
        )

    async def _adopt_if_repeatable(self, request: Json) -> bool:
        """Whatever goes wrong, a key that was not seen to work stays out of the profile."""
        before = self._draft.changes
        await self._draft.adopt(usual.route("start_run", request))
        is_repeatable = False
        try:
            with suppress(RefusedError):
                run = await self._say(_SHORT_INPUT)
                is_repeatable = await self._is_repeatable(run, self._key, _SHORT_INPUT, run.session_id)
        finally:
            if not is_repeatable:
                await self._draft.use(before)
        return is_repeatable

    async def _is_repeatable(self, run: Run, key: str, text: str, session_id: str) -> bool:
        try:
            again = await self._api.start_run(self._walk.agent, session_id, text, key, {})
        except RefusedError as error:
            return error.reply.status == 409
        if again.id != run.id:
            with suppress(AttemptError):
                await self._api.cancel(again)
            with suppress(AttemptError):  # A cancelled run's state may have a name that we do not know.
                await self._api.wait(again, self._walk.timeout)
        return again.id == run.id


def _without_key(members: Any) -> Any:
    """A request's headers or body, without the member that holds the idempotency key."""
    if not isinstance(members, dict):
        return members
    return {
        name: value for name, value in members.items() if "{key}" not in str(value) or "{input}" in str(value)
    }


def _call_that_fails(conversation: Conversation) -> ToolCall | None:
    reads = (call for call in conversation.tool_calls if "read" in call.name and call.output is not None)
    return next((call for call in reads if _MISSING in call.readable_arguments), None)
