import pytest

from tests.ci.runner import Runner
from tests.support import builders
from tests.support.fake_github import FakeGitHub, Storage


@pytest.fixture
def github(request):
    with Storage() as storage, FakeGitHub(storage, getattr(request, "param", "")) as server:
        yield server
    assert not server.faults
    assert not any("Authorization" in download.headers for download in storage.requests)


@pytest.fixture
def action(tmp_path, github, hango):
    """Runs the action on a workspace with two tasks, `first` and `second`, that the agent passes."""
    runner = Runner(tmp_path, github, hango)
    for task_id in ("first", "second"):
        builders.write_task(runner.workspace, task_id)
    return runner


@pytest.fixture
def passing():
    return builders.results({"first": "P", "second": "P"})


@pytest.fixture
def baseline(github, passing):
    return github.upload(passing, commit="main-1")
