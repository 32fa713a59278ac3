"""The one place that knows the secrets and removes them from text.

A secret is known by the name that it is kept under, in the environment or in a file of settings. One that
is an ordinary word, such as the password `postgres`, is hidden only where it is written as a credential:
hiding it everywhere would garble rubrics, ids and our own messages, and would give it away besides.

Names cannot be relied on, so a value of the environment that looks random is a secret too, unless its name
says that it is public, as a commit is. Errors quote whatever the code had at hand, so they lose even those,
and all of a URL but its host.
"""

import base64
import json
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from hango_eval._util.text import printable, shorten

MASK = "[redacted]"

_NAME_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_PART = re.compile(
    r"(API|ACCESS|SECRET|PRIVATE|MASTER|LICEN[CS]E|AUTH|APP)?KEY|\w*(TOKEN|SECRET|PASS(WORD|WD|PHRASE))"
    r"|PASS|PWD|PAT|CREDENTIALS?|AUTH|AUTHORIZATION|COOKIE|SIG|SIGNATURE|SK"
)
_NOT_SECRET_NAME = re.compile(
    r"^PWD$|(PARTITION|SORT|PRIMARY|CACHE|ROUTING|HASH|RANGE|OBJECT|PROJECT)_KEY$"
    r"|_(ID|NAME|FILE|PATH|DIR|URL|URI|ENDPOINT|HOST|SOCK|TYPE|MODEL|REGION|VERSION)$"
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_ASSIGNMENT = re.compile(r"(?<![\w-])([\w-]{3,60})=((?:Bearer |Basic )?[^;&,\s]+)")
_SCHEME = re.compile(r"^(Bearer|Basic|Token|Api-?Key) +", re.IGNORECASE)
_ORDINARY = re.compile(r"[A-Za-z][a-z]{0,9}|[A-Z]{1,10}|[0-9]{1,7}|development|placeholder|administrator")
_GENERATED = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])[\w+/=,.-]{16,}")
_AS_CREDENTIAL = r"""(?i:(?:key|token|secret|pass(?:word|wd)?|pwd)["']?(?: ?[:=] ?| is )["']?|bearer )"""
# Shorter values also occur inside longer words.
_DISTINCTIVE_LENGTH = 8
# A shorter one, such as `/webhook`, is likelier to be a route than a key.
_SHORTEST_WEBHOOK_PATH = 16
# A prompt may speak of a `token=…` that is none.
_MOST_SPACES_IN_A_SETTING = 12

_PUBLIC_NAME = re.compile(
    r"^(HANGO_EVAL|GITHUB|RUNNER|CI|INPUT|LANGFUSE|BRAINTRUST)_|(^|_)(BASE_UR[LI]|ID|NAME|FILE|PATH|DIR|ENDPOINT"
    r"|HOST|HOSTNAME|MODEL|DEPLOYMENT|VERSION|SHA|COMMIT|REF|BRANCH|TAG|IMAGE)$",
    re.IGNORECASE,
)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_LONG_WORD = re.compile(r"[\w+.-]{16,}={0,2}", re.ASCII)
_UNBROKEN = re.compile(r"[A-Za-z0-9]{12,}")
_CHANGE_OF_KIND = re.compile(r"[a-z](?=[A-Z0-9])|[A-Z](?=[0-9])|[0-9](?=[A-Za-z])")
_URL = re.compile(
    r"""(?<=\w)(?P<slashes>:(?:\\?/){2})
        (?:[^\s/?#'"<>]*@ | [^\s/:'"<>]*:(?!\d+[/?\s])[^\s'"<>@]{1,200}@)?  # A login.
        (?P<host>[^\s/\\?#'"<>]*)
        (?P<rest>[^\s'"<>]*[^\s'"<>.,;:)\]\\])?""",
    re.VERBOSE,
)
_HOST = re.compile(r"(?<=[/@])[\w-]+(\.[\w-]+)+(?=[:/?]|$)")
# requests and urllib3 quote a URL without its host.
_BARE_PATH_OR_QUERY = re.compile(r"""(?<=url: /)[^\s'"<>]+|(?<=\S\?)[\w.-]{1,100}=[^\s'"<>]+""")

_spellings: set[str] = set()
_secret_in_errors: set[str] = set()
_words: set[str] = set()
_pattern: re.Pattern[str] | None = None


def register(secret: str | None) -> None:
    """Hide `secret`, and its usual encodings, in everything written from now on."""
    global _pattern
    secret = (secret or "").strip()
    if not secret or secret in _spellings or secret in _words:
        return
    _pattern = None
    if _ORDINARY.fullmatch(secret):
        _words.add(secret)
        return
    data = secret.encode(errors="replace")
    escaped = json.dumps(secret)[1:-1]
    _spellings.update({secret, quote(data), quote(data, safe=""), quote_plus(data)})
    _spellings.update({escaped, escaped.replace("/", r"\/"), base64.b64encode(data).decode().rstrip("=")})


def _holds_secret(name: str, value: str) -> bool:
    parts = [part.upper() for part in _NAME_PART.findall(name)]
    marked = any(_SECRET_PART.fullmatch(word) for part in parts for word in (part, part.removesuffix("S")))
    if not marked or len(value) < 4 or _NOT_SECRET_NAME.search("_".join(parts)):
        return False
    if value.lower() in ("true", "false", "none", "null") or (value[0] == "/" and os.access(value, os.F_OK)):
        return False
    # `OPENAI_API_KEY` says that it is a secret. `API_KEY_STAGING`, `MAX_TOKENS` and `key` only may be.
    return bool((_SECRET_PART.fullmatch(parts[-1]) and name != "key") or _GENERATED.fullmatch(value))


def register_named(value: Any, name: str = "") -> None:
    """Register whatever `value` holds under a credential's name: as a key, in a URL or as `name=…`."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            register_named(item, str(key))
    elif isinstance(value, list):
        for item in value:
            register_named(item, name)
    elif isinstance(value, str):
        is_prose = value.count(" ") > _MOST_SPACES_IN_A_SETTING
        for key, text in [(name, value), *(() if is_prose else _ASSIGNMENT.findall(value))]:
            # `{api_key}` and its like stand for a secret and are none.
            if _holds_secret(key, text) and not re.search(r"\{\w+\}", text):
                register(_SCHEME.sub("", text))
        for password in _URL_PASSWORD.findall(value):
            register(password)
            register(unquote(password))


def _looks_random(text: str, *, is_whole: bool) -> bool:
    """Letters alone are enough only for a whole value, since prose has long words."""
    for run in _UNBROKEN.findall(text):
        if not (run.isalpha() or run.isdigit()) or (is_whole and len(run) >= 20):
            return True
    return len(_CHANGE_OF_KIND.findall(text)) >= 6


def _random_parts(value: str) -> list[str]:
    """What may be a secret in a variable: all of it, or a word of the URL or document that it holds."""
    top_folder = re.match(r"/[^/:]+", value)
    if top_folder and os.access(top_folder[0], os.F_OK):  # A path or a list of them, and not base64.
        return []
    is_whole = len(value.split()) == 1
    if "://" in value:
        value = _HOST.sub(" ", value, count=1)
    elif is_whole and len(value) >= 16 and _looks_random(value, is_whole=True):
        return [value, *(word for word in _LONG_WORD.findall(value) if _looks_random(word, is_whole=True))]
    return [word for word in _LONG_WORD.findall(value) if _looks_random(word, is_whole=is_whole)]


def register_environment(variables: Mapping[str, str] = os.environ) -> None:
    """Agents and Python checks may repeat any credential that the job holds, not only ours."""
    register_named(variables)
    for name, value in variables.items():
        is_webhook = "HOOK" in name.upper()
        url = _URL.search(value) if is_webhook else None
        if url and len(url["rest"] or "") >= _SHORTEST_WEBHOOK_PATH:
            register(url["rest"].lstrip("/"))  # Whoever has the address can post to it.
        for part in _random_parts(value):
            if _COMMIT.fullmatch(part) or (_PUBLIC_NAME.search(name) and not is_webhook):
                _secret_in_errors.add(part)
            else:
                register(part)


def _compile() -> re.Pattern[str]:
    choices = [
        re.escape(text) if len(text) >= _DISTINCTIVE_LENGTH else rf"(?<![\w-]){re.escape(text)}(?![\w-])"
        for text in sorted(_spellings, key=len, reverse=True)
    ]
    if words := "|".join(_words):
        choices += [rf"(?P<label>{_AS_CREDENTIAL})(?:{words})(?![\w-])", rf"(?<=:)(?:{words})(?=@)"]
    return re.compile("|".join(choices))


def redact(text: str) -> str:
    global _pattern
    # Nearly all text holds no secret, and a substring search shows that sooner than the pattern does.
    if not any(map(text.__contains__, (*_spellings, *_words))):
        return text
    pattern = _pattern or _compile()
    _pattern = pattern
    return pattern.sub(lambda found: (found.groupdict().get("label") or "") + MASK, text)


def _host_only(url: re.Match[str]) -> str:
    rest = url["rest"] or ""
    return url["slashes"] + url["host"] + ("/…" if len(rest) > 1 else rest)


def redact_error(text: str) -> str:
    """Remove secrets from the text of an error, and also whatever could be one, such as a URL's query."""
    # Known secrets go first, since one that is cut in two would not be recognised.
    text = _BARE_PATH_OR_QUERY.sub("…", _URL.sub(_host_only, redact(text)))
    for part in sorted(filter(text.__contains__, _secret_in_errors), key=len, reverse=True):
        text = text.replace(part, MASK)
    return text


def inert(text: str) -> str:
    """Make text safe to show anywhere, with no secret, control character or workflow command."""
    return printable(redact(text))


def brief(text: str, limit: int) -> str:
    """One short line, with no secret."""
    return shorten(redact(text), limit)


def short_commit(commit: str | None) -> str:
    """Cut a commit's hash to seven digits. Other text is kept, since a results file may hold anything."""
    return re.sub("(?<=^[0-9a-f]{7})[0-9a-f]+", "", brief(commit or "", 64))
