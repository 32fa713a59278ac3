import gc
import os
import subprocess
from pathlib import Path

import certifi
import pytest

from hango_eval._util.collector import collect_less_often
from hango_eval._util.network import BUNDLE_VARIABLES
from tests.support import forking
from tests.support.docs import ROOT
from tests.support.fake_hango import FakeHango
from tests.support.process import Cli
from tests.support.scripted_model import ScriptedModel

STARTING_A_PROCESS = {
    "action",
    "browser",
    "cli",
    "container",
    "frameworks_python",
    "graded",
    "repository",
    "server",
}
"""A test that uses one of these fixtures, however indirectly, is marked `process`."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if STARTING_A_PROCESS.intersection(item.fixturenames):
            item.add_marker("process")


def pytest_addoption(parser):
    parser.addoption(
        "--no-fork", action="store_true", help="start a new interpreter for every call of the command line"
    )


def pytest_xdist_auto_num_workers():
    """Many tests wait for a timeout or a retry, so a few more workers than cores keep the cores busy."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores + 2


def pytest_collection_finish():
    """The modules and tests that are loaded by now stay, so the garbage collector need not search them."""
    gc.freeze()


def pytest_configure(config):
    collect_less_often()
    forking.is_enabled = not config.option.no_fork

    def refuse(self, command, *_, **__):
        pytest.fail(f"this test starts {command}, so give it @pytest.mark.process")

    if config.option.markexpr == "not process" and not config.getoption("numprocesses", None):
        subprocess.Popen.__init__ = refuse


@pytest.fixture(scope="session", autouse=True)
def one_certificate_authority(tmp_path_factory):
    """Each new HTTP client reads every authority that it trusts, which can take longer than its request.

    Tests talk to local servers, so one will do. An installer gets `MACHINE_ENVIRONMENT` instead.
    """
    first, ending, _ = certifi.contents().partition("-----END CERTIFICATE-----\n")
    bundle = tmp_path_factory.mktemp("certificates") / "authority.pem"
    bundle.write_text(first + ending)
    with pytest.MonkeyPatch.context() as patch:
        for name in BUNDLE_VARIABLES:
            patch.delenv(name, raising=False)
        patch.setenv("SSL_CERT_FILE", str(bundle))
        yield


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


def pytest_report_teststatus(report, config):
    """`make test` asks for no progress marks, so that a run that passes prints only its counts."""
    is_counted = report.skipped or (report.passed and report.when == "call")
    if is_counted and config.get_verbosity("test_cases") < -1 and not hasattr(report, "wasxfail"):
        return report.outcome, "", ""
    return None
