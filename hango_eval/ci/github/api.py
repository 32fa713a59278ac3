"""Calls to GitHub's API through PyGithub, with every wait bounded.

PyGithub's objects fetch more whenever an absent attribute is read, and its own retries repeat
writes and sleep without a limit. So requests go through its requester, under our own retry policy.
"""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

from hango_eval._util.log import log
from hango_eval._util.network import authorities_file
from hango_eval._util.redaction import brief
from hango_eval._util.retry import RetryPolicy, TransientError, retry_after
from hango_eval.errors import NoVerdictError

if TYPE_CHECKING:
    from github.Requester import Requester

PAGE_SIZE = 100
REPLY_TIMEOUT_SECONDS = 15
_POLICY = RetryPolicy(retry_for=8, max_wait=120)

Result = TypeVar("Result")


class GitHubError(NoVerdictError):
    """A request that failed. Without a status, there was no usable reply."""

    def __init__(self, message: str, status: int | None, *, transient: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.transient = transient

    @property
    def forbidden(self) -> bool:
        """GitHub answers 404 for what a token may not know to exist."""
        return self.status in (403, 404) and not self.transient


def failure(cause: str, status: int | None = None, headers: Mapping[str, str] | None = None) -> Exception:
    """What one failed try raises: a TransientError if another may fare better."""
    message = f"HTTP {status}" if status else "no usable reply"
    if gist := brief(cause, 200):
        message += f": {gist}"
    wait = _rate_limit_wait(cause, headers or {}) if status in (403, 429) else None
    if status is None or status >= 500 or status == 429 or wait is not None:
        return TransientError(message, retry_after=wait or 0)
    return GitHubError(message, status)


def _rate_limit_wait(cause: str, headers: Mapping[str, str]) -> float | None:
    if "retry-after" in headers:
        return retry_after(headers)
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(1, int(reset) - time.time())
    return 60 if "rate limit" in cause.lower() else None


def retrying(one_try: Callable[[], Result]) -> Result:
    """Raises GitHubError, so that a retry around this one does not start it again."""
    try:
        return _POLICY.call_blocking(
            one_try, lambda error, wait: log.info("GitHub: %s; trying again in %.1fs", error, wait)
        )
    except TransientError as error:
        raise GitHubError(str(error), None, transient=True) from None


class GitHubApi:
    """One repository. Paths are relative to it."""

    def __init__(self, repository: str, token: str | None, api_url: str | None = None) -> None:
        self._base_url = (api_url or os.environ["GITHUB_API_URL"]).rstrip("/")
        self.repository = repository
        self.repository_url = f"{self._base_url}/repos/{repository}"
        self.token = token

    @cached_property
    def _requester(self) -> "Requester":
        # Imported here: a run with a baseline file and no comment never pays for it.
        from github import Auth, Github

        if not self.token:
            raise GitHubError("there is no token", 401)
        return Github(
            auth=Auth.Token(self.token),
            base_url=self._base_url,
            timeout=REPLY_TIMEOUT_SECONDS,
            user_agent="hango-eval",
            verify=authorities_file(),
            retry=None,
            seconds_between_requests=None,
            seconds_between_writes=None,
        ).requester

    def _exchange(
        self, method: str, url: str, query: dict[str, Any] | None = None, body: Any = None
    ) -> tuple[dict[str, Any], Any]:
        requester = self._requester
        from github import GithubException

        try:
            headers, reply = requester.requestJsonAndCheck(method, url, query, input=body)
        except GithubException as error:
            message = error.data.get("message", "") if isinstance(error.data, dict) else ""
            raise failure(str(message), error.status, error.headers) from None
        except (OSError, ValueError) as error:
            raise failure(str(error)) from None
        if method != "DELETE" and "json" not in headers.get("content-type", ""):
            raise failure("it is not JSON")
        return headers, reply

    def write(self, method: str, path: str, body: Any = None) -> Any:
        """One try, for use inside `retrying`. A write that failed may have been stored all the same."""
        return self._exchange(method, self.repository_url + path, body=body)[1]

    def _read(self, path: str, query: dict[str, Any] | None = None) -> tuple[dict[str, Any], Any]:
        return retrying(lambda: self._exchange("GET", self.repository_url + path, query))

    def get(self, path: str) -> Any:
        return self._read(path)[1]

    def pages(self, path: str, **query: Any) -> Iterator[Any]:
        for number in count(1):
            headers, page = self._read(path, {**query, "per_page": PAGE_SIZE, "page": number})
            yield page
            if 'rel="next"' not in headers.get("link", ""):
                return

    @cached_property
    def login(self) -> str:
        """Whose token this is. REST will not say so for a job's or an app's token."""
        url = os.environ.get("GITHUB_GRAPHQL_URL") or self._requester.graphql_url
        _, reply = retrying(lambda: self._exchange("POST", url, body={"query": "{ viewer { login } }"}))
        if not reply.get("data"):
            raise GitHubError(f"GraphQL did not say whose token this is: {reply.get('errors')}", 200)
        return str(reply["data"]["viewer"]["login"])
