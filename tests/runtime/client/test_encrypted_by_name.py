"""No job by name leaves an encrypted worker's arguments in plain text."""

import psycopg
import pytest

from stepwell import Batch, Ended, Job, MissingKey, NewJob, Next
from stepwell.queue.encryption import envelope
from stepwell.queue.encryption.keyring import new_key
from tests.support.waiting import until
from tests.support.workers import declare, publish

SECRETS = {"encryption_keys": [new_key()], "unique_secret": new_key()}
CARD = {"card": "in the clear"}
NAMED = NewJob.named("verify", CARD)


@pytest.fixture
def owner(make_app):
    declare(app := make_app(**SECRETS), "verify", queue="vault", encrypted=True)
    return app


def holds_plain_text(sql):
    return (
        sql(
            "select from (select live_jobs::text from live_jobs union all"
            " select finished_jobs::text from finished_jobs) rows (row) where row ~ 'in the clear'"
        )
        != []
    )


async def test_a_caller_with_the_key_encrypts(owner, make_app, sql):
    publish(owner)
    app = make_app(**SECRETS)

    @app.worker
    async def parent(job: Job):
        await job.enqueue_once(NAMED)
        return Next(NAMED, then=NAMED)

    await app.enqueue(NAMED)
    await app.workflows.enqueue(Batch([NAMED], on_end=NAMED))
    app.cron("* * * * * *", NAMED)
    async with app.running():
        assert (await app.jobs.wait((await parent.enqueue()).id, 30)).state == "completed"
        await until(lambda: sql("select from jobs where due_at is not null"))

    jobs = await app.jobs.list(worker="verify")
    assert len(jobs) >= 7
    assert [app.encryption.decrypt(job).args for job in jobs] == [CARD] * len(jobs)
    assert not holds_plain_text(sql)


def test_a_caller_with_no_key_is_refused_and_sends_nothing(owner, app, sql, tmp_path):
    publish(owner)
    with sql.connect() as conn, (tmp_path / "wire").open("w") as wire:
        conn.pgconn.trace(wire.fileno())
        with pytest.raises(MissingKey, match='worker "verify" is encrypted'):
            app.enqueue_many_sync([NewJob.named("other"), NAMED], conn=conn)
        conn.pgconn.untrace()
        assert conn.execute("select count(*) from jobs").fetchall() == [(0,)]
    sent = (tmp_path / "wire").read_text()
    assert ("look_up_workers" in sent, "in the clear" in sent) == (True, False)

    with pytest.raises(
        psycopg.errors.InvalidParameterValue, match='"verify" is encrypted'
    ) as error:
        sql("select enqueue('verify', %s::json)", NAMED.spec["args"])
    assert "in the clear" not in str(error.value)
    assert sql.states() == {}


@pytest.mark.parametrize("level", ["read committed", "repeatable read"])
@pytest.mark.parametrize("attached", [False, True])
async def test_a_job_with_no_key_fails_and_its_writes_roll_back(
    owner, app, sql, caplog, level, attached
):
    publish(owner)
    database = sql.value("select current_database()")
    sql(f"alter database {database} set default_transaction_isolation = '{level}'")
    sql("""
        create table written (n integer);
        create function more(payloads jsonb) returns jsonb language sql
        return jsonb_build_object('jobs', jsonb_path_query_array(payloads, '$.*'))
    """)

    @app.worker(max_attempts=1)
    async def parent(job: Job):
        await (await job.transaction()).execute(f"insert into {sql.schema}.written values (1)")
        if attached:
            job.attach("more", {"worker": "verify", "args": NAMED.spec["args"]})
        return None if attached else Next(NAMED)

    async with app.running():
        ended = await app.jobs.wait((await parent.enqueue()).id, 30)
    assert '"verify" is encrypted' in ended.errors[0].message
    assert (sql.states(), sql("select from written")) == ({"discarded": 1}, [])
    assert not holds_plain_text(sql)
    assert "in the clear" not in caplog.text


async def test_a_job_that_came_first_is_encrypted_by_a_node_with_the_key(
    app, make_app, sql, caplog
):
    first, twin = [(await app.enqueue(NAMED)).id for _ in range(2)]
    keyed = (await app.enqueue(NAMED.options(unique="in the clear"))).id
    declare(app, "verify", encrypted=True, unique=True)
    async with app.running():
        await until(lambda: "jobs of verify wait for a node with a key" in caplog.text)
    assert sql.states() == {"available": 3}

    verify = declare(owner := make_app(**SECRETS), "verify", encrypted=True, unique=True)
    async with owner.running(queues=[]):
        await until(lambda: not holds_plain_text(sql))
    assert (await verify.enqueue(**CARD)).id == first
    assert (await owner.enqueue(verify.new().options(unique="in the clear"))).id == keyed
    assert (await owner.jobs.get(twin)).state == "cancelled"
    async with owner.running():
        assert owner.encryption.decrypt(await owner.jobs.wait(first, 30)).result == CARD


@pytest.mark.parametrize("published", [False, True])
async def test_a_follow_up_by_name_reads_the_ended_job(owner, sql, published):
    @owner.worker(encrypted=True, queue="morgue")
    async def report(job: Job, ended: Ended):
        return ended.args

    if published:
        publish(owner)
    doomed = await owner.enqueue(NAMED.options(follow_up=NewJob.named("report")))
    await owner.jobs.cancel(doomed.id)
    async with owner.running():
        ended = await owner.jobs.wait(doomed.id + 1, 30)
    assert envelope.is_encrypted(ended.result)
    assert (ended.queue, owner.encryption.decrypt(ended).result) == ("morgue", CARD)
