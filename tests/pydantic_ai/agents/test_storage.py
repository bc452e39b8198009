"""What a long run of a durable agent stores."""

import pydantic_ai
import pytest
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from stepwell.agents import Agent
from stepwell.pydantic_ai import PydanticModel, durable

INSTRUCTIONS = "Look up each order in turn, and say when all are done. " * 40


def counting_to(turns):
    asked = 0

    async def reply(messages, info):
        nonlocal asked
        asked += 1
        if asked == turns:
            return ModelResponse([TextPart("All are done.")])
        return ModelResponse([ToolCallPart("look_up", {"order": asked}, f"call_{asked:024}")])

    return FunctionModel(reply)


async def look_up(order: int) -> str:
    return f"Order {order} was sent on Monday, and is due on Friday."


def theirs(app, name, turns, **settings):
    agent = pydantic_ai.Agent(
        counting_to(turns), instructions=INSTRUCTIONS, tools=[look_up], **settings
    )
    return durable(app, name, agent, max_turns=turns)


async def stored_by(agent, sql):
    """The bytes of its messages' bodies, and those of all its messages' and jobs' rows."""
    run = await agent.start("Go")
    assert (await run.result(timeout=100)).output == "All are done."
    messages = "from messages it where run_id = %s"
    jobs = "from finished_jobs it where subject = %s"
    (bodies,) = sql.column(f"select sum(octet_length(body::text)) {messages}", run.id)
    rows = [
        sql.column(f"select sum(pg_column_size(it)) {each}", run.id)[0] for each in (messages, jobs)
    ]
    return bodies, sum(rows)


@pytest.mark.parametrize(
    ("turns", "with_a_processor"), [(20, True), pytest.param(200, False, marks=pytest.mark.slow)]
)
async def test_it_stores_about_what_our_own_agent_does(app, sql, turns, with_a_processor):
    model = PydanticModel(counting_to(turns))
    own = Agent(app, "ours", model=model, instructions=INSTRUCTIONS, max_turns=turns)
    own.tool(look_up)
    durables = [theirs(app, "same", turns)]
    if with_a_processor:
        window = ProcessHistory(lambda messages: [messages[0], *messages[1:][-6:]])
        durables.append(theirs(app, "trim", turns, capabilities=[window]))
    async with app.running():
        ours, *others = [await stored_by(agent, sql) for agent in (own, *durables)]
    for bodies, rows in others:
        # Our own agent keeps its instructions outside the messages.
        assert bodies - len(INSTRUCTIONS) < 1.6 * ours[0]
        assert rows < 1.25 * ours[1]
