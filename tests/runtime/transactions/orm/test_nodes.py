"""Real nodes that are killed, frozen or stopped while they hold a transaction of each ORM."""

import json
from collections import Counter
from itertools import product

import pytest

from tests.runtime.transactions.orm.writers import HERE, SQLALCHEMY
from tests.support.board import Board
from tests.support.proxy import Proxy
from tests.support.waiting import until_sync

pytestmark = pytest.mark.slow

APP = "tests.runtime.transactions.orm.node_app:app"
DRIVERS = [*SQLALCHEMY, "django-psycopg", "django-psycopg2"]
KINDS = [*DRIVERS, "django-pool-psycopg", "django-persistent-psycopg"]
WAITS = ["idle", "in a statement"]
LEVELS = ["read committed", "repeatable read"]

# The request that gets no reply, and whether it reaches the server.
BOUNDARIES = {
    "after the writes": ("lock_shared(-1)", False),
    "after the flush": ("finish_in_transaction", False),
    "after the finish": ("COMMIT", False),
    "after the commit": ("COMMIT", True),
}
LOCKS = f"select from pg_locks where database = {HERE} and locktype = 'advisory'"
JOBS_LOCKS = f"{LOCKS} and classid = 0 and objid > 0"
WAITING = f"{LOCKS} and not granted"
OPEN = f"""
select from pg_stat_activity
where datid = {HERE} and state <> 'idle' and query !~ 'pg_stat_activity' and backend_xid is not null
"""


@pytest.fixture
def board(tmp_path):
    return Board(tmp_path)


@pytest.fixture
def start(nodes, board, sql, url):
    """The table has no unique constraint, so a second write would show."""
    sql("""
        create table public.rows (
            job bigint, process integer, driver text,
            level text default current_setting('transaction_isolation')
        )
    """)
    sql("select pg_advisory_lock(-1)")

    def start(url=url, **env):
        env = {"ORM_URL": url, "BOARD": board.folder, **env}
        return nodes.start(APP, url=url, env=env, queues=env.pop("queues", "default"))

    return start


@pytest.fixture
def enqueue(sql):
    def enqueue(kind, wait=None, level=LEVELS[0], isolated=False):
        worker = "isolated " * isolated + ("in_task" if kind.startswith("async") else "in_thread")
        args = json.dumps({"kind": kind, "level": level, "wait": wait})
        queue = "isolated" if isolated else "default"
        return sql.value("select enqueue(%s, %s::text, %s)", worker, args, queue)

    return enqueue


@pytest.fixture
def hold_all(enqueue, board, sql):
    """Has the node hold transactions of each kind, some idle and some in a statement."""

    def hold_all():
        sql("select pg_advisory_lock(-1)")
        (board.folder / "gate").unlink(missing_ok=True)
        before = len(board.notes("written"))
        ids = [enqueue(kind, wait) for kind, wait in product(KINDS, WAITS)]
        until_sync(lambda: len(board.notes("written")) == before + len(ids))
        until_sync(lambda: len(sql(WAITING)) == len(KINDS))
        assert len(sql(JOBS_LOCKS)) == len(ids)
        return ids

    return hold_all


def writers_of(sql, ids):
    """Waits for the jobs, checks that each took effect once, and returns who wrote each row."""
    ended = "select id, state, args::json, result from finished_jobs where id = any(%s) order by id"
    until_sync(lambda: len(sql(ended, ids)) == len(ids), timeout=60)
    jobs = sql(ended, ids)
    assert {state for _, state, _, _ in jobs} == {"completed"}
    assert sql("select * from public.rows where job = any(%s) order by job", ids) == [
        (job, process, args["kind"].rpartition("-")[2], args["level"])
        for job, _, args, process in jobs
    ]
    successors = "select parent_id from jobs where parent_id = any(%s) order by 1"
    assert sql.column(successors, ids) == sorted(ids)
    return {job: process for job, _, _, process in jobs}


def wait_until_nothing_is_held(app, sql):
    def census():
        return app.jobs.wait_sync(sql.value("select enqueue('census')"), timeout=30).result

    until_sync(lambda: census() == [0, 0, 0])
    until_sync(lambda: not sql(JOBS_LOCKS))


def stop(node, sql, ids):
    """The jobs would run for ever, so the node exits only if it gives up on them."""
    node.terminate()
    assert node.wait() == 0
    assert set(sql("select state, attempt from jobs where id = any(%s)", ids)) == {("available", 0)}
    assert "Traceback" not in node.log


def test_a_kill_at_each_boundary_leaves_one_row_on_each_driver(start, enqueue, board, sql, url):
    with Proxy(url) as of_node, Proxy(url) as of_orms:
        at, stalls = {}, []
        for kind, level, (name, (request, arrives)) in product(DRIVERS, LEVELS, BOUNDARIES.items()):
            job = enqueue(kind, "in a statement" if name == "after the writes" else None, level)
            stalls.append(of_orms.stall(after=f"-- job {job};", at=request, arrives=arrives))
            at[job] = name
        at |= {enqueue(kind, level=LEVELS[1]): "after the record" for kind in DRIVERS}
        committed = {job for job in at if at[job] in ("after the commit", "after the record")}
        told = {job for job in at if at[job] == "after the record"}

        sql("select pg_advisory_lock(0)")
        victim = start(of_node.url, ORM_URL=of_orms.url)
        until_sync(lambda: len(sql(WAITING)) == len(at), timeout=60)
        of_node.go_silent()  # So that it applies no record.
        sql("select pg_advisory_unlock(0)")
        until_sync(lambda: all(stall.sprung for stall in stalls))
        until_sync(lambda: set(sql.column("select job from public.rows")) == committed)
        until_sync(lambda: set(board.notes("committed")) == told)
        assert len(sql(OPEN)) == len(at) - len(committed)  # Each of the others has written.
        assert len(sql("table recorded_outcomes")) == 2 * len(DRIVERS)
        victim.kill()

    spare = start(SPARE=1)
    assert writers_of(sql, list(at)) == {
        job: victim.pid if job in committed else spare.pid for job in at
    }
    called = Counter(job for job in at if at[job] != "after the commit")
    until_sync(lambda: len(board.notes("committed")) >= len(called))
    assert Counter(board.notes("committed")) == called
    assert sql("table recorded_outcomes") == []


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "behind PgBouncer"])
def test_a_frozen_node_loses_its_locks_and_commits_nothing_and_a_stop_frees_them_too(
    app, start, enqueue, hold_all, board, sql, request, pooled
):
    way = {}
    if pooled:
        way = {"url": request.getfixturevalue("pgbouncer")(default_pool_size=60).url, "POOLED": 1}
    victim = start(**way)
    ids = hold_all()
    victim.freeze()

    spare = start(SPARE=1, **way)
    assert set(writers_of(sql, ids).values()) == {spare.pid}
    until_sync(lambda: len(board.notes("committed")) == len(ids))
    spare.terminate()
    assert spare.wait() == 0

    board.open()
    sql("select pg_advisory_unlock_all()")
    victim.thaw()
    later = [enqueue(kind) for kind in KINDS * 2]
    assert set(writers_of(sql, later).values()) == {victim.pid}
    wait_until_nothing_is_held(app, sql)
    assert set(writers_of(sql, ids).values()) == {spare.pid}

    stop(victim, sql, hold_all())
    until_sync(lambda: not sql(JOBS_LOCKS))
    assert sql.column("select job from public.rows order by job") == ids + later
    assert sorted(board.notes("committed")) == ids + later


def test_a_node_that_loses_its_lease_lets_go_and_a_silent_network_cannot_keep_it_from_stopping(
    app, start, enqueue, hold_all, board, sql, proxy
):
    node = start(ORM_URL=proxy.url)
    hold_all()
    # No rescuer ends these sessions, and the plain workers that are idle do not return yet.
    sql("update live_jobs set queue = 'unserved'; delete from nodes")
    until_sync(lambda: not sql(JOBS_LOCKS))
    board.open()
    wait_until_nothing_is_held(app, sql)

    ids = hold_all()
    proxy.go_silent()  # No request to cancel a statement gets an answer, nor any new connection.
    ids += [enqueue(kind) for kind in KINDS]
    until_sync(lambda: sql.states().get("executing") == len(ids))
    stop(node, sql, ids)
    assert (sql("table public.rows"), board.notes("committed")) == ([], [])


def test_an_isolated_job_commits_and_a_kill_frees_its_locks(app, start, enqueue, board, sql):
    node = start(queues="isolated")
    ids = [enqueue(kind, level=level, isolated=True) for kind, level in product(KINDS, LEVELS)]
    assert node.pid not in writers_of(sql, ids).values()

    # A backend in a statement does not notice that its client has gone.
    for kind in ("async-asyncpg", "django-psycopg2"):
        job = enqueue(kind, "in a statement", isolated=True)
        until_sync(lambda: sql(WAITING), timeout=60)
        assert app.jobs.cancel_sync(job)
        until_sync(lambda: not sql(JOBS_LOCKS))

    assert sql.column("select job from public.rows order by job") == ids
    assert sorted(board.notes("committed")) == ids
