import asyncio
import uuid
from dataclasses import dataclass
from itertools import pairwise

import psycopg
import pytest
from pydantic import BaseModel, Field

from stepwell import ConfigError, InvalidInput, NotFound
from stepwell.agents import Agent, Reply, RunFailed, ToolCall, Usage
from stepwell.testing import ScriptedModel
from tests.agents.scripts import assert_each_call_has_one_result, calling, echo, outline
from tests.support.waiting import until


@dataclass
class Tenant:
    id: int
    tone: str = "plain"


async def test_each_turn_and_tool_call_is_one_job_under_a_root(app, sql):
    agent = Agent(app, "shop", model=ScriptedModel(calling(("lookup", {"order": "7"}))))

    @agent.tool
    async def lookup(order: str) -> dict:
        return {"order": order, "state": "shipped"}

    async with app.running():
        run = await agent.start("Where is order 7?")
        result = await run.result(timeout=30)

    assert result.output == '{"order":"7","state":"shipped"}'
    assert result.turns == 2
    jobs = sql("select worker, state, id, parent_id from jobs order by id")
    assert [job[:2] for job in jobs] == [
        ("shop.start", "completed"),
        ("shop.tool.lookup", "completed"),
        ("shop.turn", "completed"),
    ]
    assert [job[3] for job in jobs] == [None, jobs[0][2], jobs[1][2]]
    assert "Where is" not in sql.value("select string_agg(args::text, '') from jobs")


async def test_usage_adds_up_over_turns(app):
    def script(messages):
        calls = [ToolCall("nothing")] if len(messages) == 1 else []
        return Reply("ok", calls, Usage(10 * len(messages), 3, cache_read_tokens=1))

    agent = Agent(app, "shop", model=ScriptedModel(script))
    async with app.running():
        result = await (await agent.start("hi")).result(timeout=30)
    assert result.usage == Usage(40, 6, cache_read_tokens=2)


async def test_a_model_that_calls_tools_for_ever_stops_at_max_turns(app, served):
    asked = []

    def script(messages):
        asked.append(len(messages))
        return Reply(tool_calls=[ToolCall("again")])

    agent = Agent(app, "shop", model=served(script), max_turns=4)
    agent.tool(name="again")(lambda: "more")
    async with app.running():
        run = await agent.start("go")
        with pytest.raises(RunFailed, match="after 4 turns") as failure:
            await run.result(timeout=30)

    assert failure.value.reason == "max_turns"
    assert failure.value.usage.input_tokens > 0
    assert asked == [1, 3, 5, 7]
    assert_each_call_has_one_result(await agent.messages(run.conversation_id))


async def test_model_and_instructions_follow_the_stored_context(app):
    def model_for(tenant):
        return ScriptedModel(lambda _, request: f"{tenant.id}: {request.instructions}")

    agent = Agent(
        app, "shop", model=model_for, instructions=lambda t: f"Be {t.tone}.", context=Tenant
    )
    async with app.running():
        first = await agent.start("hi", context=Tenant(7, "brief"))
        second = await agent.send(first.conversation_id, "again")
        assert (await second.result(timeout=30)).output == "7: Be brief."


async def test_a_missing_context_is_named_as_the_cause(app):
    with pytest.raises(InvalidInput, match="context: it needs one, and none was given"):
        await Agent(app, "shop", model=ScriptedModel(echo), context=int).start("hi")


async def test_messages_sent_at_once_run_one_after_another(make_app, sql):
    apps = [make_app() for _ in range(3)]
    agents = [Agent(app, "shop", model=ScriptedModel(echo)) for app in apps]
    async with apps[0].running(), apps[1].running(), apps[2].running():
        conversation = (await agents[0].start("m")).conversation_id
        sends = [agents[n % 3].send(conversation, f"m{n}", key=f"k{n % 20}") for n in range(20)]
        runs = await asyncio.gather(*sends, agents[1].send(conversation, "m0", key="k0"))
        outputs = [(await run.result(timeout=30)).output for run in runs]

    assert runs[-1] == runs[0]
    assert outputs == [f"You said: m{n}" for n in [*range(20), 0]]
    messages = await agents[0].messages(conversation)
    assert len(messages) == 42
    for asked, answered in zip(messages[::2], messages[1::2], strict=True):
        assert (asked.role, answered.text) == ("user", f"You said: {asked.text}")
    spans = sql("select started_at, finished_at from runs order by number")
    assert all(later[0] >= earlier[1] for earlier, later in pairwise(spans))


async def test_a_run_exists_only_if_its_transaction_commits(app, url, sql):
    agent = Agent(app, "shop", model=ScriptedModel(echo))
    async with app.running(), await psycopg.AsyncConnection.connect(url) as conn:
        undone = await agent.start("no", conn=conn)
        await conn.rollback()
        kept = await agent.start("yes", conn=conn)
        assert sql.value("select count(*) from jobs") == 0
        await conn.commit()

        assert (await kept.result(timeout=30)).output == "You said: yes"
        with pytest.raises(NotFound, match="committed"):
            await undone.result(timeout=30)


async def test_an_open_send_holds_up_only_its_own_conversation(app, url, sql):
    gate = asyncio.Event()

    async def script(messages):
        await gate.wait()
        return echo(messages)

    agent = Agent(app, "shop", model=ScriptedModel(script))
    async with app.running(), await psycopg.AsyncConnection.connect(url) as conn:
        blocked, *others = [await agent.start(str(n)) for n in range(8)]
        await until(lambda: sql.states() == {"executing": 8})
        sequel = await agent.send(blocked.conversation_id, "more", conn=conn)
        gate.set()
        for run in others:
            await run.result(timeout=30)
        assert sql.states() == {"completed": 7, "executing": 1}

        await conn.commit()
        assert (await sequel.result(timeout=30)).output == "You said: more"
    assert sql.column("select distinct attempt from jobs") == [1]


async def test_a_handle_works_in_another_app_and_without_an_event_loop(make_app, url):
    server, client = make_app(), make_app()
    Agent(server, "shop", model=ScriptedModel(echo))
    agent = Agent(client, "shop", model=ScriptedModel(echo))

    def converse():
        with psycopg.connect(url) as conn:
            run_id = agent.start_sync("one", conversation_id="chat.1", conn=conn).id
        run = agent.run(run_id)
        agent.send_sync(run.conversation_id, "two").result_sync(timeout=30)
        return run.result_sync().output, run.cancel_sync(), len(agent.messages_sync("chat.1"))

    async with server.running():
        assert await asyncio.to_thread(converse) == ("You said: one", False, 4)


async def test_starting_twice_with_one_key_gives_one_run(app, sql):
    agent = Agent(app, "shop", model=ScriptedModel(echo))
    first, second = await asyncio.gather(*[agent.start("hi", key="request-1") for _ in range(2)])
    other = await agent.start("hi", key="request-2")
    assert first == second
    assert other.conversation_id != first.conversation_id
    assert sql.value("select count(*) from jobs") == 2


async def test_a_wait_that_times_out_leaves_the_run_going(app):
    agent = Agent(app, "shop", model=ScriptedModel(echo))
    run = await agent.start("hi", conversation_id=uuid.UUID(int=1))
    with pytest.raises(TimeoutError, match="has not ended"):
        await run.result(timeout=0.05)
    async with app.running():
        await run.result(timeout=30)
    assert outline(await agent.messages(uuid.UUID(int=1)))[-1] == ("assistant", "You said: hi")


async def test_bad_requests_are_refused_and_leave_the_transaction_usable(app, url, sql):
    agent = Agent(app, "shop", model=ScriptedModel(echo), context=Tenant)
    plain = Agent(app, "plain", model=ScriptedModel(echo))
    await agent.start("hi", context=Tenant(1), conversation_id="taken")

    async with await psycopg.AsyncConnection.connect(url) as conn:
        for error, message, call in [
            (InvalidInput, "wrong context", agent.start("hi", conn=conn)),
            (InvalidInput, "context: id", agent.start("hi", context={"id": "x"}, conn=conn)),
            (InvalidInput, "takes no context", plain.start("hi", context=1, conn=conn)),
            (InvalidInput, "must be a str", plain.start(7, conn=conn)),
            (InvalidInput, "past the limit", plain.start("x" * 2**24, conn=conn)),
            (InvalidInput, "printable", plain.start("hi", conversation_id="a\0", conn=conn)),
            (InvalidInput, "if_busy", agent.send("taken", "hi", if_busy="qeue", conn=conn)),
            (InvalidInput, "another agent", plain.send("taken", "hi", conn=conn)),
            (NotFound, "no conversation", agent.send("unknown", "hi", conn=conn)),
            (
                InvalidInput,
                "another context",
                agent.start("hi", context=Tenant(2), conversation_id="taken", conn=conn),
            ),
        ]:
            with pytest.raises(error, match=message):
                await call
        await agent.start("more", context=Tenant(1), conversation_id="taken", conn=conn)

    assert sql.column("select state from runs order by number") == ["running", "queued"]
    with pytest.raises(NotFound):
        await plain.messages("taken")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "gpt"}, "openai:NAME"),
        ({"model": 7}, "complete method"),
        ({"instructions": ["a"]}, "must be text"),
        ({"max_turns": 0}, "max_turns"),
        ({"name": "shop"}, "already has an agent"),
    ],
)
def test_a_wrong_definition_is_refused_at_once(app, options, message):
    Agent(app, "shop", model=ScriptedModel(echo))
    with pytest.raises((ConfigError, InvalidInput), match=message):
        Agent(app, **{"name": "other", "model": ScriptedModel(echo), **options})


async def test_runs_that_start_at_once_each_get_their_own_message_and_context(app):
    class Account(BaseModel):
        plan: str = Field("free", serialization_alias="Plan")

    model = ScriptedModel(lambda messages, request: f"{request.instructions} {messages[0].text}")
    agent = Agent(app, "shop", model=model, instructions=lambda a: a.plan, context=Account)
    async with app.running():
        starts = [agent.start(f"m{n}", context=Account(plan=f"p{n}")) for n in range(250)]
        results = [await run.result(timeout=30) for run in await asyncio.gather(*starts)]
    assert [result.output for result in results] == [f"p{n} m{n}" for n in range(250)]


async def test_one_statement_admits_a_mixed_batch_and_keeps_each_conversations_order(app, sql):
    agent = Agent(app, "shop", model=ScriptedModel(echo), context=str)
    await agent.start("old 1", conversation_id="old", context="old")
    outcomes = await asyncio.gather(
        agent.start("z 1", conversation_id="z", context="z", owner="ann"),
        agent.send("old", "old 2"),
        agent.send("gone", "lost"),
        agent.start("z 2", conversation_id="z", context="z"),
        agent.start("z 3", conversation_id="z", context="z", owner="bob"),
        agent.start("old 3", conversation_id="old", context="old"),
        agent.start("a 1", conversation_id="a", context="a", partition="acme"),
        return_exceptions=True,
    )

    assert [at for at, each in enumerate(outcomes) if isinstance(each, Exception)] == [2, 4]
    # Had the batch failed, each request would have been sent again in a transaction of its own.
    assert sql.value("select count(distinct xmin::text) from runs") == 2
    roots = "select split_part(subject, '.', 1), partition from live_jobs order by id"
    assert sql(roots) == [("old", ""), ("z", ""), ("a", "acme")]
    async with app.running():
        await until(lambda: sql.value("select bool_and(state = 'completed') from runs"))
    for name, length in {"old": 3, "z": 2, "a": 1}.items():
        asked = [each.text for each in await agent.messages(name) if each.role == "user"]
        assert asked == [f"{name} {n + 1}" for n in range(length)]


async def test_a_send_that_waits_for_a_lock_does_not_hold_up_those_sent_with_it(app, url):
    agent = Agent(app, "shop", model=ScriptedModel(echo))
    async with app, await psycopg.AsyncConnection.connect(url) as conn:
        await agent.start("one", conversation_id="locked", conn=conn)
        waiting = asyncio.create_task(agent.start("two", conversation_id="locked"))
        await asyncio.gather(*[agent.start("hi") for _ in range(5)])
        assert not waiting.done()
        await conn.commit()
        async with app.running():
            assert (await (await waiting).result(timeout=30)).output == "You said: two"
