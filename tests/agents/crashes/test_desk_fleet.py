"""Messages, streams and sub-agents on real node processes, against a provider that is strict."""

import asyncio
import threading

import pytest

from stepwell.agents import Conversations
from stepwell.testing import ScriptedServer
from tests.agents.crashes import desk_fleet
from tests.agents.screen import Screen, as_shown
from tests.agents.scripts import calling, echo, open_approvals
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def start(nodes, server, count):
    env = {"MODEL_URL": server.base_url}
    return nodes.start_many(count, "tests.agents.crashes.desk_fleet:app", env=env)


async def test_twenty_messages_at_once_are_each_answered_once_and_in_turn(make_app, sql, nodes):
    with ScriptedServer(echo) as server:
        senders = [desk_fleet.define(make_app(), server.base_url) for _ in range(3)]
        start(nodes, server, 3)
        runs = await asyncio.gather(
            *(
                senders[n % 3].start(f"m{n % 20}", conversation_id="c", key=f"k{n % 20}")
                for n in range(21)
            )
        )
        outputs = [(await run.result(timeout=60)).output for run in runs]

    assert runs[0] == runs[20]
    assert outputs == [f"You said: m{n % 20}" for n in range(21)]
    texts = [message.text for message in await senders[0].messages("c")]
    assert sorted(texts[::2]) == sorted(f"m{n}" for n in range(20))
    assert texts[1::2] == [f"You said: {text}" for text in texts[::2]]
    spans = sql("select started_at, finished_at from runs order by number")
    moments = [moment for span in spans for moment in span]
    assert moments == sorted(moments)
    assert (len(server.requests), server.refusals) == (20, [])


async def test_a_child_that_awaits_approval_resumes_after_every_node_is_killed(app, sql, nodes):
    def script(messages, request):
        if request.instructions == "desk":
            return calling(("cashier", {"request": "refund 500"}))(messages)
        return calling(("refund", {"cents": 500}))(messages)

    sql("create table refunds (run text, cents int)")
    with ScriptedServer(script) as server:
        desk = desk_fleet.define(app, server.base_url)
        first_nodes = start(nodes, server, 2)
        run = await desk.start("refund")
        (approval,) = await open_approvals(desk, 1, run.conversation_id)
        (child,) = (await run.info()).children
        for node in first_nodes:
            node.kill()
        start(nodes, server, 1)
        assert await desk.approve(approval.id) == "applied"
        assert (await run.result(timeout=60)).output == "refunded 500"

    assert sql("select * from refunds") == [(child, 500)]
    assert len(await Conversations(app).list()) == 2
    assert (len(server.requests), server.refusals) == (4, [])


async def test_a_reader_ends_with_the_stored_text_after_a_kill_in_mid_stream(app, sql, nodes):
    killed, seen = threading.Event(), threading.Event()

    def script(messages):
        if not killed.is_set():
            yield from ("Yes, ", "we ", "can ")
            seen.wait(60)
        else:
            yield from ("No, ", "we ")
            seen.wait(60)
            yield "cannot."

    with ScriptedServer(script) as server:
        desk = desk_fleet.define(app, server.base_url)
        (first,) = start(nodes, server, 1)
        run, screen = await desk.start("Can you?"), Screen()
        await screen.follow(run.events, lambda s: s.draft == "Yes, we can ", reconnecting=True)
        first.kill()
        killed.set()
        start(nodes, server, 1)
        await screen.follow(run.events, lambda s: s.draft == "No, we ", reconnecting=True)
        seen.set()
        await screen.follow(run.events, reconnecting=True)

    assert screen.messages == [("user", "Can you?"), ("assistant", "No, we cannot.")]
    assert screen.messages == as_shown(await desk.messages(run.conversation_id))
    assert screen.types.count("reset") == 1
    await until(lambda: not sql("select from drafts"))
