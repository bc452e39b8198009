"""Planting rows and partitions in history."""

from stepwell.queue.storage import prune


def add_history(sql, count, expires, since="now()"):
    sql(
        "insert into finished_jobs (expires_at, finished_at, state, id, run_at, created_at,"
        " attempt, failures, max_attempts, waiting_for, priority, rescues, retrying,"
        " continue_trace, queue, worker, args)"
        f" select {since} + %s::interval - n * interval '1 us', now(), 'discarded',"
        " nextval('job_ids'), now(), now(),"
        " 1, 1, 1, 0, 5, 0, false, false, 'default', 'work', '{}' from generate_series(1, %s) n",
        expires,
        count,
    )


def add_expired_partition(sql):
    sql("""
        create table finished_jobs_0_900 partition of finished_jobs
        for values from ('epoch') to (to_timestamp(900))
    """)


async def attach_all(app):
    while await app._core.database.run(prune.attach_partition()):
        pass
