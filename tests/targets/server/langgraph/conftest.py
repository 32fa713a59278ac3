import pytest

from tests.support.builders import attempts_by_task, write_task
from tests.targets.server.langgraph.stand_in import FakeLangGraph


@pytest.fixture
def server():
    with FakeLangGraph() as stand_in:
        yield stand_in


@pytest.fixture
def run(cli, server):
    """`hango-eval run` against `server`."""
    return lambda *arguments, env=None: cli("run", *arguments, env=server.env | (env or {}))


@pytest.fixture
def attempt(run, tmp_path):
    """Runs one task once, and gives the attempt as the results file has it."""

    def run_task(*checks, options=(), **fields):
        write_task(tmp_path, "greet", *checks, **fields)
        done = run(*options)
        assert done.returncode in (0, 3), done.stderr
        return attempts_by_task(tmp_path)["greet"][-1]

    return run_task
