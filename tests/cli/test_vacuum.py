import json

import pytest

from stepwell import InvalidInput
from stepwell.queue.db.statement import Schema
from stepwell.queue.storage import profiles

OPTIONS = """
select relname, option from pg_class, unnest(reloptions) option
where relnamespace = current_schema()::regnamespace order by 1, 2
"""


def test_status_shows_each_table_and_what_holds_the_horizon(cli, flags, sql):
    sql("select attach_partition(), attach_partition()")
    with sql.connect() as old:
        old.execute("set application_name = '[red]report'")
        old.execute("select pg_current_xact_id()")
        started = cli.start("vacuum", "status", *flags)
        report = json.loads(cli("vacuum", "status", "--json", *flags).out)
        text = cli.finish(started).out
        [holder] = [each for each in report["holders"] if each["name"] == str(old.info.backend_pid)]
    assert (holder["kind"], holder["application"]) == ("transaction", "[red]report")
    tables = {table["name"]: table for table in report["tables"]}
    assert [name for name in tables if name.startswith("finished")] == [
        "finished_jobs",
        "finished_jobs_default",
        "finished_jobs_held",
    ]
    assert tables["live_jobs"]["index_bytes"] > 0
    assert tables["live_jobs"]["settings"]["autovacuum_vacuum_threshold"] == "100"
    assert tables["messages"]["settings"]["autovacuum_vacuum_threshold"] == "50"
    [line] = [line for line in text.splitlines() if line.startswith("live_jobs")]
    assert line.split()[-5:] == ["100", "+", "0%", "0ms", "off"]
    assert "The horizon is held by" in text


def test_tune_applies_a_profile_and_its_sql_does_the_same(cli, flags, schema, sql):
    migrated = sql(OPTIONS)
    printing = cli.start("vacuum", "tune", "eager", "--sql", "--schema", schema)
    assert cli("vacuum", "tune", "gentle", *flags).code == 0
    assert ("runs", "autovacuum_vacuum_threshold=5000") in sql(OPTIONS)
    sql(cli.finish(printing).out)
    assert sql(OPTIONS) == migrated


def test_the_server_profile_leaves_no_setting_on_any_churning_table(schema, sql):
    assert sorted(profiles.churning_tables()) == sorted(sql.column("table churning_tables"))
    sql(profiles.script(Schema(schema), "server"))
    assert not [option for _, option in sql(OPTIONS) if "vacuum" in option]


def test_every_table_churns_unless_it_is_known_to_be_quiet(sql):
    quiet = sql.column(
        "select tablename from pg_tables where schemaname = current_schema()"
        " except table churning_tables except select name from history_partitions"
    )
    settings = {"churning_tables", "migrations", "queues", "retention"}
    settings |= {"installed_functions", "published_workers", "unlinked_history"}
    settings |= {"caps", "ledger_retention", "unmarked_conversations"}
    written_once = {"finished_jobs", "messages", "setups", "ledger_entries"}
    seldom_written = {"unanswered_turns", "trials", "trial_turns"}
    assert set(quiet) == settings | written_once | seldom_written


def test_a_misspelled_profile_is_refused():
    with pytest.raises(InvalidInput, match='did you mean "eager"'):
        profiles.script(Schema("stepwell"), "eagre")
