"""Explanations for the mistakes that only happen inside a workflow."""

import re
import socket
from urllib.parse import urlsplit

_OWN_HOST = re.compile(r"localhost|127(\.\d+){3}|0\.0\.0\.0|::1|host\.docker\.internal")

WRONG_EVENT = (
    "pull_request_target checks out the default branch, so its verdict would not be about this "
    "pull request, and it hands secrets to forks. Use pull_request."
)


def no_secrets(outsider: str) -> str:
    ways = "Add the same secrets under Settings > Secrets and variables > Dependabot"
    if outsider != "Dependabot":
        ways = "A maintainer can review the change and push it to a branch of this repository"
    return (
        f"GitHub gives no secrets to a pull request from {outsider}, so the agent was not evaluated. "
        f"{ways}, or skip this job for such pull requests and gate them in the merge queue."
    )


def wrong_host(base_url: str | None) -> str | None:
    """Why the server is out of reach, if its address only works on the runner itself."""
    url = urlsplit(base_url or "")
    if not _OWN_HOST.fullmatch(url.hostname or ""):
        return None
    port = url.port or (443 if url.scheme == "https" else 80)
    try:
        socket.create_connection((url.hostname, port), timeout=1).close()
    except OSError:
        return (
            f"The action runs in a container of its own, where {url.hostname} is not the runner. "
            "Reach a service container by its name under 'services:'. A server that an earlier step started "
            "must listen on the Docker bridge, 172.17.0.1 in a job without services: use that in base-url."
        )
    return None
