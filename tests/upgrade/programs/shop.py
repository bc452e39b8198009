"""An app that uses most of stepwell, and that every release can run."""

import asyncio
import base64
import os

from stepwell import App, Batch, Ended, Grow, Next, Queue, Rate, Unique, Wait
from stepwell.agents import Agent, Context, Price, Reply, ToolCall
from stepwell.testing import ScriptedModel

SECRETS = {"encryption_keys": [base64.urlsafe_b64encode(bytes(32)).decode()]}
HOURLY = Rate(2, per=3600)
DAILY = Unique("daily", period=86_400)
DEBOUNCED = Unique("debounced", on_conflict="debounce")

app = App(
    queues={"paused": 5, "single": Queue(global_limit=1), "metered": Queue(rate=HOURLY)},
    lease=3,
    unique_secret="not a secret, but long enough to be one",
    **SECRETS,
)


def is_first_life():
    """The first node is killed. Until then, some work hangs in it and some fails."""
    return "FIRST_LIFE" in os.environ


async def hang_in_first_life():
    if is_first_life():
        await asyncio.Event().wait()


async def write(job_or_context, name):
    conn = await job_or_context.transaction()
    await conn.execute("insert into public.effects values (%s)", [name])
    return name


@app.worker
async def note(job, name: str, extra: object = None):
    return await write(job, name)


@app.worker(backoff=lambda attempt, error: 86_400)
async def flaky(job, name: str):
    await write(job, name)
    if is_first_life():
        raise RuntimeError(f"{name} is out of order")


@app.worker(max_attempts=1)
async def slow(job, name: str):
    if is_first_life():
        await job.save_checkpoint("halfway")
        await job.set_progress({"done": 1, "of": 2})
    await write(job, f"{name} from {job.checkpoint}")
    await hang_in_first_life()


@app.worker
async def mourn(job, ended: Ended):
    await write(job, f"{ended.args['name']} was {ended.state}")


@app.worker
async def fan_out(job):
    parts = note.new("quick part"), note.new("paused part").options(queue="paused")
    return Next(*parts, then=note.new("joined"))


@app.worker
async def list_pages(job):
    return Grow(Batch([note.new("page 1"), note.new("page 2").options(queue="paused")]))


@app.worker
async def bind(job):
    pages = [each.result for each in await job.upstream() if each.worker == "note"]
    await write(job, f"bound {' and '.join(pages)}")


async def receive(job, signal):
    answer = await job.signal(signal, timeout=86_400)
    return answer if isinstance(answer, Wait) else await write(job, f"{signal}: {answer.payload}")


@app.worker
async def listen(job, signal: str):
    return await receive(job, signal)


@app.worker(encrypted=True)
async def confide(job, signal: str):
    return await receive(job, signal)


@app.worker
async def tick(job):
    pass


app.cron("* * * * * *", tick.new(), missed="backfill", backfill=1000)


def model(name, **calls):
    """It makes the calls that are listed under the message's first word, and reports on them."""

    def script(messages):
        last = messages[-1]
        if last.role == "tool" and last.tool_name != "transfer_to_billing":
            return f"{name}: {last.text}"
        asked = next(message.text for message in reversed(messages) if message.role == "user")
        verb, _, what = asked.partition(" ")
        if verb not in calls:
            return f"{name} heard: {asked}"
        return Reply(tool_calls=[ToolCall(tool, arguments(tool, what)) for tool in calls[verb]])

    return ScriptedModel(script)


def arguments(tool, what):
    special = {"researcher": {"request": f"Buy {what}"}, "transfer_to_billing": {}}
    return special.get(tool, {"what": what})


async def story(messages):
    yield "Once upon" if is_first_life() else "Long ago"
    await hang_in_first_life()
    yield ", the end."


PRICES = {"scripted": Price(input=3, output=15)}
support_model = model(
    "support",
    Refund=["refund"],
    Pack=["weigh", "pack"],
    Research=["researcher"],
    Invoice=["transfer_to_billing"],
)
support = Agent(app, "support", model=support_model, instructions="Help.", prices=PRICES)
researcher = Agent(app, "researcher", model=model("researcher", Buy=["buy"]), prices=PRICES)
billing = Agent(app, "billing", model=model("billing", Invoice=["ask_bank"]), prices=PRICES)
teller = Agent(app, "teller", model=ScriptedModel(story))
support.delegate_to(researcher, description="Look something up.")
support.hand_off_to(billing, description="For invoices.")


@support.tool(approval=True, approval_timeout=86_400)
async def refund(ctx: Context, what: str):
    return await write(ctx, f"refunded {what}")


@support.tool
async def weigh(ctx: Context, what: str):
    return await write(ctx, f"weighed {what}")


@support.tool
async def pack(ctx: Context, what: str):
    done = await write(ctx, f"packed {what}")
    await ctx.job.set_progress("packing")
    await hang_in_first_life()
    return done


@researcher.tool(approval=True)
async def buy(ctx: Context, what: str):
    return await write(ctx, f"bought {what}")


@billing.tool
async def ask_bank(ctx: Context, what: str):
    return await receive(ctx, f"bank {what}")
