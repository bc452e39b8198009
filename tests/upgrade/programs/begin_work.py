"""Gets work of every kind under way in the shop, on a node that is then killed."""

import asyncio
import os
import signal
from datetime import timedelta

from stepwell import Cost, Workflow
from stepwell.agents import Budget, Conversations
from tests.support.sql import Sql
from tests.support.waiting import until
from tests.upgrade.programs import shop
from tests.upgrade.programs.shop import app, flaky, note, slow, support

DAY = timedelta(days=1)
ODD_VALUES = {"text": "é \0 \\u0000 🙂", "numbers": [2**70, 0.1, None]}

# Every job that will not have completed when the node is killed, by worker and state.
UNFINISHED = {
    ("note", "available"): 6,
    ("note", "scheduled"): 3,
    ("note", "waiting"): 4,
    ("note", "cancelled"): 1,
    ("flaky", "retryable"): 1,
    ("flaky", "discarded"): 2,
    ("slow", "executing"): 2,
    ("bind", "waiting"): 1,
    ("listen", "waiting"): 1,
    ("confide", "waiting"): 1,
}


async def begin_jobs():
    await app.queues.pause("paused")
    await app.queues.scale("paused", 3)
    await app.queues.set_limits("metered", partition_limit=1)
    await app.rates.take(Cost("api", shop.HOURLY, weight=2))
    await app.signals.send("early", "kept")
    await app.signals.send("whispered", "a secret", encrypted=True)

    *_, doomed = await app.enqueue_many(
        [
            note.new("completed", ODD_VALUES).options(tags=["a", "b"], meta={"by": 7}, priority=1),
            note.new("available").options(queue="paused", timeout=60, weight=3, partition="acme"),
            note.new("scheduled").options(delay=DAY, unique="scheduled"),
            note.new("daily").options(unique=shop.DAILY),
            note.new("first draft").options(delay=DAY, unique=shop.DEBOUNCED),
            note.new("unwanted").options(delay=DAY, follow_up=shop.mourn, tags=["unwanted"]),
            flaky.new("retryable"),
            flaky.new("discarded").options(max_attempts=1, tags=["dead letter"]),
            slow.new("rescued").options(queue="single"),
            note.new("behind the limit").options(queue="single"),
            *[note.new("metered").options(queue="metered", partition="acme")] * 4,
            flaky.new("halting").options(sequence="a", sequence_failure="halt", max_attempts=1),
            note.new("halted 1").options(sequence="a"),
            slow.new("in turn").options(sequence="b"),
            note.new("next in turn").options(sequence="b"),
            shop.fan_out.new(),
            shop.listen.new("late"),
            shop.confide.new("whispered"),
            shop.confide.new("confided").options(unique=True),
            note.new("cancelled").options(delay=DAY),
        ]
    )
    await app.jobs.cancel(doomed.id)

    flow = Workflow("book", on_success=note.new("published"))
    flow.add("pages", shop.list_pages.new())
    flow.add("bind", shop.bind.new(), after="pages")
    await app.workflows.enqueue(flow)


async def first(run, kind):
    return await anext(event async for event in run.events() if event.type == kind)


async def begin_conversations():
    async def start(conversation, text, **options):
        return await support.start(text, conversation_id=conversation, **options)

    answered = await start("answered", "Refund hat", key="once", budget=Budget(dollars=1))
    approving = await start("approving", "Refund kettle", partition="acme")
    capped = await start("capped", "Refund vase", budget=Budget(turns=1))
    delegating = await start("delegating", "Research atlas", budget=Budget(tokens=100_000))
    await start("handed", "Invoice 7", budget=Budget(turns=10))
    await start("packing", "Pack teapot")
    await support.send("packing", "Thanks")
    streaming = await shop.teller.start("A story", conversation_id="streaming")

    await support.approve((await first(answered, "approval_requested")).approval.id, by="ops")
    await answered.result(timeout=30)
    for run in (approving, capped, delegating):
        await first(run, "approval_requested")
    await first(streaming, "text")
    assert len(await Conversations(app).approvals()) == 3


def has_settled(sql):
    unfinished = sql(
        "select worker, state, count(*) from jobs"
        " where state <> 'completed' and queue <> 'agents' and worker <> 'tick' group by 1, 2"
    )
    return {(worker, state): count for worker, state, count in unfinished} == UNFINISHED and (
        sql.value(
            "select count(*) filter (where progress is not null) = 3"
            " and bool_or(worker = 'tick' and state = 'completed')"
            " and bool_or(worker = 'support.tool.weigh' and state = 'completed')"
            " and bool_or(awaiting = 'bank 7')"
            " and count(*) filter (where queue = 'agents' and state = 'available') = 0"
            " and count(*) filter (where queue = 'agents' and state = 'executing') = 2"
            " from jobs"
        )
    )


async def main():
    os.environ["FIRST_LIFE"] = "1"
    sql = Sql(app.url, "stepwell")
    sql("create table public.effects (name text not null, position serial)")
    async with app.running():
        await begin_jobs()
        await begin_conversations()
        await until(lambda: has_settled(sql))
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    asyncio.run(main())
