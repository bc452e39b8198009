"""A tool that raises `NeedsApproval`."""

import pytest

from stepwell.agents import Agent, Context, Conversations, NeedsApproval
from stepwell.errors import StepwellError
from tests.agents.scripts import calling, open_approvals

DETAILS = {"reason": "over 100 \0 <b>"}


@pytest.fixture
def shop(app, sql, served):
    sql("create table refunds (cents integer)")
    agent = Agent(app, "shop", model=served(calling(("refund", {"cents": 900}))))

    @agent.tool
    async def refund(ctx: Context, cents: int) -> str:
        conn = await ctx.transaction()
        await conn.execute("insert into under_test.refunds values (%s)", [cents])
        if cents > 100 and not ctx.approved:
            raise NeedsApproval(DETAILS)
        return f"{ctx.tool_call.name} {ctx.tool_call.arguments}"

    return agent


async def test_it_runs_again_once_approved_and_its_first_writes_are_gone(app, sql, shop):
    async with app.running():
        run = await shop.start("refund")
        (asked,) = await open_approvals(shop, 1)
        assert (asked.tool, asked.arguments) == ("refund", {"cents": 900})
        await shop.approve(asked.id, arguments={"cents": 800})
        assert (await run.result(timeout=30)).output.endswith("refund {'cents': 800}")
    assert sql.column("select cents from refunds") == [800]


async def test_details_are_kept_with_the_approval_until_it_is_erased(app, sql, shop):
    async with app.running():
        run = await shop.start("refund")
        (asked,) = await open_approvals(shop, 1)
        await shop.approve(asked.id)
        await run.result(timeout=30)
        exported = await Conversations(app).export(run.conversation_id)
        await Conversations(app).delete(run.conversation_id)
    assert asked.details == exported["approvals"][0]["details"] == DETAILS
    assert sql.column("select details from approvals") == []


def test_details_must_be_json_and_not_too_long():
    with pytest.raises(StepwellError, match="past the limit of 65,536"):
        NeedsApproval("x" * 65_536)
    with pytest.raises(StepwellError, match="`details` cannot be stored as JSON"):
        NeedsApproval(object())


async def test_a_denied_call_leaves_no_writes(app, sql, shop):
    async with app.running():
        run = await shop.start("refund")
        (asked,) = await open_approvals(shop, 1)
        await shop.deny(asked.id, "too much")
        assert (await run.result(timeout=30)).output == "Not run: the call was denied: too much"
    assert sql.column("select cents from refunds") == []


async def test_a_tool_can_ask_although_its_transaction_has_locked_the_conversation(app, served):
    agent = Agent(app, "shop", model=served(calling(("remind", {}))))

    @agent.tool
    async def remind(ctx: Context) -> None:
        await agent.send(ctx.conversation_id, "A reminder", conn=await ctx.transaction())
        raise NeedsApproval

    async with app.running():
        await agent.start("remind")
        (asked,) = await open_approvals(agent, 1)
    assert asked.tool == "remind"


async def test_asking_again_after_the_approval_is_an_error_and_no_endless_wait(app, served):
    agent = Agent(app, "shop", model=served(calling(("refund", {}))))

    @agent.tool
    def refund() -> str:
        raise NeedsApproval

    async with app.running():
        run = await agent.start("refund")
        (asked,) = await open_approvals(agent, 1)
        await agent.approve(asked.id)
        assert "the tool failed (StepMisuse)" in (await run.result(timeout=30)).output
