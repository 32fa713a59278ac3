"""Starting the real command line, cut off from the developer's own settings."""

import os
import resource
import subprocess
import time

from tests.support import forking

_FOREIGN = ("HANGO_EVAL_", "LANGFUSE_", "BRAINTRUST_", "GITHUB_", "INPUT_", "NO_COLOR", "FORCE_COLOR")


def clean_environment(extra=None):
    kept = {
        k: v
        for k, v in os.environ.items()
        if not k.startswith(_FOREIGN) and k != "CI" and not k.lower().endswith("_proxy")
    }
    return kept | {name: str(value) for name, value in (extra or {}).items()}


class Cli:
    """The command line, run in one folder."""

    def __init__(self, folder):
        self.folder = folder

    def start(self, *arguments, env=None, popen=forking.new_process, **options):
        """By default in a new interpreter, as a test of start-up, signals or the terminal needs."""
        options = {"cwd": self.folder, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return popen([*forking.COMMAND_LINE, *map(str, arguments)], env=clean_environment(env), **options)

    def __call__(self, *arguments, timeout=300, **options):
        with self.start(*arguments, popen=forking.popen, **options) as process:
            try:
                stdout, stderr = process.communicate(timeout=timeout)
            finally:
                process.kill()
        assert "Traceback" not in (stderr or ""), stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


def is_running(pid):
    """A zombie, which a container with no init keeps for ever, is not."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")
