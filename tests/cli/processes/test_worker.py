import signal

import pytest

from stepwell import NewJob
from stepwell.testing.collector import Collector
from tests.support.waiting import until_sync

SHOP = """
    from stepwell import App, Job

    app = App("postgresql:///unused?host=/nonexistent", schema="unused")

    @app.worker(queue="mail")
    async def greet(job: Job, name: str) -> str:
        return f"hello {name}"

    @app.worker(queue="reports")
    async def fail(job: Job) -> None:
        raise ValueError("\\x1b[2Jcleared")
"""


@pytest.mark.slow
def test_flags_override_the_app_and_narrow_its_queues(cli, flags, app):
    cli.write("shop/jobs.py", SHOP)
    left = app.enqueue_sync(NewJob.named("fail", queue="reports"))
    served = app.enqueue_sync(NewJob.named("greet", {"name": "you"}, queue="mail"))
    worker = cli.start("worker", "shop.jobs:app", "--queues", "mail", *flags)
    assert app.jobs.wait_sync(served.id, 60).result == "hello you"
    worker.send_signal(signal.SIGINT)
    ended = cli.finish(worker)
    assert ended.code == 0
    assert "is serving mail (10)\n" in ended.err
    assert app.jobs.get_sync(left.id).state == "available"


@pytest.mark.slow
def test_sigterm_flushes_the_spans(cli, flags, app):
    cli.write("shop/jobs.py", SHOP)
    job = app.enqueue_sync(NewJob.named("greet", {"name": "you"}, queue="mail"))
    with Collector() as collector:
        worker = cli.start(
            *("worker", "shop/jobs.py:app", *flags),
            OTEL_EXPORTER_OTLP_ENDPOINT=collector.url,
            OTEL_BSP_SCHEDULE_DELAY="600000",
        )
        app.jobs.wait_sync(job.id, 60)
        assert collector.spans == []
        worker.terminate()
        assert cli.finish(worker).code == 0
    assert "process greet" in [span.name for span in collector.spans]


def test_a_jobs_error_reaches_the_log_as_text(cli, flags, app, sql):
    cli.write("jobs.py", SHOP)
    app.enqueue_sync(NewJob.named("fail", queue="reports", max_attempts=1))
    worker = cli.start("worker", "jobs:app", *flags)
    until_sync(lambda: sql.states() == {"discarded": 1}, 60)
    worker.terminate()
    log = cli.finish(worker).err
    assert r"\x1b[2Jcleared" in log
    assert "\x1b" not in log


def test_an_unknown_queue_is_refused(cli, flags):
    cli.write("jobs.py", SHOP)
    line = cli("worker", "jobs:app", "--queues", "mail,report", *flags).complaint(2)
    assert "report" in line
    assert "reports" in line


def test_an_unmigrated_schema_names_the_remedy(cli, url):
    cli.write("jobs.py", SHOP)
    assert "stepwell migrate" in cli("worker", "jobs:app", "--database-url", url).complaint(1)


def test_flags_that_come_too_late_are_refused_not_ignored(cli, url, schema):
    cli.write(
        "eager.py",
        f"""
        import asyncio
        from stepwell import App

        app = App(schema="{schema}")

        async def warm_up():
            async with app:
                pass

        asyncio.run(warm_up())
        """,
    )
    ended = cli("worker", "eager:app", "--database-url", url, "--schema", "other")
    assert "while it is imported" in ended.complaint(2)
