"""The model is told that a tool was not run when that is true of every attempt, and only then."""

import asyncio
from typing import Annotated

import pytest
from pydantic import AfterValidator

from stepwell import Snooze
from stepwell.agents import Agent, Context
from stepwell.testing import ScriptedModel
from tests.agents.scripts import calling

NOT_RUN = "Error: the tool was not run, since checking the call failed (KeyError)."
UNKNOWN = "Error: the tool failed (KeyError). It may or may not have taken effect."


def shop(app):
    return Agent(app, "shop", model=ScriptedModel(calling(("pay", {"cents": 1}))))


@pytest.mark.parametrize(
    ("passes", "body", "told"),
    [
        ([], None, NOT_RUN),
        ([True], KeyError("limit"), UNKNOWN),
        ([False, True], KeyError("limit"), UNKNOWN),
        ([True], Snooze(0), UNKNOWN),
        ([False, True], Snooze(0), UNKNOWN),
    ],
)
async def test_an_approval_rule_that_raises(app, passes, body, told):
    agent, left, checkpoints = shop(app), iter(passes), []

    def rule():
        return False if next(left, False) else {}["limit"]

    @agent.tool(approval=rule, backoff=lambda *_: 0)
    async def pay(ctx: Context, cents: int):
        checkpoints.append(ctx.job.checkpoint)
        if isinstance(body, Exception):
            raise body
        return body

    async with app.running():
        run = await agent.start("go")
        assert (await run.result(timeout=60)).output == told
    assert checkpoints == [None] * sum(passes)
    errors = [str(step.error) for step in (await run.info()).steps if step.error]
    assert errors == ["KeyError: 'limit'"]


async def test_a_validator_that_raises(app):
    agent = shop(app)

    @agent.tool(max_attempts=1, queue="payments")
    def pay(cents: Annotated[int, AfterValidator(lambda _: {}["limit"])]): ...

    async with app.running():
        assert (await (await agent.start("go")).result(timeout=60)).output == NOT_RUN


async def test_a_call_that_a_shutdown_interrupted_may_have_run(make_app):
    app = make_app(grace=0)
    agent, began = shop(app), asyncio.Event()

    @agent.tool(approval=lambda: began.is_set() and {}["limit"], max_attempts=1)
    async def pay(cents: int):
        began.set()
        await asyncio.Event().wait()

    async with app.running():
        run = await agent.start("go")
        await asyncio.wait_for(began.wait(), 60)
    async with app.running():
        assert (await run.result(timeout=60)).output == UNKNOWN
