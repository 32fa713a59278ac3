"""Finding and calling the Python functions that tasks name as `path/to/file.py:function`.

Calling a task's function, sync or async, from the gate's event loop.

Where a task's code runs: daemon threads, which can neither stall the gate nor keep it from ending.

Importing a task's code into this process.

Letting a task's code import the modules beside it, and no other task's by mistake.

What a task's own code prints: not a result, and not trusted.

References to functions, written `path/to/file.py:function`.
"""

import ast
import asyncio
import concurrent.futures.thread
import functools
import importlib.util
import inspect
import io
import math
import os
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, TextIO
from weakref import WeakKeyDictionary

from pydantic import AfterValidator, ValidationInfo

from hango_eval._util.redaction import redact
from hango_eval._util.text import digest, printable, well_formed
from hango_eval.errors import AttemptError


def split(reference: str) -> tuple[Path, str]:
    file, _, name = reference.rpartition(":")
    return Path(file), name


def locate(reference: str, info: ValidationInfo) -> str:
    """Make the path relative to the working directory; it may also be relative to the task's folders."""
    file, name = split(reference.replace("\\", "/"))
    if file.suffix != ".py" or not name.isidentifier():
        raise ValueError(f"{reference!r} is not of the form path/to/file.py:function")
    for folder in (Path(), *(info.context or ())):
        if (folder / file).is_file():
            return f"{(folder / file).as_posix()}:{name}"
    raise ValueError(f"there is no file {str(file)!r} in the working directory or beside the task")


FunctionReference = Annotated[str, AfterValidator(locate)]


@functools.lru_cache(maxsize=1024)
def _source_digest(path: Path, modified: int) -> str:
    return digest(path.read_text(encoding="utf-8", errors="replace"))


def version(reference: str) -> str:
    """Changes when the function's file does, wherever that file lies."""
    file, name = split(reference)
    return f"{name}@{_source_digest(file.absolute(), file.stat().st_mtime_ns)}"


class _SafeLines(io.RawIOBase):
    """Passes on whole lines only, so that a secret written in pieces is still recognised."""

    name = "<stderr>"

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._pending, self._lock = stream, bytearray(), threading.RLock()

    def write(self, data: Any) -> int:
        lines, newline, rest = bytes(data).rpartition(b"\n")
        with self._lock:
            if newline:
                text, self._pending = (self._pending + lines + newline).decode(errors="replace"), bytearray()
                print(printable(redact(text)), end="", file=self._stream, flush=True)
            self._pending += rest
        return len(data)

    def close(self) -> None:
        """End the last line but stay open: a logger that was set up on import keeps this stream."""
        if self._pending:
            self.write(b"\n")

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()


@contextmanager
def captured_output() -> Iterator[None]:
    """Send all that is printed to stderr, redacted and inert. Start a progress bar before entering."""
    lines = _SafeLines(sys.stderr)
    stream = io.TextIOWrapper(lines, "utf-8", "replace", newline="\n", write_through=True)
    # rich draws on the stream that this names, so a progress bar keeps its control codes.
    vars(stream)["rich_proxied_file"] = getattr(sys.stderr, "rich_proxied_file", sys.stderr)
    try:
        with redirect_stdout(stream), redirect_stderr(stream):
            yield
    finally:
        lines.close()


_folders: set[Path] = set()


def _imported_names(file: Path) -> Iterator[str]:
    """Read from the source, since a function may import only when it is called."""
    with suppress(SyntaxError):  # Importing the file reports it.
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (name for alias in node.names for name in (alias.name.split(".")[0], alias.name))
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield from (node.module.split(".")[0], node.module)
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _find(name: str, folders: Iterable[Path]) -> Path | None:
    stem = name.replace(".", "/")
    files = (folder / f"{stem}{ending}" for folder in folders for ending in ("/__init__.py", ".py"))
    return next(filter(Path.is_file, files), None)


def make_importable(file: Path, project: Path) -> None:
    """Raises ImportError if the file would get another folder's module in place of its own."""
    own = file.parent, project
    # At the end of the path, so that nothing shadows our own imports.
    sys.path.extend(str(folder) for folder in own if str(folder) not in sys.path)
    _folders.update(own)
    searched = [folder for folder in map(Path, sys.path) if folder in _folders]
    sources = [file]
    for source in sources:
        for name in _imported_names(source):
            if name in sys.stdlib_module_names or not (meant := _find(name, own)):
                continue
            if (found := _find(name, searched)) != meant:
                raise ImportError(f"{meant} and {found} would both be the module {name!r}; rename one")
            if meant.is_relative_to(file.parent) and meant not in sources:
                sources.append(meant)


class UserCodeError(Exception):
    """A task's own code raised. The message names what it raised, and `__cause__` is that."""

    def __init__(self, cause: BaseException) -> None:
        super().__init__(well_formed(f"{type(cause).__name__}: {cause}".removesuffix(": ")))


class _WorkingDirectory:
    """Undoes a function's `os.chdir` once no other function is being waited for."""

    _users = 0

    def __enter__(self) -> Path:
        if not self._users:
            self._home = Path.cwd()
        self._users += 1
        return self._home

    def __exit__(self, *_: object) -> None:
        self._users -= 1
        if not self._users:
            os.chdir(self._home)


working_directory = _WorkingDirectory()


@functools.cache
def _import(path: Path, project: Path) -> ModuleType:
    make_importable(path, project)
    name = f"{path.stem}_{digest(str(path), 8)}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with captured_output():
        spec.loader.exec_module(module)
    return module


def load(reference: str) -> Callable[..., Any]:
    file, name = split(reference)
    try:
        with working_directory as home:
            function: Callable[..., Any] = getattr(_import(Path(os.path.normpath(home / file)), home), name)
        inspect.signature(function)
    except (Exception, SystemExit) as error:
        raise UserCodeError(error) from error
    return function


_SECONDS_TO_CLEAN_UP = 1.0
_SECONDS_UNTIL_BLOCKED = 0.1

# Which call each task on the shared loop descends from.
_caller: ContextVar[object] = ContextVar("caller", default=None)
_callers: WeakKeyDictionary[asyncio.Task[Any], object] = WeakKeyDictionary()


def in_thread(function: Callable[[], Any]) -> Future[Any]:
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return outcome


def abandon_pools() -> None:
    """Python waits at exit for every pool's threads, even those that a function left hanging."""
    awaited = getattr(concurrent.futures.thread, "_threads_queues", {})  # No public call does this.
    for thread in threading.enumerate():
        if thread.daemon:  # Inherited from the thread that the function ran in.
            awaited.pop(thread, None)


class _DaemonExecutor(ThreadPoolExecutor):
    """Serves `asyncio.to_thread`. In a pool of fixed size, calls would queue behind ones that hang."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        return in_thread(functools.partial(function, *arguments, **keywords))


def _new_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
    task = asyncio.Task(coroutine, loop=loop, **options)
    _callers[task] = _caller.get()
    return task


@functools.cache
def _shared_loop() -> asyncio.AbstractEventLoop:
    """One for all calls, because an async client made on import works on only one loop."""
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_DaemonExecutor())
    loop.set_task_factory(_new_task)

    def serve() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # A task that raises these stops its loop.
                loop.run_forever()

    in_thread(serve)
    return loop


class LoopCall:
    """An awaitable, started on the shared loop."""

    def __init__(self, awaitable: Awaitable[Any]) -> None:
        self._loop = _shared_loop()
        self.outcome: Future[Any] = Future()
        self.outcome.set_running_or_notify_cancel()
        self._loop.call_soon_threadsafe(self._start, awaitable)

    def _start(self, awaitable: Awaitable[Any]) -> None:
        _caller.set(self.outcome)
        self._task = asyncio.ensure_future(awaitable)
        self._task.add_done_callback(self._finish)

    def _finish(self, task: asyncio.Future[Any]) -> None:
        try:
            self.outcome.set_result(task.result())
        except BaseException as error:
            self.outcome.set_exception(error)

    async def is_blocked_by_another(self) -> bool:
        running = asyncio.current_task(self._loop)
        if running is None or _callers.get(running, self.outcome) is self.outcome:
            return False
        answer: Future[None] = Future()
        self._loop.call_soon_threadsafe(answer.set_result, None)
        return not await ends_within(answer, _SECONDS_UNTIL_BLOCKED)

    async def cancel(self) -> None:
        """Gives its `finally` blocks a moment to run."""
        self._loop.call_soon_threadsafe(lambda: self._task.cancel())
        await ends_within(self.outcome, _SECONDS_TO_CLEAN_UP)


async def ends_within(outcome: Future[Any], seconds: float | None) -> bool:
    """Waits without raising what `outcome` holds, which may be SystemExit or CancelledError."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # The run is over, and its loop closed.
            loop.call_soon_threadsafe(ended.set)

    outcome.add_done_callback(wake)
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await ended.wait()
    return ended.is_set()


def _accepted(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    kinds = [parameter.kind for parameter in inspect.signature(function).parameters.values()]
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        return arguments
    return arguments[: sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)]


async def call(reference: str, *arguments: Any, within: float | None = None) -> Any:
    """Call it with as many of `arguments` as it takes. Raises TimeoutError after `within` seconds."""

    function = load(reference)
    deadline = time.monotonic() + (math.inf if within is None else within)
    ended, running = False, None
    with working_directory:
        outcome = in_thread(functools.partial(function, *_accepted(function, arguments)))
        try:
            ended = await ends_within(outcome, within)
            if ended and outcome.exception() is None and inspect.isawaitable(outcome.result()):
                running = LoopCall(outcome.result())
                outcome, ended = running.outcome, False
                ended = await ends_within(outcome, within and deadline - time.monotonic())
                if not ended and await running.is_blocked_by_another():
                    raise AttemptError(f"{reference} ran out of time while another async function blocked")
        finally:
            if not ended:
                abandon_pools()
                if running:
                    await running.cancel()
    # Code that holds the interpreter's lock also holds up the timer.
    if not ended or time.monotonic() > deadline:
        raise TimeoutError
    if (error := outcome.exception()) is not None:
        raise UserCodeError(error) from error
    return outcome.result()


__all__ = ["FunctionReference", "UserCodeError", "call", "captured_output", "load", "locate", "version"]
