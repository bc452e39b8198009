"""A context from SQL is validated by the node, and is then stored as Python would store it."""

from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field

from stepwell import Next
from stepwell.agents import Agent, Context, Conversations, Finish, RunFailed
from stepwell.testing import ScriptedModel
from tests.agents.client.from_sql import publish, send, start
from tests.agents.scripts import echo
from tests.support.waiting import until


class Tenant(BaseModel):
    id: int
    name: Annotated[str, AfterValidator(str.lower)] = ""
    plan: Annotated[str, AfterValidator(lambda plan: {"free": "free"}[plan])] = "free"


class Visit(BaseModel):
    id: UUID = Field(default_factory=uuid4)


async def test_a_wrong_context_fails_every_run_at_once_and_calls_no_model(app, sql):
    asked = []
    model = ScriptedModel(asked.append)
    agents = {
        "shop": Agent(app, "shop", model=model, context=Tenant),
        "reader": Agent(app, "reader", model=model, context=Tenant, instructions=repr),
        "plain": Agent(app, "plain", model=model),
    }

    async def assert_fails(run, cause):
        with pytest.raises(RunFailed, match=cause) as failure:
            await run.result(30)
        assert failure.value.reason == "context"
        assert "hunter2" not in failure.value.detail

    async with app.running():
        for name, context, cause in [
            ("reader", {}, "reader: wrong context: id: Field required"),
            ("plain", {"id": 1}, "plain takes no context"),
            ("shop", None, "it needs one, and none was given"),
            ("shop", {"id": 1, "plan": "gold"}, "validating the context raised KeyError"),
            ("shop", {"id": "hunter2"}, "shop: wrong context: id: Input should be a valid integer"),
        ]:
            run = agents[name].run(start(sql, name, "Hi", context=context))
            await assert_fails(run, cause)
        shop, conversation = agents["shop"], run.conversation_id
        await assert_fails(await shop.resume(run.id), cause)
        await assert_fails(shop.run(send(sql, conversation, "Hello?")), cause)
        await assert_fails(await shop.send(await shop.fork(conversation), "Hello?"), cause)
        events = [event async for event in run.events()]

    assert asked == []
    assert sql("select distinct state, attempt from jobs") == [("completed", 1)]
    assert "the conversation's context is not valid" in repr(events[-1])


async def test_a_valid_context_becomes_the_one_that_python_would_store(app, sql):
    agent = Agent(app, "shop", model=ScriptedModel(echo), context=Tenant)
    await publish(app)
    forms = ["""'{"name": "ANN", "id": 1}'""", "json_build_object('id', '1', 'name', 'ANN')"]
    calls = [
        f"select run_id from start_conversation('shop', 'Hi', {form}, 'c{n}', key => 'k')"
        for n, form in enumerate([*forms, f"{forms[0]}::jsonb"])
    ]
    runs = list(map(sql.value, calls))
    await agent.start("Early", context=Tenant(id=1, name="ann"), conversation_id="c0")
    await agent.start("Hi", context=Tenant(id=1, name="ann"), conversation_id="python")
    async with app.running():
        for run in runs:
            await agent.run(run).result(30)
    assert len(sql("select distinct context::text from conversations")) == 1
    assert list(map(sql.value, calls)) == runs
    await agent.start("Late", context=Tenant(id=1, name="ann", plan="free"), conversation_id="c1")


@pytest.mark.slow
async def test_a_default_is_made_once_even_if_a_sender_holds_the_conversation(app, sql):
    agent = Agent(app, "shop", model=ScriptedModel(echo), context=Visit)

    @agent.step(on="message")
    async def first(ctx: Context[Visit]) -> Next:
        return Next(second.new(str(ctx.context.id)))

    @agent.step
    async def second(ctx: Context[Visit], seen: str) -> Finish:
        return Finish([seen, str(ctx.context.id)])

    await publish(app)
    run = agent.run(start(sql, "shop", "One", context={}, conversation_id="c"))
    with sql.connect() as conn:
        (later,) = conn.execute("select send_message('c', 'Two')").fetchone()
        async with app.running():
            await until(lambda: sql("select from live_jobs where run_at > created_at"))
            conn.commit()
            seen = [(await each.result(30)).output for each in (run, agent.run(later))]
    stored = (await Conversations(app).get("c")).context["id"]
    assert seen == [[stored, stored]] * 2
