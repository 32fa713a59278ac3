"""One attempt against an agent server: agent, session, runs, then what they left behind.

The API client that the settings describe.
"""

import asyncio
import time
import unicodedata
from collections import defaultdict
from collections.abc import Awaitable, Callable

from hango_eval._util.log import log
from hango_eval.errors import AttemptError, EvalError, MissingSettingError
from hango_eval.records.transcript import Transcript
from hango_eval.settings import Settings, variable
from hango_eval.suite.task import Task
from hango_eval.targets.base import Case
from hango_eval.targets.server import Run, ServerApi
from hango_eval.targets.server.hango import HangoApi
from hango_eval.targets.server.profile import load_profile


def _require(settings: Settings, *names: str) -> None:
    if missing := [name for name in names if not getattr(settings, name)]:
        inputs = " and ".join(name.replace("_", "-") for name in missing)
        raise MissingSettingError(
            f"set {' and '.join(map(variable, missing))} in the environment or in .env "
            f"(in the action: {inputs}). With no server at hand, try `hango-eval serve`."
        )


def connect(settings: Settings, on_throttle: Callable[[], None] = lambda: None) -> ServerApi:
    """Makes no request."""
    if settings.api_profile == "langgraph":
        from hango_eval.targets.server.langgraph import LangGraphApi

        _require(settings, "base_url")
        return LangGraphApi(settings, on_throttle)
    profile = load_profile(settings.api_profile)
    _require(settings, "base_url", *(["api_key"] if profile.auth else []))
    return HangoApi(profile, settings, on_throttle)


MAX_FILES_FROM_CALLS = 50
# Cancelling a run and removing its agent must both fit in the five seconds that a stop may take.
_STOPPING_SECONDS = 1.5
_VAGUE_SECONDS = 2.5
_GRACE_SECONDS = 0.5


def agent_slug(*parts: str | None) -> str:
    return "-".join(["eval", *filter(None, parts)])


async def _tidy(what: str, work: Awaitable[None], seconds: float | None) -> None:
    """Clean-up that fails is reported, and changes no result."""
    try:
        async with asyncio.timeout(seconds):
            await work
    except (AttemptError, EvalError, TimeoutError) as error:
        log.warning("could not %s: %s", what, str(error) or "the server did not answer in time")


class ServerTarget:
    def __init__(self, api: ServerApi, settings: Settings) -> None:
        self.observes = api.observes
        self._api, self._settings = api, settings
        self._server_checked = False
        self._agent_ids: dict[str, str] = {}
        self._locks: defaultdict[str | None, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def close(self) -> None:
        await self._api.close()

    async def run(self, case: Case, transcript: Transcript) -> None:
        task, inputs = case.task, case.inputs
        await self._check_server()
        if not task.needs_own_agent:
            await self._converse(await self._shared_agent(task), case, inputs, transcript)
            return
        slug = agent_slug(task.id, self._settings.namespace, case.id[:8])
        agent_id, patience = await self._api.upsert_agent(slug, task.agent), _STOPPING_SECONDS
        try:
            await self._converse(agent_id, case, inputs, transcript)
            patience = self._settings.retry_for
        finally:
            await self._remove_agent(slug, agent_id, patience)

    async def _remove_agent(self, slug: str, agent_id: str, patience: float) -> None:
        await _tidy(f"remove the agent {slug}", self._api.delete_agent(slug, agent_id), patience)

    async def _check_server(self) -> None:
        if not self._server_checked:
            async with self._locks[None]:
                if not self._server_checked:
                    await self._api.check_server()
                    self._server_checked = True

    async def _shared_agent(self, task: Task) -> str:
        async with self._locks[task.id]:
            if task.id not in self._agent_ids:
                slug = agent_slug(task.id, self._settings.namespace)
                self._agent_ids[task.id] = await self._api.upsert_agent(slug, task.agent)
        return self._agent_ids[task.id]

    async def _converse(self, agent_id: str, case: Case, inputs: list[str], transcript: Transcript) -> None:
        steps, runs, elapsed = case.task.all_steps, list[Run](), 0.0
        sooner = later = 0.0
        for index, (step, text) in enumerate(zip(steps, inputs, strict=True)):
            if runs and step.new_session:
                await self._read_session(runs, transcript)
                runs = []
            session_id = runs[0].session_id if runs else await self._api.open_session(agent_id)
            starting = self._api.start_run(agent_id, session_id, text, f"{case.id}-{index + 1}")
            run = await self._run_to_end(starting, self._settings.timeout - elapsed, transcript)
            runs.append(run)
            elapsed += (run.ended_at or time.monotonic()) - run.started_at
            sooner, later = sooner + run.end_doubt, later + run.start_doubt
            self._record_time(elapsed, elapsed - sooner, elapsed + later, transcript)
            if run.state != "succeeded" or transcript.timed_out:
                break
        await self._read_session(runs, transcript)
        await self._read_files(runs[0].session_id, case, transcript)

    def _record_time(self, likely: float, least: float, most: float, transcript: Transcript) -> None:
        """Retries leave the agent's time in doubt, and the doubt must decide no verdict."""
        transcript.duration_range_ms = round(least * 1000), round(most * 1000)
        vague = most - least > max(_VAGUE_SECONDS, least)
        transcript.duration_ms = None if vague else round(likely * 1000)
        if transcript.state == "succeeded" and most > self._settings.timeout + _GRACE_SECONDS:
            if least <= self._settings.timeout:
                raise AttemptError("requests failed, so it is unknown whether the run ended within --timeout")
            transcript.timed_out = True

    async def _read_files(self, session_id: str, case: Case, transcript: Transcript) -> None:
        for path in case.paths:
            transcript.files[path] = await self._file(session_id, path)
        if not case.task.has_python_check or "files" not in self.observes:
            return
        # The API cannot list files, so a Python check gets those that the agent is seen to touch.
        touched = list(dict.fromkeys(filter(None, (call.path for call in transcript.tool_calls))))
        transcript.listed_files = len(touched) <= MAX_FILES_FROM_CALLS
        for path in touched[:MAX_FILES_FROM_CALLS]:
            try:
                if path not in transcript.files:
                    transcript.files[path] = await self._file(session_id, path)
            except AttemptError as error:  # Only a check that goes looking for it has to err.
                log.debug("%s: %s", case.task.id, error)
                transcript.listed_files = False

    async def _run_to_end(self, starting: Awaitable[Run], seconds: float, transcript: Transcript) -> Run:
        # Shielded, so that a stop in mid-request still learns which run to cancel.
        started = asyncio.ensure_future(starting)
        try:
            run = await asyncio.shield(started)
            transcript.run_id, transcript.trace_id = run.id, run.trace_id
            await self._api.wait(run, run.started_at + seconds)
        except BaseException:
            if not started.done() or (not started.cancelled() and not started.exception()):
                await _tidy("cancel a run", self._cancel(started), _STOPPING_SECONDS)
            raise
        if run.state is None:
            run.ended_at, transcript.timed_out = time.monotonic(), True
            await _tidy(f"cancel the run {run.id}", self._cancel(started), None)
        transcript.state, transcript.trace_id = run.state or "cancelled", run.trace_id
        transcript.failure = run.failure
        return run

    async def _cancel(self, started: Awaitable[Run]) -> None:
        await self._api.cancel(await started)

    async def _read_session(self, runs: list[Run], transcript: Transcript) -> None:
        conversation = await self._api.conversation(runs[-1])
        if transcript.messages and conversation.messages:
            conversation.messages[0].new_session = True
        transcript.messages += conversation.messages
        transcript.final_text = conversation.final_text
        transcript.answer_missing |= runs[-1].state == "succeeded" and not conversation.answered
        spoke = bool(conversation.messages) and conversation.messages[-1].role == "assistant"
        for run in runs:
            answered = run.state == "succeeded" or (run.state is not None and spoke)
            usage = await self._api.usage(run, answered=answered)
            transcript.steps_run += 1
            transcript.add_usage(usage)

    async def _file(self, session_id: str, path: str) -> str | None:
        content = await self._api.file(session_id, path)
        if content is None and (decomposed := unicodedata.normalize("NFD", path)) != path:
            return await self._api.file(session_id, decomposed)
        return content
