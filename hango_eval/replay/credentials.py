"""Where a request's credentials came from. A change that sends another key would be refused live.

A recording holds no credential. It names the variable that held one, the kind of a short-lived one, or else
a salted digest.
"""

import functools
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import parse_qsl, urlsplit

from hango_eval.gateway.routes import KEY_VARIABLE

CREDENTIAL = re.compile(
    r"auth|(^|[-_]|api)key$|token$|secret|signature|^sig$|password|^openai-(organization|project)$",
    re.IGNORECASE,
)
"""The names of the headers and query parameters that hold one."""
_NOT_A_CREDENTIAL = re.compile(r"^proxy-|idempotency")

_SHORT_LIVED = {
    "an AWS signature": r"AWS4-",
    "a JWT": r"(\w+ )?eyJ[\w-]+\.[\w-]+\.",
    "an OAuth token": r"(\w+ )?(ya29\.|sk-ant-oat|bedrock-api-key-)",
}
_DIGEST_ROUNDS = 20_000
"""A key for a local server may be a weak password, so its digest is made slow to guess at."""

Sources = dict[str, list[str]]
"""By header or parameter, where its value may have come from. Several variables can hold one key."""


def sent_with(url: str, headers: Mapping[str, str]) -> dict[str, str]:
    named = [*headers.items(), *parse_qsl(urlsplit(url).query)]
    return {
        name: value
        for name, value in named
        # A session token comes and goes with the machine's way of signing in to AWS.
        if CREDENTIAL.search(name) and not _NOT_A_CREDENTIAL.search(name) and name != "x-amz-security-token"
    }


def secret_in(value: str) -> str:
    """Without a scheme such as `Bearer`."""
    return value.strip().rpartition(" ")[2]


@functools.lru_cache(maxsize=256)
def _salted_digest(value: str, salt: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", value.encode(errors="replace"), salt.encode(), _DIGEST_ROUNDS).hex()[
        :16
    ]


def sources_of(value: str, salt: str) -> list[str]:
    secret = secret_in(value)
    scheme = value.strip().removesuffix(secret)
    variables = sorted(name for name, held in os.environ.items() if secret and held.strip() == secret)
    if variables and re.fullmatch(r"(\w{1,20} )?", scheme):
        return [f"{scheme}${name}" for name in variables]
    kinds = [kind for kind, start in _SHORT_LIVED.items() if re.match(start, value)]
    return kinds or [_salted_digest(value, salt)]


def differing(recorded: Sources, sent: Sources) -> list[str]:
    """The headers and parameters whose credential is missing, new, or from somewhere else."""
    return [name for name in recorded | sent if set(recorded.get(name, ())).isdisjoint(sent.get(name, ()))]


def key_variables(all_sources: Iterable[Sources]) -> Iterator[str]:
    """The variables among the sources that a placeholder may stand in for, in a run that has no keys."""
    for sources in all_sources:
        names = (source.rpartition("$")[2] for each in sources.values() for source in each if "$" in source)
        yield from (name for name in names if re.fullmatch(KEY_VARIABLE, name, re.ASCII))
