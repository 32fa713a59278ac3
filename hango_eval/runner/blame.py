"""Whose fault it is when a step goes wrong. This is the only place that decides it.

The provider is blamed only on evidence: a failed model call that the gateway saw, or a provider SDK's own
exception. Anything else is the agent's failure, since an error counts in no pass rate.
"""

import re

from hango_eval._util.log import excerpt
from hango_eval.errors import AttemptError, NoVerdictError
from hango_eval.llm.faults import NO_KEY, NO_QUOTA, OUTAGE_STATUSES
from hango_eval.records.transcript import Step

_LASTING_FAULTS = {"key": "refused the key", "quota": "has no quota left"}
"""After these no later call would fare better, so they end the run."""

# A server or a command gives only the text of its exception. These patterns read that text.
_CODING_ERROR = (
    r"(Key|Name|Type|Attribute|Index|Assertion|Import|ModuleNotFound|Syntax|Validation|UnboundLocal)Error\b"
)
_STATUS = (
    r"(?i)\b(?:error code|status(?:[ _]?code)?|http(?:/[12]\S*)?|code|returned|error|provider|upstream)"
    r"\W{1,4}([45]\d\d)\b"
    r"|(?:^|: )([45]\d\d) +(?-i:[A-Z{]|from )|\": ([45]\d\d)\b"
)
_OUTAGE = (
    r"(?i)rate[ _-]?limit(ed|s?\b|_?error|_exceeded)|overloaded|too many requests|Throttl\w+Exception"
    r"|resource_exhausted|service[ _]?unavailable|bad gateway|InternalServerError|\bserver_error"
    r"|API(Connection|Timeout)Error|Connect(Error|Timeout)|RemoteProtocolError|unexpected EOF|no such host"
    r"|connection (error|reset|refused|closed|aborted|dropped)|server disconnected|socket hang up"
    r"|ECONN(RESET|REFUSED)|(provider|upstream) (is )?unavailable"
    r"|Client\.Timeout|TLS handshake timeout|i/o timeout"
)
_SDK_ERROR = (
    r"Error code: \d{3} - |\bModel(HTTP|API)Error|\bAPI(Status|Connection|Timeout)Error|\bOpenAIError"
    r"|\b(overloaded|rate_limit|authentication|api)_error\b|\brate_limit_exceeded\b"
    r"|/chat/completions|/v1/(messages|responses)"
)
"""The exceptions of the vendors' SDKs, the types in their error objects, and their routes."""
_NAMES_A_PROVIDER = (
    r"(?i)\b(openai|anthropic|gemini|vertex|bedrock|litellm|openrouter)"
    r"|\b(model (call|provider|request)|provider (returned|error|is|unavailable|overloaded))\b"
)
"""How a server, which is not the code under test, says that its call of a model failed."""


def _looks_like_an_outage(failure: str) -> bool:
    if re.search(NO_KEY, failure) or re.search(NO_QUOTA, failure):
        return True
    if re.match(_CODING_ERROR, failure):
        return False
    if found := re.search(_STATUS, failure):
        return int(found[found.lastindex or 0]) in OUTAGE_STATUSES
    return re.search(_OUTAGE, failure) is not None


def _provider_error(kind: str, cause: str) -> Exception:
    if lasting := _LASTING_FAULTS.get(kind):
        return NoVerdictError(f"the agent's model provider {lasting}: {cause}".rstrip(": "))
    return AttemptError(f"the agent's model provider failed: {cause}".rstrip(": "), owner="provider")


def _error_in_text(failure: str, target_kind: str) -> Exception | None:
    """For an agent of which nothing is known but the text that it failed with."""
    failure = failure[:4000]
    if not _looks_like_an_outage(failure):
        return None
    cause = excerpt(failure, 400)
    is_a_server = target_kind != "command"
    names_a_provider = re.search(_NAMES_A_PROVIDER, failure)
    if re.search(_SDK_ERROR, failure) or (is_a_server and names_a_provider):
        return _provider_error("quota" if re.search(NO_QUOTA, failure) else "transient", cause)
    if not is_a_server and not names_a_provider:  # A command's model calls are nearly always seen.
        return None
    # The gate lets an error with this owner neither pass nor fail a run.
    return AttemptError(
        f"the agent, or a service that it uses, failed: {cause}".rstrip(": "), owner="unknown"
    )


def _error_of(step: Step, target_kind: str, expected_states: set[str]) -> Exception | None:
    if step.provider_fault:
        return _provider_error(*step.provider_fault)
    if step.timed_out or step.state not in ("failed", "cancelled"):
        return None
    failure = step.failure or ""
    # The worker reads a Python exception itself. If every model call was seen, none of them failed.
    saw_every_call = step.offered_tools is not None and not step.incomplete_view
    if target_kind != "python" and not saw_every_call and (error := _error_in_text(failure, target_kind)):
        return error
    if step.state == "cancelled" and "cancelled" not in expected_states:
        return AttemptError(f"the run was cancelled, and not by the gate: {excerpt(failure)}".rstrip(": "))
    return None


def raise_unless_the_agents(step: Step, target_kind: str, expected_states: set[str]) -> None:
    """Raise if the step went wrong through no doing of the agent. How it would have ended is then unknown."""
    if error := _error_of(step, target_kind, expected_states):
        step.state = None
        raise error
