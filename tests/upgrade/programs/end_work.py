"""Runs what `begin_work` left to its end, and prints the answers that it got on the way."""

import asyncio
import json
from datetime import UTC, datetime

from stepwell import Cost
from stepwell.agents import Budget, Conversations
from tests.support.sql import Sql
from tests.support.waiting import until
from tests.upgrade.programs import shop
from tests.upgrade.programs.shop import app, note, support

LIVE = ["scheduled", "available", "executing", "retryable", "waiting"]


async def repeat_what_was_done():
    repeats = await app.enqueue_many(
        [
            note.new("scheduled again").options(unique="scheduled"),
            note.new("daily again").options(unique=shop.DAILY),
            note.new("last draft").options(unique=shop.DEBOUNCED),
            shop.confide.new("confided").options(unique=True),
        ]
    )
    [run] = (await Conversations(app).get("answered")).runs
    again = await support.send("answered", "Refund hat", key="once", budget=Budget(dollars=1))
    return {
        "duplicates": [ref.duplicate for ref in repeats],
        "signal is new": await app.signals.send("early", "overwritten"),
        "rate is spent": bool((await app.rates.take(Cost("api", shop.HOURLY))).wait),
        "key gives its run": again.id == run.id,
    }


async def unblock(sql):
    await app.queues.resume("paused")
    await app.jobs.cancel_many(tags="unwanted")
    await app.jobs.retry_many(worker=["note", "flaky"], state=["scheduled", "retryable"])
    await app.jobs.retry_many(tags="dead letter")
    await note.enqueue(name="new")
    await app.enqueue(note.new("halted 2").options(sequence="a"))
    await app.sequences.resume("a")
    await shop.listen.enqueue(signal="early")
    sql("select send_signal('late', '\"by SQL\"')")
    await app.signals.send("confided", "another secret", encrypted=True)
    await app.signals.send("bank 7", "paid")

    conversations = Conversations(app)
    await support.send("answered", "Goodbye")
    await support.send("handed", "Who is this?")
    return [await conversations.approve(each.id) for each in await conversations.approvals()]


async def main():
    began = datetime.now(UTC)
    with Sql(app.url, "stepwell") as sql:

        def live_queues():
            query = "select distinct queue from jobs where state = any(%s) and worker <> 'tick'"
            return sql.column(query, LIVE)

        async with app.running():
            answers = await repeat_what_was_done()
            answers["approvals"] = await unblock(sql)
            await until(lambda: set(live_queues()) <= {"metered"})
            answers["held by the rate"] = await app.jobs.count(queue="metered", state="available")
            await app.queues.set_limits("metered", rate=None)
            await until(lambda: not live_queues())
            ticked = "select bool_or(due_at > %s) from jobs where state = 'completed'"
            await until(lambda: sql.value(ticked, began))
    print(json.dumps(answers))


if __name__ == "__main__":
    asyncio.run(main())
