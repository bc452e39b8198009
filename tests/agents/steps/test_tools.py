import asyncio
import threading
from datetime import date
from functools import partial

import psycopg
import pytest
from pydantic import BaseModel, computed_field

from stepwell import ConfigError, Snooze
from stepwell.agents import (
    Agent,
    Context,
    Conversations,
    Message,
    OpenAIChat,
    Reply,
    ToolCall,
    ToolError,
)
from stepwell.testing import ScriptedModel, ScriptedServer
from tests.agents.scripts import calling
from tests.support.waiting import until

AT_ONCE = {"backoff": lambda attempt, error: 0}
ODD = "a\0b\ud800c"


class Parcel(BaseModel):
    grams: int


async def answer(agent, text="go", **options):
    async with agent.app.running():
        return (await (await agent.start(text, **options)).result(timeout=30)).output


async def test_the_model_is_offered_the_signature_and_the_tool_gets_typed_values(app):
    offered = []

    def script(messages, request):
        offered.append(request.tools)
        return calling(("ship", {"parcel": {"grams": 5}, "day": "2030-01-02"}))(messages)

    agent = Agent(app, "shop", model=ScriptedModel(script), context=int)

    @agent.tool
    async def ship(ctx: Context[int], parcel: Parcel, day: date, express: bool = False) -> list:
        """Send a parcel.

        Args:
            day: When it leaves.
        """
        return [ctx.context, parcel.grams, day.year, express]

    assert await answer(agent, context=9) == "[9,5,2030,false]"
    (spec,) = offered[0]
    assert (spec.name, spec.description) == ("ship", "Send a parcel.")
    assert spec.parameters["required"] == ["parcel", "day"]
    assert spec.parameters["properties"]["day"]["description"] == "When it leaves."


async def test_parallel_calls_overlap_and_their_results_keep_the_order_of_the_calls(app, sql):
    agent = Agent(
        app, "shop", model=ScriptedModel(calling(*[("wait", {"n": n}) for n in range(4)]))
    )

    @agent.tool
    async def wait(n: int) -> int:
        while sql.value("select count(*) from live_jobs") > n + 1:  # The last call ends first.
            await asyncio.sleep(0.01)
        return n

    assert await answer(agent) == "0 | 1 | 2 | 3"
    assert sql.value("select count(*) from jobs where worker = 'shop.turn'") == 1


async def test_a_plain_tool_runs_in_a_thread_with_its_own_transaction(app, sql):
    sql("create table refunds (cents int)")
    agent = Agent(app, "shop", model=ScriptedModel(calling(("refund", {"cents": 5}))))

    @agent.tool
    def refund(ctx, cents: int) -> bool:
        ctx.transaction_sync().execute(f"insert into {sql.schema}.refunds values (%s)", [cents])
        return threading.current_thread() is threading.main_thread()

    assert await answer(agent) == "false"
    assert sql.column("select cents from refunds") == [5]


async def test_a_retried_tool_keeps_its_key_and_writes_once(app, sql):
    sql("create table refunds (attempt int)")
    keys = {0: [], 1: []}
    calls = [("refund", {"n": n}) for n in keys]
    agent = Agent(app, "shop", model=ScriptedModel(calling(*calls)))

    @agent.tool(**AT_ONCE)
    async def refund(ctx: Context, n: int) -> str | Snooze:
        keys[n].append(ctx.idempotency_key)
        conn = await ctx.transaction()
        await conn.execute(f"insert into {sql.schema}.refunds values (%s)", [ctx.attempt])
        if len(keys[n]) == 1:
            return Snooze(0)
        if ctx.attempt < 3:
            raise ConnectionError
        return "done"

    assert await answer(agent) == "done | done"
    assert sql.column("select attempt from refunds") == [3, 3]
    assert [(len(seen), len(set(seen))) for seen in keys.values()] == [(4, 1), (4, 1)]
    assert keys[0][0] != keys[1][0]


async def test_a_tool_error_undoes_the_writes_and_reaches_the_model_at_once(app, sql):
    sql("create table refunds (cents int)")
    agent = Agent(app, "shop", model=ScriptedModel(calling(("refund", {}))))

    @agent.tool
    async def refund(ctx: Context) -> str:
        await (await ctx.transaction()).execute(f"insert into {sql.schema}.refunds values (1)")
        raise ToolError("the order is too old")

    assert await answer(agent) == "Error: the order is too old"
    assert sql.column("select cents from refunds") == []
    assert sql.column("select attempt from jobs where worker = 'shop.tool.refund'") == [1]


async def test_a_tool_may_not_come_between_a_call_and_its_result(app):
    agent = Agent(app, "shop", model=ScriptedModel(calling(("meddle", {}))))

    @agent.tool
    async def meddle(ctx: Context) -> None:
        ctx.append(Message.note("psst"))

    assert "StepMisuse" in await answer(agent, conversation_id="c")
    (run,) = (await Conversations(app).get("c")).runs
    assert "a tool cannot append" in run.steps[1].error.message


async def test_an_operator_cannot_rerun_a_call_that_has_its_result(app, sql):
    ran, gate = [], asyncio.Event()

    async def script(messages):
        if messages[-1].role == "tool":
            (job_id,) = sql.column("select id from jobs where state = 'discarded'")
            await app.jobs.retry(job_id)
            assert (await app.jobs.wait(job_id, timeout=30)).state == "cancelled"
            gate.set()
        return calling(("pay", {}))(messages)

    agent = Agent(app, "shop", model=ScriptedModel(script))

    @agent.tool(max_attempts=1)
    async def pay() -> None:
        ran.append(1)
        raise ValueError("declined")

    assert (await answer(agent)).startswith("Error: the tool failed (ValueError)")
    assert gate.is_set()
    assert ran == [1]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.slow
async def test_odd_characters_and_huge_results_never_fail_a_run(make_app, stream):
    ran = []

    def script(messages):
        if len(messages) > 1:
            return ODD
        kinds = ["echo", "raise", "huge", "unwritable"]
        return Reply(ODD, [ToolCall("odd", {"kind": kind, "text": ODD}) for kind in kinds])

    with ScriptedServer(script) as server:
        model = OpenAIChat("scripted", base_url=server.base_url, stream=stream)
        agent = Agent(make_app(), "shop", model=model, instructions=ODD, context=str)

        @agent.tool(max_attempts=1)
        async def odd(ctx: Context[str], kind: str, text: str):
            ran.append((kind, text, ctx.context))
            if kind == "raise":
                raise ValueError(text)
            return {"echo": text, "huge": "x" * 10_000_000, "unwritable": object()}[kind]

        assert await answer(agent, ODD, context=ODD, conversation_id="c") == ODD
        assert server.refusals == []

    assert sorted(ran) == [(kind, ODD, ODD) for kind in ["echo", "huge", "raise", "unwritable"]]
    asked, reply, echoed, raised, huge, unwritable, final = await agent.messages("c")
    assert asked.text == reply.text == echoed.text == final.text == ODD
    assert reply.tool_calls[0].arguments["text"] == ODD
    (run,) = (await Conversations(agent.app).get("c")).runs
    assert run.steps[2].error.message == "a\\x00b\\ud800c"
    assert huge.text == "x" * 10_000_000
    assert "the tool ran, but its result cannot be stored" in unwritable.text
    assert [m.is_error for m in (echoed, raised, huge, unwritable)] == [False, True, False, True]


async def test_a_result_that_lacks_an_await_is_explained_to_the_developer(app, caplog):
    def script(messages):
        return messages[-1].text if len(messages) > 1 else Reply(tool_calls=[ToolCall("find")])

    agent = Agent(app, "shop", model=ScriptedModel(script))

    @agent.tool
    async def find():
        order = asyncio.sleep(0)
        order.close()  # Or Python would warn as well.
        return {"order": order}

    problem = "its result cannot be stored as JSON: it holds a coroutine, so an await is missing"
    assert "the tool ran, but its result cannot be stored" in await answer(agent, "Find it.")
    assert f"tool find ran, but {problem}" in caplog.messages


def test_a_wrong_tool_is_refused_where_it_is_defined(app):
    agent = Agent(app, "shop", model=ScriptedModel(calling()))

    def lookup() -> None: ...

    agent.tool(lookup)
    for options, message in [
        ({}, "already has a tool"),
        ({"name": "look up"}, "providers refuse"),
        ({"name": "other", "unique": True}, "cannot take unique"),
        ({"name": "other", "partition_by": "order"}, "cannot take partition_by"),
    ]:
        with pytest.raises(ConfigError, match=message):
            agent.tool(**options)(lookup)

    def misplaced(order: str, ctx: Context) -> None: ...

    def keyword_only(*, ctx: Context) -> None: ...

    async def streams():
        yield 1

    for function in (misplaced, keyword_only):
        with pytest.raises(ConfigError, match="Context must be its first"):
            agent.tool(function)
    with pytest.raises(ConfigError, match="must return, not yield"):
        agent.tool(streams)
    with pytest.raises(ValueError, match='did you mean "max_attempts"'):
        agent.tool(name="other", max_atempts=1)(lookup)


async def test_a_node_does_not_start_with_a_tool_that_has_no_schema(app):
    agent = Agent(app, "shop", model=ScriptedModel(calling()))

    @agent.tool
    async def wait(event: asyncio.Event) -> None: ...

    with pytest.raises(ConfigError, match="wait: a parameter's type is unusable"):
        await answer(agent)


async def test_a_tool_can_show_the_transcript_to_a_strict_provider(app):
    def script(messages, request):
        return calling(("sum_up", {}))(messages) if request.tools else messages[-1].text

    with ScriptedServer(script) as server:
        agent = Agent(app, "shop", model=OpenAIChat("scripted", base_url=server.base_url))

        @agent.tool
        async def sum_up(ctx: Context) -> str:
            return (await ctx.complete([*await ctx.messages(), Message.user("In short?")])).text

        assert await answer(agent) == "In short?"


async def test_an_open_send_does_not_keep_tools_on_their_connections(make_app, url, sql):
    app, gate = make_app(transaction_pool=2), asyncio.Event()
    agent = Agent(app, "shop", model=ScriptedModel(calling(*[("write", {})] * 4)))

    @agent.tool
    async def write(ctx: Context) -> None:
        await gate.wait()
        await ctx.transaction()

    async with app.running(), await psycopg.AsyncConnection.connect(url) as conn:
        run = await agent.start("go")
        await agent.send(run.conversation_id, "more", conn=conn)
        gate.set()
        await until(lambda: sql.states() == {"completed": 5, "executing": 1})
        await conn.rollback()
        await run.result(timeout=30)


async def test_the_model_neither_sees_nor_sets_what_a_partial_has_bound(app):
    offered = []

    def script(messages, request):
        offered.append(request.tools)
        return calling(("track", {"order": 7}), ("track", {"order": 7, "key": "mine"}))(messages)

    def track(order: int, key: str, **more):
        """Track an order.

        Args:
            key: The carrier's key.
        """
        return f"{order} with {key}"

    agent = Agent(app, "shop", model=ScriptedModel(script))
    agent.tool(partial(track, key="SECRET"))
    assert await answer(agent) == "7 with SECRET | Error: track: there is no argument 'key'"
    assert "SECRET" not in str(offered)
    assert "key" not in str(offered)


async def test_a_results_computed_fields_and_missing_numbers_reach_the_model(app):
    class Basket(BaseModel):
        count: int

        @computed_field
        def total(self) -> int:
            return self.count * 10

    agent = Agent(app, "shop", model=ScriptedModel(calling(("baskets", {}))))
    agent.tool(name="baskets")(lambda: [Basket(count=2), float("nan")])
    assert await answer(agent) == '[{"count":2,"total":20},NaN]'
