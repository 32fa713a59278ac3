"""Python's garbage collector, set for a short program that keeps most of what it makes."""

import atexit
import gc


def collect_less_often() -> None:
    """Only for a process of our own. A program that calls the Python API keeps its own settings."""
    # By default, every few hundred new objects start a search that finds almost nothing to free.
    gc.set_threshold(50_000)
    # Our files are closed by then, so the last search, through every module and result, is of no use.
    atexit.register(gc.freeze)
