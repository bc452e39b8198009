"""An app that keeps a node busy, and as a program, the enqueueing of its work.

Its jobs record each start in a file, and each write in their own transaction. Files in the same
folder open its gates.
"""

import asyncio
import os
from pathlib import Path

from stepwell import App, Next
from stepwell.agents import Agent, Context, Reply, ToolCall
from stepwell.testing import ScriptedModel
from tests.support.waiting import until

# At the pace below, each kind of work lasts 15 s or more.
LANES = 3
ROUNDS = 200
RUNS = 50
CALLS = 12
PACE = 0.075
GATES = ("committed", "noticed")

app = App(
    queues={"plain": LANES, "writing": LANES, "agents": LANES + len(GATES), "default": 50},
    lease=10,
    transaction_pool=25,
)


def folder():
    return Path(os.environ["TRAFFIC_FOLDER"])


async def work(name, writer=None):
    """Work that is named after a gate stays in mid-attempt until that opens."""
    with (folder() / "starts").open("a") as starts:
        starts.write(f"{name}\n")
    if writer is not None:
        conn = await writer.transaction()
        await conn.execute("insert into public.effects values (%s)", [name])
    if gate := next((gate for gate in GATES if gate in name), None):
        await until((folder() / gate).exists, timeout=100)
    elif not (folder() / "committed").exists():
        await asyncio.sleep(PACE)


@app.worker
async def plain(job, name: str):
    await work(name)


@app.worker
async def writing(job, name: str):
    await work(name, job)


@app.worker(max_attempts=1)
async def link(job, chain: str, number: int, length: int):
    await work(f"chain {chain} {number}", job)
    return Next(link.new(chain, number + 1, length)) if number + 1 < length else None


def script(messages):
    run, calls = messages[0].text.split()
    done = sum(message.role == "tool" for message in messages)
    with (folder() / "starts").open("a") as starts:
        starts.write(f"turn {run} {done}\n")
    if done == int(calls):
        return " ".join(message.text for message in messages if message.role == "tool")
    return Reply(tool_calls=[ToolCall("count", {"run": run, "number": done})])


counter = Agent(app, "counter", model=ScriptedModel(script))


@counter.tool(max_attempts=1)
async def count(ctx: Context, run: str, number: int):
    await work(f"tool {run} {number}", ctx)
    return str(number)


# The length of each chain and each sequence, and how many calls each run makes.
LENGTHS = dict.fromkeys(GATES, 2) | {str(lane): ROUNDS for lane in range(LANES)}
RUN_LENGTHS = dict.fromkeys(GATES, 2) | {str(run): CALLS for run in range(RUNS)}


def names(kind, lengths=LENGTHS):
    return [f"{kind} {key} {number}" for key, length in lengths.items() for number in range(length)]


def jobs():
    for number in range(ROUNDS):
        for key, length in LENGTHS.items():
            if number >= length:
                continue
            attempts = {"max_attempts": 1 if number % 2 == 0 else 20}
            for kind, worker in {"plain": plain, "writing": writing}.items():
                queue = "default" if key in GATES else kind
                yield worker.new(f"{kind} {key} {number}").options(queue=queue, **attempts)
            yield writing.new(f"sequence {key} {number}").options(sequence=key, **attempts)
    for key, length in LENGTHS.items():
        yield link.new(key, 0, length)


async def main():
    async with app:
        await app.enqueue_many(jobs())
        for run, calls in RUN_LENGTHS.items():
            await counter.start(f"{run} {calls}", conversation_id=run)


if __name__ == "__main__":
    asyncio.run(main())
