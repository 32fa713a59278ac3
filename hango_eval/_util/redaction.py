"""The one place that knows the secrets and removes them from text."""

import base64
import json
import os
import re
from urllib.parse import quote, quote_plus, unquote

MASK = "[redacted]"

_SECRET_NAME = re.compile(r"(^|[_-])(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
# Shorter values, such as the key `dev`, also occur inside ordinary words.
_DISTINCTIVE_LENGTH = 8

_spellings: set[str] = set()
_pattern: re.Pattern[str] | None = None


def register(secret: str | None) -> None:
    """Hide `secret`, and its usual encodings, in everything written from now on."""
    global _pattern
    if not secret or not (secret := secret.strip()) or secret in _spellings:
        return
    data = secret.encode(errors="replace")
    escaped = json.dumps(secret)[1:-1]
    _spellings.update({secret, quote(data), quote(data, safe=""), quote_plus(data)})
    _spellings.update({escaped, escaped.replace("/", r"\/"), base64.b64encode(data).decode().rstrip("=")})
    _pattern = re.compile(
        "|".join(
            re.escape(text) if len(text) >= _DISTINCTIVE_LENGTH else rf"(?<![\w-]){re.escape(text)}(?![\w-])"
            for text in sorted(_spellings, key=len, reverse=True)
        )
    )


def register_environment() -> None:
    """Agents and Python checks may repeat any credential that the job holds, not only ours."""
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= _DISTINCTIVE_LENGTH:
            register(value)
        elif password := _URL_PASSWORD.search(value):
            register(password[1])
            register(unquote(password[1]))


def redact(text: str) -> str:
    # A substring search is many times quicker than the pattern, and nearly always finds nothing.
    if _pattern and any(spelling in text for spelling in _spellings):
        return _pattern.sub(MASK, text)
    return text
