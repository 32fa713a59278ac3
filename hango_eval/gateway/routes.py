"""Which requests concern a model, and where the vendors are. The worker imports it: standard library only."""

import functools
import re
from collections.abc import Mapping
from typing import NamedTuple

PLACEHOLDER_KEY = "hango-eval-replay-has-no-key"
"""Stands in for a missing key, since SDKs refuse to start without one. It is never sent anywhere."""

KEY_VARIABLE = r"\w*(?i:key|token|secret)\w*"
"""The names of the variables that it may stand in for."""

AS_TEXT = "latin-1"
"""How the hook puts a body in JSON. It keeps every byte, and is quicker than base64."""

_SUPPORTING = re.compile(r"(/embeddings|/moderations|/count_tokens|/vector_stores/.+|/responses/resp_.+)$")
_CATALOGUE = re.compile(r"/models(/[^/]+)?/?$")
_STORAGE = re.compile(r"/(files|uploads|conversations|vector_stores|containers|cachedContents)(/|$)")
# No model reads the traces that the Agents SDK uploads, Anthropic's exchange of an identity for a key, or the
# settings and telemetry of the Claude CLI.
_HOUSEKEEPING = re.compile(
    r"(/traces/ingest|/oauth/token|/api/hello|/api/(claude_code|event_logging|oauth)/.*|anthropic\.com/api/.*)$"
)
_API_ROOTS = ("/v1/", "/v1alpha/", "/v1beta/", "/v1beta1/", "/v2/", "/openai/", "/model/")


def is_keyless(url: str, headers: Mapping[str, str]) -> bool:
    return any(PLACEHOLDER_KEY in text for text in (url, *headers.values()))


def is_housekeeping(url: str) -> bool:
    return _HOUSEKEEPING.search(url.partition("?")[0]) is not None


def is_catalogue(method: str, path: str) -> bool:
    """Whether it only asks which models there are, or whether the host is up."""
    return method in ("HEAD", "OPTIONS") or (method == "GET" and _CATALOGUE.search(path) is not None)


def is_storage(path: str) -> bool:
    """Whether it concerns what the provider keeps for the agent, with no model at work."""
    return _STORAGE.search(path) is not None


class Providers(NamedTuple):
    """What the wire formats know of models' addresses, in a form that can be sent to a worker."""

    route_pattern: str
    host_pattern: str
    variables: list[str]

    def lists(self, host: str) -> bool:
        """Whether it is the host of a model vendor or router that we know."""
        return re.fullmatch(self.host_pattern, host) is not None

    def at_provider(self, url: str, environment: Mapping[str, str]) -> bool:
        """Whether `url` is part of a provider's API, for a process with that environment."""
        address = url.partition("?")[0]
        if is_housekeeping(address):
            return False
        host = address.partition("//")[2].partition("/")[0].removesuffix(":443")
        if self.lists(host) or _SUPPORTING.search(address):
            return True
        for variable in self.variables:
            if base := environment.get(variable, "").strip().rstrip("/"):
                # A base with no path may be a host that serves the agent's tools too.
                roots = ("/",) if base.count("/") > 2 else _API_ROOTS
                if address.startswith(tuple(base + root for root in roots)):
                    return True
        return False

    def may_be_a_call(self, method: str, url: str, headers: Mapping[str, str]) -> bool:
        """For any other address: whether it has a model's route, or the key that must never be sent."""
        sends = method == "POST" or headers.get("upgrade", "").lower() == "websocket"
        return bool(sends and re.search(self.route_pattern, url.partition("?")[0])) or is_keyless(
            url, headers
        )


NO_PROVIDERS = Providers("(?!)", "(?!)", [])
"""For a hook that has no gate to ask."""


@functools.cache
def providers() -> Providers:
    """Only for the gate's process. A worker gets the same by asking for it."""
    from hango_eval.llm import formats

    return Providers(formats.route_pattern(), formats.host_pattern(), list(formats.address_variables()))
