"""Telling a run that the agent failed from one that was failed for it.

A server, a command or a framework reports its model provider's outage as a failed run like any other, and
only the text says what happened. A wrong guess here makes an error out of a failure, which is never a pass.
"""

import re

from hango_eval._util.log import excerpt
from hango_eval.errors import AttemptError, NoVerdictError
from hango_eval.llm.faults import NO_QUOTA
from hango_eval.records.transcript import Turn

_NO_KEY = re.compile(
    r"(missing|no|invalid|incorrect)[ _](\w+ )?(x-)?api[ _-]?key|KeyError: '\w+_API_KEY'"
    r"|api[ _-]?key\b.{0,40}\b(not (set|found|configured|provided)|missing|required|must be set)"
    r"|api_key\W{0,2} environment variable|could not resolve authentication|authentication_?error",
    re.IGNORECASE,
)
# A slip in the code may quote any word or number.
_CODING_ERROR = re.compile(
    r"(Key|Name|Type|Attribute|Index|Assertion|Import|ModuleNotFound|Syntax|Validation|UnboundLocal)Error\b"
)
_STATUS = re.compile(
    r"\b(?:error code|status(?:[ _]?code)?|http(?:/[12]\S*)?|code|returned|error)\W{1,4}([45]\d\d)\b"
    r"|(?:^|: )([45]\d\d)(?: (?-i:[A-Z{])|$)",
    re.IGNORECASE,
)
_OUTAGE = re.compile(
    r"rate[ _-]?limit(ed|s?\b|_?error|_exceeded)|overloaded|too many requests|Throttl\w+Exception"
    r"|resource_exhausted|service[ _]?unavailable|bad gateway|InternalServerError|\bserver_error"
    r"|API(Connection|Timeout)Error|Connect(Error|Timeout)|RemoteProtocolError|unexpected EOF|no such host"
    r"|connection (error|reset|refused|closed|aborted|dropped)|server disconnected|socket hang up"
    r"|ECONN(RESET|REFUSED)",
    re.IGNORECASE,
)


def is_provider_fault(failure: str) -> bool:
    failure = failure[:4000]
    if _NO_KEY.search(failure) or NO_QUOTA.search(failure):
        return True
    if _CODING_ERROR.match(failure):
        return False
    if found := _STATUS.search(failure):
        status = int(found[1] or found[2])
        return status in (401, 402, 403, 408, 425, 429) or status >= 500
    return _OUTAGE.search(failure) is not None


def raise_unless_agents(turn: Turn, expected_states: set[str]) -> None:
    """Raise if the turn went wrong through no doing of the agent. How it would have ended is then unknown."""
    if turn.timed_out or turn.state not in ("failed", "cancelled"):
        return
    failure = turn.failure or ""
    if is_provider_fault(failure):
        turn.state, cause = None, excerpt(failure, 400)
        if NO_QUOTA.search(failure):
            raise NoVerdictError(f"the agent's model provider has no quota left. {cause}".strip())
        raise AttemptError(f"the agent's model provider failed: {cause}".rstrip(": "), owner="provider")
    if turn.state == "cancelled" and "cancelled" not in expected_states:
        turn.state = None
        raise AttemptError(f"the run was cancelled, and not by the gate: {excerpt(failure)}".rstrip(": "))
