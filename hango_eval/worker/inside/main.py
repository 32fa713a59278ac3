"""The script that the gate starts. It reads requests on stdin and answers on stdout."""

from __future__ import annotations

import importlib.util
import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress
from typing import IO, Any


def _mount_package() -> None:
    """Make `hango_eval` importable without putting the gate's other packages on the path."""
    folder = __file__
    for _ in range(3):
        folder = os.path.dirname(folder)  # noqa: PTH120
    spec = importlib.util.spec_from_file_location("hango_eval", f"{folder}/__init__.py")
    assert spec and spec.loader
    package = importlib.util.module_from_spec(spec)
    sys.modules["hango_eval"] = package
    spec.loader.exec_module(package)

    from hango_eval.errors import AttemptError, EvalError
    from hango_eval.worker.inside.context import Case, CheckContext

    vars(package).update(AttemptError=AttemptError, EvalError=EvalError, Case=Case, CheckContext=CheckContext)


def _take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Keep stdin and stdout for the gate. Users' code reads nothing, and prints to stderr."""
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    return requests, replies


def _report_variables() -> None:
    """Have the gate know of each variable that is set, and so redact it, before it can be printed."""
    from hango_eval.worker.inside import link

    putenv = os.putenv

    def reporting(name: Any, value: Any) -> None:
        link.ask("environment", {os.fsdecode(name): os.fsdecode(value)}).result()
        putenv(name, value)

    os.putenv = reporting


def _end_group() -> None:
    if os.name == "posix" and os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)


def main() -> None:
    if sys.version_info < (3, 10):  # noqa: UP036 (this is the user's interpreter)
        sys.exit(f"this is Python {sys.version.split()[0]}")
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):  # noqa: PTH120
        del sys.path[0]
    requests, replies = _take_pipes()
    _mount_package()

    from hango_eval.gateway import hook
    from hango_eval.worker.inside import imports, link, threads
    from hango_eval.worker.inside.server import WorkerServer

    def write(line: bytes) -> None:
        with suppress(OSError):  # The gate has gone, which `read` finds out too.
            replies.write(line)
            replies.flush()

    def read() -> None:
        try:
            while batch := pickle.load(requests):  # An empty batch tells the worker to exit.
                server.receive(batch)
        except (EOFError, pickle.UnpicklingError):  # The gate was killed, and cannot tidy up.
            _end_group()
        except BaseException:
            traceback.print_exc()
            _end_group()
        channel.stop_waiting()
        server.stop()

    channel = link.Channel(write)
    link.channel = channel
    server = WorkerServer(channel)
    if os.name == "posix":
        os.register_at_fork(after_in_child=link.forked)
    _report_variables()
    hook.install()
    threads.watch()
    imports.distrust_fresh_bytecode()
    threading.Thread(target=read, daemon=True).start()
    server.serve()


if __name__ == "__main__":
    main()
elif __name__ == "__mp_main__":  # A process that `multiprocessing` spawned imports the same code.
    _mount_package()
