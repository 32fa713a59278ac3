import os
from pathlib import Path

import pytest

from tests.support.docs import ROOT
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
def frameworks_python(monkeypatch):
    """An interpreter with the real agent frameworks and nothing of ours. Their telemetry is off."""
    python = Path(os.environ.get("FRAMEWORKS_PYTHON") or ROOT / "build/frameworks/bin/python").absolute()
    if not python.exists():
        pytest.skip("`make test` installs the frameworks; or set FRAMEWORKS_PYTHON")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("PYDANTIC_AI_NO_BANNER", "1")
    return python


@pytest.fixture
def run(cli, hango):
    """`hango-eval run` against the `hango` stand-in."""
    return lambda *arguments, env=None, **options: cli(
        "run", *arguments, env=hango.env | (env or {}), **options
    )
