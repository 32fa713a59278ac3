"""A script that imports the package once, and then runs each program that it is sent in a fork of itself.

`forking.py` starts it, and gives it a socket. A fork has the state of a process that has only imported, so
nothing that one run registers, caches or sets can reach the next.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import random
import runpy
import socket
import sys
import tempfile
import threading
import time

import pydantic

import hango_eval
from hango_eval.report import markdown, page

NOT_PRELOADED = ("hango_eval.__main__", "hango_eval.local", "hango_eval.worker.inside")
"""The first would run, the second is large and seldom needed, and the third belongs in a worker."""

LAZY_LIBRARIES = (
    "anyio._backends._asyncio",
    "dotenv",
    "genai_prices.data",
    "github",
    "httpcore",
    "pathspec",
    "re2",
    "tenacity",
)


def import_tree(package):
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if found.name not in NOT_PRELOADED:
            module = importlib.import_module(found.name)
            if found.ispkg:
                import_tree(module)


def build_models(base):
    """The package has pydantic build each validator on first use, which every fork would repeat."""
    for model in base.__subclasses__():
        if model.__module__.startswith("hango_eval."):
            model.model_rebuild(raise_errors=False)
        build_models(model)


def compile_templates():
    markdown._macros()
    page._page_template()


def warm_up():
    import_tree(hango_eval)
    for name in LAZY_LIBRARIES:
        importlib.import_module(name)
    build_models(pydantic.BaseModel)
    compile_templates()
    for generator in gc.get_objects():
        if type(generator) is random.Random:
            os.register_at_fork(after_in_child=generator.seed)
    # A fork's garbage collector would otherwise touch, and so copy, every page.
    gc.freeze()


def fork_for_each_call(channel):
    """Returns only in a fork, with the call to make and its standard streams."""
    lines = channel.makefile("rb")
    while True:
        marker, streams, _, _ = socket.recv_fds(channel, 1, 3)
        if not marker:
            sys.exit()
        channel.sendall(b"ready\n")
        call = json.loads(lines.readline())
        pid = os.fork()
        if pid == 0:
            lines.close()
            channel.close()
            return call, streams
        for stream in streams:
            os.close(stream)
        channel.sendall(b"%d\n" % pid)
        _, status = os.waitpid(pid, 0)
        channel.sendall(b"%d\n" % os.waitstatus_to_exitcode(status))


def run(call, streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(call["cwd"])
    os.environ.clear()
    os.environ.update(call["env"])
    time.tzset()
    tempfile.tempdir = None

    sys.argv = call["argv"]
    try:
        if sys.argv[0].endswith(".py"):
            runpy.run_path(sys.argv[0], run_name="__main__")
        else:
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        if not isinstance(ending.code, int):
            raise
        exit_quickly(ending.code)


def exit_quickly(code):
    """End as Python does, except for freeing the modules, which takes longer than most calls."""
    threading._shutdown()
    atexit._run_exitfuncs()
    gc.collect()
    os._exit(code)


if __name__ == "__main__":
    warm_up()
    run(*fork_for_each_call(socket.socket(fileno=int(sys.argv[1]))))
