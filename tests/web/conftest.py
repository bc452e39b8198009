import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import httpx
import pytest
from playwright.async_api import async_playwright, expect
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Mount, Route

from stepwell.web import Token, dashboard, server
from tests.web.browser import CHROMIUM, QUIET, SECRET
from tests.web.shop import Shop

expect.set_options(timeout=30_000)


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
            serve.clients.append(await stack.enter_async_context(serving(asgi)))
            return serve.clients[-1]

        serve.clients = []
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


@pytest.fixture
def complaints():
    """Console errors, among them every violation of the content security policy."""
    found = []
    yield found
    assert found == []


@pytest.fixture
def gate():
    """What the host application's hook answers, for the dashboard at /hosted."""
    return {"answer": True}


@pytest.fixture
async def page(app, serve, node, complaints, gate):
    routes = [
        Mount("/ops", dashboard(app, auth="loopback")),
        Mount("/locked", dashboard(app, auth=Token(SECRET))),
        Mount("/hosted", dashboard(app, auth=lambda request: gate["answer"])),
        Route("/login", HTMLResponse("<h1>Log in</h1>"), methods=["GET", "POST"]),
    ]
    root = str((await serve(Starlette(routes=routes))).base_url)

    def is_own(url):
        return url.startswith(tuple(str(client.base_url) for client in serve.clients))

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page = await browser.new_page(base_url=f"{root}ops/")
        page.on("console", lambda said: said.type == "error" and complaints.append(said.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", lambda sent: is_own(sent.url) or complaints.append(sent.url))
        yield page
        await browser.close()


@pytest.fixture
def failing_requests(complaints, page):
    """Lets the console say that a request failed."""
    yield
    complaints[:] = [each for each in complaints if "Failed to load resource" not in each]
