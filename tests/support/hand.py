"""A node's database calls, made one at a time, with no sweep or rescuer to hide a fault."""

import asyncio
import secrets
from contextlib import ExitStack, closing

import pytest

from stepwell import NewJob
from stepwell.queue.db.connection import execute_on_sync
from stepwell.queue.db.statement import Schema
from stepwell.queue.jobs.job_error import note
from stepwell.queue.lifecycle import enqueue
from stepwell.queue.lifecycle.cursor import Cursor
from stepwell.queue.lifecycle.exchange import ClaimRequest, WakeupCursor, exchange
from stepwell.queue.lifecycle.finish import Outcome, finish
from tests.support.waiting import until

_BUFFERS = """
select sum(pg_stat_get_xact_blocks_fetched(oid))::bigint from pg_class
where relnamespace = (select oid from pg_namespace where nspname = current_schema())
"""


class Hand:
    """Each call commits, unless `begin` has opened a transaction."""

    def __init__(self, sql):
        self.conn = sql.connect(autocommit=True)
        self.cursor = Cursor()
        self.buffers = 0
        """How many pages of stepwell's tables and indexes the last call touched."""
        self.scan = None
        self._schema = Schema(sql.schema)
        self._wakeup_cursor = WakeupCursor()

    def begin(self):
        self.conn.execute("begin")

    def run(self, statement):
        with self.conn.transaction():
            before = self.conn.execute(_BUFFERS).fetchone()[0]
            result = execute_on_sync(self.conn, self._schema, statement)
            self.buffers = self.conn.execute(_BUFFERS).fetchone()[0] - before
        return result

    def enqueue(self, *jobs):
        return self.run(enqueue.insert([job.spec for job in jobs], False))

    def finish(self, *outcomes):
        return self.run(finish(outcomes, False, wait=True))

    def claim(self, free, finishing=()):
        reply = self.run(
            exchange(
                claimant=self.claimant(),
                queues=["default"],
                outcomes=finishing,
                free_slots={},
                requests=[ClaimRequest("default", free, self.cursor.ranges(), False)],
                wakeup_cursor=self._wakeup_cursor,
                horizon=600,
                notify=False,
            )
        )
        self._wakeup_cursor, self.scan = reply.wakeup_cursor, reply.scans["default"]
        self.cursor.add(span for _, span in reply.woken.get("default", ()))
        self.cursor.advance(self.scan.now, self.scan.reached)
        return reply.claims

    def poll(self, free=100):
        """Two claims, as a node makes: the first learns of jobs behind the cursor."""
        return self.claim(free) + self.claim(free)

    def claimant(self):
        return {"node": 1, "token": secrets.randbits(63), "workers": ["work"], "prefixes": []}


@pytest.fixture
def make_hand(sql):
    with ExitStack() as stack:

        def make():
            hand = Hand(sql)
            stack.enter_context(closing(hand.conn))
            return hand

        yield make


@pytest.fixture
def hand(make_hand):
    return make_hand()


@pytest.fixture
def other(make_hand):
    return make_hand()


def work(args=None, **options):
    return NewJob.named("work", args, **options)


def completed(claim, **details):
    return Outcome(claim.id, claim.token, "completed", **details)


def failed(claim, kind="retry"):
    return Outcome(claim.id, claim.token, kind, error=note("Error", "no"), delay=0)


def ids(things):
    return [thing.id for thing in things]


def load(sql, count, due="now()"):
    """Many jobs, faster than enqueueing them."""
    sql(
        "insert into live_jobs (id, run_at, created_at, max_attempts, priority, queue, worker,"
        f" args) select nextval('job_ids'), {due}, now(), 20, 5, 'default', 'work', '{{}}'"
        " from generate_series(1, %s)",
        count,
    )


async def blocked(sql, hand, call, *args):
    """Start a call of `hand` in a thread, and return its task once it waits for a lock."""
    pid = hand.conn.info.backend_pid
    task = asyncio.create_task(asyncio.to_thread(call, *args))
    await until(lambda: task.done() or sql.value("select pg_blocking_pids(%s)", pid))
    assert not task.done(), f"it did not wait, and gave {task.result()}"
    return task
