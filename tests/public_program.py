"""A user's program with the methods, keywords and attributes that must keep their names.

It is type-checked, and never run. Strict mypy reports an `ignore` that has nothing to ignore.
"""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import count
from typing import Any, Literal, TextIO, assert_type

import httpx
import psycopg
from pydantic_ai import Agent as TheirAgent
from pydantic_ai import FunctionToolset
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker
from sqlalchemy.orm import Session, sessionmaker

from stepwell import App, Cancel, Job, JobInfo, JobPage, JobRef, Next, Queue, Rate, Snooze
from stepwell.agents import (
    Agent,
    Anthropic,
    Approval,
    Budget,
    Caps,
    Context,
    Conversations,
    Event,
    Fail,
    Finish,
    ListingContext,
    MCPServer,
    Message,
    Model,
    ModelError,
    OpenAIChat,
    OpenAIResponses,
    Reply,
    Request,
    RunFailed,
    RunInfo,
    RunStatus,
    ToolCall,
    ToolListing,
    ToolResult,
    ToolsetError,
    ToolSpec,
)
from stepwell.pydantic_ai import PydanticModel, PydanticToolset, current_context, durable
from stepwell.testing import Sandbox, ScriptedModel
from stepwell.web import User, chat

Connection = psycopg.AsyncConnection[Any]
Decision = Literal["applied", "already_decided", "superseded", "expired"]

app = App(
    "postgresql:///shop",
    embedded=True,
    schema="stepwell",
    lease=15,
    password=lambda: "token",
    imports=["shop.mail"],
    queues={"mail": 20, "llm": Queue(limit=200, global_limit=50, rate=Rate(100, per=60))},
)


@app.worker(name="greet", queue="mail", max_attempts=5, timeout=30, backoff=lambda n, error: n)
async def welcome(job: Job, user_id: int) -> Snooze | Cancel | Next:
    assert_type(await job.transaction(), Connection)
    assert_type((job.id, job.attempt, job.born_claimed), tuple[int, int, bool])
    await job.enqueue_once(new := plain.new())
    return Snooze(30) if user_id else Cancel("why") if job.id else Next(new, then=new, result=None)


@app.worker
def plain(job: Job) -> None:
    assert_type(job.transaction_sync(), psycopg.Connection[Any])
    assert_type(job.session_sync(sessionmaker()), Session)
    job.atomic(using="default")
    job.set_meta_sync({"seen": 1})
    assert_type(job.enqueue_once_sync(welcome.new(7)), JobRef)


async def use_the_queue(conn: Connection, blocking: psycopg.Connection[Any], at: datetime) -> None:
    new = welcome.new(user_id=7).options(delay=timedelta(minutes=1), priority=1, unique="welcome:7")
    welcome.new(user_id="7")  # type: ignore[arg-type]
    ref = await app.enqueue(new.options(at=at, trace="continue"), conn=conn)
    assert_type((ref.id, ref.duplicate), tuple[int, bool])
    assert_type(await app.enqueue_many([new], conn=conn), list[JobRef])
    assert_type(await welcome.enqueue(user_id=7), JobRef)
    assert_type(app.enqueue_sync(new, conn=blocking), JobRef)

    info = await app.jobs.get(ref.id)
    print(info.state, info.attempt, info.errors, info.result)
    assert_type(await app.jobs.wait(ref.id, timeout=10), JobInfo)
    assert_type(app.jobs.wait_sync(ref.id, timeout=10), JobInfo)
    app.jobs.list_sync(state="finished")  # type: ignore[arg-type]
    await app.jobs.cancel(ref.id)
    await app.jobs.retry(ref.id)

    await app.migrate()
    async with app, app.running():
        pass


async def use_a_model(kind: type[OpenAIChat | OpenAIResponses | Anthropic]) -> None:
    model = kind("name", base_url="http://127.0.0.1", api_key="key", stream=False, max_tokens=1000)
    try:
        reply = await model.complete([Message.user("hi")], Request(instructions="", tools=[]))
    except ModelError as error:
        print(error.retryable, error.retry_after)
    print(reply.text, reply.message.role, reply.usage.input_tokens, reply.usage.output_tokens)
    call = reply.tool_calls[0]
    print(call.id, call.name, call.arguments, Message.tool(call, "shipped").text)


class OwnModel:
    async def complete(self, messages: Any, request: Request | None = None) -> Reply:
        return Reply(text="Let me look.", tool_calls=[ToolCall("lookup", {"order": "7"})])


@dataclass
class Tenant:
    id: int


scripted = ScriptedModel(lambda messages: Reply(text=messages[-1].text))
support = Agent(app, "support", model=scripted, instructions="", context=Tenant, max_turns=50)
Agent(app, "own", model=OwnModel(), queue="llm", max_steps=9)
Agent(app, "named", model="openai:name")
Agent(app, "each", context=Tenant, model=lambda _: scripted, instructions=lambda own: str(own.id))


@support.tool
async def lookup(ctx: Context, order: str) -> str:
    return order


@support.tool(approval=True, max_attempts=3)
async def refund(ctx: Context[Tenant], order: str, cents: int) -> str:
    assert_type(await ctx.transaction(), Connection)
    assert_type(await ctx.session(async_sessionmaker()), AsyncSession)
    return ctx.idempotency_key


@support.step(on="message")
async def guard(ctx: Context[Tenant]) -> Next | Finish:
    asked = (await ctx.messages())[-1]
    if (await ctx.complete([asked], Request(instructions="Say OK."))).text != "OK":
        return Finish("I can't help with that.")
    return Next(retrieve.new(query=asked.text))


@support.step
async def retrieve(ctx: Context[Tenant], query: str) -> Next:
    assert_type(ctx.context, Tenant)
    ctx.append(Message.note(query))
    return Next(support.turn.new())


@support.step(on="answer", timeout=5, isolate="process")
async def review(ctx: Context[Tenant]) -> Finish | Fail | Snooze:
    return Finish() if ctx.context.id else Fail("why")


async def use_an_agent(conn: Connection) -> None:
    budget = Budget(tokens=50_000)
    run = await support.start("hi", context=Tenant(1), conn=conn, budget=budget)
    await support.start("hi", context=Tenant(1), conversation_id="c", key="k", partition="p")
    try:
        result = await support.run(run.id).result(timeout=60)
        print(result.output, result.usage)
    except RunFailed as failure:
        print(failure.reason)
    await run.cancel()
    await support.send(run.conversation_id, "and?", conn=conn, key="k", budget=budget)
    for if_busy in ("queue", "steer", "interrupt", "reject"):
        await support.send(run.conversation_id, "and?", if_busy=if_busy)

    [pending] = await support.approvals(run.conversation_id)
    print(pending.tool, pending.arguments)
    assert_type(await support.approve(pending.id, by="ops"), Decision)
    assert_type(await support.deny(pending.id, reason="no"), Decision)
    async for event in run.events():
        async for later in support.events(run.conversation_id, after=event.cursor):
            print(later.type, later.run_id)


def read_an_event(event: Event) -> None:
    assert_type(event.approval, Approval | None)
    if event.type == "tool_call":
        assert_type(event.call, ToolCall)
    elif event.type == "message" or event.type == "tool_result":
        assert_type(event.message, Message)
    elif event.type in ("approval_requested", "approval_decided"):
        assert_type(event.approval, Approval)
    elif event.type == "run_ended":
        assert_type(event.state, RunStatus)
    else:
        assert_type(event.type, Literal["text", "reset", "data", "waiting"])
        print(event.text, event.call.name)  # type: ignore[union-attr]


@dataclass
class Other:
    name: str


bare = Agent(app, "bare", model=scripted)
others = Agent(app, "others", model=scripted, context=Other)


def for_a_tenant(tenant: Tenant) -> str:
    return str(tenant.id)


async def of_another_context(ctx: Context[Other]) -> Finish:
    return Finish()


@support.step(on="end", max_attempts=10)
async def record(ctx: Context[Tenant], ended: RunInfo) -> None:
    assert_type(ctx.context, Tenant)
    await ctx.complete([Message.user(ended.state)], model="openai:NAME")
    assert_type((await app.jobs.get(ctx.job.id)).run_id, str | None)


@support.step
async def fan_out(ctx: Context[Tenant]) -> Next | Finish:
    if found := await ctx.upstream():
        return Finish([each.result for each in found if each.state == "completed"])
    own = support.new("Hi", context=ctx.context, partition="a", budget=Budget(dollars=1))
    return Next(own, support.new("Hi", trace="continue").options(delay=60), then=fan_out.new())


async def give_the_wrong_context() -> None:
    support.new("Hi", context=7)  # type: ignore[arg-type]
    await support.start("hi")  # type: ignore[call-arg]
    support.start_sync("hi")  # type: ignore[call-arg]
    await support.start("hi", context=Other("x"))  # type: ignore[arg-type]
    await bare.start("hi", context=Tenant(1))  # type: ignore[call-overload]
    await bare.start("hi")
    Agent(app, "forgot", model=scripted, instructions=for_a_tenant)  # type: ignore[arg-type]
    support.tool(of_another_context)  # type: ignore[arg-type]
    support.tool(max_attempts=1)(of_another_context)  # type: ignore[arg-type]
    support.step(of_another_context)  # type: ignore[arg-type]
    support.step(on="message")(of_another_context)  # type: ignore[arg-type]
    bare.tool(refund)  # type: ignore[arg-type]
    support.delegate_to(others)  # type: ignore[arg-type]
    support.delegate_to(bare)
    support.hand_off_to(bare)


def give_options_that_are_refused(server: MCPServer) -> None:
    support.tool(unique=True)  # type: ignore[call-overload]
    support.tool(encrypted=True)  # type: ignore[call-overload]
    support.step(follow_up=plain)  # type: ignore[call-overload]
    support.step(approval=True)  # type: ignore[call-overload]
    support.tools_from(server, name="x")  # type: ignore[call-arg]
    support.delegate_to(bare, unique=True)  # type: ignore[call-arg]
    Anthropic("name", seed=1)  # type: ignore[call-arg]
    OpenAIChat("name", thinking=True)  # type: ignore[call-arg]
    OpenAIResponses("name", stop=["x"])  # type: ignore[call-arg]


@support.tool
def with_nothing() -> int:
    return 1


@support.tool(name="by_keyword", isolate="process")
def with_keywords(*, order: str) -> int:
    return 1


@support.tool
async def with_more_keywords(*, order: str, limit: int = 1) -> int:
    return limit


@support.tool
def with_arguments(orders: list[str] | None, limit: int = 1) -> int:
    return limit


async def call_tools_as_functions(ctx: Context[Tenant]) -> None:
    assert_type(await refund(ctx=ctx, order="7", cents=1), str)
    assert_type(with_nothing() + with_arguments(orders=None), int)
    with_keywords(order="7")
    with_arguments(orders=7)  # type: ignore[arg-type]


@app.resource
async def http() -> AsyncIterator[httpx.AsyncClient]:
    async with httpx.AsyncClient() as client:
        yield client


def iterators(file: TextIO, numbers: Iterator[int], ids: "count[int]") -> None:
    assert_type(app.resource(lambda: file).get(), TextIO)
    assert_type(app.resource(lambda: ids).get(), "count[int]")
    assert_type(app.resource(lambda: numbers).get(), int)


async def in_a_test(sandbox: Sandbox, conn: Connection) -> None:
    assert_type(http.get(), httpx.AsyncClient)
    with http.override([1]) as fake, support.override(model=scripted), app:
        assert_type(fake, list[int])
        assert_type(await sandbox.perform_tool(support, refund, {"order": "7"}, attempt=2), str)
        await sandbox.perform_step(support, guard, context=Tenant(1), messages=[Message.user("Hi")])
    assert_type(await app.jobs.search(state="discarded", limit=10, cursor=None), JobPage)
    await app.jobs.get(1, conn=conn)


async def schedule(conn: Connection) -> None:
    await app.schedules.set("digest:ann", "0 9 * * *", plain.new(), zone="Europe/Paris", conn=conn)
    assert_type([each.name for each in await app.schedules.list()], list[str])
    await app.schedules.pause("digest:ann")
    await app.schedules.resume("digest:ann")
    await app.schedules.delete("digest:ann")


async def model_of(tenant: Tenant) -> Model:
    return scripted


async def rules_of(tenant: Tenant) -> str:
    return "Be brief."


async def is_pro(tenant: Tenant) -> bool:
    return True


async def headers_for(tenant: Tenant) -> dict[str, str]:
    return {}


def depend_on_the_context(url: str) -> None:
    Agent(app, "looked_up", context=Tenant, model=model_of, instructions=rules_of)
    Agent(app, "wrong", context=Tenant, model=scripted, instructions=is_pro)  # type: ignore[arg-type]
    support.tool(when=lambda tenant: tenant.id > 0, show=True)
    support.tool(approval=True, approver="user", approval_on_message="keep")
    support.tool(when=lambda tenant: tenant.plan == "pro")  # type: ignore[attr-defined]
    support.delegate_to(bare, when=rules_of)  # type: ignore[arg-type]
    server = MCPServer("a", url=url, headers=headers_for, max_connections=9, idle_timeout=30)
    support.tools_from(server, when=is_pro)
    bare.tools_from(server)  # type: ignore[arg-type]


class Reports:
    name = "reports"

    async def listing(self, ctx: ListingContext[Tenant]) -> ToolListing:
        return ToolListing([ToolSpec(f"sales_{ctx.context.id}")], sequential=[])

    async def call(self, ctx: Context[Tenant], name: str, given: dict[str, Any]) -> ToolResult:
        raise ToolsetError("busy", retry_after=ctx.job.timeout)


def offer_toolsets(of_tenants: FunctionToolset[Tenant], of_ids: FunctionToolset[int]) -> None:
    support.tools_from(Reports(), sequential=True)
    bare.tools_from(Reports())  # type: ignore[arg-type]
    support.tools_from([Reports()])  # type: ignore[arg-type]
    support.tools_from(of_tenants.prefixed("a"), when=is_pro)
    support.tools_from(PydanticToolset(of_ids, deps=lambda tenant: tenant.id, name="ids"))
    support.tools_from(PydanticToolset(of_tenants))
    support.tools_from(PydanticToolset(of_ids))  # type: ignore[arg-type]


async def bring_an_agent() -> None:
    Agent(app, "gemini", model=PydanticModel("google:NAME", max_tokens=1000))
    theirs = TheirAgent("google:NAME", deps_type=int, output_type=float)
    ours = durable(app, "ours", theirs, context=Tenant, deps=lambda tenant: tenant.id, max_turns=9)
    run = await ours.start("Hi", context=Tenant(1))
    assert_type((await run.result()).output, float)
    await ours.start("Hi", context="acme")  # type: ignore[arg-type]
    durable(app, "shown", theirs, deps=lambda _: 1, tool_options={"*": {"show": True}})
    await current_context().transaction()


async def serve_tenants(conn: Connection, ctx: Context[Tenant], first: datetime) -> None:
    run = await support.start("Hi", partition="acme", owner="ann", context=Tenant(1))
    await support.send(run.conversation_id, "More", context=Tenant(2))
    await support.approve("id", arguments={"cents": 500}, by="ops")
    await support.messages(run.conversation_id, audience="user")
    run.events(audience="user")
    ctx.emit({"progress": 0.5})
    chat(support, auth=lambda request: User("ann", partition="acme", context=Tenant(1)))

    conversations, caps = Conversations(app), Caps(app)
    await conversations.list(partition="acme", owner="ann", any_failed=True, search="refund")
    assert_type(await conversations.delete_many(owner="ann", partition="acme", conn=conn), int)
    await conversations.delete_many(owner=None, partition="acme")  # type: ignore[arg-type]
    conversations.delete_many_sync(owner="ann", partition=None)  # type: ignore[arg-type]
    await app.jobs.delete_many(state="completed", partition=None)  # type: ignore[arg-type]
    assert_type(await conversations.usage_retention(), timedelta | None)
    await conversations.set_usage_retention(timedelta(days=90))
    for row in await conversations.usage(partition="acme", since=first, by=["model", "day"]):
        assert_type((row.calls, row.tokens, row.dollars), tuple[int, int, Decimal | None])
    await caps.set("acme", dollars=50, per="month", when_spent="wait")
    if cap := await caps.get("acme"):
        assert_type((cap.spent <= cap.limit, cap.resets_at), tuple[bool, datetime])
    await caps.remove("acme")
