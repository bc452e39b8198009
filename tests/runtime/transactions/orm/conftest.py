import asyncio

import pytest

from tests.runtime.transactions.orm.writers import KINDS, Orm
from tests.support.pgbouncer import pgbouncer
from tests.support.waiting import until

__all__ = ["pgbouncer"]


@pytest.fixture
def written(sql):
    sql("create table public.written (job bigint unique deferrable initially deferred)")
    return lambda: sql.column("select job from public.written order by job")


@pytest.fixture(params=KINDS)
async def orm(request, app, url, written):
    orm = await asyncio.to_thread(Orm, request.param, app, url)
    yield orm
    await until(lambda: orm.checked_out() == 0)
    await orm.dispose()
