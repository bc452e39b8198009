"""An enqueue that waits for the migration's locks goes through when the migration commits."""

import asyncio
import subprocess

import pytest

from stepwell import App
from tests.support.sql import Sql
from tests.support.waiting import until_sync

pytestmark = pytest.mark.slow

TRIGGER = """
    create table public.guests (name text);
    create function public.greet() returns trigger language plpgsql
    as $$ begin perform stepwell.enqueue('greet', to_jsonb(new)); return new; end $$;
    create trigger greet after insert on public.guests for each row execute function public.greet();
"""


@pytest.mark.parametrize(
    ("way", "earlier"),
    [
        # After ten calls, the driver has prepared its statements and the server keeps their plans.
        ("by_itself", 1),
        ("by_itself", 10),
        ("in_a_transaction", 10),
        ("by_a_trigger", 0),
        ("by_a_trigger", 10),
    ],
)
def test_it_goes_through(release, idle, databases, way, earlier):
    url = databases.copy(idle.url)
    guests = [*(f"early {number}" for number in range(earlier)), "waiting"]
    command = release.command("-m", "tests.upgrade.programs.client", way)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    with (
        Sql(url, "stepwell") as sql,
        subprocess.Popen(command, env=release.environment(url), **pipes) as client,
        sql.connect() as migration,
    ):
        sql(TRIGGER)
        for guest in guests[:-1]:
            print(guest, file=client.stdin, flush=True)
            assert client.stdout.readline().strip() == guest

        assert App().migrate_sync(conn=migration) != []
        print(guests[-1], file=client.stdin)
        client.stdin.close()
        blocked = (
            "select exists (select from pg_stat_activity where %s = any(pg_blocking_pids(pid)))"
        )
        until_sync(
            lambda: sql.value(blocked, migration.info.backend_pid) or client.poll() is not None
        )
        waited = client.poll() is None
        migration.commit()
        assert client.wait(30) == 0

    assert sorted(asyncio.run(greetings(url))) == sorted(f"Hello, {guest}" for guest in guests)
    if not waited:
        pytest.skip("this upgrade takes no lock that an enqueue waits for")


async def greetings(url):
    app = App(url)

    @app.worker
    async def greet(job, name: str):
        return f"Hello, {name}"

    async with app.running():
        return [(await app.jobs.wait(job.id, timeout=30)).result for job in await app.jobs.list()]
