"""A hango server's agents: creating one, or finding the one that an earlier run left under its slug.

A slug holds a digest of the agent's definition, so an agent that exists is used as it is. The server
need not be able to replace or delete one.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from hango_eval._util import jsonio
from hango_eval._util.http import Reply
from hango_eval._util.log import log
from hango_eval._util.text import digest
from hango_eval.errors import AttemptError
from hango_eval.targets.server import DIGEST_LENGTH, Agent
from hango_eval.targets.server.endpoint import NO_SUCH_ROUTE, Endpoint, KeyRejectedError, RefusedError
from hango_eval.targets.server.fields import advice, folded
from hango_eval.targets.server.pages import Pager, is_list

# A server that takes ids there may call a slug malformed, instead of missing.
_NOT_FOUND = (400, 422, *NO_SUCH_ROUTE)
# For a server that refuses the usual length.
_SHORT_SLUG_LENGTH = 30
MAX_SUCCESSORS = 1000


def _refuses_the_slug(reply: Reply) -> bool:
    return reply.status in (400, 422) and not needs_lookup(reply) and b"slug" in reply.body.lower()


def _shortened(slug: str) -> str:
    """The digest is kept, since that alone makes a slug unique."""
    name = slug[: _SHORT_SLUG_LENGTH - DIGEST_LENGTH - 1].rstrip("-")
    return f"{name}-{slug[-DIGEST_LENGTH:]}"


def _successor(slug: str) -> str:
    """The slug of the agent that takes over from one that can be neither used nor deleted."""
    return slug[:-DIGEST_LENGTH] + digest(slug, DIGEST_LENGTH)


def needs_lookup(reply: Reply) -> bool:
    """Whether the agent must be looked up, because its slug is taken or the reply does not describe it."""
    if reply.ok:
        return not reply.body
    says_so = re.search(rb"already|duplicate|taken", reply.body)
    return reply.status == 409 or (reply.status in (400, 422) and bool(says_so))


class Agents:
    """Gives `HangoApi` an agent for each slug, through whichever routes the profile has."""

    def __init__(self, routes: Mapping[str, Endpoint]) -> None:
        self._create = routes["create_agent"]
        self._find = routes.get("find_agent")
        self._replace = routes.get("replace_agent")
        self._delete = routes.get("delete_agent")
        self._listed: dict[str, Any] | None = None
        """Every agent's id by slug, once the server has been seen to list them all."""
        self._warned = False
        self._has_deleted = False
        self._failed_deletions = 0

    async def provide(self, slug: str, definition: dict[str, Any]) -> Agent:
        reply = await self.send_creation(slug, definition)
        if _refuses_the_slug(reply) and len(slug) > _SHORT_SLUG_LENGTH:
            slug = _shortened(slug)
            reply = await self.send_creation(slug, definition)
        if not needs_lookup(reply):
            return await self._latest(self._agent_in(self._create, reply, slug), is_new=reply.status == 201)
        try:
            return await self._latest(await self.existing(slug, definition, reply), is_new=False)
        except RefusedError as error:
            if error.reply.status not in (409, *_NOT_FOUND):
                raise
            if not self._warned:
                self._warned = True
                log.warning("agents that exist cannot be found, so each run adds new ones. %s", error)
        slug = slug[:-DIGEST_LENGTH] + os.urandom(DIGEST_LENGTH // 2).hex()
        return self._agent_in(self._create, await self.send_creation(slug, definition), slug)

    async def send_creation(self, slug: str, definition: dict[str, Any]) -> Reply:
        return await self._create.send(slug=slug, agent={**definition, "slug": slug})

    async def existing(self, slug: str, definition: dict[str, Any], conflict: Reply) -> Agent:
        """The agent for which the server refused a second one with the reply `conflict`."""
        try:
            if agent := await self.find(slug, afresh=True):
                return agent
        except (AttemptError, KeyRejectedError) as error:
            if not self._replace:
                raise
            log.debug("%s", error)
        with suppress(ValueError):
            for agent_id in self._create.fields.of(jsonio.parse(conflict.body)).values(
                "existing_id", str, int
            ):
                if agent_id:
                    return Agent(slug, agent_id)
        if self._replace:
            reply = await self._replace.send(slug=slug, agent={**definition, "slug": slug})
            if reply.status not in _NOT_FOUND:
                return self._agent_in(self._replace, reply, slug)
            conflict = reply
        tried = " or ".join(endpoint.title for endpoint in (self._find, self._replace) if endpoint)
        raise RefusedError(
            f"{slug} exists, but {tried or 'the profile'} did not give it ({conflict.describe()}). "
            f"`hango-eval doctor` looks for the route.{advice('routes.find_agent')}",
            conflict,
        )

    async def find(self, slug: str, *, afresh: bool = False) -> Agent | None:
        """Find an agent by its slug. With `afresh`, one that was not in the last list is asked for again."""
        if not self._find:
            return None
        if self._listed is not None and (slug in self._listed or not afresh):
            return Agent(slug, self._listed[slug]) if slug in self._listed else None
        pager = Pager(self._find)
        reply = await pager.first(slug=slug)
        if reply.status in _NOT_FOUND:
            return None
        fields = self._find.fields
        document = self._find.document(reply)
        found = fields.of(document)
        if not is_list(found) or found.values("id", str, int):
            return self._agent_in(self._find, reply, slug)
        # A server may ignore the filter, so the agent is picked by its slug and never by its place.
        listing = await pager.read(reply, slug=slug)
        agents = map(fields.of, listing.items)
        ids = {agent.read("slug", str): agent.read("id", str, int) for agent in agents}
        if ids.keys() - {slug}:
            self._listed = ids
        return Agent(slug, ids[slug]) if slug in ids else None

    def _agent_in(self, endpoint: Endpoint, reply: Reply, slug: str) -> Agent:
        """The agent in a reply, unless the reply shows that it is not the one that was asked for."""
        document = endpoint.document(reply)
        agent_id = endpoint.fields.of(document).read("id", str, int)
        for described in jsonio.objects(document):
            slugs = [value for key, value in described.items() if folded(key) == "slug"]
            if agent_id in described.values() and slugs and slug not in slugs:
                raise AttemptError(
                    f"{endpoint.title} gave the agent {str(slugs[0])[:70]!r} "
                    f"when asked for the slug {slug!r}.{advice(endpoint.setting)}"
                )
        return Agent(slug, agent_id)

    async def _latest(self, agent: Agent, *, is_new: bool) -> Agent:
        """Step past each agent that `retire` has given a successor."""
        for _ in range(MAX_SUCCESSORS):
            successor = None
            if not is_new:
                # A server that replaces on creation needs no route to find agents, and may have none.
                with suppress(AttemptError, KeyRejectedError):
                    successor = await self.find(_successor(agent.slug))
            if successor is None:
                return agent
            agent = successor
        raise AttemptError(
            f'{agent.slug} has been renewed {MAX_SUCCESSORS:,} times. Give its task "isolate": true'
        )

    async def delete(self, agent: Agent) -> bool:
        """Whether the server deleted it."""
        endpoint = self._delete
        if not endpoint:
            return False
        reply = await endpoint.send(slug=agent.slug, agent_id=agent.id)
        if reply.ok or (reply.status == 404 and (reply.first_sent_at or self._has_deleted)):
            self._has_deleted = True
            return True  # After a 404, an earlier try worked and its reply was lost.
        if reply.status in NO_SUCH_ROUTE:
            self._failed_deletions += 1
            # aiohttp repeats a request unseen when its connection drops, so one 404 proves no missing route.
            if reply.status != 404 or self._failed_deletions > 1:
                self._delete = None
            if self._failed_deletions > 1:
                return False  # One error is enough to say so.
        endpoint.expect_success(reply)
        return True

    async def retire(self, agent: Agent, definition: dict[str, Any]) -> None:
        """See that no later run uses this agent: delete it, or else leave a successor for them to find."""
        with suppress(RefusedError, KeyRejectedError):
            if await self.delete(agent):
                return
        reply = await self.send_creation(_successor(agent.slug), definition)
        if not needs_lookup(reply):
            self._create.expect_success(reply)
        if not await self.find(_successor(agent.slug), afresh=True):
            raise AttemptError('the server can neither delete nor find agents. Give its task "isolate": true')
