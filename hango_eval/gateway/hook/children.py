"""Keeps the model calls of the agent's child processes, and of its native code, in view.

A child that runs a new program gets the variables that lead it to the gate's proxy. The worker's own
environment is left alone, so its own requests go on as before. A forked child still has the hook, and only
needs a way to talk to the gate.
"""

import json
import os
import socket
import sys
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from hango_eval.gateway.hook.reporting import gate_threads, known_providers, wrap
from hango_eval.worker.inside import link

_MODEL_FREE_PROGRAMS = frozenset(
    {"uname", "ldconfig", "file", "gcc", "cc", "ld", "objdump", "lscpu", "lsb_release", "sysctl", "git"}
)
"""Libraries run these to learn about the machine. They are no reason for the gate to start its proxy."""

_is_starting: ContextVar[bool] = ContextVar("is_starting", default=False)
"""The ways to start a process are built on one another, and only the outermost asks the gate."""


def _program(command: Any) -> str:
    """Nothing for a line that a shell will read, unless it is a single word."""
    with suppress(TypeError, IndexError):
        path = os.fsdecode(command[0] if isinstance(command, list | tuple) else command)
        return "" if len(path.split()) > 1 else path.rpartition("/")[2]
    return ""


@contextmanager
def _watched(command: Any, given: Mapping[Any, Any] | None, *, pooled: bool = False) -> Iterator[Any]:
    """The environment for `command`, or None to leave it alone. Attempts may share a `pooled` process."""
    caller = link.caller.get()
    environment = None
    is_agents = threading.current_thread() not in gate_threads and not (
        caller and caller.role in ("check", "teardown")
    )
    if is_agents and not _is_starting.get() and _program(command) not in _MODEL_FREE_PROGRAMS:
        pairs = (os.environ if given is None else given).items()
        own = {os.fsdecode(name): os.fsdecode(value) for name, value in pairs}
        attempt = caller.attempt if caller and not pooled else None
        if added := link.ask("child_variables", {"attempt": attempt, "environment": own}).result():
            environment = own | added
    token = _is_starting.set(True)
    try:
        yield environment
    finally:
        _is_starting.reset(token)


def _popen(original: Any, process: Any, args: Any, *rest: Any, **options: Any) -> None:
    with _watched(args, options.get("env")) as environment:
        original(process, args, *rest, **(options | {"env": environment} if environment else options))


def _posix_spawn(original: Any, path: Any, argv: Any, env: Any, **options: Any) -> Any:
    with _watched(path, env) as environment:
        return original(path, argv, environment or env, **options)


def _execve(original: Any, path: Any, argv: Any, env: Any) -> Any:
    """How a forked child runs a program, as with pexpect."""
    with _watched(path, env) as environment:
        return original(path, argv, environment or env)


def _system(_: Any, command: Any) -> int:
    """`os.system` takes no environment. It returns a wait status, with the exit code in its high byte."""
    code: int = sys.modules["subprocess"].call(command, shell=True, close_fds=False)
    return code << 8 if code >= 0 else -code


def _fork_exec(original: Any, *arguments: Any) -> Any:
    """How `multiprocessing` and joblib spawn their workers. The sixth argument lists the environment."""
    if _is_starting.get() or "resource_tracker" in str(arguments[0]):
        return original(*arguments)
    given = None if arguments[5] is None else dict(entry.split(b"=", 1) for entry in arguments[5])
    with _watched(arguments[0], given, pooled=True) as environment:
        listed = environment and [os.fsencode(f"{name}={value}") for name, value in environment.items()]
        return original(*arguments[:5], listed or arguments[5], *arguments[6:])


def lead_native_code_to_the_proxy(_: Any) -> None:
    """For a client in Rust or C, which no patch can reach.

    `os.putenv` changes the environment that such code reads and leaves `os.environ` alone, so Python's own
    clients still go direct. The process of someone who calls our Python API is left alone, since it outlives
    the proxy.
    """
    if not gate_threads:
        added = link.ask("child_variables", {"attempt": None, "environment": dict(os.environ)}).result() or {}
        for name in added.keys() - known_providers().variables:
            os.putenv(name, added[name])


class _ChannelThroughParent(link.Channel):
    """A forked child's way to the gate. It waits for each message to arrive, so none is overtaken."""

    def __init__(self, parent: socket.socket) -> None:
        self._parent = parent.makefile("rwb")
        self._lock = threading.RLock()

    def _send(self, topic: str, payload: Any, *, is_question: bool) -> Any:
        with self._lock, suppress(OSError):
            self._parent.write(json.dumps([topic, payload, is_question]).encode() + b"\n")
            self._parent.flush()
            return json.loads(self._parent.readline() or "null")

    def post(self, topic: str, number: int | None, payload: Any) -> None:
        self._send(topic, payload, is_question=False)

    def flush(self) -> None:
        pass

    def ask(self, topic: str, payload: Any) -> Future[Any]:
        answer: Future[Any] = Future()
        answer.set_result(self._send(topic, payload, is_question=True))
        return answer


def _relay(child: socket.socket) -> None:
    with suppress(OSError, ValueError), child, child.makefile("rb") as lines:
        for line in lines:
            topic, payload, is_question = json.loads(line)
            answer = None
            if is_question:
                answer = link.ask(topic, payload).result()
            else:
                link.notify(topic, payload)
            child.sendall(json.dumps(answer).encode() + b"\n")


_forking = threading.local()


def _before_fork() -> None:
    _forking.ends = socket.socketpair() if link.channel else None


def _after_fork_in_parent() -> None:
    if _forking.ends:
        ours, childs = _forking.ends
        childs.close()
        ours.setblocking(True)
        threading.Thread(target=_relay, args=(ours,), daemon=True).start()


def _after_fork_in_child() -> None:
    # A pool's worker goes on to serve other attempts, so the gate attributes its calls by their content.
    link.forked()
    link.loading = False
    if _forking.ends:
        parents, ours = _forking.ends
        parents.close()
        ours.setblocking(True)
        link.channel = _ChannelThroughParent(ours)


def patch(subprocess: Any) -> None:
    wrap(subprocess.Popen, "__init__", _popen)
    if os.name == "posix":
        wrap(os, "system", _system)
        wrap(os, "execve", _execve)
        wrap(os, "execv", lambda _, path, argv: os.execve(path, argv, os.environ))
        wrap(os, "posix_spawn", _posix_spawn)
        wrap(os, "posix_spawnp", _posix_spawn)
        wrap(sys.modules["_posixsubprocess"], "fork_exec", _fork_exec)
        os.register_at_fork(
            before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
        )
