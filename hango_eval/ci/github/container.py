"""Being root, and process 1, in a container that works on someone else's files."""

import gc
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


def on_stop(handler: Callable[[int, Any], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)


@contextmanager
def as_main_process() -> Iterator[None]:
    # Process 1 never gets a signal that it has no handler for.
    on_stop(signal.default_int_handler)
    gc.set_threshold(50_000)  # The default rescans the modules many times while they are imported.
    written = _watch_writes() if os.geteuid() == 0 else set()
    try:
        yield
    finally:
        on_stop(lambda *_: None)
        _give_to_folder_owners(written)
        gc.freeze()


def _watch_writes() -> set[Path]:
    """Collect what this process writes, whichever command, option or library chose the place."""
    written: set[Path] = set()

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.mkdir" or (event == "open" and arguments[2] & os.O_CREAT):
            path = arguments[0]
        elif event == "os.rename":
            path = arguments[1]
        else:
            return
        if not isinstance(path, int):
            written.add(Path(os.fsdecode(path)).absolute())

    sys.addaudithook(note)
    return written


def _give_to_folder_owners(paths: set[Path]) -> None:
    # Sorting puts a new folder before what is in it.
    for path in sorted(paths):
        with suppress(OSError):
            folder = path.parent.stat()
            if folder.st_uid != 0 and path.lstat().st_uid == 0:
                os.lchown(path, folder.st_uid, folder.st_gid)
