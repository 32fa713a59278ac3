"""Reading a provider's error: its status and the vendor's error object say what kind of fault it is.

The worker imports this too, so it uses only the standard library. `runner/blame.py` decides what follows.
"""

import re
from typing import Any, Literal, NamedTuple

from hango_eval._util.log import excerpt

FaultKind = Literal["transient", "quota", "key", "declined", "unreadable", "overlong", "invalid"]
"""
- `transient`: a rate limit, an overload, an outage or a stream that broke off. Worth another try.
- `quota`, `key`: the account is spent, or the key is refused. No later call will work either.
- `declined`: this one request is not served: moderation flagged it, or the model or route does not exist.
- `unreadable`: the reply is not in the API's format, so nothing is known of the call.
- `overlong`, `invalid`: the request itself is wrong, which is the doing of whoever wrote it.
"""

# The status that each name of an error stands for, where it comes inside a 200 or a stream.
_STATUS_OF = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "model_not_found": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}
OUTAGE_STATUSES = frozenset({401, 402, 403, 408, 425, 429, *range(500, 600)})
"""With these a service says that it is down, busy or refuses the key, whatever it was asked."""
_MALFORMED_REQUEST = frozenset({400, 406, 411, 414, 415, 422, 431})
"""The statuses that find fault with a request's body, its headers or the length of its address."""
# No pattern here is compiled until a call has failed, since every worker imports them.
_BAD_IMAGE = r"invalid_\w*image|image_too|image_parse|unsupported_image|empty_image"

# A message names the tool or parameter that it is about, which may be called anything.
_QUOTED_NAME = r"""['"`][\w.\[\]-]+['"`]"""
# "You exceeded your current quota" is not here: Gemini says it of a limit that lifts within the minute.
NO_QUOTA = (
    r"(?i)insufficient_quota|billing_(hard_limit|not_active)|credit balance is too low"
    r"|reached your specified (\w+ )?api usage limits|budget_exceeded|ExceededBudget|budget has been exceeded"
    r"|insufficient (credits|balance)|key limit exceeded|spend(ing)?[ _]limit"
)
UNSET_KEY = (
    r"[A-Z]_API_KEY\W{0,2} environment variable|api_key client option must be set"
    r"|Could not resolve authentication method|Missing credentials\. Please|^'\w+_API_KEY'$"
)
"""What the SDKs say when they have no key to send. The worker takes this as proof, so it is narrow."""
_MODEL_KEY_WORDS = (
    "OPENAI|ANTHROPIC|CLAUDE|AZURE|GOOGLE|GEMINI|GROQ|MISTRAL|CO|COHERE|DEEPSEEK|OPENROUTER|TOGETHER|XAI"
    "|FIREWORKS|CEREBRAS|LITELLM|LLM|MODEL"
)
# Any other words for a missing or refused key may be about a tool's key, so they are only a hint.
NO_KEY = (
    rf"(?i){UNSET_KEY}"
    r"|(missing|no|invalid|incorrect)[ _](\w+ )?(x-)?api[ _-]?key|KeyError: '\w+_API_KEY'"
    r"|api[ _-]?key\b.{0,40}\b(not (set|found|configured|provided)|missing|required|must be set)"
    r"|api_key\W{0,2} environment variable|could not resolve authentication|authentication_?error"
)
_BAD_KEY = r"api key not valid|api_key_invalid|invalid_api_key|incorrect api key|api key expired"
# A 403 is also how a router's guardrail or a firewall turns away one request.
_ABOUT_THE_ACCOUNT = (
    r"api[ _-]?key|credential|security token|signature|unauthenticated|not authorized to perform"
    r"|permission_error|permission_denied|unsupported_country|access to the model|^\W*forbidden\W*$"
)
_FLAGGED = (
    r"flagged|moderation|content_filter|content[_ ](management )?policy|bio_policy|guardrail|request blocked"
)
_NO_MODEL = (
    r"model_not_found|model_decommissioned|not a valid model|invalid model|model identifier is invalid"
    r"|on-demand throughput isn.t supported|use case details|end of its life"  # Bedrock
    r"|failed_precondition"  # Google: the user's country, or an account with no billing.
)
# Google answers 403 for a file or a cache that has expired.
_NO_SUCH_FILE = r"cachedcontent not found|permission to access the file"
_OVERLONG = (
    r"context[_ ](length|window|size|limit)|(prompt|input) is too long|string_above_max_length"
    r"|maximum (prompt length|number of tokens allowed)|(prompt|input|request) too long"
    r"|too many (input tokens|tokens in)|reduce the length of the (messages|prompt)|model token limit"
)


class Fault(NamedTuple):
    """Why a model call failed. `classify` makes it from the provider's error."""

    kind: FaultKind
    message: str
    """The vendor's own words. They may repeat the request, so they are as private as it is."""
    status: int | None = None
    """None for an error inside a 200 or a stream."""

    @property
    def is_callers(self) -> bool:
        """Whether the request was at fault, and not the provider or the account."""
        return self.kind in ("overlong", "invalid")

    def __str__(self) -> str:
        """Fit for a message: with no secret, and none of the vendor's words during a private task."""
        status = f"HTTP {self.status}" if self.status else ""
        return ": ".join(filter(None, [status, excerpt(self.message)])) or "an error in its reply"


class FaultError(Exception):
    """Raised by a format's reader on meeting an error where a completion should be."""

    def __init__(self, error: Any) -> None:
        self.fault = classify(None, error)


def classify(status: int | None, error: Any) -> Fault:
    """`error` is the body of the reply, as JSON or text, or the error object inside it."""
    if isinstance(error, list) and error:  # Gemini wraps it in a list.
        error = error[0]
    if isinstance(error, dict) and error.get("error"):
        error = error["error"]
    fields = error if isinstance(error, dict) else {"message": error}
    message = str(fields.get("message") or fields.get("Message") or fields.get("detail") or error or "")
    names = [str(fields.get(key) or "") for key in ("code", "type", "status")]
    words = " ".join([*names, re.sub(_QUOTED_NAME, "", message[:2000])]).lower()
    # Google words a limit for the day as it does one for the minute. Only the details tell them apart.
    if "RESOURCE_EXHAUSTED" in names and "PerDay" in str(fields.get("details")):
        return Fault("quota", message, status)
    return Fault(_kind(status or _implied_status(names), words), message, status)


def names_a_tools_key(message: str) -> bool:
    """Whether the key variables in a message are all like `TAVILY_API_KEY`, which is no model's."""
    owners = re.findall(r"\b([A-Z\d_]+)_API_KEY\b", message)
    words = [word for owner in owners for word in owner.split("_")]
    return bool(words) and not any(re.fullmatch(_MODEL_KEY_WORDS, word) for word in words)


def _implied_status(names: list[str]) -> int:
    for name in names:
        if re.fullmatch(r"[45][0-9][0-9]", name):
            return int(name)
        if name in _STATUS_OF:
            return _STATUS_OF[name]
        if re.match(_BAD_IMAGE, name):
            return 400
    return 0


def _kind(status: int, words: str) -> FaultKind:
    if status == 402 or re.search(NO_QUOTA, words):
        return "quota"
    if status in (408, 409, 425, 429, 499) or "rate_limit" in words or "service quota" in words:
        return "transient"
    # Routers pass on their provider's refusal under any status, so the words come before it.
    if re.search(_OVERLONG, words):
        return "overlong"
    if status >= 500 or status == 424:  # Bedrock says 424 when the model itself failed.
        return "declined" if status in (501, 505) else "transient"
    if any(re.search(pattern, words) for pattern in (_FLAGGED, _NO_MODEL, _NO_SUCH_FILE)):
        return "declined"
    if (
        status == 401
        or re.search(_BAD_KEY, words)
        or (status == 403 and re.search(_ABOUT_THE_ACCOUNT, words))
    ):
        return "key"
    if status in _MALFORMED_REQUEST:
        return "invalid"
    by_status: dict[int, FaultKind] = {0: "transient", 413: "overlong"}
    return by_status.get(status, "declined")
