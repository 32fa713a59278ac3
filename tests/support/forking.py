"""Runs the command line or the action in a fork of a warm process, which spares each call its imports.

The fork is a process of its own, with the call's folder, environment, pipes and exit code. A call that a fork
could not serve faithfully gets a new interpreter.
"""

import atexit
import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

COMMAND_LINE = [sys.executable, "-P", "-m", "hango_eval"]
ENTRYPOINT = [sys.executable, "-I", "-u", str(Path(__file__).parents[2] / "entrypoint.py")]

READ_AT_START_UP = ("PYTHON", "LC_", "LANG=", "LD_")
"""How the variables begin that an interpreter reads only as it starts."""

_FIRST_ENVIRONMENT = dict(os.environ)

is_enabled = True


def new_process(command, **options):
    return subprocess.Popen(command, encoding="utf-8", **options)


def popen(command, *, cwd, env, stdout, stderr, **options):
    """Like `new_process`, but quick, for a caller that only waits for the output."""
    is_ours = command[:4] in (COMMAND_LINE, ENTRYPOINT)
    is_piped = stdout == subprocess.PIPE and stderr in (subprocess.PIPE, subprocess.STDOUT)
    if is_enabled and is_ours and is_piped and not options and not _changes_start_up(env):
        return Fork(command[3:], cwd, env, merges_output=stderr == subprocess.STDOUT)
    return new_process(command, cwd=cwd, env=env, stdout=stdout, stderr=stderr, **options)


def _changes_start_up(env):
    changed = (name for name, value in env.items() if value != _FIRST_ENVIRONMENT.get(name))
    return any(f"{name}=".startswith(READ_AT_START_UP) for name in changed)


class WarmProcess:
    """A running `warm_process.py`, which serves one call at a time."""

    def __init__(self):
        self.channel, theirs = socket.socketpair()
        script = Path(__file__).with_name("warm_process.py")
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", script, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=_FIRST_ENVIRONMENT,
                # Python sets up its standard streams for the kind of file that they are at the start.
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        self.lines = self.channel.makefile("rb")
        atexit.register(self.close)

    def fork(self, call, streams):
        """The fork's process id."""
        socket.send_fds(self.channel, [b"!"], streams)
        self.read_line()
        self.channel.sendall(json.dumps(call).encode() + b"\n")
        return int(self.read_line())

    def read_line(self):
        with suppress(ConnectionError):
            if line := self.lines.readline():
                return line
        raise RuntimeError(f"the warm process ended:\n{self.process.stderr.read().decode()}")

    def close(self):
        self.process.kill()
        self.process.wait()


_idle = deque()


def _take_warm_process():
    """Two take turns, so that a run and the next one order their sets differently, as real processes do."""
    return _idle.popleft() if len(_idle) >= 2 else WarmProcess()


class Fork:
    """One call, with the part of `subprocess.Popen` that waiting for it needs."""

    def __init__(self, argv, cwd, env, merges_output):
        self.argv = argv
        self.returncode = None
        self.warm = _take_warm_process()
        pipes = [os.pipe() for _ in range(1 if merges_output else 2)]
        self.output = {reading: bytearray() for reading, _ in pipes}
        writing = [end for _, end in pipes]
        call = {"argv": argv, "cwd": os.path.abspath(cwd), "env": env}  # noqa: PTH100
        with Path(os.devnull).open() as nothing:
            self.pid = self.warm.fork(call, [nothing.fileno(), writing[0], writing[-1]])
        for end in writing:
            os.close(end)

    def communicate(self, timeout):
        try:
            self._read_output(timeout)
        except BaseException:
            self.kill()
            raise
        finally:
            for pipe in self.output:
                os.close(pipe)
            self.returncode = int(self.warm.read_line())
            _idle.append(self.warm)
        texts = [_as_text(data) for data in self.output.values()]
        return texts[0], texts[1] if len(texts) > 1 else None

    def _read_output(self, timeout):
        deadline = time.monotonic() + timeout
        with selectors.DefaultSelector() as selector:
            for pipe in self.output:
                selector.register(pipe, selectors.EVENT_READ)
            while selector.get_map():
                if time.monotonic() > deadline:
                    raise subprocess.TimeoutExpired(self.argv, timeout)
                for key, _ in selector.select(deadline - time.monotonic()):
                    if data := os.read(key.fd, 65536):
                        self.output[key.fd] += data
                    else:
                        selector.unregister(key.fd)

    def kill(self):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


def _as_text(data):
    """With universal newlines, as `subprocess.Popen` gives it."""
    return data.decode().replace("\r\n", "\n").replace("\r", "\n")
