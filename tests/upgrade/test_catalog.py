"""The comparison of catalogs, which the other tests trust, sees each kind of difference."""

import pytest

from tests.support.sql import Sql
from tests.upgrade.catalog import catalog, differences

pytestmark = pytest.mark.slow

OBJECTS = """
    create table t (a integer, b text, c integer default 1);
    create index t_a on t (a);
    create sequence s;
    create type pair as (x integer, y integer);
    create type mood as enum ('calm');
    create view v as select 1 as one;
    create function f() returns integer language sql return 1;
    create procedure p() language sql as 'select 1';
"""

CHANGES = {
    "create table more ()": "relation more",
    "alter table t set unlogged": "relation t",
    "alter table t drop b, add b text": "column t.b",
    "alter table t alter b type varchar": "column t.b",
    "alter table t alter c set default 2": "column t.c",
    "alter table t alter a set not null": "column t.a",
    "alter table t set (fillfactor = 50)": "options t",
    "alter table t set (toast.vacuum_truncate = false)": "options t",
    "drop index t_a; create index t_a on t (a) where a > 0": "index t_a",
    "alter table t add constraint small check (a < 9)": "constraint t.small",
    "alter sequence s cache 9": "sequence s",
    "alter sequence s owned by t.a": "sequence s",
    "alter type pair alter attribute y type bigint": "column pair.y",
    "alter type mood add value 'wild'": "type mood",
    "create or replace view v as select 2 as one": "view v",
    "create or replace function f() returns integer language sql return 2": "routine f()",
    "alter function f set jit = off": "routine f()",
    "create or replace procedure p() language sql as 'select 2'": "routine p()",
    "create index extra on finished_jobs_default (id)": "index extra",
}


def test_each_change_shows(fresh, databases):
    url = databases.copy(fresh.url)
    with Sql(url, "stepwell") as sql:
        sql(OBJECTS)
        before = catalog(url)
        for change, name in CHANGES.items():
            sql(change)
            after = catalog(url)
            assert name in differences(before, after), change
            before = after


def test_a_partition_of_history_does_not_show(fresh, databases):
    url = databases.copy(fresh.url)
    with Sql(url, "stepwell") as sql:
        sql(
            "create table finished_jobs_0_60 partition of finished_jobs"
            " for values from ('1970-01-01 00:00Z') to ('1970-01-01 00:01Z')"
        )
    assert differences(catalog(url), fresh.catalog) == {}


def test_a_releases_catalog_is_not_todays(idle, fresh):
    assert differences(catalog(idle.url), fresh.catalog) != {}
