"""What kind of exception a task's code raised. `runner/blame.py` and the Python check act on that.

SDKs and frameworks wrap each other's exceptions, so the whole chain of causes is read. Classes are known
by name, since none of those packages can be imported here.
"""

import re
import traceback
from collections.abc import Iterator
from typing import Any, Literal

from hango_eval._util.text import well_formed
from hango_eval.errors import AttemptError
from hango_eval.llm.faults import OUTAGE_STATUSES, UNSET_KEY, classify

FailureKind = Literal["own", "declared", "provider", "no_key", "no_quota", "dependency"]
"""
own: a fault in the code itself.
declared: the code raised AttemptError, or failed only because attempts share a process.
provider: a model provider's SDK says that the provider was busy, refused the key or could not be reached.
no_key, no_quota: the same, but it will not pass.
dependency: a package is missing, or some other service failed. For an agent that may be the change's fault.
"""

_SDK_ERRORS = re.compile(
    r"(openai|anthropic|groq|together|cerebras|litellm|google\.genai)\.(.*\.)?APIError"
    r"|cohere\.(.*\.)?ApiError|mistralai\.(.*\.)?SDKError|ollama\.(.*\.)?ResponseError"
    r"|pydantic_ai\.(.*\.)?Model(HTTP|API)Error|strands\.(.*\.)?ModelThrottledException"
)
"""The full names of the classes that SDKs and frameworks raise when a call of a model fails."""
_BEDROCK_OPERATIONS = ("Converse", "ConverseStream", "InvokeModel", "InvokeModelWithResponseStream")
_CONNECTION_CLASSES = {
    *("ConnectionError", "gaierror"),  # The standard library, requests and redis
    *("NetworkError", "RemoteProtocolError", "TimeoutException", "ProxyError"),  # httpx
    *("ClientConnectionError", "ClientPayloadError", "EndpointConnectionError"),  # aiohttp and botocore
}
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
        for cause in causes:
            if isinstance(cause, BaseException) and not any(cause is seen for seen in found):
                found.append(cause)


def _message(error: BaseException) -> str:
    try:
        return well_formed(str(error))
    except Exception:
        return ""


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")  # type: ignore[no-any-return]
    for holder in (error, response):
        for name in ("status_code", "status", "code"):
            status = getattr(holder, name, None)
            if isinstance(status, int) and 400 <= status < 600:
                return status
    return None


def _provider_kind(error: BaseException) -> FailureKind | None:
    """None unless this is a provider SDK's own exception."""
    message = _message(error)
    names = (f"{base.__module__}.{base.__qualname__}" for base in type(error).__mro__)
    is_bedrocks = getattr(error, "operation_name", None) in _BEDROCK_OPERATIONS
    if is_bedrocks or any(map(_SDK_ERRORS.fullmatch, names)):
        fault = classify(_status(error), getattr(error, "body", None) or message)
        if fault.is_callers:
            return "own"
        return "no_quota" if fault.kind == "quota" else "provider"
    return "no_key" if re.search(UNSET_KEY, message) else None


def _is_a_dependencys(error: BaseException) -> bool:
    classes = {base.__name__ for base in type(error).__mro__}
    if classes & _CONNECTION_CLASSES or isinstance(error, ImportError):
        return True
    if classes & _DATABASE_CLASSES and _UNREACHABLE.search(_message(error)):
        return True
    # An HTTPException is what a web app raises about its own work.
    return "HTTPException" not in classes and _status(error) in OUTAGE_STATUSES


def _kind(error: BaseException) -> FailureKind:
    causes = [cause for cause in _chain(error) if isinstance(cause, Exception)]
    if kind := next(filter(None, map(_provider_kind, causes)), None):
        return kind
    return "dependency" if any(map(_is_a_dependencys, causes)) else "own"


def describe(error: BaseException) -> dict[str, Any]:
    kind: FailureKind
    if isinstance(error, AttemptError):
        kind = "declared"
        summary = _message(error)
    elif any(isinstance(each, RuntimeError) and _WRONG_LOOP.search(_message(each)) for each in _chain(error)):
        kind = "declared"
        summary = _WRONG_LOOP_ADVICE
    else:
        kind = _kind(error)
        summary = f"{type(error).__name__}: {_message(error)}".removesuffix(": ")
    return {
        "kind": kind,
        "summary": summary,
        "traceback": well_formed("".join(traceback.format_exception(error))),
    }
