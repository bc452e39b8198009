"""`start_conversation` and `send_message` begin the same runs as `start` and `send`."""

import asyncio

import psycopg
import pytest
from psycopg import errors

from stepwell import Next
from stepwell.agents import Agent, Budget, Context, Finish, RunFailed
from stepwell.testing import ScriptedModel
from tests.agents.client.from_sql import publish, send, start
from tests.agents.scripts import calling, echo, outline
from tests.support.waiting import until

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@pytest.fixture
def agent(app):
    return Agent(app, "shop", model=ScriptedModel(echo))


async def answer(agent, run_id):
    return (await agent.run(run_id).result(30)).output


def add_guard(agent, **options):
    @agent.step(on="message", **options)
    async def guard(ctx: Context) -> Next | Finish:
        asked = (await ctx.messages())[-1].text
        return Finish("No.") if "secret" in asked else Next(agent.turn.new())


async def test_a_trigger_starts_a_run_for_each_row_that_commits(agent, sql, url, schema):
    await publish(agent.app)
    with psycopg.connect(url) as conn:
        conn.execute(f"""
            create table public.tickets (id uuid default gen_random_uuid(), body text, run text);
            create function public.triage() returns trigger language plpgsql as $$ begin
                select run_id into new.run
                from {schema}.start_conversation('shop', new.body, conversation_id => new.id::text);
                return new;
            end $$;
            create trigger triage before insert on public.tickets
            for each row execute function public.triage();
            set search_path = ''; set standard_conforming_strings = off;
            set default_transaction_isolation = 'serializable'
        """)
        conn.commit()
        conn.execute("insert into public.tickets (body) values ('never')")
        conn.rollback()
        conn.execute("insert into public.tickets (body) values ('a'), ('b')")
        conn.execute(
            f"select {schema}.send_message(id, body || 'é', key => 'é') from public.tickets"
        )
        assert sql("select from runs") == []

    async with agent.app.running():
        await until(lambda: sql.column("select state from agent_runs") == ["completed"] * 4)
    answers = """
        select body, agent, output #>> '{}', agent_runs.id = run
        from public.tickets join agent_runs on conversation_id = tickets.id::text
        order by body, length(output::text)
    """
    assert sql(answers) == [
        ("a", "shop", "You said: a", True),
        ("a", "shop", "You said: aé", False),
        ("b", "shop", "You said: b", True),
        ("b", "shop", "You said: bé", False),
    ]


@pytest.mark.parametrize(
    ("settings", "budget"),
    [
        ({}, None),
        ({"prices": {}}, None),
        ({"budget": Budget(dollars=0.5, time=60), "queue": "chat"}, None),
        ({"budget": Budget(turns=1)}, {"tokens": 1000, "dollars": 1.25, "time": 1.5}),
        ({"budget": Budget(turns=1)}, {}),
    ],
)
async def test_it_stores_what_python_stores(app, sql, settings, budget):
    def stored(conversation):
        rows = sql(
            """
            select to_jsonb(run) - '{number,awaiting,created_at,started_at,moved_at}'::text[],
                   to_jsonb(job) - '{id,args,run_at,created_at,timed_at}'::text[], args::jsonb,
                   to_jsonb(it) - 'created_at', body::text
            from runs run, live_jobs job, conversations it, messages
            where it.id = %s and run.conversation_id = it.id and subject = run.id
              and run_id = run.id
            """,
            conversation,
        )
        assert len(rows) == 1
        return repr(rows).replace(conversation, "ID")

    agent = Agent(app, "shop", model=ScriptedModel(echo), **settings)
    if not settings:
        add_guard(agent, queue="guards", priority=1, tags=["a"], meta={"b": None}, timeout=5)
    await publish(app)
    text, options = 'It\'s "5\\6"\n\x7fé😀', {"key": "k", "partition": "acme"}
    start(sql, "shop", text, conversation_id="by-sql", budget=budget, **options)
    given = None if budget is None else Budget(**budget)
    await agent.start(text, conversation_id="by-python", budget=given, **options)
    assert stored("by-sql") == stored("by-python")


@pytest.mark.slow
async def test_the_agents_budget_limits_the_run(app, sql):
    agent = Agent(app, "shop", model=ScriptedModel(calling(("look",))), budget=Budget(turns=1))

    @agent.tool
    async def look() -> str:
        return "Found."

    async with app.running():
        with pytest.raises(RunFailed, match="budget"):
            await answer(agent, start(sql, "shop", "Hi"))
        assert await answer(agent, start(sql, "shop", "Hi", budget={"turns": 2})) == "Found."


async def test_a_guard_runs_whether_the_publisher_or_the_node_has_it(make_app, sql):
    old, new = (Agent(make_app(), "shop", model=ScriptedModel(echo)) for _ in range(2))
    add_guard(new)
    await publish(old.app)
    before = start(sql, "shop", "A secret", conversation_id="c")
    async with new.app.running():
        assert await answer(new, before) == "No."
        assert await answer(new, send(sql, "c", "Hello")) == "You said: Hello"
    assert sql.value("select refused from conversations") == [0, 1]

    during = start(sql, "shop", "A secret")
    async with old.app.running():
        await until(lambda: sql("select from live_jobs where worker = 'shop.step.guard'"))
        async with new.app.running():
            assert await answer(new, during) == "No."


@pytest.mark.slow
async def test_a_message_goes_to_the_agent_that_was_handed_the_conversation(app, sql):
    front = Agent(app, "front", model=ScriptedModel(calling(("transfer_to_back",))), context=int)
    back = Agent(app, "back", model=ScriptedModel(lambda messages: "Back here."))
    front.hand_off_to(back)
    add_guard(back)
    async with app.running():
        first = start(sql, "front", "Hi", context=7, conversation_id="c")
        assert await answer(front, first) == "Back here."
        assert await answer(front, send(sql, "c", "A secret")) == "No."
        assert await answer(front, send(sql, "c", "More")) == "Back here."


@pytest.mark.slow
async def test_if_busy_decides_what_becomes_of_the_active_run(app, sql):
    async def script(messages):
        if messages[-1].text == "Wait":
            asked.set()
            await asyncio.Event().wait()
        return echo(messages)

    agent, asked = Agent(app, "shop", model=ScriptedModel(script)), asyncio.Event()
    async with app.running():
        first = start(sql, "shop", "Wait", conversation_id="c")
        await asked.wait()
        with pytest.raises(errors.ObjectInUse, match='"c" has a run that has not ended'):
            send(sql, "c", "Never", if_busy="reject")
        queued = send(sql, "c", "Next")
        assert sql.value("select state from agent_runs where id = %s", queued) == "queued"
        last = send(sql, "c", "Stop", if_busy="interrupt")
        assert await answer(agent, last) == "You said: Stop"
    shown = "select id, state, reason, continued_by from agent_runs order by created_at"
    assert sql(shown) == [
        (first, "cancelled", "cancelled", None),
        (queued, "continued", None, last),
        (last, "completed", None, None),
    ]


@pytest.mark.slow
async def test_text_stays_text_in_any_client_encoding(agent, url, schema):
    await publish(agent.app)
    with psycopg.connect(url, client_encoding="latin1") as conn:
        call = f"select * from {schema}.start_conversation('shop', %s || chr(128512), key => 'é')"
        run_id, conversation = conn.execute(call, ['é\\u0000 \\"}']).fetchone()
        conn.execute(f"select {schema}.send_message(%s, '', if_busy => null)", [conversation])
    text = 'é\\u0000 \\"}😀'
    assert (await agent.start(text, key="é")).id == run_id
    assert outline(await agent.messages(conversation)) == [("user", text)]


@pytest.mark.slow
async def test_the_root_job_takes_the_trace_and_wakes_nodes_unless_told_not_to(agent, sql):
    await publish(agent.app)
    with sql.connect(autocommit=True) as listener:
        listener.execute(f"listen {sql.value('select channel()')}")
        start(sql, "shop", "One", traceparent=TRACEPARENT, trace="continue", notify=False)
        sql("select pg_notify(channel(), 'between')")
        start(sql, "shop", "Two", traceparent=TRACEPARENT)
        heard = [each.payload for each in listener.notifies(timeout=30, stop_after=2)]
    assert heard == ["between", "queue agents"]
    roots = sql("select trace, continue_trace from live_jobs order by id")
    assert roots == [(TRACEPARENT, True), (TRACEPARENT, False)]


async def test_each_refusal_names_its_cause(agent, app, sql):
    boss = Agent(app, "boss", model=ScriptedModel(calling(("shop", {"request": "Look"}))))
    boss.delegate_to(agent)
    async with app.running():
        await answer(boss, start(sql, "boss", "Hi", conversation_id="c", partition="acme"))
    child = sql.value("select conversation_id from agent_runs where parent_run is not null")
    for cause, call, arguments, options in [
        ('no node has published an agent named "shp"', start, ("shp", "Hi"), {}),
        ("agent must be 1 to 56", start, (None, "Hi"), {}),
        ("text must not be null", start, ("shop", None), {}),
        ("context must be JSON", start, ("shop", "Hi"), {"context": "ann"}),
        ("conversation_id must be 1 to 256", start, ("shop", "Hi"), {"conversation_id": "c" * 257}),
        ("key must be 1 to 4096", start, ("shop", "Hi"), {"key": ""}),
        ("partition must be 1 to 128", start, ("shop", "Hi"), {"partition": "a\xa0b"}),
        ("trace must be link or continue", start, ("shop", "Hi"), {"trace": "on"}),
        ("traceparent must be at most", start, ("shop", "Hi"), {"traceparent": "0" * 1025}),
        ('"c" belongs to another agent than shop', start, ("shop", "Hi"), {"conversation_id": "c"}),
        ("another context", start, ("boss", "Hi"), {"conversation_id": "c", "context": 1}),
        ("another partition", start, ("boss", "Hi"), {"conversation_id": "c", "partition": "b"}),
        ('there is no conversation "d"', send, ("d", "Hi"), {}),
        ("conversation_id must be", send, (None, "Hi"), {}),
        ("is a sub-agent's", send, (child, "Hi"), {}),
        ("if_busy must be", send, ("c", "Hi"), {"if_busy": "wait"}),
        ("budget must be a JSON object", send, ("c", "Hi"), {"budget": "5"}),
        ('a budget has no "dollar"', send, ("c", "Hi"), {"budget": {"dollar": 1}}),
        ("dollars must be a number from 0", send, ("c", "Hi"), {"budget": {"dollars": -1}}),
        ("dollars must be a number from 0", send, ("c", "Hi"), {"budget": {"dollars": "1"}}),
        ("tokens must be a whole number", send, ("c", "Hi"), {"budget": {"tokens": 1.5}}),
        ("turns must be a whole number", send, ("c", "Hi"), {"budget": {"turns": 2**31}}),
        ("time must be seconds or an interval", send, ("c", "Hi"), {"budget": {"time": "soon"}}),
    ]:
        with pytest.raises(psycopg.Error, match=f"^stepwell: .*{cause}"):
            call(sql, *arguments, **options)
    assert sql.value("select count(*) from runs") == 2

    sql("update published_workers set definition = definition - 'details'")
    with pytest.raises(psycopg.Error, match='"boss" was last published by an older release'):
        send(sql, "c", "Hi")


@pytest.mark.slow
async def test_the_limits_on_sizes_are_pythons(agent, sql):
    await publish(agent.app)
    most = 2**24 - len('{"role":"user","text":""}')
    run = start(sql, "shop", "a" * most, key="k")
    assert (await agent.start("a" * most, key="k")).id == run
    with pytest.raises(errors.InvalidParameterValue, match="text is past the limit"):
        start(sql, "shop", "a" * (most + 1))
    with pytest.raises(errors.InvalidParameterValue, match="context is past the limit"):
        start(sql, "shop", "Hi", context=["a" * 2**24])
