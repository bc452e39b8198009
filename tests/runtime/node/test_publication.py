"""Whose options a job by name gets, as nodes of different code come and go."""

import pytest

from stepwell.queue.db.connection import execute_on_sync
from stepwell.queue.db.statement import Schema
from stepwell.queue.lifecycle import workers
from stepwell.runtime.app import core_of
from tests.support.waiting import until
from tests.support.workers import declare


@pytest.fixture
def version(make_app):
    def make(queue, *names, **settings):
        app = make_app(**settings)
        for name in names or ["work"]:
            declare(app, name, queue=queue)
        return app

    return make


def queue_for(sql, name="work"):
    job_id = sql.value("select enqueue(%s, delay => '1 hour')", name)
    return sql.value("select queue from jobs where id = %s", job_id)


async def test_the_last_node_to_start_wins_and_its_workers_outlive_it(version, sql):
    for queue in ("old", "new", "old"):
        async with version(queue).running():
            pass
        assert queue_for(sql) == queue
    assert sql.column("select queue from jobs order by id") == ["old", "new", "old"]


async def test_registering_again_is_no_start(version, sql):
    async with version("old", lease=1).running(), version("new").running():
        lost = sql.value("delete from nodes where queues ? 'old' returning generation")
        again = "select generation from nodes where queues ? 'old' and generation is not null"
        assert await until(lambda: sql.column(again)) == [lost]
        assert queue_for(sql) == "new"


@pytest.mark.slow
async def test_the_old_nodes_take_over_when_the_new_ones_are_only_stopped(version, sql):
    async with version("old", lease=1).running():
        async with version("new").running():
            pass
        assert queue_for(sql) == "new"
        await until(lambda: sql.value("select queue from workers") == "old")


async def test_an_older_generation_cannot_replace_a_registered_one(version, sql):
    old = core_of(version("old")).registry.definitions(["work"])
    async with version("new").running():
        with sql.connect() as conn:
            execute_on_sync(conn, Schema(sql.schema), workers.publish(None, 0, old))
        assert queue_for(sql) == "new"


@pytest.mark.slow
async def test_a_row_that_was_deleted_is_published_again(version, sql):
    async with version("mail", lease=1).running():
        sql("delete from published_workers")
        await until(lambda: sql("select from workers"))


async def test_a_removed_worker_does_not_hide_the_prefix_that_replaced_it(version, sql):
    for app in (
        version("elsewhere", "mail.other"),
        version("old", "mail.send", "kept"),
        version("new", "mail.*", "kept"),
    ):
        async with app.running():
            pass
    assert (queue_for(sql, "mail.send"), queue_for(sql, "mail.other")) == ("new", "elsewhere")
