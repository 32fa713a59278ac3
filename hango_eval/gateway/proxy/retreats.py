"""Noticing that the gate has broken an agent, and stepping out of its way.

An agent that works alone must work under the gate. So when a client refuses our certificate, or trips over
a variable that we added, we give that up for the rest of the run, and the attempt is made again.
"""

import asyncio
import re
from collections import defaultdict
from dataclasses import dataclass

import httpx

from hango_eval._util.log import log
from hango_eval.gateway.proxy.launches import Launch, Launches, endpoint_of
from hango_eval.gateway.router import CallRouter
from hango_eval.records.transcript import Step

_ABOUT_A_CERTIFICATE = re.compile(r"certificate|x509", re.IGNORECASE)
_AZURE_CLASH = "baseURL and endpoint are mutually exclusive"
"""What Node's AzureOpenAI throws when it is given an endpoint, and OPENAI_BASE_URL is set."""
_CLASHING_VARIABLE = "OPENAI_BASE_URL"


@dataclass(eq=False)
class Decrypted:
    """One connection on which we answer as a model's host."""

    launch: Launch
    url: httpx.URL
    transport: asyncio.BaseTransport | None = None
    """None until the handshake is over."""
    was_refused: bool = False
    carried_a_request: bool = False

    def seems_refused(self, attempt_id: str, step: Step) -> bool:
        """Node, and a client that pins certificates, finish the handshake and then just hang up."""
        if self.was_refused or self.carried_a_request:
            return self.was_refused
        may_yet_be_used = not self.transport or not self.transport.is_closing()
        if may_yet_be_used and self.launch.attempt_id != attempt_id:
            return False
        # A client that trusts us may open a spare connection too.
        is_trusted = endpoint_of(self.url) in self.launch.reached
        return not is_trusted or _ABOUT_A_CERTIFICATE.search(step.failure or "") is not None


class Retreats:
    """The proxy tells this what went wrong, and the gateway asks it after each step."""

    def __init__(self, launches: Launches, router: CallRouter) -> None:
        self._launches = launches
        self._router = router
        self._connections: defaultdict[str, list[Decrypted]] = defaultdict(list)
        self._with_clashing_variable: set[str | None] = set()
        self._spoiled: set[str] = set()

    def _attempts_served_by(self, launch: Launch) -> list[str]:
        attempts = self._router.attempts
        if launch.attempt_id and launch.attempt_id in attempts:
            return [launch.attempt_id]
        return [attempt_id for attempt_id, attempt in attempts.items() if attempt.mode == launch.mode]

    def note_launch(self, launch: Launch) -> None:
        if _CLASHING_VARIABLE in launch.invented:
            self._with_clashing_variable.add(launch.attempt_id)

    def note_connection(self, connection: Decrypted) -> None:
        for attempt_id in self._attempts_served_by(connection.launch):
            self._connections[attempt_id].append(connection)

    def tunnel(self, url: httpx.URL, cause: str) -> None:
        if endpoint_of(url) not in self._launches.tunnelled:
            self._launches.tunnelled.add(endpoint_of(url))
            log.warning(
                "%s: %s, so its calls now pass unread, and their tokens, cost and tools are unknown. "
                "Have the client take its certificate authorities from SSL_CERT_FILE or NODE_EXTRA_CA_CERTS.",
                url.netloc.decode(),
                cause,
            )

    def cannot_verify(self, launch: Launch, url: httpx.URL) -> None:
        """The agent may know the host's authority, or have a client certificate. It can judge for itself."""
        # A process that attempts share keeps the address that it was given, so a repeat would never end.
        if endpoint_of(url) not in self._launches.tunnelled or launch.attempt_id in self._router.attempts:
            self._spoiled.update(self._attempts_served_by(launch))
        self.tunnel(url, "the gate could not verify its certificate")

    def withhold(self, launch: Launch, variable: str) -> None:
        self._launches.withheld.add(variable)
        if launch.attempt_id:
            self._spoiled.add(launch.attempt_id)

    def must_repeat(self, attempt_id: str, step: Step) -> bool:
        """Whether the step that has just ended might have gone otherwise without the gate."""
        for connection in self._connections.pop(attempt_id, ()):
            if connection.seems_refused(attempt_id, step):
                self.tunnel(connection.url, "a client refused the gate's certificate")
                self._spoiled.add(attempt_id)
        said = [step.failure or "", *(reply.content for reply in step.replies[-1:])]
        if attempt_id in self._with_clashing_variable and any(_AZURE_CLASH in text for text in said):
            self._launches.withheld.add(_CLASHING_VARIABLE)
            self._spoiled.add(attempt_id)
        return attempt_id in self._spoiled
