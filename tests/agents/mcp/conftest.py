import pytest

from tests.agents.mcp.counter import Counter


@pytest.fixture
def counter():
    yield (server := Counter())
    server.stop()
