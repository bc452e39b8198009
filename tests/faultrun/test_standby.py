"""With a real standby: clients can meet it before it is promoted, and it can hold vacuum back."""

import asyncio

import psycopg
import pytest

from faultrun.rig.postgres import Postgres, Server
from stepwell import App
from stepwell.agents import Agent, OpenAIChat
from stepwell.queue.db.connection import is_transient
from stepwell.queue.storage import horizon
from tests.support.waiting import until


@pytest.mark.slow
async def test_a_reader_of_events_waits_until_the_standby_is_promoted(tmp_path):
    def agent_on(server):
        model = OpenAIChat("unused", base_url="http://127.0.0.1:9")
        return Agent(App(server.url), "shop", model=model)

    async def read(agent):
        async for event in agent.events("c"):
            if event.type == "run_ended":
                return event.state
        return None

    postgres = Postgres(tmp_path / "postgres.log")
    try:
        postgres.primary.start()
        await asyncio.to_thread(App(postgres.primary.url).migrate_sync)
        await postgres.add_standby()
        async with (first := agent_on(postgres.primary)).app:
            run = await first.start("go", conversation_id="c")
        await postgres.lose_primary()
        await postgres.until("select from runs")

        async with (second := agent_on(postgres.primary)).app:
            reader = asyncio.create_task(read(second))
            await until(lambda: "unlogged relations" in postgres.primary.log.read_text())
            await postgres.promote()
            await second.run(run.id).cancel()
            assert await asyncio.wait_for(reader, 30) == "cancelled"

        with pytest.raises(psycopg.errors.FeatureNotSupported) as lasting:
            postgres.primary.execute("select count(*) from pg_class for update")
        assert not is_transient(lasting.value)
    finally:
        await postgres.close()


@pytest.mark.slow
async def test_a_slot_holds_the_horizon_by_itself_only_once_its_standby_is_gone(tmp_path):
    async def holders():
        seen = await app._core.database.run(horizon.read())
        return [(each.kind, each.name) for each in seen.holders if each.kind != "transaction"]

    primary, standby = Server(tmp_path / "primary.log"), Server(tmp_path / "standby.log")
    try:
        primary.start()
        primary.execute("select pg_create_physical_replication_slot('replica', true)")
        standby.follow(primary)
        standby.execute(
            "alter system set primary_slot_name = replica",
            "alter system set hot_standby_feedback = on",
            "alter system set wal_receiver_status_interval = 1",
            "select pg_reload_conf()",
        )
        await (app := App(primary.url)).migrate()
        async with app, await psycopg.AsyncConnection.connect(primary.url, autocommit=True) as conn:

            async def sender():
                query = "select active_pid::text from pg_replication_slots where xmin is not null"
                return await (await conn.execute(query)).fetchone()

            (pid,) = await until(sender)
            assert await holders() == [("standby", pid)]
            standby.crash()

            async def is_released():
                return await sender() == (None,)

            await until(is_released)
            assert await holders() == [("replication slot", "replica")]
    finally:
        standby.remove()
        primary.remove()
