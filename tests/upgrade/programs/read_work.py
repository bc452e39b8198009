"""Prints all that the public API shows of the shop's work, as JSON."""

import asyncio
import dataclasses
import json
import os
from contextlib import aclosing

from stepwell import App
from stepwell.agents import Conversations
from tests.support.sql import Sql
from tests.upgrade.programs.shop import SECRETS

# These change with the clock alone, as jobs wait and a dead node's lease runs out.
PASSING = ("oldest_wait", "nodes", "slots")


def plain(value):
    """What `json` is to write for a value that it does not know."""
    if hasattr(value, "to_json"):
        return value.to_json()
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        return {name: getattr(value, name) for name in names if not name.startswith("_")}
    return str(value)


async def events_between(conversations, conversation_id, after, last):
    """A conversation's events never end by themselves."""
    found = []
    async with aclosing(conversations.events(conversation_id, after=after)) as events:
        while after != last:
            found.append(await asyncio.wait_for(anext(events), 30))
            after = found[-1].cursor
    return [event.to_json() for event in found]


async def read_conversation(conversations, info):
    whole = await conversations.get(info.id)
    runs = [conversations.run(run.id) for run in whole.runs]
    events = await events_between(conversations, info.id, None, whole.cursor)
    if info.id == "streaming" and whole.runs[-1].finished_at is None:
        # The reply on show comes after a snapshot's cursor.
        async with aclosing(conversations.events(info.id, after=whole.cursor)) as later:
            events.append((await asyncio.wait_for(anext(later), 30)).to_json())
    return {
        "listed": info,
        "export": await conversations.export(info.id),
        "cursor": whole.cursor,
        "runs": [await run.info() for run in runs],
        "spent": [await run.spent() for run in runs],
        "events": events,
    }


async def read(url):
    async with App(url, **SECRETS) as app:
        conversations = Conversations(app)
        jobs = await app.jobs.list(limit=1000)
        listed = await conversations.list()
        with Sql(url, "stepwell") as sql:
            view = sql.column("select to_json(jobs) from jobs order by id")
        found = {
            "jobs": {job.id: job for job in jobs},
            "view": {row["id"]: row for row in view},
            "decrypted": [
                app.encryption.decrypt(job) for job in await app.jobs.list(worker="confide")
            ],
            "keys": await app.encryption.usage(),
            "queues": {
                queue.name: {k: v for k, v in plain(queue).items() if k not in PASSING}
                for queue in await app.queues.list()
            },
            "workflows": [
                {"info": flow, "jobs": await app.workflows.jobs(flow.id)}
                for flow in await app.workflows.list()
            ],
            "halted": await app.sequences.halted(),
            "approvals": await conversations.approvals(),
            "conversations": {
                info.id: await read_conversation(conversations, info) for info in listed
            },
        }
    return json.loads(json.dumps(found, default=plain))


if __name__ == "__main__":
    print(json.dumps(asyncio.run(read(os.environ["DATABASE_URL"]))))
