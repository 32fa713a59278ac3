"""Each service's address and keys, from the variables that its own SDK reads."""

import base64
from dataclasses import dataclass, field
from typing import Self

from hango_eval import options, redaction
from hango_eval.errors import UsageError
from hango_eval.settings import from_environment

DEFAULT_NAME = "hango-eval"

_LANGFUSE_KEYS = ("LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY")


def missing_langfuse_keys() -> list[str]:
    return [name for name in _LANGFUSE_KEYS if not from_environment(name)]


@dataclass(frozen=True)
class LangfuseAccount:
    url: str
    authorization: str = field(repr=False)

    @classmethod
    def from_environment(cls) -> Self:
        if missing := missing_langfuse_keys():
            raise UsageError(f"set {' and '.join(missing)} to send results to Langfuse")
        pair = ":".join(from_environment(name, options.secret) for name in _LANGFUSE_KEYS)
        token = base64.b64encode(pair.encode()).decode()
        redaction.register(token)
        url = from_environment("LANGFUSE_BASE_URL", options.url) or from_environment(
            "LANGFUSE_HOST", options.url
        )
        return cls(url or "https://cloud.langfuse.com", f"Basic {token}")


@dataclass(frozen=True)
class BraintrustAccount:
    url: str
    authorization: str = field(repr=False)

    @classmethod
    def from_environment(cls) -> Self:
        if not (key := from_environment("BRAINTRUST_API_KEY", options.secret)):
            raise UsageError("set BRAINTRUST_API_KEY to send results to Braintrust")
        url = from_environment("BRAINTRUST_API_URL", options.url)
        return cls(url or "https://api.braintrust.dev", f"Bearer {key}")
