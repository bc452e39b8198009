"""Jobs' transactions at each isolation level, beside everything that a finish does."""

import asyncio

import psycopg
import pytest

from stepwell import Grow, Job, Next, Wait, Workflow
from stepwell.agents import Agent, Context
from stepwell.runtime.execution.repeats import MOST_CONFLICTS
from stepwell.testing import ScriptedModel
from tests.agents.scripts import calling
from tests.runtime.transactions.running import run
from tests.support.waiting import until


@pytest.fixture
def app(make_app):
    return make_app(poll=0.1, transaction_pool=8, queues={"default": 8})


@pytest.fixture
def write(sql, schema):
    """Stores a name and the transaction's level, then waits for `together` so that all overlap."""
    sql("create table written (name text, level text)")
    insert = f"insert into {schema}.written values (%s, current_setting('transaction_isolation'))"

    async def write(job, name, together=None):
        await (await job.transaction()).execute(insert, [str(name)])
        if together is not None:
            await together.wait()

    return write


def assert_written_once_each(sql, level, names):
    assert sorted(sql("table written")) == sorted((str(name), level) for name in names)
    assert sql("select errors from jobs where errors <> '[]'") == []
    assert sql("table recorded_outcomes") == []


async def test_joins_workflows_and_sequences_release_their_jobs(app, sql, level, write):
    together, order = asyncio.Barrier(4), []

    @app.worker
    async def part(job: Job, name: str, meet: bool = False) -> str:
        await write(job, name, together if meet else None)
        order.append(name)
        return name

    @app.worker
    async def fork(job: Job) -> Next:
        await write(job, "fork")
        return Next(*[part.new(f"part {n}", True) for n in range(4)], then=part.new("then"))

    @app.worker
    async def grow(job: Job) -> Grow:
        await write(job, "grow")
        more = Workflow("more")
        for n in range(4):
            more.add(f"grown {n}", part.new(f"grown {n}", True))
        return Grow(more)

    flow = Workflow("flow", on_success=part.new("success"))
    flow.add("grow", grow.new())
    flow.add("after", part.new("after"), after="grow")
    in_line = [f"line {n}" for n in range(4)]
    async with app.running():
        await fork.enqueue()
        await until(lambda: sql.states() == {"completed": 6})
        ref = await app.workflows.enqueue(flow)
        await app.enqueue_many([part.new(name).options(sequence="line") for name in in_line])
        await until(lambda: sql.states() == {"completed": 17})

    assert (await app.workflows.get(ref.id)).state == "completed"
    assert order[4] == "then"
    assert [name for name in order if name.startswith("line")] == in_line
    assert [name for name in order[5:] if not name.startswith("line")][4:] == ["after", "success"]
    assert_written_once_each(sql, level, ["fork", "grow", *order])


async def test_a_job_may_write_to_its_own_row_during_its_transaction(app, sql, level, write):
    @app.worker
    async def other(job: Job) -> None: ...

    @app.worker(unique=True)
    async def busy(job: Job) -> Wait | int:
        await write(job, "busy")
        await job.save_checkpoint(1)
        await job.set_progress({"done": 1})
        await job.enqueue_once(other.new())
        signal = await job.signal("go", timeout=60)
        await job.save_checkpoint(2)
        return signal if isinstance(signal, Wait) else signal.payload

    async with app.running():
        ref = await busy.enqueue()
        await until(lambda: sql.states() == {"waiting": 1, "completed": 1})
        await app.signals.send("go", 7)
        assert (await app.jobs.wait(ref.id, timeout=30)).result == 7
        assert (await app.jobs.wait((await busy.enqueue()).id, timeout=30)).result == 7

    assert_written_once_each(sql, level, ["busy", "busy"])


async def test_parallel_tools_each_run_once(app, sql, level, write):
    together = asyncio.Barrier(8)
    agent = Agent(
        app, "shop", model=ScriptedModel(calling(*[("note", {"n": n}) for n in range(8)]))
    )

    @agent.tool
    async def note(ctx: Context, n: int) -> int:
        await write(ctx, n, together)
        return n

    async with app.running():
        result = await (await agent.start("go")).result(timeout=30)

    assert result.output == " | ".join(map(str, range(8)))
    assert_written_once_each(sql, level, range(8))


async def test_a_balance_that_may_not_go_below_zero_does_not(app, sql, schema, configure):
    configure("default_transaction_isolation", "serializable")
    sql("create table ledger as select 100 as cents")
    together, readers = asyncio.Barrier(5), set()

    @app.worker(max_attempts=1)
    async def withdraw(job: Job) -> None:
        conn = await job.transaction()
        [(cents,)] = await (
            await conn.execute(f"select sum(cents) from {schema}.ledger")
        ).fetchall()
        if job.id not in readers:
            readers.add(job.id)
            await together.wait()
        if cents >= 100:
            await conn.execute(f"insert into {schema}.ledger values (-100)")

    async with app.running():
        await app.enqueue_many([withdraw.new()] * 5)
        await until(lambda: sql.states() == {"completed": 5})

    assert sql.value("select sum(cents) from ledger") == 0
    assert sql.column("select distinct attempt from jobs") == [1]


async def test_a_worker_may_choose_its_own_level(app, sql, write):
    @app.worker
    async def chooses(job: Job) -> None:
        await (await job.transaction()).execute("set transaction isolation level serializable")
        await write(job, "chosen")
        await job.save_checkpoint(1)

    assert (await run(app, chooses)).state == "completed"
    assert_written_once_each(sql, "serializable", ["chosen"])


async def test_a_transaction_may_be_read_only(app, level):
    @app.worker(max_attempts=1)
    async def reads(job: Job) -> int:
        conn = await job.transaction()
        await conn.execute("set transaction read only")
        return (await (await conn.execute("select 7")).fetchone())[0]

    assert (await run(app, reads)).result == 7


async def test_conflicts_are_repeated_a_bounded_number_of_times(app, sql, monkeypatch):
    monkeypatch.setattr("random.uniform", lambda low, high: low)
    attempts = []

    @app.worker(max_attempts=2, backoff=lambda attempt, error: 0)
    async def conflicts(job: Job) -> None:
        attempts.append(job.attempt)
        conn = await job.transaction()
        try:
            await conn.execute("do $$ begin raise serialization_failure; end $$")
        except psycopg.Error as error:
            if len(attempts) % 2:
                raise LookupError("as an ORM would wrap it") from error

    job = await run(app, conflicts)

    assert job.state == "discarded"
    assert attempts == [1] * (MOST_CONFLICTS + 1) + [2] * (MOST_CONFLICTS + 1)
    assert {error.type for error in job.errors} == {"SerializationFailure"}


async def test_an_attachment_sees_the_writes_and_may_refuse_them(app, sql, level, write):
    sql("""
        create function judge(payloads jsonb) returns jsonb language sql
        return (
            select case when value = '"refuse"' then jsonb_build_object('refused', array[key])
                else jsonb_build_object(
                    'replies', jsonb_build_object(key, (select count(*) from written)),
                    'jobs', '[{"worker": "receipt", "args": "{}"}]'::jsonb
                ) end
            from jsonb_each(payloads)
        )
    """)
    replies = []

    @app.worker
    async def judged(job: Job, verdict: str) -> None:
        await write(job, verdict)
        job.attach("judge", verdict, replies.append)

    async with app.running():
        for verdict, state in ("refuse", "cancelled"), ("accept", "completed"):
            ref = await judged.enqueue(verdict)
            assert (await app.jobs.wait(ref.id, timeout=30)).state == state

    assert sql("table written") == [("accept", level)]
    assert replies == [1]
    assert sql.value("select count(*) from jobs where worker = 'receipt'") == 1


async def test_a_refused_outcome_takes_the_writes_with_it(app, sql, level, write):
    @app.worker(max_attempts=1)
    async def grows(job: Job) -> Grow:
        await write(job, "grows")
        more = Workflow("more")
        more.add("taken", grows.new())
        return Grow(more)

    flow = Workflow("flow")
    flow.add("taken", grows.new())
    async with app.running():
        await app.workflows.wait((await app.workflows.enqueue(flow)).id, timeout=30)

    [job] = await app.jobs.list()
    assert 'has a job named "taken" already' in job.errors[0].message
    assert sql("table written") == []
