import secrets

import pytest

from stepwell import App, Job
from stepwell.queue.db.migration import bundled
from stepwell.queue.db.migrator import script
from stepwell.queue.db.statement import Schema
from stepwell.runtime.embedded import Cluster, EmbeddedServer


@pytest.fixture
def schema(url):
    """The name of a schema that does not exist yet."""
    return f"Fresh {secrets.token_hex(6)}"


@pytest.fixture(autouse=True)
def _drop_schema(sql, schema):
    yield
    sql(f'drop schema if exists "{schema}" cascade')


async def result_of_a_job(url, schema):
    app = App(url, schema=schema)

    @app.worker
    async def double(job: Job, number: int) -> int:
        return 2 * number

    async with app.running():
        return (await app.jobs.wait((await double.enqueue(21)).id, 60)).result


@pytest.mark.slow
def test_it_says_what_it_applied(cli, url, schema):
    cli.write("shop.py", f"from stepwell import App\napp = App(schema={schema!r})")
    done = f'schema "{schema}" is up to date'
    first = cli("migrate", "shop:app", DATABASE_URL=url)
    assert first.out.splitlines() == [*(f"applied {step}" for step in bundled()), done]
    assert cli("migrate", "shop:app", DATABASE_URL=url).out.splitlines() == [done]


@pytest.mark.slow
async def test_the_printed_script_gives_a_schema_that_a_node_accepts(cli, url, schema, sql):
    printed = cli("migrate", "--sql", "--schema", schema).out
    assert printed.startswith("begin;")
    assert printed.endswith("commit;\n")
    sql(printed)
    assert await result_of_a_job(url, schema) == 42


@pytest.mark.slow
async def test_pending_shows_only_what_is_lacking_and_applies_nothing(cli, flags, url, schema, sql):
    *earlier, last = bundled()
    sql(f"begin; {script(Schema(schema), earlier)} commit;")
    assert cli("migrate", "--pending", *flags).out == f"pending {last}\n"
    printed = cli("migrate", "--sql", "--pending", *flags).out
    assert printed.count("insert into migrations") == 1
    assert sql.value("select count(*) from migrations") == len(earlier)
    sql(f"revoke create on database {sql.value('select current_database()')} from tenant")
    sql(printed)
    assert await result_of_a_job(url, schema) == 42


@pytest.mark.slow
def test_it_uses_the_embedded_database_of_the_folder_but_makes_none(cli):
    directory = cli.folder / ".stepwell"
    assert "--database-url" in cli("migrate").complaint(2)
    assert not directory.exists()
    try:
        with EmbeddedServer(directory) as server:
            assert cli("migrate").code == 0
            assert App(server.url).migrate_sync() == []
    finally:
        Cluster(directory).destroy()
