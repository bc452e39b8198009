"""`node.health()` tells the truth, and so does the listener about itself."""

import logging

import pytest
from psycopg.conninfo import make_conninfo

from stepwell import App, ConfigError
from tests.support.waiting import until


async def test_a_node_is_healthy_until_it_drains(fleet):
    fleet.enqueue("gated")
    async with fleet.running(grace=30, lease=30) as node:
        await until(lambda: fleet.board.notes("started"))
        assert (node.health().ok, node.health().warnings) == (True, {})
        node.request_stop()
        assert list(node.health().problems) == ["draining"]
        fleet.board.open()

    assert list(node.health().problems) == ["running"]


@pytest.mark.slow
async def test_stuck_slots_warn_and_fail_only_when_a_queue_has_no_other(fleet, sql):
    jobs = fleet.enqueue("gated_plain", 2)
    async with fleet.running(queues={"default": 2}, lease=30) as node:
        await until(lambda: len(fleet.board.notes("started")) == 2)
        sql("select cancel_jobs(array[%s::bigint], true)", jobs[0])
        assert "1 of 2 in default" in await until(lambda: node.health().warnings.get("slots"))
        assert node.health().ok

        sql("select cancel_jobs(array[%s::bigint], true)", jobs[1])
        await until(lambda: "slots" in node.health().problems)
        fleet.board.open()
        await until(lambda: node.health().ok and not node.health().warnings)


@pytest.mark.slow
async def test_vanished_packets_fail_the_check_until_they_are_back(fleet, proxy, sql, caplog):
    async with fleet.running(url=proxy.url, lease=1) as node:
        proxy.go_silent()
        await until(lambda: set(node.health().problems) == {"lease", "exchange"})
        proxy.resume()
        await until(lambda: node.health().ok)
        fleet.enqueue("echo")
        await until(lambda: sql.states() == {"completed": 1})

    assert "deaf" not in caplog.text


@pytest.mark.slow
async def test_jobs_that_exhaust_their_pool_leave_the_node_healthy(fleet, sql):
    fleet.enqueue("writes", 5)
    async with fleet.running(transaction_pool=1) as node:
        await until(lambda: fleet.board.notes("wrote"))
        sql("select enqueue('echo', at => now() + interval '2.5 s')")  # Longer than the lease.
        await until(lambda: sql.states() == {"executing": 5, "completed": 1})
        assert node.health().ok


@pytest.mark.slow
async def test_a_deaf_listener_is_reported_once_and_its_recovery_noticed(
    fleet, proxy, sql, caplog, metrics
):
    def gauge():
        return [point.value for point in metrics.points("stepwell.listener.deaf")]

    caplog.set_level(logging.INFO, "stepwell")
    proxy.refuse()
    async with fleet.running(listen_url=proxy.url) as node:
        assert "listen_url" in await until(lambda: node.health().warnings.get("listener"))
        fleet.enqueue("echo")
        await until(lambda: sql.states() == {"completed": 1} and node.health().ok)

        await until(lambda: gauge() == [1])
        proxy.resume()
        await until(lambda: not node.health().warnings and gauge() == [0])

    assert gauge() == []
    deaf, recovered = [line for line in caplog.messages if "listener" in line]
    assert "deaf" in deaf
    assert "again" in recovered


@pytest.mark.slow
async def test_a_listen_url_of_another_database_is_found_deaf(fleet, url, monkeypatch):
    monkeypatch.setenv("STEPWELL_LISTEN_URL", make_conninfo(url, dbname="template1"))
    async with fleet.running() as node:
        assert "do not reach it" in await until(lambda: node.health().warnings.get("listener"))


async def test_a_malformed_listen_url_is_refused_and_not_repeated(fleet):
    with pytest.raises(ConfigError, match="listen URL is not valid") as refusal:
        async with fleet.running(listen_url="postgresql://me:s3cret@x@/db"):
            pass
    assert "s3cret" not in str(refusal.value)
    assert "s3cret" not in repr(
        App(listen_url="postgresql://me:s3cret@/db")._core.database.settings
    )
