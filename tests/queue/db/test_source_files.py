"""Rules for the SQL files, without which an edit could miss the databases that exist."""

import hashlib
import re
from collections import Counter
from pathlib import Path

from stepwell.queue.db import functions
from stepwell.queue.db.source_files import source_files
from stepwell.queue.storage import profiles

PINNED_PLANS = {
    "enable_seqscan=off",
    "enable_bitmapscan=off",
    "jit=off",
    "plan_cache_mode=force_generic_plan",
}
DEFINED = re.compile(r"^create or replace (?:function|view) (\w+)", re.MULTILINE)


def without_comments(text):
    return re.sub(r"--.*", "", text)


def test_the_latest_revision_is_of_todays_functions():
    assert functions.revisions()[-1] == functions.digest(), (
        f"the SQL has changed: add the line {functions.digest()} to queue/db/revisions.txt"
    )


def test_no_released_migration_has_changed():
    today = {
        f"{hashlib.sha256(file.text.encode()).hexdigest()[:16]} {file.layer} {file.stem}"
        for file in source_files("migrations")
    }
    released = Path(__file__).with_name("released_migrations.txt").read_text().splitlines()
    assert set(released) - today == set(), "databases have had these: add a migration instead"


def test_migrations_define_no_function_or_view():
    code = r"\b(create|replace|alter|drop)\s+(function|procedure|routine|view)\b"
    migrations = source_files("migrations")
    assert [file.stem for file in migrations if re.search(code, without_comments(file.text))] == []


def test_each_function_and_view_of_a_schema_has_one_definition(sql):
    found = [DEFINED.findall(definition) for definition in functions.definitions()]
    assert max(map(len, found)) == 1, "a blank line must stand between two definitions"
    installed = sql.column("""
        select proname from pg_proc where pronamespace = current_schema()::regnamespace
        union all
        select viewname from pg_views where schemaname = current_schema()
    """)
    assert Counter(name for names in found for name in names) == Counter(set(installed))


def test_every_insert_names_its_columns():
    positional = r"insert into (?!%I)\w+(?: as \w+)?\s+(?:select|values|table)\b"
    files = source_files("sql")
    assert [found for file in files for found in re.findall(positional, file.text)] == []


def test_a_function_that_pins_its_plans_has_all_of_those_settings(sql, schema):
    pinned = sql(
        "select proname, proconfig from pg_proc"
        " where pronamespace = current_schema()::regnamespace"
        " and 'enable_seqscan=off' = any(proconfig)"
    )
    wanted = {*PINNED_PLANS, f'search_path="{schema}", pg_temp'}
    assert {"enqueue", "exchange", "finish", "load_runs"} <= {name for name, _ in pinned}
    assert [name for name, settings in pinned if not wanted <= set(settings)] == []


def test_history_keeps_every_column_of_a_live_job(sql):
    columns = sql.column(
        "select attname from pg_attribute"
        " where attrelid = 'live_jobs'::regclass and attnum > 0 and not attisdropped"
    )
    source = sql.value("select prosrc from pg_proc where oid = 'end_jobs'::regproc")
    copy = re.search(r"insert into finished_jobs \((.*?)\)\s+select(.*?)from gone", source, re.S)
    targets, values = (re.findall(r"\w+", part) for part in copy.groups())
    assert targets == values
    assert set(columns) <= set(targets)


def test_the_tables_that_vacuum_tune_sets_are_the_churning_ones_and_start_eager(sql):
    eager = sql.column(
        "select relname from pg_class"
        " where relnamespace = current_schema()::regnamespace and reloptions @> %s::text[]",
        [f"{name}={value}" for name, value in profiles.PROFILES["eager"].items()],
    )
    churning = sql.column("select name from churning_tables")
    assert sorted(profiles.churning_tables()) == sorted(churning) == sorted(eager)
    busy = {"live_jobs", "wakeups", "unique_keys", "finished_jobs_default", "nodes", "leader"}
    assert busy <= set(eager)
