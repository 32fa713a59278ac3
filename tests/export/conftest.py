from contextlib import contextmanager

import pytest

from tests.export.fake_braintrust import FakeBraintrust
from tests.export.fake_langfuse import VERSIONS, FakeLangfuse


@contextmanager
def keeping_its_contract(stand_in):
    with stand_in:
        yield stand_in
    assert not stand_in.violations


@pytest.fixture(params=VERSIONS)
def langfuse(request):
    with keeping_its_contract(FakeLangfuse(request.param)) as server:
        yield server


@pytest.fixture
def braintrust():
    with keeping_its_contract(FakeBraintrust()) as server:
        yield server


@pytest.fixture
def push(cli):
    """`hango-eval push` to a stand-in, which must end with the exit code `expect`."""

    def push(path, server, *arguments, env=None, expect=0):
        service = "langfuse" if isinstance(server, FakeLangfuse) else "braintrust"
        done = cli("push", path, "--to", service, *arguments, env=server.env | (env or {}))
        assert done.returncode == expect, done.stderr
        return done

    return push
