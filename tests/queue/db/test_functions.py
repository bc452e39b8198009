"""Installing a new revision of the functions in a schema that has an earlier one."""

import psycopg
import pytest

from stepwell import Job
from stepwell.queue.db import functions, migrator
from stepwell.queue.db.migration import functions_step
from stepwell.queue.db.statement import Schema

TODAY = len(functions.revisions())
FUNCTIONS = """
    select oid, pg_get_functiondef(oid) from pg_proc
    where pronamespace = current_schema()::regnamespace order by oid
"""


@pytest.fixture
def install(sql):
    """Migrate as a release would whose functions are today's and these."""

    def install(revisions_later, *more):
        step = functions_step(TODAY + revisions_later, [*functions.definitions(), *more])
        sql(migrator.script(Schema(sql.schema), [step]))

    return install


def function(signature, body, returns="integer"):
    return f"create or replace function {signature} returns {returns} language sql return {body};"


def signatures(sql, pattern):
    return sql.column(
        "select oid::regprocedure::text from pg_proc"
        " where pronamespace = current_schema()::regnamespace and proname ~ %s order by 1",
        pattern,
    )


def test_an_edit_reaches_a_database_with_the_next_revision_and_is_never_undone(app, sql, install):
    install(1, function("answer()", "1"))
    install(1, function("answer()", "2"))
    assert sql.value("select answer()") == 1
    install(3, function("answer()", "3"))
    install(2, function("answer()", "4"))
    assert app.migrate_sync() == []
    assert sql.value("select answer()") == 3


async def test_installing_again_under_a_node_changes_no_function(app, sql, install):
    @app.worker
    async def echo(job: Job, value: int):
        return value

    before = sql(FUNCTIONS)
    async with app.running():
        for revision in (1, 2):
            install(revision)
            assert (await app.jobs.wait((await echo.enqueue(revision)).id, 30)).result == revision
    assert sql(FUNCTIONS) == before


def test_a_function_that_a_release_lacks_is_dropped(sql, install):
    before = sql(FUNCTIONS)
    install(1, function("inner_one()", "1"), function("outer_one()", "inner_one()"))
    install(2)
    assert sql(FUNCTIONS) == before


@pytest.mark.parametrize(
    ("signature", "returns", "call", "installed"),
    [
        ("answer(renamed integer)", "integer", "answer(0)", "answer(integer)"),
        ("answer(n integer)", "bigint", "answer(0)", "answer(integer)"),
        ("answer(n bigint)", "integer", "answer(0::bigint)", "answer(bigint)"),
        ("answer(n integer, more integer)", "integer", "answer(0, 0)", "answer(integer,integer)"),
    ],
)
def test_a_function_may_change_its_signature(sql, install, signature, returns, call, installed):
    install(1, function("answer(n integer)", "1"), function("caller()", "answer(0)"))
    install(2, function(signature, "2", returns), function("caller()", call))
    assert signatures(sql, "^(answer|retired)") == [installed]
    assert sql.value("select caller()") == 2


def test_users_functions_and_views_stay(sql, install):
    sql(function("charge(payloads jsonb)", "1"))
    sql(function("answer(mine text)", "1"))
    sql(function("enqueue_mine()", "enqueue('mine')", "bigint"))
    sql("create view mine as select id from jobs where worker = 'mine'")
    install(1, function("answer(n integer)", "2"))
    install(2, function("answer(renamed integer)", "2"))
    install(3)
    assert signatures(sql, "^answer") == ["answer(text)"]
    assert sql("select charge('{}'), enqueue_mine()") == [(1, 1)]
    assert sql("select id from mine") == [(1,)]


@pytest.mark.parametrize("returns", ["integer", "bigint"])
def test_a_users_function_is_never_replaced(sql, install, returns):
    sql(function("answer()", "1"))
    with pytest.raises(psycopg.errors.DuplicateFunction, match=r"under_test\.answer: rename yours"):
        install(1, function("answer()", "2", returns))
    assert sql.value("select answer()") == 1


def test_a_definition_that_fails_leaves_the_earlier_revision_whole(sql, install):
    before = sql(FUNCTIONS)
    with pytest.raises(psycopg.errors.InvalidFunctionDefinition, match="return type mismatch"):
        install(1, function("sound()", "1"), function("broken()", "now()"))
    assert sql(FUNCTIONS) == before
    assert sql.value("select max(version) from migrations where layer = 'sql'") == TODAY
