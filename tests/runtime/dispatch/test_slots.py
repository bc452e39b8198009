"""Slots are filled, and never overfilled."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from stepwell import Job, Next
from tests.support.waiting import until


async def test_one_insert_fills_every_slot_of_an_idle_fleet_and_no_more(fleet, sql):
    async with AsyncExitStack() as stack:
        for limit in (5, 10, 15):
            await stack.enter_async_context(fleet.running(queues={"default": limit}, lease=15))

        fleet.enqueue("gated", 100)
        await until(lambda: len(fleet.board.notes("started")) >= 30)

        held = "select count(*) from live_jobs where node is not null group by node order by 1"
        assert sql.column(held) == [5, 10, 15]
        fleet.board.open()
        await until(lambda: sql.states() == {"completed": 200})


@pytest.mark.parametrize("slow", ["gated", "gated_plain", "writes"])
async def test_a_slow_job_delays_none_that_were_claimed_with_it(fleet, sql, slow):
    fleet.enqueue(slow)
    fleet.enqueue("echo", 99)

    async with fleet.running():
        await until(lambda: sql.states() == {"executing": 1, "completed": 99})
        fleet.board.open()


async def test_successors_respect_the_limits_of_their_queues(make_app, sql):
    app = make_app(queues={"wide": 3, "narrow": 1})
    running = {"wide": 0, "narrow": 0}
    most = dict(running)

    @app.worker(queue="wide")
    async def branch(job: Job, depth: int):
        running[job.queue] += 1
        most[job.queue] = max(most[job.queue], running[job.queue])
        await asyncio.sleep(0.005)
        running[job.queue] -= 1
        child = branch.new(depth=depth - 1)
        return Next(child, child, child, child.options(queue="narrow")) if depth else None

    async with app.running():
        await branch.enqueue(depth=3)
        await until(lambda: sql.states() == {"completed": 1 + 4 + 16 + 64})

    assert most == {"wide": 3, "narrow": 1}


@pytest.mark.parametrize("options", [{}, {"queue": "chain"}])
async def test_a_successor_is_born_claimed_on_an_idle_node_but_not_in_a_paused_queue(
    make_app, sql, options
):
    app = make_app(poll=10)

    @app.worker(**options)
    async def link(job: Job, left: int):
        if not left:
            sql("insert into queues (name, paused) values (%s, true)", job.queue)
        return Next(link.new(left=left - 1))

    async with app.running():
        await link.enqueue(left=30)
        await until(lambda: sql.states() == {"completed": 31, "available": 1})

    assert sql("select from jobs where started_at = created_at")
    assert sql("select started_at from live_jobs") == [(None,)]


@pytest.mark.parametrize("delay", [0, 0.3], ids=["due", "scheduled"])
async def test_an_endless_chain_does_not_starve_other_jobs(make_app, sql, delay):
    app = make_app(queues={"chain": 1}, notify=False)
    order = []

    @app.worker(queue="chain")
    async def link(job: Job):
        order.append("link")
        return Next(link.new())

    @app.worker(queue="chain")
    async def other(job: Job):
        order.append("other")

    async with app.running():
        await link.enqueue()
        await until(lambda: len(order) > 5)
        sql(
            "select enqueue('other', queue => 'chain', at => now() + %s)"
            " from generate_series(1, 20)",
            f"{delay} s",
        )
        await until(lambda: order.count("other") == 20)

    backlog = order[order.index("other") :][:21]
    assert backlog.count("link") <= 1
