"""Starting and stopping `hango-eval serve`."""

import signal
import subprocess
import sys

import pytest

from tests.local.client import Client
from tests.support import forking
from tests.support.local_server import local_server


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.process
def test_it_says_what_it_is_takes_any_key_when_given_none_and_stops_cleanly(stop):
    with local_server(key=None, popen=forking.new_process) as server, Client(server) as api:
        assert server.url.startswith("http://127.0.0.1:")
        assert api.ask(api.session(), "Say hello.") == "hello"
        server.process.send_signal(stop)
        assert server.process.wait(30) == 0
        assert "Model: scripted" in server.log_file.read_text()
        assert "Traceback" not in server.log_file.read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--host", "0.0.0.0"), "set HANGO_EVAL_API_KEY"),
        (("--without", "planing"), "'planning'"),
        (("--model", "granite"), "need --model-url"),
        (("--model-url", "localhost:8080"), "--model-url"),
        (("--port", "70000"), "--port"),
    ],
)
def test_bad_usage_is_refused(cli, options, cause):
    done = cli("serve", *options, timeout=30)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_a_port_in_use_is_refused(cli, server):
    port = server.url.rpartition(":")[2]
    done = cli("serve", "--port", port, timeout=60)
    assert done.returncode == 2
    assert f"Cannot listen on 127.0.0.1:{port}" in done.stderr


def test_an_oversized_body_is_refused(api):
    assert api.post("/agents", content=b" " * (16 * 1024 * 1024 + 1)).status_code == 413


@pytest.mark.parametrize("command", ["serve", "demo"])
@pytest.mark.process
def test_without_the_extra_it_gives_the_install_command(command, tmp_path):
    program = "import sys; sys.modules['deepagents'] = None; from hango_eval.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, command], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 2
    assert "pip install -e '.[local]'" in done.stderr
