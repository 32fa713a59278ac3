"""The target for agent servers: it connects, and gives each attempt an agent."""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext

from hango_eval._util.options import variable
from hango_eval._util.text import digest, slugify
from hango_eval.errors import AttemptError, MissingSettingError
from hango_eval.records.transcript import Observation
from hango_eval.settings import Settings
from hango_eval.suite.task import Task
from hango_eval.targets import AttemptContext, Session
from hango_eval.targets.server import (
    DIGEST_LENGTH,
    MAX_SLUG_LENGTH,
    ServerApi,
)
from hango_eval.targets.server.hango import HangoApi, open_service
from hango_eval.targets.server.profile import Profile, load_profile
from hango_eval.targets.server.session import STOPPING_SECONDS, ServerSession, SharedAgent, tidy

_NAMESPACE_LENGTH = 12
_BUILD_HEADER = re.compile(r"^server$|(^|-)(version|build|commit|revision|release|sha|deployment)(-id)?$")


def require_settings(settings: Settings, profile: Profile | None) -> None:
    """Every server needs an address, and one whose profile has `auth` needs a key."""
    needed = ["base_url", "api_key"] if profile and profile.auth else ["base_url"]
    missing = [name for name in needed if not getattr(settings, name)]
    if missing:
        inputs = " and ".join(name.replace("_", "-") for name in missing)
        raise MissingSettingError(
            f"set {' and '.join(map(variable, missing))} in the environment or in .env "
            f"(in the action: {inputs}). With no server at hand, try `hango-eval serve`."
        )


def connect(settings: Settings, on_throttle: Callable[[], None] = lambda: None) -> ServerApi:
    """Makes no request."""
    if settings.api_profile == "langgraph":
        from hango_eval.targets.server.langgraph import LangGraphApi

        require_settings(settings, None)
        return LangGraphApi(settings, on_throttle)
    profile = load_profile(settings.api_profile)
    require_settings(settings, profile)
    return HangoApi(profile, open_service(profile, settings, on_throttle))


def agent_slug(name: str, namespace: str | None, ending: str) -> str:
    """`eval-<name>-<namespace>-<ending>`, shortened to fit. Only `ending` has to make it unique."""
    room = MAX_SLUG_LENGTH - len("eval--") - DIGEST_LENGTH
    place = slugify(namespace or "", max(_NAMESPACE_LENGTH, room - len(name) - 1))
    parts = ["eval", slugify(name, room - len(place) - bool(place)), place, ending[:DIGEST_LENGTH]]
    return "-".join(filter(None, parts))


class ServerTarget:
    """Runs tasks on an agent server. A task's attempts share one agent, but never its memories.

    The shared agent's slug holds a digest of its definition, so no other run on the tenant can put a
    different agent in its place.
    """

    def __init__(self, api: ServerApi, settings: Settings) -> None:
        self._api = api
        self._settings = settings
        self._server_checked = False
        self._shared: dict[str, SharedAgent] = {}
        self._locks: defaultdict[str | None, asyncio.Lock] = defaultdict(asyncio.Lock)

    def observes(self, task: Task) -> frozenset[Observation]:
        # Without files, `open` turns away the tasks that check them, and the rest of the suite still runs.
        return self._api.observes | {"files"}

    @property
    def build(self) -> str | None:
        """A digest of the headers that name the server's version, if its replies have any."""
        named = sorted(
            pair for pair in self._api.service.last_headers.items() if _BUILD_HEADER.search(pair[0])
        )
        return digest(repr(named)) if named else None

    async def is_same_build(self, build: str | None, run_id: str | None) -> bool:
        """Whether this is still the deployment that had this `build` and made that run."""
        await self._check_server()
        if run_id and await self._api.has_forgotten(run_id):
            return False
        return self.build == build

    @asynccontextmanager
    async def open(self, attempt: AttemptContext) -> AsyncIterator[Session]:
        task = attempt.task
        if task.paths and "files" not in self._api.observes:
            raise AttemptError(
                "the task checks a file, and the API profile has no route for files", owner="check"
            )
        await self._check_server()
        is_usage_checked = (
            self._settings.budget is not None
            or task.has_python_check
            or any(check.needs in ("tokens", "cost") for check in task.checks)
        )
        shared = None if task.needs_own_agent else await self._shared_agent(task)
        if shared and not shared.memory_writer:
            step_aside = attempt.step_aside if self._may_overlap(task) else nullcontext
            yield ServerSession(self._api, shared.agent, attempt, shared, is_usage_checked, step_aside)
            return
        slug = agent_slug(task.family, self._settings.namespace, attempt.id)
        agent = await self._api.provide_agent(slug, task.agent)
        patience = STOPPING_SECONDS
        try:
            yield ServerSession(self._api, agent, attempt, None, is_usage_checked)
            patience = self._settings.retry_for
        finally:
            await tidy(f"remove the agent {agent.slug}", self._api.delete_agent(agent), patience)

    def _may_overlap(self, task: Task) -> bool:
        """Whether another attempt may take this one's place while it waits for its usage.

        A budget needs the cost before more is spent. Later steps, hooks and checks of files or in Python
        may need the server to stay as the run left it.
        """
        has_more_to_do = task.setup or task.teardown or task.paths or task.has_python_check
        is_one_step = len(task.all_steps) == 1 and not task.user
        return self._settings.budget is None and is_one_step and not has_more_to_do

    async def close(self) -> None:
        # Or the next run would start with this one's memories, and might pass on them.
        await asyncio.gather(*(self._retire(each) for each in self._shared.values() if each.memory_writer))
        await self._api.close()

    async def _retire(self, shared: SharedAgent) -> None:
        work = self._api.retire_agent(shared.agent, shared.definition)
        await tidy(f"retire the agent {shared.agent.slug}, which has memories", work, STOPPING_SECONDS)

    async def _check_server(self) -> None:
        if not self._server_checked:
            async with self._locks[None]:
                if not self._server_checked:
                    await self._api.check_server()
                    self._server_checked = True

    async def _shared_agent(self, task: Task) -> SharedAgent:
        namespace = self._settings.namespace
        identity = repr([task.family, namespace, task.agent_fingerprint])
        if identity not in self._shared:
            async with self._locks[identity]:
                if identity not in self._shared:
                    slug = agent_slug(task.family, namespace, digest(identity))
                    agent = await self._api.provide_agent(slug, task.agent)
                    self._shared[identity] = SharedAgent(agent, task.agent)
        return self._shared[identity]
