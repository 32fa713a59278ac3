"""Whose fault an exception is: that of the code that raised it, or of a service that the code relies on.

SDKs and frameworks wrap each other's exceptions, so the whole chain of causes is read. Classes are known
by name, since none of those packages can be imported here.
"""

import re
import traceback
from collections.abc import Iterator
from typing import Any, Literal

from hango_eval._util.text import well_formed
from hango_eval.errors import AttemptError
from hango_eval.llm.faults import PROVIDERS_STATUSES, classify

FailureKind = Literal["own", "declared", "outage", "no_key", "no_quota", "setting"]
"""
own: a fault in the code itself.
declared: the code raised AttemptError, or failed only because attempts share a process.
outage: a provider was busy, refused the key or could not be reached.
no_key, no_quota: the same, but it will not pass.
setting: a package or a database is missing. For an agent that may well be the change's fault.
"""

_CONNECTION_CLASSES = {
    *("ConnectionError", "gaierror"),  # The standard library, requests and redis
    *("APIConnectionError", "ModelConnectionError", "ModelThrottledException"),  # SDKs and frameworks
    *("NetworkError", "RemoteProtocolError", "TimeoutException", "ProxyError"),  # httpx
    *("ClientConnectionError", "ClientPayloadError", "EndpointConnectionError"),  # aiohttp and botocore
}
_NO_KEY = re.compile(
    r"[A-Z]_API_KEY\W{0,2} environment variable|api_key client option must be set"
    r"|Could not resolve authentication method|Missing credentials\. Please|^'\w+_API_KEY'$"
)
_WRONG_LOOP = re.compile(r"to a different (event )?loop|Event loop is closed")
_WRONG_LOOP_ADVICE = (
    "an async client was used on two event loops: make the function async, with no asyncio.run"
)
_DATABASE_CLASSES = {"OperationalError", "InterfaceError", "ConnectionFailure"}
_UNREACHABLE = re.compile(r"connect|unable to open|is locked|server|host|timed? ?out", re.I)


def _chain(error: BaseException) -> Iterator[BaseException]:
    found = [error]
    for each in found:
        yield each
        grouped = getattr(each, "exceptions", ())
        causes = [each.__cause__ or each.__context__, *(grouped if isinstance(grouped, tuple) else ())]
        found += [c for c in causes if isinstance(c, BaseException) and not any(c is seen for seen in found)]


def _message(error: BaseException) -> str:
    try:
        return well_formed(str(error))
    except Exception:
        return ""


def _status(error: BaseException, classes: set[str]) -> int | None:
    if "HTTPException" in classes:  # What a web app raises about its own work.
        return None
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status", "code"):
            if isinstance(status := getattr(holder, name, None), int) and 400 <= status < 600:
                return status
    return None


def _kind(error: BaseException) -> FailureKind | None:
    classes, message = {base.__name__ for base in type(error).__mro__}, _message(error)
    status = _status(error, classes) if isinstance(error, Exception) else None
    if classes & _CONNECTION_CLASSES:
        return "outage"
    from_an_sdk = "APIError" in classes and hasattr(error, "body")  # It has no status inside a stream.
    if from_an_sdk or status in PROVIDERS_STATUSES:
        fault = classify(status, getattr(error, "body", None) or message)
        return "own" if fault.is_callers else "no_quota" if fault.kind == "quota" else "outage"
    if _NO_KEY.search(message):
        return "no_key"
    if isinstance(error, ImportError) or (classes & _DATABASE_CLASSES and _UNREACHABLE.search(message)):
        return "setting"
    return None


def describe(error: BaseException) -> dict[str, Any]:
    kind: FailureKind
    if isinstance(error, AttemptError):
        kind, summary = "declared", _message(error)
    elif any(isinstance(each, RuntimeError) and _WRONG_LOOP.search(_message(each)) for each in _chain(error)):
        kind, summary = "declared", _WRONG_LOOP_ADVICE
    else:
        kind = next(filter(None, map(_kind, _chain(error))), "own")
        summary = f"{type(error).__name__}: {_message(error)}".removesuffix(": ")
    return {
        "kind": kind,
        "summary": summary,
        "traceback": well_formed("".join(traceback.format_exception(error))),
    }
