"""What a laptop says about its GitHub repository: the address, a token for it, and the checkout's commits."""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from hango_eval._util import redaction
from hango_eval._util.git import git
from hango_eval._util.options import url
from hango_eval.ci.github.api import GitHubApi
from hango_eval.errors import UsageError

_PUBLIC_API = "https://api.github.com"
_PUBLIC_HOSTS = ("github.com", "www.github.com", "ssh.github.com")
_TOKEN_VARIABLES = ("GITHUB_TOKEN", "GH_TOKEN")
_MOST_ANCESTORS = 100_000

_REPOSITORY = r"[\w-][\w.-]*/(?!\.\.?$)[\w.-]+?"
_REMOTE = re.compile(
    rf"(?:[a-z+]+://(?:[^/]*@)?(?P<host>[\w.-]+)(?::\d+)?/|(?:[^/@]*@)?(?P<ssh_host>[\w.-]+):/?)"
    rf"(?P<repository>{_REPOSITORY})(?:\.git)?/?",
    re.ASCII,
)
"""`https://host/owner/name.git` and `git@host:owner/name.git`, with their usual variations."""


class Remote(NamedTuple):
    """The GitHub repository that a git remote points to."""

    host: str
    repository: str


def parse_remote(address: str) -> Remote | None:
    found = _REMOTE.fullmatch(address)
    return Remote((found["host"] or found["ssh_host"]).lower(), found["repository"]) if found else None


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip()


def _repository() -> str:
    if named := _setting("GITHUB_REPOSITORY"):
        if not re.fullmatch(_REPOSITORY, named, re.ASCII):
            raise UsageError("GITHUB_REPOSITORY should be OWNER/NAME, such as acme/agent")
        return named
    # Git may rewrite the address that is configured, from a shorthand or to a mirror.
    remote = parse_remote(git("remote", "get-url", "origin")) or parse_remote(
        git("config", "remote.origin.url")
    )
    if not remote:
        raise UsageError(
            "there is no repository to fetch from: git has no remote named origin with a GitHub address. "
            "Run this in a clone, or set GITHUB_REPOSITORY to OWNER/NAME."
        )
    # Whoever runs that host would get the token, so its address is never guessed.
    if remote.host not in _PUBLIC_HOSTS and not _setting("GITHUB_API_URL"):
        raise UsageError(
            f"the remote origin is on {remote.host}, not github.com. For GitHub Enterprise Server, set "
            f"GITHUB_API_URL to https://{remote.host}/api/v3. If it is an alias of github.com, set "
            f"GITHUB_REPOSITORY to {remote.repository}."
        )
    return remote.repository


def _token_from_gh(host: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            ["gh", "auth", "token", "--hostname", host],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
            timeout=20,
        ).strip()
    return ""


def _token(api_url: str, shell_environment: Mapping[str, str]) -> str:
    host = urlsplit(api_url).netloc.removeprefix("api.")
    variables = [name for name in _TOKEN_VARIABLES if _setting(name)]
    if api_url != _PUBLIC_API and not shell_environment.get("GITHUB_API_URL"):
        # A branch that has been checked out could bring its own `.env`.
        variables = [name for name in variables if not shell_environment.get(name)]
        if not variables:
            raise UsageError(
                f"GITHUB_API_URL comes from .env, and a token from anywhere else may not be for {host}. "
                "Set both in .env, or export GITHUB_API_URL in your shell."
            )
    token = _setting(variables[0]) if variables else _token_from_gh(host)
    if not token:
        raise UsageError(
            f"there is no token for {host}. Set GITHUB_TOKEN or GH_TOKEN to one that can read the "
            f"repository's actions, or log in with `gh auth login --hostname {host}`."
        )
    redaction.register(token)
    if not re.fullmatch("[!-~]+", token):
        raise UsageError(
            f"the token for {host} holds a space or a character that no token has. Copy it again."
        )
    return token


def open_repository(shell_environment: Mapping[str, str]) -> GitHubApi:
    """`shell_environment` is the environment as it was before `.env` was read."""
    repository = _repository()
    try:
        api_url = url(_setting("GITHUB_API_URL") or _PUBLIC_API)
    except ValueError as cause:
        raise UsageError(f"GITHUB_API_URL: {cause}") from None
    return GitHubApi(repository, _token(api_url, shell_environment), api_url)


def merge_base(branch: str) -> str | None:
    """The newest commit of the branch that the checkout has. None if git cannot say."""
    references = [f"refs/remotes/origin/{branch}", f"refs/heads/{branch}"]
    tips = [tip for name in references if (tip := git("rev-parse", "--verify", "--quiet", name))]
    if not tips:
        return None
    return git("merge-base", "HEAD", *tips) or None


def ancestors(commit: str) -> Iterator[str]:
    """The commit and its ancestors, nearest first, as far back as the clone goes."""
    yield from git("rev-list", "--date-order", f"--max-count={_MOST_ANCESTORS}", commit).split()


def is_shallow() -> bool:
    return git("rev-parse", "--is-shallow-repository") == "true"
