import pytest

from tests.local.client import Client
from tests.support.local_server import local_server


@pytest.fixture(scope="session")
def server():
    with local_server() as running:
        yield running


@pytest.fixture
def api(server):
    with Client(server) as client:
        yield client
