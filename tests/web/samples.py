"""An address of every page, and awkward data for them to show.

A new page needs a line in SAMPLES. Whatever it shows is made in `fill`, which gives the values that
the addresses name in braces.
"""

from urllib.parse import quote

from stepwell import NewJob, Next, Workflow
from stepwell.agents import Agent, Caps, Fail, Finish, Message
from stepwell.testing import ScriptedModel
from tests.support.waiting import until

LONG = "Wunbroken" * 11

SAMPLES = {
    "/": ["", "?queue={long}"],
    "/jobs": ["jobs", "jobs?state=discarded&tags={long}", "jobs?args=oops"],
    "/jobs/{id}": ["jobs/{failed_job}", "jobs/{completed_job}", "jobs/999999"],
    "/jobs/{id}/{part}": ["jobs/{failed_job}/args"],
    "/workflows": ["workflows"],
    "/workflows/{id}": ["workflows/{workflow}"],
    "/schedules": ["schedules"],
    "/schedules/show": ["schedules/show?name={long}"],
    "/conversations": ["conversations"],
    "/conversations/{id}/texts/{key}": ["conversations/{long}/texts/message-0"],
    "/conversations/{id}": [
        "conversations/{long}",
        "conversations/{checked}",
        "conversations/{busy}",
    ],
    "/conversations/{id}/turns/{position}": ["conversations/{long}/turns/3"],
    "/conversations/{id}/turns/{position}/{key}": ["conversations/{long}/turns/3/message-1"],
    "/approvals": ["approvals"],
    "/trials": ["trials"],
    "/trials/{id}": ["trials/{trial}?verdict=all"],
    "/trials/{id}/turns/{number}": ["trials/{trial}/turns/1"],
    "/usage": ["usage", "usage?partition={long}"],
    "/storage": ["storage"],
}


async def fill(app, shop, sql):
    values = {"long": LONG}
    for part in (_jobs, _schedules, _conversations, _trial):
        values |= await part(app, shop, sql)
    return {name: quote(str(value), safe="") for name, value in values.items()}


def checked_agent(app):
    """An agent whose first answer is withheld, and which refuses or fails on some messages."""
    model = ScriptedModel(lambda messages: "I guarantee it." if len(messages) == 1 else LONG)
    agent = Agent(app, "checked_" + LONG[:40], model=model)

    @agent.step(on="message")
    async def guard(ctx):
        text = (await ctx.messages())[-1].text
        if text == "break":
            return Fail(LONG)
        return Finish("I can't help with that.") if text == "rude" else Next(agent.turn.new())

    @agent.step(on="answer")
    async def check(ctx):
        if "guarantee" not in (await ctx.messages())[-1].text:
            return Finish()
        ctx.append(Message.note("Promise nothing."))
        return Next(agent.turn.new())

    return agent


async def _jobs(app, shop, sql):
    flow = Workflow(LONG)
    flow.add(LONG, shop.step.new(more=1))
    flow.add("mail", shop.send.new(to=LONG * 3).options(tags=[LONG], partition=LONG), after=LONG)
    flow.add("after", shop.step.new(), after="mail")
    ref = await app.workflows.enqueue(flow)
    await app.queues.pause(LONG)
    await app.enqueue(NewJob.named(LONG, {LONG: LONG}).options(queue=LONG))
    await app.enqueue(shop.step.new().options(delay=3600))
    await app.workflows.wait(ref.id, timeout=30)
    return {"workflow": ref.id, "completed_job": ref.job_ids[0], "failed_job": ref.job_ids[1]}


async def _schedules(app, shop, sql):
    for name in (LONG, "weekly report"):
        await app.schedules.set(name, "30 9 1 1 *", shop.send.new(to=LONG), zone="Asia/Tokyo")
    await app.schedules.pause("weekly report")
    sql("update cron_entries set error = %s where name = %s", f"ValueError: {LONG}", LONG)
    return {}


async def _conversations(app, shop, sql):
    await Caps(app).set(LONG, dollars=1000)
    first = await shop.agent.start(LONG * 2, conversation_id=LONG, partition=LONG, owner=LONG)
    await first.result(timeout=30)
    await shop.agent.send(LONG, f"refund {LONG}")
    await until(shop.agent.approvals)
    busy = await shop.agent.start("slowly, please")
    await shop.agent.send(busy.conversation_id, f"Are you still there, {LONG}?")

    checked = await shop.checked.start("Will it come by Friday?")
    for text in ("break", "rude"):
        last = await shop.checked.send(checked.conversation_id, text)
    await last.result(timeout=30)
    return {"checked": checked.conversation_id, "busy": busy.conversation_id}


async def _trial(app, shop, sql):
    trial = await shop.checked.try_on("support", partition=LONG, compare=lambda old, new: False)
    await trial.report(timeout=30)
    return {"trial": trial.id}
