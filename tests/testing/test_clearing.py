from stepwell import NewJob
from stepwell.testing import clear
from stepwell.testing.clearing import own_tables


def test_clearing_spares_the_programs_tables_in_the_same_schema(app, sql, schema):
    made = "select relname from pg_class where relnamespace = %s::regnamespace"
    tables = sql.column(f"{made} and relkind in ('r', 'p') and not relispartition", schema)
    assert set(tables) == own_tables() | {"migrations"}
    sql("create table django_migrations as select 1 as id")
    app.enqueue_sync(NewJob.named("any"))

    with sql.connect() as conn:
        clear(app, conn)

    assert sql("select from jobs") == []
    assert sql.column("select id from django_migrations") == [1]
