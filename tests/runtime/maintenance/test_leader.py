"""One leader at a time."""

from contextlib import AsyncExitStack

import pytest

from tests.support.waiting import until


def leaders_among(nodes):
    leaders = [node for node in nodes if node.is_leader]
    assert len(leaders) <= 1
    return leaders


async def test_nodes_with_one_name_have_one_leader_and_pass_it_on_as_they_stop(fleet, sql):
    async with AsyncExitStack() as stack:
        # With this lease, only a resignation lets another take over in time.
        nodes = [await stack.enter_async_context(fleet.running(lease=300)) for _ in range(3)]
        assert len(set(sql.column("select name from nodes"))) == 1
        while nodes:
            (leader,) = await until(lambda: leaders_among(nodes))
            await leader.stop()
            assert not leader.is_leader
            nodes.remove(leader)


@pytest.mark.slow
async def test_a_challenger_never_renews_the_lease_of_a_paused_leader(fleet, sql):
    paused = fleet.process(lease=1)
    await until(lambda: sql("select from leader"))
    first = paused.registration
    paused.freeze()

    async with fleet.running(lease=5) as challenger:
        await until(lambda: challenger.is_leader)
        holder = sql.value("select node from leader")
        await until(lambda: paused.registration is None)
        paused.thaw()
        await until(lambda: paused.registration)
        paused.terminate()
        assert paused.wait() == 0

        # The old leader has neither taken the lease back nor resigned it.
        assert sql.column("select node from leader") == [holder] != [first]
        assert challenger.is_leader


async def test_a_leader_that_cannot_renew_steps_down_before_its_lease_ends(fleet, sql):
    async with fleet.running(lease=1) as node:
        await until(lambda: node.is_leader)
        with sql.connect() as blocker:
            ends = blocker.execute("select expires_at from leader for update").fetchone()[0]
            await until(lambda: sql.value("select now() > %s", ends))
            assert not node.is_leader
        await until(lambda: node.is_leader)
