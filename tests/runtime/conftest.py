import pytest

from stepwell.runtime.dispatch.sweeper import Sweeper
from tests.runtime.fleet import fleet

__all__ = ["fleet"]


@pytest.fixture
def no_sweep(monkeypatch):
    """A sweep would find a job that the claims have missed, only later."""

    async def nothing(self):
        return 3600

    monkeypatch.setattr(Sweeper, "sweep", nothing)
