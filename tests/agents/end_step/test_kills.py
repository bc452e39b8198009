"""End steps on real node processes that are killed."""

import pytest

from tests.agents.end_step.shop import plain
from tests.support.waiting import until

pytestmark = pytest.mark.slow


async def test_each_run_is_recorded_once_although_nodes_die_in_the_step(app, sql, nodes):
    fleet = nodes.start_many(3, "tests.agents.end_step.fleet:app")
    shop = plain(app)
    runs = [
        await shop.start(text) for text in ["before the write", "after the write"] + 20 * ["hi"]
    ]
    await until(lambda: not sql("select from live_jobs"), timeout=90)

    assert sum(node.alive for node in fleet) == 1
    assert sorted(sql("table endings")) == sorted(("shop", r.id, "completed", None) for r in runs)
