import asyncio
from contextlib import AsyncExitStack

import pytest

from stepwell import Job, ResourceError


@pytest.fixture
def opened():
    return []


@pytest.fixture
def client(app, opened):
    @app.resource
    async def client():
        opened.append(loop := asyncio.get_running_loop())
        yield "real"
        opened.remove(loop)

    return client


@pytest.fixture
def work(app, client, opened):
    wrapper = app.resource(lambda: f"around {client.get()}")

    @app.worker
    async def work(job: Job):
        return wrapper.get(), asyncio.get_running_loop() in opened

    return work


async def test_each_call_opens_them_on_its_loop(stepwell, work, opened):
    assert await stepwell.perform(work.new()) == ("around real", True)
    await work.enqueue()
    assert (await stepwell.drain()).attempts[0].value == ("around real", True)
    assert opened == []


def test_a_blocking_test_has_them_on_the_loop_of_its_jobs(stepwell, app, work, opened):
    assert stepwell.perform_sync(work.new()) == ("around real", True)
    with app:
        assert stepwell.perform_sync(work.new()) == ("around real", True)
        assert len(opened) == 1
    assert opened == []


async def test_an_overridden_resource_is_never_opened(stepwell, work, client):
    with client.override("outer") as fake:
        with client.override(None):
            assert await stepwell.perform(work.new()) == ("around None", False)
        assert client.get() == fake == "outer"
        assert await stepwell.perform(work.new()) == ("around outer", False)
    with pytest.raises(ResourceError, match="is not open"):
        client.get()


async def test_an_override_replaces_one_that_is_open_and_what_was_built_on_it(
    stepwell, app, work, client
):
    async with app:
        with client.override("fake"):
            assert (await stepwell.perform(work.new()))[0] == "around fake"
        assert await stepwell.perform(work.new()) == ("around real", True)


async def test_what_was_built_before_an_override_began_or_ended_is_refused(app, client):
    near = app.resource(lambda: client.get())
    far = app.resource(lambda: near.get())
    async with app:
        with client.override("fake"), pytest.raises(ResourceError, match='of "client" began'):
            far.get()
        assert far.get() == "real"
    async with AsyncExitStack() as stack:
        with client.override("fake"):
            await stack.enter_async_context(app)
            assert far.get() == "fake"
        with pytest.raises(ResourceError, match='override of "client" that has ended'):
            far.get()
        with pytest.raises(ResourceError, match="override that stood in for it has ended"):
            client.get()
