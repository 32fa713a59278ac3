import pytest

from tests.support.fake_hango import FakeHango
from tests.support.process import Cli
from tests.support.scripted_model import ScriptedModel


@pytest.fixture
def cli(tmp_path):
    """Runs the real command line in `tmp_path`."""
    return Cli(tmp_path)


@pytest.fixture
def hango():
    with FakeHango() as server:
        yield server


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def run(cli, hango):
    """`hango-eval run` against the `hango` stand-in."""
    return lambda *arguments, env=None, **options: cli(
        "run", *arguments, env=hango.env | (env or {}), **options
    )
