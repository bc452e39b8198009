"""Stopping a node, at any moment."""

import asyncio
import signal

import pytest

from stepwell import SchemaError
from tests.runtime.fleet import holding_up_claims
from tests.support.waiting import until

SIGNALS = pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["TERM", "INT"])


def has_left(sql):
    return sql("select from nodes union all select from leader") == []


@SIGNALS
async def test_a_signal_lets_running_jobs_finish_and_starts_no_more(fleet, sql, number):
    node = fleet.process(grace=60)
    fleet.enqueue("gated")
    await until(lambda: fleet.board.notes("started") and sql("select from leader"))

    node.signal(number)
    await until(lambda: "is stopping" in node.log)
    fleet.board.open()

    assert node.wait() == 0
    assert sql("select worker, state, attempt from jobs order by id") == [
        ("gated", "completed", 1),
        ("echo", "available", 0),
    ]
    assert has_left(sql)


@SIGNALS
@pytest.mark.slow
async def test_a_second_signal_releases_the_jobs_with_no_attempt_spent(fleet, sql, number):
    node = fleet.process(grace=60)
    for worker in ("gated", "gated_plain", "writes", "writes_plain"):
        fleet.enqueue(worker)
    await until(lambda: len(fleet.board.notes("started") + fleet.board.notes("wrote")) == 4)

    node.signal(number)
    await until(lambda: "is stopping" in node.log)
    node.signal(number)

    assert node.wait() == 0
    assert "Traceback" not in node.log
    assert sql("select state, attempt, errors from jobs") == [("available", 0, [])] * 4
    assert sql("select * from written") == []
    assert has_left(sql)


@pytest.mark.parametrize("table", ["migrations", "nodes"], ids=["checking", "registering"])
@pytest.mark.slow
async def test_a_signal_during_start_ends_the_process(fleet, sql, table):
    with sql.connect() as blocker:
        blocker.execute(f"lock table {table}")
        node = fleet.process(wait=False, lease=30)
        waiters = "select from pg_locks where relation = %s::regclass and not granted"
        await until(lambda: sql(waiters, table))
        node.terminate()
        assert node.wait() == 0

    assert "Traceback" not in node.log
    assert has_left(sql)


async def test_jobs_that_outlast_the_grace_period_are_released(fleet, sql):
    fleet.enqueue("gated", 3)
    async with fleet.running(grace=0.1):
        await until(lambda: len(fleet.board.notes("started")) == 3)

    assert sql("select state, attempt from jobs") == [("available", 0)] * 3
    assert has_left(sql)


async def test_stopping_at_once_and_more_than_once_leaves_nothing(fleet, sql):
    fleet.enqueue("gated", 3)
    before = asyncio.all_tasks()
    async with fleet.running() as node:
        await asyncio.gather(node.stop(), node.stop())
    await node.stop()

    assert sql("select state, attempt from jobs") == [("available", 0)] * 3
    assert has_left(sql)
    await until(lambda: asyncio.all_tasks() <= before)


async def test_a_start_that_is_cancelled_at_any_point_leaves_nothing_running(fleet, sql):
    fleet.enqueue("gated")
    before = asyncio.all_tasks()

    async def serve():
        async with fleet.running(grace=0):
            await asyncio.Event().wait()

    delay = 0.0005
    while not fleet.board.notes("started"):
        task = asyncio.create_task(serve())
        await asyncio.sleep(delay := delay * 1.3)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await until(lambda: asyncio.all_tasks() <= before)
        assert sql("select state, attempt from jobs") == [("available", 0)]
        assert has_left(sql)


async def test_a_stop_that_the_node_began_is_not_a_first_request(fleet, sql):
    fleet.enqueue("gated")
    block = fleet.running(grace=60)
    node = await block.__aenter__()
    await until(lambda: fleet.board.notes("started"))
    sql("update migrations set version = 9999, breaking = true where version = 1")
    await until(lambda: "draining" in node.health().problems)

    node.request_stop()
    [(beat,)] = sql("select nodes::text from nodes")
    await until(lambda: sql("select nodes::text from nodes") != [(beat,)])
    fleet.board.open()

    with pytest.raises(SchemaError):
        await block.__aexit__(None, None, None)
    assert sql("select state, attempt from jobs where worker = 'gated'") == [("completed", 1)]


async def test_a_claim_that_is_under_way_at_the_stop_is_given_back(fleet, sql):
    async with fleet.running(grace=60) as node:
        with holding_up_claims(sql) as claim_is_under_way:
            fleet.enqueue("gated", 3)
            await until(claim_is_under_way)
            node.request_stop()

    assert fleet.board.notes("started") == []
    assert sql("select state, attempt from jobs") == [("available", 0)] * 3


@pytest.mark.slow
async def test_a_node_stops_though_the_network_is_silent(fleet, proxy, sql):
    node = fleet.process(url=proxy.url, lease=60)
    fleet.enqueue("writes")
    await until(lambda: fleet.board.notes("wrote"))
    proxy.go_silent()

    node.terminate()

    assert node.wait(timeout=25) == 0  # Before any of its calls' deadlines.
    assert "Traceback" not in node.log
