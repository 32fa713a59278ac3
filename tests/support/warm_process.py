"""A script that imports the package once, and then runs each program that it is sent in a fork of itself.

`forking.py` starts it, with a socket and any more modules to import. A fork has the state of a process that
has only imported, so nothing that one run registers, caches or sets can reach the next.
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

import genai_prices
import pydantic

import hango_eval
from hango_eval.report import markdown, page

NOT_PRELOADED = ("hango_eval.__main__", "hango_eval.local", "hango_eval.worker.inside")
"""The first would run, the second is large and seldom needed, and the third belongs in a worker."""

LAZY_LIBRARIES = (
    "anyio._backends._asyncio",
    "dotenv",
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


def load_prices():
    """The first look-up loads the list and compiles its patterns."""
    genai_prices.calc_price(genai_prices.Usage(input_tokens=1), "gpt-4o")


def warm_up(more_modules):
    import_tree(hango_eval)
    for name in (*LAZY_LIBRARIES, *more_modules):
        importlib.import_module(name)
    build_models(pydantic.BaseModel)
    compile_templates()
    load_prices()
    for generator in gc.get_objects():
        if type(generator) is random.Random:
            os.register_at_fork(after_in_child=generator.seed)
    # A fork's garbage collector would otherwise touch, and so copy, every page.
    gc.freeze()


def serve(channel):
    """Answers a call with its fork's id, and `wait_for` with a fork's exit code.

    It returns only in a fork, with the call to make and its standard streams.
    """
    while True:
        marker, streams, _, _ = socket.recv_fds(channel, 1, 3)
        if not marker:
            sys.exit()
        with channel.makefile("rb") as lines:
            request = json.loads(lines.readline())
        if "wait_for" in request:
            _, status = os.waitpid(request["wait_for"], 0)
            reply = os.waitstatus_to_exitcode(status)
        elif (reply := os.fork()) == 0:
            channel.close()
            return request, streams
        for stream in streams:
            os.close(stream)
        channel.sendall(b"%d\n" % reply)


def run(call, streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(call["cwd"])
    os.environ.clear()
    os.environ.update(call["env"])
    time.tzset()
    tempfile.tempdir = None
    if name := call.get("preexec_fn"):
        pkgutil.resolve_name(name)()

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
    warm_up(sys.argv[2:])
    run(*serve(socket.socket(fileno=int(sys.argv[1]))))
