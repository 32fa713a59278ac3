import pytest

from tests.support.fake_model import FakeModel


@pytest.fixture
def model():
    with FakeModel() as server:
        yield server
