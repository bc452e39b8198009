import asyncio

import pytest

from tests.support.pgbouncer import pgbouncer

__all__ = ["pgbouncer"]


@pytest.fixture(params=["direct", pytest.param("pooled", marks=pytest.mark.slow)])
def route(request, url):
    """The URL of the test's database, and then that of a PgBouncer in front of it."""
    return url if request.param == "direct" else request.getfixturevalue("pgbouncer")().url


@pytest.fixture(params=["async", "blocking"])
def call(request):
    """Calls a client's method by name: once as it is, and once as its twin on another thread."""

    def call(client, name, *args, **kwargs):
        if request.param == "async":
            return getattr(client, name)(*args, **kwargs)
        return asyncio.to_thread(getattr(client, f"{name}_sync"), *args, **kwargs)

    return call
