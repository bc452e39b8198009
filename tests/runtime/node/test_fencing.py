"""A node that lost a claim can change nothing with it."""

import os

import pytest

from tests.support.waiting import until


def registered_afresh(node, earlier):
    return node.registration not in (None, earlier)


@pytest.mark.parametrize("locks", [False, True], ids=["no locks", "holding row locks"])
@pytest.mark.slow
async def test_a_thawed_node_changes_nothing_of_a_job_that_another_finished(fleet, sql, locks):
    node = fleet.process(lease=1)
    first = node.registration
    (job,) = fleet.enqueue("pauses_once", how="freeze", locks=locks)
    await until(lambda: fleet.board.notes("started"))
    fleet.board.open()
    async with fleet.running():
        await until(lambda: sql.states() == {"completed": 2})

    node.thaw()
    await until(lambda: registered_afresh(node, first))

    assert sql("select worker, result from jobs order by id") == [("pauses_once", 2), ("echo", 2)]
    assert sql("select * from written") == ([(job, 2)] if locks else [])
    assert sql.column("select checkpoint from finished_jobs where id = %s", job) == [2]


@pytest.mark.slow
async def test_a_node_whose_job_holds_the_gil_loses_its_lease_and_starts_afresh(fleet, sql):
    pipe = fleet.board.folder / "pipe"
    os.mkfifo(pipe)
    node = fleet.process(lease=1)
    first = node.registration
    fleet.enqueue("pauses_once", how="hold the GIL")
    await until(lambda: fleet.board.notes("started"))

    async with fleet.running():
        await until(lambda: fleet.board.notes("started") == [1, 2])
        pipe.write_bytes(b"")
        await until(lambda: registered_afresh(node, first))
        assert sql("select state, attempt from jobs") == [("executing", 2)]
        fleet.board.open()
        await until(lambda: sql.states() == {"completed": 2})

    assert sql.column("select result from jobs") == [2, 2]
    fleet.enqueue("echo")
    await until(lambda: sql.states() == {"completed": 3})


@pytest.mark.parametrize("worker", ["writes", "writes_plain"])
async def test_writes_roll_back_if_the_claim_was_lost_unnoticed(fleet, sql, worker):
    (job,) = fleet.enqueue(worker)
    async with fleet.running(poll=10, notify=False, grace=30):
        await until(lambda: fleet.board.notes("wrote"))
        sql("insert into queues (name, paused) values ('default', true)")
        sql("select cancel_jobs(array[%s::bigint], false)", job)
        sql("select retry_jobs(array[%s::bigint], false)", job)
        fleet.board.open()

    assert sql.states() == {"available": 1}
    assert sql("select * from written") == []


async def test_a_node_that_lost_its_registration_stops_its_jobs_and_registers_again(fleet, sql):
    (job,) = fleet.enqueue("gated")
    async with fleet.running(poll=10):
        await until(lambda: fleet.board.notes("started"))
        lost = sql.column("delete from nodes returning id")
        await until(lambda: fleet.board.notes("started") == [job, job])
        await until(lambda: sql.column("select id from nodes") not in ([], lost))
        fleet.board.open()
        await until(lambda: sql.states() == {"completed": 2})
