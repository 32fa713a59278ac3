"""Whose fault it is when a model call fails, read from the status and the vendor's error object."""

import re
from dataclasses import dataclass
from typing import Any, Literal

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
_BAD_IMAGE = re.compile(r"invalid_\w*image|image_too|image_parse|unsupported_image|empty_image")

# A message names the tool or parameter that it is about, which may be called anything.
_QUOTED_NAME = re.compile(r"""['"`][\w.\[\]-]+['"`]""")
# "You exceeded your current quota" is not here: Gemini says it of a limit that lifts within the minute.
NO_QUOTA = re.compile(
    r"insufficient_quota|billing_(hard_limit|not_active)|credit balance is too low"
    r"|reached your specified (\w+ )?api usage limits",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"api key not valid|api_key_invalid|invalid_api_key|incorrect api key")
_FLAGGED = re.compile(r"flagged|moderation|content_filter|content[_ ](management )?policy|bio_policy")
_NO_MODEL = re.compile(r"model_not_found|model_decommissioned|not a valid model|invalid model")
_OVERLONG = re.compile(
    r"context[_ ](length|window|size|limit)|(prompt|input) is too long|string_above_max_length"
    r"|maximum (prompt length|number of tokens allowed)|(prompt|input|request) too long"
    r"|too many (input tokens|tokens in)|reduce the length of the (messages|prompt)|model token limit"
)


@dataclass(frozen=True, slots=True)
class Fault:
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
    message = str(fields.get("message") or fields.get("detail") or error or "")
    names = [str(fields.get(key) or "") for key in ("code", "type")]
    words = " ".join([*names, _QUOTED_NAME.sub("", message[:2000])]).lower()
    return Fault(_kind(status or _implied_status(names), words), message, status)


def _implied_status(names: list[str]) -> int:
    for name in names:
        if re.fullmatch(r"[45][0-9][0-9]", name):
            return int(name)
        if name in _STATUS_OF:
            return _STATUS_OF[name]
        if _BAD_IMAGE.match(name):
            return 400
    return 0


def _kind(status: int, words: str) -> FaultKind:
    if status == 402 or NO_QUOTA.search(words):
        return "quota"
    if status in (408, 409, 425, 429) or "rate_limit" in words:
        return "transient"
    # Routers pass on their provider's refusal under any status, so the words come before it.
    if _OVERLONG.search(words):
        return "overlong"
    if status >= 500:
        return "declined" if status in (501, 505) else "transient"
    if _FLAGGED.search(words) or _NO_MODEL.search(words):
        return "declined"
    if status in (401, 403) or _BAD_KEY.search(words):
        return "key"
    by_status: dict[int, FaultKind] = {0: "transient", 400: "invalid", 413: "overlong", 422: "invalid"}
    return by_status.get(status, "declined")
