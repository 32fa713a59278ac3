"""What differs inside the image: the process is root, and the machine around it is out of reach."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from hango_eval._util.hosts import is_this_machine

_NEVER_WRITTEN = {".git", ".venv", "node_modules"}


@contextmanager
def handing_over_new_files(top: Path) -> Iterator[None]:
    """Afterwards, give what root has written under `top` to the owner of the folder that it is in."""
    began = time.time()
    try:
        yield
    finally:
        if os.geteuid() == 0 and top != top.parent:
            _hand_over(top, began)


def _hand_over(top: Path, since: float) -> None:
    # From the top down, so that a new folder has its owner before its files ask for it.
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name not in _NEVER_WRITTEN]
        with suppress(OSError):
            owner = Path(folder).stat()
            if owner.st_uid == 0 or owner.st_mtime < since:
                continue
            for path in (Path(folder, name) for name in (*folders, *files)):
                if (status := path.lstat()).st_uid == 0 and status.st_ctime >= since:
                    os.lchown(path, owner.st_uid, owner.st_gid)


def wrong_host(base_url: str | None) -> str | None:
    """Why the server is out of reach, if its address only works outside the container."""
    url = urlsplit(base_url or "")
    if url.hostname != "host.docker.internal" and not is_this_machine(url.hostname):
        return None
    port = url.port or (443 if url.scheme == "https" else 80)
    try:
        socket.create_connection((url.hostname, port), timeout=1).close()
    except OSError:
        return (
            f"The action runs in a container of its own, where {url.hostname} is not the runner. "
            "Use the host action (OWNER/hango-eval/host), which runs on the runner itself. "
            "Or reach a service container by its name under 'services:', and a server that an earlier step "
            "started at the Docker bridge, 172.17.0.1 in a job without services."
        )
    return None
