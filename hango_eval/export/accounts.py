"""Each service's address and keys, from the variables that its own SDK reads."""

import base64
import re
from dataclasses import dataclass, field
from typing import ClassVar, Self

from hango_eval._util import redaction
from hango_eval.errors import UsageError
from hango_eval.settings import duration, from_environment, plain, secret, url

DEFAULT_NAME = "hango-eval"
# Langfuse's rate limits ask for pauses of up to a minute.
DEFAULT_TIME_LIMIT = 90.0

_LANGFUSE_KEYS = ("LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY")

Version = tuple[int, int]


def parse_version(text: str) -> Version:
    if not (match := re.match(r"v?([0-9]{1,4})(?:\.([0-9]{1,6})|$)", text)):
        raise ValueError(f"{text!r} is not a version such as 3 or 4.59")
    return int(match[1]), int(match[2] or 0)


def missing_langfuse_keys() -> list[str]:
    return [name for name in _LANGFUSE_KEYS if not from_environment(name)]


def _time_limit() -> float:
    return from_environment("HANGO_EVAL_PUSH_TIMEOUT", duration) or DEFAULT_TIME_LIMIT


@dataclass(frozen=True)
class LangfuseAccount:
    title: ClassVar[str] = "Langfuse"
    url: str
    authorization: str = field(repr=False)
    dataset: str
    version: Version | None
    """Given by the user, in place of what the server says."""
    time_limit: float

    @classmethod
    def from_environment(cls) -> Self:
        if missing := missing_langfuse_keys():
            raise UsageError(f"set {' and '.join(missing)} to send results to Langfuse")
        pair = ":".join(from_environment(name, secret) for name in _LANGFUSE_KEYS)
        token = base64.b64encode(pair.encode()).decode()
        redaction.register(token)
        return cls(
            from_environment("LANGFUSE_BASE_URL", url)
            or from_environment("LANGFUSE_HOST", url)
            or "https://cloud.langfuse.com",
            f"Basic {token}",
            from_environment("HANGO_EVAL_LANGFUSE_DATASET", plain) or DEFAULT_NAME,
            from_environment("HANGO_EVAL_LANGFUSE_VERSION", parse_version),
            _time_limit(),
        )


@dataclass(frozen=True)
class BraintrustAccount:
    title: ClassVar[str] = "Braintrust"
    url: str
    authorization: str = field(repr=False)
    project: str
    organization: str | None
    time_limit: float

    @classmethod
    def from_environment(cls) -> Self:
        if not (key := from_environment("BRAINTRUST_API_KEY", secret)):
            raise UsageError("set BRAINTRUST_API_KEY to send results to Braintrust")
        return cls(
            from_environment("BRAINTRUST_API_URL", url) or "https://api.braintrust.dev",
            f"Bearer {key}",
            from_environment("HANGO_EVAL_BRAINTRUST_PROJECT", plain) or DEFAULT_NAME,
            from_environment("BRAINTRUST_ORG_NAME", plain),
            _time_limit(),
        )


Account = LangfuseAccount | BraintrustAccount
ACCOUNTS: dict[str, type[Account]] = {"langfuse": LangfuseAccount, "braintrust": BraintrustAccount}
