"""Runs the command line or the action in a fork of a warm process, which spares each call its imports.

The fork is a process of its own, with the call's folder, environment, pipes and exit code. A call that a fork
could not serve faithfully gets a new interpreter.
"""

import atexit
import functools
import itertools
import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

COMMAND_LINE = [sys.executable, "-P", "-m", "hango_eval"]
ENTRYPOINT = [sys.executable, "-I", "-u", str(Path(__file__).parents[2] / "entrypoint.py")]

READ_AT_START_UP = ("PYTHON", "LC_", "LANG=", "LD_")
"""How the variables begin that an interpreter reads only as it starts."""

MACHINE_ENVIRONMENT = dict(os.environ)
"""The variables that pytest was started with, before any fixture changed them."""

is_enabled = False
"""pytest turns it on. The benchmarks share these helpers, and must time what a user would wait for."""


def new_process(command, **options):
    return subprocess.Popen(command, encoding="utf-8", **options)


def popen(command, *, cwd, env, stdout, stderr, stdin=subprocess.DEVNULL, **options):
    """Like `new_process`, but quick where it can be."""
    is_ours = command[:4] in (COMMAND_LINE, ENTRYPOINT)
    is_plain = stdin == subprocess.DEVNULL and stdout == subprocess.PIPE and options.keys() <= {"preexec_fn"}
    if is_enabled and is_ours and is_plain and not _changes_start_up(env):
        return Fork(command[3:], cwd, env, stderr, **options)
    return new_process(command, cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr, **options)


def _changes_start_up(env):
    changed = (name for name, value in env.items() if value != MACHINE_ENVIRONMENT.get(name))
    return any(f"{name}=".startswith(READ_AT_START_UP) for name in changed)


class WarmProcess:
    """A running `warm_process.py`, and the socket on which it takes requests."""

    def __init__(self, *more_modules):
        self._channel, theirs = socket.socketpair()
        self._lock = threading.Lock()
        script = Path(__file__).with_name("warm_process.py")
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", script, str(theirs.fileno()), *more_modules],
                pass_fds=[theirs.fileno()],
                env=MACHINE_ENVIRONMENT,
                # Python sets up its standard streams for the kind of file that they are at the start.
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        atexit.register(self.close)

    def ask(self, request, streams=()):
        with self._lock, suppress(ConnectionError):
            socket.send_fds(self._channel, [b"!"], streams)
            self._channel.sendall(json.dumps(request).encode() + b"\n")
            with self._channel.makefile("rb") as replies:
                if reply := replies.readline():
                    return json.loads(reply)
        raise RuntimeError(f"the warm process ended:\n{self.process.stderr.read().decode()}")

    def close(self):
        self.process.kill()
        self.process.wait()


@functools.cache
def _warm_process(name):
    return WarmProcess("hango_eval.local.demo") if name == "local server" else WarmProcess()


# Two take turns, so that a run and the next one order their sets differently, as real processes do.
_turns = itertools.cycle(("first", "second"))


class Fork:
    """One call, with the part of `subprocess.Popen` that tests use."""

    def __init__(self, argv, cwd, env, stderr, preexec_fn=None):
        """The fork imports `preexec_fn` by its name, so it cannot be a lambda or a nested function."""
        self.args = argv
        self.returncode = None
        self.stderr = None
        self._warm = _warm_process("local server" if argv[1:2] in (["serve"], ["demo"]) else next(_turns))

        self.stdout, their_stdout = _pipe()
        if stderr == subprocess.PIPE:
            self.stderr, their_stderr = _pipe()
        else:
            their_stderr = os.dup(their_stdout if stderr == subprocess.STDOUT else stderr.fileno())
        streams = [os.open(os.devnull, os.O_RDONLY), their_stdout, their_stderr]
        call = {"argv": argv, "cwd": str(Path(cwd).absolute()), "env": env}
        if preexec_fn:
            call["preexec_fn"] = f"{preexec_fn.__module__}:{preexec_fn.__qualname__}"
        self.pid = self._warm.ask(call, streams)
        for stream in streams:
            os.close(stream)

    def communicate(self, timeout):
        output = {pipe: bytearray() for pipe in (self.stdout, self.stderr) if pipe}
        deadline = time.monotonic() + timeout
        with selectors.DefaultSelector() as selector:
            for pipe in output:
                selector.register(pipe, selectors.EVENT_READ)
            while selector.get_map():
                if time.monotonic() > deadline:
                    self.kill()
                    raise subprocess.TimeoutExpired(self.args, timeout, *map(bytes, output.values()))
                for key, _ in selector.select(deadline - time.monotonic()):
                    if data := os.read(key.fd, 65536):
                        output[key.fileobj] += data
                    else:
                        selector.unregister(key.fileobj)
        self._finish()
        return _as_text(output[self.stdout]), _as_text(output[self.stderr]) if self.stderr else None

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _finish(self):
        for pipe in filter(None, (self.stdout, self.stderr)):
            pipe.close()
        if self.returncode is None:
            self.returncode = self._warm.ask({"wait_for": self.pid})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._finish()


def _pipe():
    """Our end as a text file, and the descriptor of the other."""
    reading, writing = os.pipe()
    return os.fdopen(reading, encoding="utf-8"), writing


def _as_text(data):
    """With universal newlines, as `subprocess.Popen` gives it."""
    return data.decode().replace("\r\n", "\n").replace("\r", "\n")
