"""Resources that fail or hang."""

import asyncio
import threading
import traceback

import pytest

from stepwell import Job, ResourceError
from stepwell.runtime.resources import opening, reopening
from tests.support.waiting import until

either_kind = pytest.mark.parametrize("plain", [False, True], ids=["async", "plain"])


def raising(error):
    def fail():
        raise error

    return fail


@either_kind
@pytest.mark.parametrize("error", [OSError("no route"), SystemExit("no route")], ids=repr)
async def test_a_failure_to_open_stops_the_start(app, define, events, sql, plain, error):
    define("first")
    define("broken", plain=plain, opening=raising(error))
    define("last")
    await app.worker(name="work")(lambda job: None).enqueue()

    message = f'^the resource "broken" failed to open: {type(error).__name__}: no route'
    with pytest.raises(ResourceError, match=message):
        async with app.running():
            pass
    assert events == ["open first", "close first"]
    assert sql("select state, attempt from jobs") == [("available", 0)]
    assert sql("select from nodes") == []


async def test_no_secret_is_in_an_error_or_a_log(app, define, monkeypatch, caplog):
    secret = "hunter" + "2-xyz"
    monkeypatch.setenv("SHOP_API_KEY", "from-" + "the-environment")
    text = (
        f"redis://me:{secret}@cache/0 https://{secret}@git/x 'https://api/v1?sig={secret}' "
        f"password={secret} api_key='{secret}' {{'token': '{secret}'}} Bearer {secret} "
        "from-" + "the-environment was refused"
    )

    def fail():
        raise ExceptionGroup("all", [OSError(text)]) from ValueError(text)

    define("first", closing=fail)
    define("second", opening=fail)
    with pytest.raises(ResourceError, match=r"OSError: redis://me:\*\*\*@cache/0") as caught:
        async with app:
            pass
    for shown in ("".join(traceback.format_exception(caught.value)), caplog.text):
        assert secret not in shown
        assert "the-environment" not in shown
        assert "*** was refused" in shown
        assert ", in fail" in shown


async def test_a_resource_cannot_use_a_later_one(app, define):
    define("early", opening=lambda: late.get())
    late = define("late")
    with pytest.raises(ResourceError, match=r'"early" failed.*"late" is not open.*defined before'):
        async with app:
            pass


async def test_a_close_that_fails_or_hangs_leaves_no_other_open(
    app, define, events, caplog, monkeypatch
):
    monkeypatch.setattr(opening, "SECONDS_TO_CLOSE", 0.1)
    never = threading.Event()
    define("first")
    define("hangs", closing=asyncio.Event().wait)
    define("blocks", plain=True, closing=never.wait)
    define("fails", closing=raising(OSError("gone")))
    define("exits", plain=True, closing=raising(SystemExit(3)))
    async with app:
        events.clear()
    assert events == ["close first"]
    never.set()
    for line in ('"hangs" did not close in', '"blocks" did not close in'):
        assert line in caplog.text
    await until(lambda: '"fails" failed to close: OSError: gone' in caplog.text)
    await until(lambda: '"exits" failed to close: SystemExit: 3' in caplog.text)


@either_kind
async def test_a_slow_open_can_be_cancelled(app, define, events, plain, monkeypatch):
    monkeypatch.setattr(opening, "_SECONDS_TO_GIVE_UP", 0.01)
    go = threading.Event()

    def wait():
        events.append("opening")
        return go.wait(30) if plain else asyncio.Event().wait()

    define("first")
    define("slow", plain=plain, opening=wait)
    start = asyncio.create_task(app.running().__aenter__())
    await until(lambda: "opening" in events)
    start.cancel()
    with pytest.raises(asyncio.CancelledError):
        await start
    assert events == ["open first", "opening", "close first"]
    if plain:
        go.set()
        await until(lambda: events[3:] == ["open slow", "close slow"])


class Feed:
    """A resource that closes by itself on `crash`, and fails to open until `is_up` is set again."""

    def __init__(self):
        self.is_up, self._crashes = True, asyncio.Queue()

    def crash(self):
        self.is_up = False
        self._crashes.put_nowait(OSError("the peer hung up"))

    async def feed(self):
        async def read():
            raise await self._crashes.get()

        if not self.is_up:
            raise OSError("no route")
        async with asyncio.TaskGroup() as tasks:
            reading = tasks.create_task(read())
            yield "fed"
            reading.cancel()


@pytest.fixture
def peer(monkeypatch):
    monkeypatch.setattr(reopening, "_FIRST_PAUSE", 0.01)
    monkeypatch.setattr(reopening, "_LONGEST_PAUSE", 0.05)
    return Feed()


async def test_a_node_takes_no_jobs_until_it_has_reopened_what_closed_by_itself(
    app, define, events, peer, caplog
):
    feed, go = app.resource(peer.feed), asyncio.Event()
    user = define("user", plain=True, opening=feed.get)
    define("other")

    @app.worker(max_attempts=1)
    async def work(job: Job):
        await go.wait()
        return user.get()

    async def state(ref):
        return (await app.jobs.get(ref.id)).state

    async def is_running():
        return await state(running) == "executing"

    async with app.running() as node:
        running = await work.enqueue()
        await until(is_running)
        events.clear()
        peer.crash()
        await until(lambda: not node.health().ok)
        waiting = await work.enqueue()
        await until(lambda: caplog.text.count('"feed" failed to open: OSError: no route') > 8)
        assert '"feed" closed by itself: OSError: the peer hung up' in caplog.text
        assert '"feed" failed to open' in node.health().problems["resources"]
        with pytest.raises(ResourceError, match='"user" is not open, since the resource "feed"'):
            user.get()
        assert await state(waiting) == "available"
        peer.is_up = True
        await until(lambda: node.health().ok)
        go.set()
        for ref in (running, waiting):
            assert (await app.jobs.wait(ref.id, timeout=30)).result == ["user"]
        assert events == ["close user", "open user"]
    assert sorted(events[2:]) == ["close other", "close user"]


async def test_a_block_with_no_node_reopens_it_too_and_can_end_meanwhile(app, define, events, peer):
    feed = app.resource(peer.feed)
    define("user", opening=lambda: feed.get() and None)
    async with app:
        peer.crash()
        peer.is_up = True
        await until(lambda: events == ["open user", "close user", "open user"])
        assert feed.get() == "fed"
        peer.crash()
        await until(lambda: events[3:] == ["close user"])
    assert not [task for task in asyncio.all_tasks() if "stepwell resource" in task.get_name()]
