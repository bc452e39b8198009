"""Readers are read when their conversation changes, and miss nothing when the log does."""

import asyncio
from functools import partial

import pytest

from stepwell.agents import Agent, Caps
from stepwell.agents.events import drafts, feed, news
from stepwell.testing import ScriptedModel
from tests.agents.events.speaker import Speaker, showing
from tests.agents.screen import Screen
from tests.agents.scripts import echo
from tests.support.waiting import until

CANCEL = "select cancel_run(%s, 'enough', false)"
CRASH = "truncate conversation_changes"
CRASH_THAT_REUSES_XIDS = "update conversation_changes set hashes = '{}', logged_at = now()"


class Readings:
    """The conversations of each poll's full readings."""

    def __init__(self, monkeypatch):
        self.polls = []
        poll, read_rows = feed.EventFeed.poll, news.read_rows

        def counted_poll(*arguments):
            self.polls.append([])
            return poll(*arguments)

        def counted_read(readers):
            self.polls[-1] += [reader.conversation for reader in readers]
            return read_rows(readers)

        monkeypatch.setattr(feed.EventFeed, "poll", counted_poll)
        monkeypatch.setattr(news, "read_rows", counted_read)

    async def settle(self):
        """Wait until every reader has caught up, and count from there."""
        self.polls[:] = [[]]
        await until(lambda: len(self.polls) > 3 and not any(self.polls[-3:]))
        self.polls[:] = [[]]

    @property
    def conversations(self):
        return {conversation for poll in self.polls for conversation in poll}


@pytest.fixture
async def readings(sql, monkeypatch):
    """The log has an anchor, as it has once any node has run."""
    sql("select prune_changes(null, 60)")
    await until(lambda: sql.value("select anchor from read_changes(null, null, null)"))
    return Readings(monkeypatch)


async def unworked_runs(app, count):
    """Runs that say nothing until they are cancelled, and a reader of each."""
    agent = Agent(app, "idle", model=ScriptedModel(echo), queue="unworked")
    runs = await asyncio.gather(*(agent.start("hi") for _ in range(count)))
    return runs, [asyncio.create_task(Screen().follow(run.events)) for run in runs]


@pytest.mark.parametrize("notify", [True, False])
async def test_only_what_has_changed_is_read(make_app, readings, notify):
    node, client = make_app(notify=notify, poll=0.05), make_app(notify=notify)
    speaker, twin = Speaker(node), Speaker(client)
    async with node.running(), client:
        (first, *_), (ending, *idle) = await unworked_runs(client, 20)
        run, screen = await twin.agent.start("hi"), Screen()
        reader = asyncio.create_task(screen.follow(run.events))
        speaker.say("a")
        await until(lambda: screen.draft)
        await readings.settle()

        for said in ("b" * 600, "c"):
            speaker.say(said)
            await until(lambda: screen.draft.endswith(said))  # noqa: B023
        assert (screen.draft, readings.conversations) == ("a" + "b" * 600 + "c", set())
        await first.cancel()
        speaker.say(None)
        await asyncio.gather(ending, reader)
        assert readings.conversations == {first.conversation_id, run.conversation_id}
        for each in idle:
            each.cancel()


@pytest.mark.parametrize("loss", [CRASH, CRASH_THAT_REUSES_XIDS, "select prune_changes(null, 0)"])
async def test_a_change_that_the_log_has_lost_is_found(app, sql, readings, loss):
    async with app:
        [run], [reader] = await unworked_runs(app, 1)
        await readings.settle()
        sql(CANCEL, run.id)  # Nothing is awaited here, so the reader cannot look meanwhile.
        sql("insert into conversation_changes (hashes) values ('{}')")
        sql(loss)
        assert (await asyncio.wait_for(reader, 20)).events[-1].state == "cancelled"


async def test_a_change_is_found_while_the_log_stays_empty(app, sql, monkeypatch):
    """As it does on a logical subscriber, where no trigger fires and no node runs."""
    readings = Readings(monkeypatch)
    async with app:
        [run], [reader] = await unworked_runs(app, 1)
        await until(lambda: len(readings.polls) > 3)
        with sql.connect() as conn:
            conn.execute(CANCEL, [run.id])
            conn.execute("delete from conversation_changes")
        assert (await asyncio.wait_for(reader, 20)).events[-1].state == "cancelled"


async def test_a_change_that_commits_after_a_later_one_is_found(app, sql, readings):
    async with app:
        (slow, quick), (last, first) = await unworked_runs(app, 2)
        await readings.settle()
        with sql.connect() as conn:
            conn.execute(CANCEL, [slow.id])
            await quick.cancel()
            await first
            await readings.settle()
        assert (await asyncio.wait_for(last, 20)).events[-1].state == "cancelled"


async def test_a_wait_for_a_cap_that_is_newer_than_the_reader_is_found(app, readings):
    agent = Agent(app, "shop", model=ScriptedModel(echo, max_tokens=100))
    async with app:
        run = await agent.start("hi", partition="acme")
        events = partial(run.events, audience="user")
        reader = asyncio.create_task(Screen().follow(events, lambda it: "waiting" in it.types))
        await readings.settle()
        await Caps(app).set("acme", tokens=1, per="day", when_spent="wait")
        async with app.running():
            await asyncio.wait_for(reader, 20)


async def test_pruning_leaves_no_hash(app, sql):
    run = await Agent(app, "shop", model=ScriptedModel(echo)).start("hi")
    await run.cancel()
    hashes = "select hashes from conversation_changes"
    sql("select prune_changes(null, 60)")
    assert any(sql.column(hashes))
    await until(lambda: sql("select prune_changes(null, 0)") and sql.column(hashes) == [[]])


def test_a_backlog_is_pruned_a_piece_at_a_time(app, sql):
    """One statement for all of it would miss its deadline every time."""
    fill = "insert into conversation_changes (xid) select %s::xid8 from generate_series(1, %s)"
    for xid, count in (("3", 100_001), ("4", 1), ("5", 1)):
        sql(fill, xid, count)
    prune = "select prune_changes(%s::xid8, 0)"
    assert sql.value(prune, None) == "3"
    sql(prune, "3")
    assert sql.value("select count(*) from conversation_changes") <= 2


async def test_a_nodes_drafts_share_a_statement_that_no_long_one_fills(app, monkeypatch):
    writes, store = [], drafts._store
    monkeypatch.setattr(drafts, "_store", lambda given: writes.append(given) or store(given))
    monkeypatch.setattr(drafts, "LONGEST_BLOCK", 600)
    speakers, texts = [Speaker(app, f"shop{n}") for n in range(3)], ["a", "b", "c" * 1500]
    async with app.running():
        runs = [await speaker.agent.start("hi") for speaker in speakers]
        await until(lambda: all(speaker.is_listened_to for speaker in speakers))
        for speaker, text in zip(speakers, texts, strict=True):
            speaker.say(text)
        for speaker, run, text in zip(speakers, runs, texts, strict=True):
            await Screen().follow(run.events, showing(text))
            speaker.say(None)
    lengths = [sorted(len(write["escaped"]) for write in batch) for batch in writes]
    assert lengths == [[1, 1, 600], [600], [300]]


async def test_drafts_follow_the_beat_of_streams_that_are_read_in_bunches(app, monkeypatch):
    monkeypatch.setattr(drafts, "PAUSE", 3600)
    monkeypatch.setattr(drafts, "next_bunch_at", lambda loop: loop.time() + 0.01)
    speaker, screen = Speaker(app), Screen()
    async with app.running():
        run = await speaker.agent.start("hi")
        for said in ("a", "aa"):
            speaker.say("a")
            await asyncio.wait_for(screen.follow(run.events, showing(said)), 20)
        speaker.say(None)
