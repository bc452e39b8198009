import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import httpx
import pytest

from stepwell.web import dashboard, server
from tests.web.shop import Shop


@asynccontextmanager
async def serving(asgi):
    """A client of a real server on a free loopback port."""
    with server.listen("127.0.0.1", 0, "loopback") as listener:
        served = server.DashboardServer(asgi)
        task = asyncio.create_task(served.serve([listener]))
        try:
            url = server.url_of(listener)
            async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=30) as client:
                yield client
        finally:
            served.should_exit = True
            await task


@pytest.fixture
async def serve(app):
    """Serves this test's dashboard with these settings, or else any ASGI app."""
    async with app, AsyncExitStack() as stack:

        async def serve(asgi=None, **settings):
            asgi = asgi or dashboard(app, **{"auth": "loopback", **settings})
            return await stack.enter_async_context(serving(asgi))

        yield serve


@pytest.fixture
async def web(serve):
    return await serve()


@pytest.fixture
def shop(app):
    return Shop(app)


@pytest.fixture
async def node(app, shop):
    async with app.running():
        yield
        shop.go_on.set()
