"""Finding what the walk's run left behind: its messages, its tool call and the file that it wrote."""

from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress

from hango_eval._util import jsonio
from hango_eval.errors import AttemptError
from hango_eval.runner.doctor_server import alternatives as usual
from hango_eval.runner.doctor_server import clues
from hango_eval.runner.doctor_server.draft import FinalError, NotFoundError, ProfileDraft
from hango_eval.runner.doctor_server.shapes import unusual_shape
from hango_eval.runner.doctor_server.walk import INPUT, PATH, WORD, ServerWalk, UnsureError
from hango_eval.targets.server.endpoint import RefusedError
from hango_eval.targets.server.fields import advice
from hango_eval.targets.server.files import Writes, entry_for
from hango_eval.targets.server.pages import Pager
from hango_eval.targets.server.profile import built_in

_OTHER_DIGITS = str.maketrans("0123456789", "1234567891")


def _another(identifier: str | int) -> str:
    """An id of the same form that nothing has. A server may ignore a filter that it cannot parse."""
    text = str(identifier)
    if text.isdecimal():
        return str(int(text) + 1_000_000)
    return text.translate(_OTHER_DIGITS) if any(map(str.isdigit, text)) else f"{text}x"


class Reading:
    """Searches for the walk's `messages`, `steps` and `file`, and writes what works into the draft."""

    def __init__(self, walk: ServerWalk, draft: ProfileDraft, announced_a_call: Callable[[], bool]) -> None:
        """`announced_a_call` tells whether the run's stream spoke of a tool call."""
        self._walk = walk
        self._draft = draft
        self._announced_a_call = announced_a_call

    async def find_messages(self) -> str:
        draft = self._draft
        walk = self._walk
        route = await draft.search("messages", self._read_messages, usual.messages(draft.sessions_path))
        conversation = walk.conversation
        if conversation.answered and not conversation.tool_calls and not conversation.unknown_content:
            try:
                steps = usual.steps(draft.sessions_path, draft.run_path)
                route = await draft.search("steps", self._read_a_call, steps)
            except NotFoundError:
                if conversation.hints_at_calls or self._announced_a_call():
                    await self._give_up_on_calls("the run shows signs of a tool call")
        calls = walk.conversation.tool_calls
        if any(call.output is not None and call.outcome is None for call in calls):
            await self._try_usual_error_flags()
        return route

    async def _read_messages(self) -> str:
        walk = self._walk
        try:
            conversation = await self._draft.api.conversation(walk.run)
            if conversation.unknown_content and await self._learn_shape():
                conversation = await self._draft.api.conversation(walk.run)
        except RefusedError:
            raise
        except AttemptError:
            if not await self._learn_shape():
                raise
            await self._check_filter("messages")
            try:
                conversation = await self._draft.api.conversation(walk.run)
            except AttemptError as error:
                raise FinalError(str(error)) from None
        else:
            await self._check_filter("messages")
        walk.conversation = conversation
        inputs = [message.content for message in conversation.messages if message.role == "user"]
        if conversation.answered and inputs and not any(PATH in text for text in inputs):
            raise AttemptError("the stored input is not what was sent. Check routes.start_run.body.")
        return ""

    async def _learn_shape(self) -> bool:
        """Write down how the route's messages differ from the usual. False if our input is not among them."""
        draft = self._draft
        run = self._walk.run
        endpoint = draft.api.routes["messages"]
        if draft.is_given("messages") and not endpoint.fields.is_usual("items"):
            return False  # The search goes on without the user's own fields.
        reply = endpoint.fields.of(endpoint.document(await Pager(endpoint).first(**run.variables)))
        if place := clues.place_of_only_list(reply):
            await draft.require(usual.route("messages", {"fields": {"items": [place]}}))
        stored = (await draft.api.conversations.stored(run)).items
        if INPUT not in jsonio.leaves(stored):
            return False
        if piece := unusual_shape(stored, draft.profile):
            await draft.require(piece)
        return True

    async def _check_filter(self, name: str) -> None:
        """A server ignores a query parameter that it does not know, and then lists other sessions' things."""
        query = (self._draft.path_of(name) or "").partition("?")[2]
        narrowest = next((key for key in ("run_id", "session_id") if f"{{{key}}}" in query), None)
        if not narrowest:
            return
        endpoint = self._draft.api.routes[name]
        variables = self._walk.run.variables
        variables[narrowest] = _another(variables[narrowest])
        reply = await Pager(endpoint).first(path=PATH, file_id="", **variables)
        if reply.ok and (PATH[1:].encode() in reply.body or reply.body.strip() == WORD.encode()):
            raise AttemptError(
                f"{endpoint.title} ignores its filter, so other runs' things would be read as this one's."
                + advice(f"{endpoint.setting}.path")
            )

    async def _read_a_call(self) -> str:
        conversation = await self._draft.api.conversation(self._walk.run)
        if not Writes.to(PATH, conversation.tool_calls).happened:
            raise AttemptError("the call that was asked for is not there")
        await self._check_filter("steps")
        self._walk.conversation = conversation
        return ""

    async def _give_up_on_calls(self, sign: str) -> None:
        """Runs must not say that a tool is never called, when they only cannot see it."""
        await self._draft.require({"message": {"tool_calls": None}})
        raise AttemptError(
            f"{sign}, but no tool call was seen, so checks of calls cannot be judged. "
            "Set message.tool_calls in an API profile, or remove it and set routes.steps."
        )

    async def _try_usual_error_flags(self) -> None:
        """A profile that names one flag leaves the outcome unknown wherever the server omits it."""
        if isinstance(self._draft.profile.message["is_error"], str):
            await self._draft.require({"message": {"is_error": built_in()["message"]["is_error"]}})

    async def find_file(self) -> str:
        draft = self._draft
        conversation = self._walk.conversation
        writes = Writes.to(PATH, conversation.tool_calls)
        try:
            detail = await self._search_for_the_file()
        except NotFoundError as error:
            if not writes.happened:
                # With no file to look for, a 404 cannot tell one route from another.
                raise UnsureError(
                    f"the agent was not seen to write {PATH}, so the route is unconfirmed"
                ) from None
            await draft.do_without(usual.route("file", None), error, "files")
        is_unseen = conversation.answered and not (conversation.tool_calls or conversation.unknown_content)
        if is_unseen and "tools" in draft.api.observes:
            await self._give_up_on_calls(f"the agent wrote {PATH}")
        return detail

    async def _search_for_the_file(self) -> str:
        """Ask for it by its path. If no route takes one, look for it in a list of the session's files."""
        draft = self._draft
        before = draft.changes
        stated = [[{"file_encoding": encoding}] for encoding in ("base64", "raw")]
        try:
            return await draft.search("file", self._read_file, usual.file(draft.sessions_path) + stated)
        except NotFoundError:
            with suppress(NotFoundError):
                await draft.search("list_files", self._list_the_file, usual.list_files(draft.sessions_path))
                listed = usual.listed_file(draft.path_of("list_files") or "")
                return await draft.search("file", self._read_file, listed)
            await draft.use(before)
            raise

    async def _list_the_file(self) -> str:
        listing = self._draft.api.routes.get("list_files")
        if not listing or not await entry_for(PATH, listing, self._walk.run):
            raise AttemptError("the file is not listed")
        await self._check_filter("list_files")
        return ""

    async def _read_file(self) -> str:
        files = self._draft.api.files
        if not files:
            raise UnsureError("the profile has no route for files, so tasks that check one cannot be judged")
        written = Writes.to(PATH, self._walk.conversation.tool_calls).texts
        writes = Writes(True, written or [WORD])
        try:
            content = await files.read(self._walk.run, PATH, writes)
        except RefusedError:
            raise
        except AttemptError:
            if not await self._learn_where_the_content_is(writes):
                raise
            return await self._read_file()
        detail = self._walk.compare_file(content or "")
        await self._check_filter("file")
        if files.encoding in ("base64", "raw"):
            await self._draft.adopt({"file_encoding": files.encoding})
        return detail

    async def _learn_where_the_content_is(self, writes: Writes) -> bool:
        """Name the place at which the reply has what was written, unless the profile has done so."""
        draft = self._draft
        endpoint = draft.api.routes["file"]
        if "path" not in endpoint.variables:
            return False
        document = await endpoint.fetch(path=PATH, **self._walk.run.variables)
        spellings = [text for each in writes.texts for text in (each, b64encode(each.encode()).decode())]
        place = next((place for place, value in clues.members(document) if value in spellings), None)
        if place is None or endpoint.fields.places["content"] == [place]:
            return False
        await draft.require(usual.route("file", {"fields": {"content": [place]}}))
        return True
