import pytest

from tests.gateway.shop import Shop


@pytest.fixture
def shop(cli, model):
    return Shop(cli, model)
