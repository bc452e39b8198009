"""The app of a node that holds each conversation at one side of one commit, until it is killed.

A conversation's partition names the point. What happens is appended to the file `LOG`.
"""

import asyncio
import os
from collections import Counter
from contextvars import ContextVar
from pathlib import Path

import pydantic_ai
from pydantic import BaseModel
from pydantic_ai import ModelRetry, RunContext, Tool

from stepwell import App
from stepwell.pydantic_ai import current_context, durable
from tests.pydantic_ai.agents.serving import model_at

INSERT = "insert into under_test.writes values (%s, %s, %s)"

_job = ContextVar("job")


class Receipt(BaseModel):
    text: str


def define(app, model, log, *, holds):
    def note(*words):
        with Path(log).open("a") as file:
            print(*words, sep="\t", file=file)

    async def write(ctx: RunContext, n: int) -> str:
        job = current_context()
        note(job.partition, "ran", _job.get())
        await (await job.transaction()).execute(INSERT, [job.partition, ctx.tool_name, n])
        if n < 0:
            raise ModelRetry(f"That was try {ctx.retry + 1}.")
        return f"{ctx.tool_name} {n}"

    def look(ctx: RunContext, n: int) -> str:
        job = current_context()
        note(job.partition, "ran", _job.get())
        job.transaction_sync().execute(INSERT, [job.partition, "look", n])
        return f"look {n}"

    tools = [
        look,
        write,
        Tool(write, name="pay", sequential=True),
        Tool(write, name="refund", requires_approval=True),
    ]
    theirs = pydantic_ai.Agent(
        model, output_type=Receipt, system_prompt="Be exact.", tools=tools, retries=2
    )
    times = Counter()

    @app.around_run
    async def hold(job, call_next):
        if "run" not in job.args:
            return await call_next()
        place = " ".join([job.worker, *(str(job.args.get(n)) for n in ("at", "call", "batch"))])
        times[job.id] += 1  # A call is taken up again once it has been approved.
        _job.set(name := f"{place} #{times[job.id]}")

        async def stop(side):
            note(job.partition, side, name)
            if holds and job.partition == f"{side} {name}":
                note(job.partition, "held", name)
                await asyncio.Event().wait()

        await stop("starting")
        outcome = await call_next()
        await stop("committing")
        return outcome

    return durable(app, "shop", theirs)


app = App(lease=3, poll=0.25, queues={"agents": 100})
if "MODEL_URL" in os.environ:
    define(app, model_at(os.environ["MODEL_URL"]), os.environ["LOG"], holds=True)
