"""Which requests concern a model, and where the vendors are. The worker imports it: standard library only."""

import os
import re
from collections.abc import Mapping

PLACEHOLDER_KEY = "hango-eval-replay-has-no-key"
"""Stands in for a missing key, since SDKs refuse to start without one. It is never sent anywhere."""

KEY_VARIABLE = r"\w*(?i:key|token|secret)\w*"
"""The names of the variables that it may stand in for."""

AS_TEXT = "latin-1"
"""How the hook puts a body in JSON. It keeps every byte, in a third of the time of base64."""

VENDORS = {
    "OPENAI_BASE_URL": "https://api.openai.com/v1",
    "OPENAI_API_BASE": "https://api.openai.com/v1",  # LangChain's and LiteLLM's name for it.
    "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
}
"""The variables that SDKs take their address from, and the address when one is unset."""

GENERATING = re.compile(
    r"(/chat/completions|/responses|/v1/messages|/v1/completions"
    r"|:(stream)?(generateContent|rawPredict)|/model/.+/(converse|invoke)[\w-]*"  # Google, Bedrock
    r"|:11434/api/(chat|generate)|cohere\.\w+/v\d/chat)/?$",  # Ollama, Cohere
    re.IGNORECASE,
)
"""Addresses at which a model writes a reply, whether or not we can read their format."""

_SUPPORTING = re.compile(r"(/embeddings|/moderations|/count_tokens|/vector_stores/.+|/responses/resp_.+)$")
_CATALOGUE = re.compile(r"/models(/[^/]+)?/?$")
_STORAGE = re.compile(r"/(files|uploads|conversations|vector_stores|containers|cachedContents)(/|$)")
# No model reads the traces that the Agents SDK uploads, nor Anthropic's exchange of an identity for a key.
_HOUSEKEEPING = ("/traces/ingest", "/oauth/token")


def upstream(variable: str) -> str:
    return (os.environ.get(variable, "").strip() or VENDORS[variable]).rstrip("/")


def is_keyless(url: str, headers: Mapping[str, str]) -> bool:
    return any(PLACEHOLDER_KEY in text for text in (url, *headers.values()))


def is_housekeeping(url: str) -> bool:
    return url.endswith(_HOUSEKEEPING)


def is_catalogue(method: str, path: str) -> bool:
    """Whether it only asks which models there are, or whether the host is up."""
    return method in ("HEAD", "OPTIONS") or (method == "GET" and _CATALOGUE.search(path) is not None)


def is_storage(path: str) -> bool:
    """Whether it concerns what the provider keeps for the agent, with no model at work."""
    return _STORAGE.search(path) is not None


def at_provider(url: str) -> bool:
    """Whether `url`, which has no query, is part of a provider's API."""
    bases = {*VENDORS.values(), *map(upstream, VENDORS)}
    # A base with no path may be a host that serves the agent's tools too.
    roots = tuple(base + ("/" if base.count("/") > 2 else "/v1/") for base in bases)
    return not is_housekeeping(url) and (url.startswith(roots) or _SUPPORTING.search(url) is not None)
