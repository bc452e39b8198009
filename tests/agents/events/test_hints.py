"""Readers of events are woken by notifications, and do without them."""

import asyncio
from functools import partial

import pytest

from stepwell.agents import Agent
from stepwell.runtime.connections import watcher
from stepwell.testing import ScriptedModel
from tests.agents.events.test_events import Speaker, showing
from tests.agents.screen import Screen
from tests.agents.scripts import calling, echo, open_approvals
from tests.support.pgbouncer import pgbouncer
from tests.support.waiting import until

__all__ = ["pgbouncer"]

LISTENERS = """
    select pid from pg_stat_activity
    where datname = current_database() and state = 'idle' and query like 'listen %_events%'
"""


@pytest.fixture
def asleep(monkeypatch):
    """Readers do not poll. This waits until they have looked, and only a hint can wake them."""
    sleeping = set()

    class NoTimeout(watcher.Bell):
        def ring(self):
            sleeping.discard(self)
            super().ring()

        async def wait(self, seconds=None):
            if seconds is not None and not self._rung:
                sleeping.add(self)
            await super().wait()

    monkeypatch.setattr(watcher, "Bell", NoTimeout)
    return partial(until, lambda: sleeping)


def following(run, condition):
    return asyncio.ensure_future(asyncio.wait_for(Screen().follow(run.events, condition), 20))


@pytest.mark.slow
async def test_readers_share_a_listener_that_closes_after_the_last(app, sql):
    agent = Agent(app, "shop", model=ScriptedModel(echo))
    runs = await asyncio.gather(*(agent.start(str(n)) for n in range(200)))
    assert not sql(LISTENERS)
    first, *others = [asyncio.create_task(Screen().follow(run.events)) for run in runs]
    (listener,) = await until(lambda: sql.column(LISTENERS))
    await runs[0].cancel()
    await first
    assert await until(lambda: sql.column(LISTENERS)) == [listener]
    for reader in others:
        reader.cancel()
    await until(lambda: not sql("select from pg_stat_activity where pid = %s", listener))
    assert not sql(LISTENERS)


@pytest.mark.parametrize("way", ["direct", "cut", pytest.param("pooled", marks=pytest.mark.slow)])
async def test_streamed_text_and_its_end_wake_a_reader(app, sql, url, asleep, way, request):
    if way == "pooled":
        pooled = request.getfixturevalue("pgbouncer")().url
        app = type(app)(pooled, schema=sql.schema, listen_url=url)
    speaker = Speaker(app)
    async with app.running():
        run = await speaker.agent.start("hi")
        reader = following(run, showing("Yes"))
        (listener,) = await until(lambda: sql.column(LISTENERS))
        if way == "cut":
            sql("select pg_terminate_backend(%s)", listener)
            await until(lambda: set(sql.column(LISTENERS)) - {listener})
        await asleep()
        speaker.say("Yes")
        screen = await reader
        ending = asyncio.create_task(screen.follow(run.events))
        await asleep()
        speaker.say(None)
        await asyncio.wait_for(ending, 20)


async def test_approvals_wake_a_reader(app, sql, asleep):
    agent = Agent(app, "shop", model=ScriptedModel(calling(("pay", {}))))
    agent.tool(name="pay", approval=True)(lambda: "paid")
    async with app:
        run = await agent.start("hi")
        asked = following(run, lambda screen: "approval_requested" in screen.types)
        decided = following(run, lambda screen: "approval_decided" in screen.types)
        await until(lambda: sql(LISTENERS))
        await asleep()
        async with app.running():
            approval = (await asked).events[-1].approval
        await asleep()
        await agent.deny(approval.id)
        await decided


@pytest.mark.parametrize("notify", [True, False])
async def test_plain_steps_send_no_hint_and_nothing_does_with_notify_off(make_app, sql, notify):
    async def stream(messages):
        if messages[-1].role == "user":
            yield "Yes"
            await until(lambda: sql("select from drafts"))

    app = make_app(notify=notify, poll=0.05)
    agent = Agent(app, "shop", model=ScriptedModel(calling(("pay", {}))))
    agent.tool(name="pay", approval=not notify)(lambda: "paid")
    streaming = Agent(app, "streaming", model=ScriptedModel(stream))
    with sql.connect(autocommit=True) as conn:
        conn.execute(f"LISTEN {sql.value('select events_channel()')}")
        async with app.running():
            reader = asyncio.create_task(Screen().follow((await agent.start("hi")).events))
            if not notify:
                (approval,) = await open_approvals(agent, 1)
                await Screen().follow((await streaming.start("hi")).events)
                assert not sql(LISTENERS)
                await agent.approve(approval.id)
            assert (await reader).messages[-1] == ("assistant", "paid")
        sql("select pg_notify(events_channel(), 'the end')")
        assert [each.payload for each in conn.notifies(timeout=30, stop_after=1)] == ["the end"]


@pytest.mark.slow
async def test_behind_a_pooler_readers_poll_and_leave_no_subscription(app, sql, pgbouncer, caplog):
    caplog.set_level("INFO", "stepwell")
    pooled = type(app)(pgbouncer().url, schema=sql.schema)
    speaker, twin = Speaker(app), Speaker(pooled)
    async with app.running(), pooled:
        run = await speaker.agent.start("hi")
        reader = following(twin.agent.run(run.id), showing("Yes"))
        await until(lambda: "transaction pooler" in caplog.text)
        assert not sql(LISTENERS)
        speaker.say("Yes")
        await reader
        speaker.say(None)
