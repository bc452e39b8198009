"""A later call that asks the user while an earlier one waits for its batch."""

import asyncio

import pytest

from tests.agents.scripts import open_approvals
from tests.chat import test_ag_ui as ag_ui
from tests.chat.backwards import backwards
from tests.chat.requests import asking, chunks, deciding, history, post, said


@pytest.fixture
async def agent(app, desk):
    return backwards(app)


@pytest.fixture
async def web(agent, app, serve):
    async with app.running():
        yield await serve(agent)


async def test_the_ai_sdk_gets_each_question_with_no_running_call_beside_it(web):
    message, asked = asking("pay lookup refund"), []
    async with asyncio.timeout(20):
        for name in ("refund", "pay"):
            sent = chunks(await post(web, message))
            assert [
                each["data"]["details"] for each in sent if each["type"] == "data-approval"
            ] == [{"why": f"{name} is final"}]
            message = (await history(web))[-1]
            asked.append([(it["type"], it["state"]) for it in message["parts"] if "state" in it])
            message = deciding(message)
        assert said(await post(web, message)) == "Done."
    assert asked == [
        [("tool-refund", "approval-requested")],
        [("tool-refund", "approval-responded"), ("tool-pay", "approval-requested")],
    ]


async def test_ag_ui_gets_each_question(web):
    async with asyncio.timeout(20):
        events = await ag_ui.run(web, ag_ui.user("pay lookup refund"))
        for name in ("refund", "pay"):
            [interrupt] = events[-1]["outcome"]["interrupts"]
            assert interrupt["metadata"]["details"] == {"why": f"{name} is final"}
            events = await ag_ui.run(web, resume=ag_ui.resolved(interrupt["id"], approved=True))
    assert ag_ui.streamed(events) == "Done."


async def test_events_have_each_question_and_users_only_the_details_of_their_own(app, agent):
    seen = []
    async with app.running(), asyncio.timeout(20):
        run = await agent.start("wire refund", context={"name": "free"})
        async for event in run.events(audience="user"):
            if event.type == "approval_requested":
                [whole] = await open_approvals(agent, 1)
                seen.append((whole.details, event.approval.details))
                await agent.approve(whole.id)
    theirs = {"why": "refund is final"}
    assert seen == [(theirs, theirs), ({"why": "wire is final"}, None)]
