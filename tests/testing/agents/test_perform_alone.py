from dataclasses import dataclass
from datetime import date

import psycopg
import pytest

from stepwell import App, InvalidInput, Job, Next, Snooze, StepwellError
from stepwell.agents import (
    Agent,
    Context,
    Fail,
    Finish,
    Message,
    RunInfo,
    ToolCall,
    ToolError,
)
from stepwell.testing import Drained, ScriptedModel


@dataclass
class Tenant:
    name: str


ACME = Tenant("acme")


@pytest.fixture
def shop(app):
    return Agent(app, "shop", model=ScriptedModel(lambda _: 1 / 0), context=Tenant)


@pytest.fixture
def rows(stepwell):
    with psycopg.connect(stepwell.url, autocommit=True) as conn:
        conn.execute(f"create table {stepwell.schema}.rows (text text)")
        yield lambda: [row[0] for row in conn.execute(f"table {stepwell.schema}.rows")]


async def test_a_tool_gives_its_own_value_and_commits(stepwell, app, shop, rows):
    @app.worker
    def mail(job: Job):
        pass

    @shop.step(on="end")
    def after(ctx: Context, ended: RunInfo):
        raise AssertionError

    @shop.tool(approval=True)
    async def book(ctx: Context[Tenant], day: date, guest: Tenant):
        conn = await ctx.transaction()
        await conn.execute(f"insert into {stepwell.schema}.rows values (%s)", [ctx.context.name])
        await app.enqueue(mail.new(), conn=conn)
        return day, guest, ctx.attempt

    arguments = {"day": "2030-01-02", "guest": Tenant("ann")}
    value = await stepwell.perform_tool(
        shop, book, arguments, context=ACME, attempt=2, conversation_id="c"
    )
    assert value == (date(2030, 1, 2), Tenant("ann"), 2)
    assert rows() == ["acme"]
    assert [each.worker for each in (await stepwell.drain(scheduled=True)).attempts] == [mail.name]
    assert (await shop.messages("c"))[-1].text == '["2030-01-02",{"name":"ann"},2]'


@pytest.mark.parametrize("error", [ToolError("no stock"), KeyError("bug")])
def test_a_tool_raises_its_own_error_and_rolls_back(stepwell, shop, rows, error):
    @shop.tool
    def order(ctx: Context):
        ctx.transaction_sync().execute(f"insert into {stepwell.schema}.rows values ('a')")
        raise error

    with pytest.raises(type(error)) as raised:
        stepwell.perform_tool_sync(shop, "order", context=ACME)
    assert raised.value is error
    assert rows() == []
    assert stepwell.drain_sync(scheduled=True) == Drained()


async def test_what_else_a_tool_may_end_with(stepwell, app, shop):
    shop.delegate_to(Agent(app, "expert", model=ScriptedModel(lambda _: 1 / 0)))
    shop.tool(name="lazy")(lambda: (n for n in (1, 2)))
    shop.tool(name="later")(lambda: Snooze(5))
    shop.tool(name="odd")(lambda: object())

    assert await stepwell.perform_tool(shop, "lazy", context=ACME) == [1, 2]
    assert await stepwell.perform_tool(shop, "later", context=ACME) == Snooze(5)
    waiting = await stepwell.perform_tool(shop, "expert", {"request": "Help"}, context=ACME)
    assert isinstance(waiting, Snooze)
    with pytest.raises(InvalidInput, match="result cannot be stored as JSON"):
        await stepwell.perform_tool(shop, "odd", context=ACME)
    assert await stepwell.drain(scheduled=True) == Drained()


async def test_tools_and_steps_see_the_transcript(stepwell, shop):
    call = ToolCall("look", {}, "c1")
    transcript = [
        Message.user("One"),
        Message.assistant("", [call]),
        Message.tool(call, "seen"),
        Message.assistant("Done"),
        Message.user("Two"),
        Message.note("A note"),
    ]

    @shop.tool
    async def look(ctx: Context):
        return [each.text for each in await ctx.messages()]

    @shop.step
    async def count(ctx: Context, since: date):
        return Finish(f"{len(await ctx.messages())} since {since.year}")

    options = {"context": ACME, "messages": transcript}
    texts = await stepwell.perform_tool(shop, look, **options)
    assert texts == ["One", "", "seen", "Done", "Two", "A note", ""]
    job = count.new(since=date(2030, 1, 1))
    assert await stepwell.perform_step(shop, job, **options) == Finish("6 since 2030")


def test_a_step_commits_and_what_it_asks_for_does_not_run(stepwell, app, shop, rows):
    @app.worker
    def child(job: Job):
        raise AssertionError

    @shop.step(on="message")
    def screen(ctx: Context[Tenant]):
        ctx.transaction_sync().execute(f"insert into {stepwell.schema}.rows values ('seen')")
        ctx.append(Message.note(ctx.context.name))
        return Next(shop.turn.new())

    @shop.step
    def split(ctx: Context):
        return Next(child.new(), shop.new("Part"), then=shop.turn.new())

    value = stepwell.perform_step_sync(shop, "screen", context=ACME, conversation_id="c")
    assert [job.worker for job in value.jobs] == ["shop.turn"]
    assert [each.text for each in shop.messages_sync("c")] == ["Hello", "acme"]
    assert rows() == ["seen"]
    assert len(stepwell.perform_step_sync(shop, split, context=ACME).jobs) == 2
    assert stepwell.drain_sync(scheduled=True) == Drained()


async def test_the_answer_step_and_the_end_step(stepwell, shop):
    seen = []

    @shop.step(on="answer")
    async def check(ctx: Context):
        return Finish()

    @shop.step(on="end")
    async def after(ctx: Context[Tenant], ended: RunInfo):
        seen.append((ended.state, ended.output, ended.detail, len(await ctx.messages())))

    answered = {"context": ACME, "messages": [Message.user("Hi"), Message.assistant("Hello")]}
    assert await stepwell.perform_step(shop, check, **answered) == Finish()
    with pytest.raises(StepwellError, match="this run has none"):
        await stepwell.perform_step(shop, check, context=ACME)
    await stepwell.perform_step(shop, after, **answered)
    await stepwell.perform_step(shop, after, context=ACME, ending=Finish("given"))
    await stepwell.perform_step(shop, "after", context=ACME, ending=Fail("why"))
    with pytest.raises(InvalidInput, match="say how the run ended"):
        await stepwell.perform_step(shop, after, context=ACME)
    assert await stepwell.drain(scheduled=True) == Drained()
    assert seen == [
        ("completed", "Hello", "", 2),
        ("completed", "given", "", 1),
        ("failed", None, "why", 1),
    ]


async def test_mistakes_are_named(stepwell, shop):
    @shop.tool
    def refund(cents: int):
        return cents

    await stepwell.perform_tool(shop, refund, {"cents": 1}, context=ACME, conversation_id="taken")
    unanswered = [Message.user("Hi"), Message.assistant("", [ToolCall("refund", {}, "c1")])]
    for arguments, options, words in [
        ((shop, refund, {"cents": "many"}), {}, "cents.*valid integer"),
        ((shop, refund, 5), {}, "go in a dict"),
        ((shop, refund), {"cents": 5}, "no option cents="),
        ((shop, refund), {"context": 7}, "context"),
        ((shop, refund), {"attempt": 4}, "attempt"),
        ((shop, refund), {"messages": "Hi"}, "list of messages"),
        ((shop, refund), {"messages": [Message.note("Hi")]}, "message of the user"),
        ((shop, refund), {"messages": unanswered}, "followed by their results"),
        ((shop, refund), {"conversation_id": "taken"}, "already a conversation"),
        ((shop, "refunds"), {}, "refunds.*refund"),
        ((shop, print), {}, "print is not a tool of shop"),
        ((Agent(App(), "other", model="openai:NAME"), refund), {}, "app under test"),
    ]:
        with pytest.raises(InvalidInput, match=words):
            await stepwell.perform_tool(*arguments, **{"context": ACME, **options})
    for step in (refund, shop.turn.new(), shop.turn, "turn", object()):
        with pytest.raises(InvalidInput, match=r"^[\w. ]+ is not one of the steps"):
            await stepwell.perform_step(shop, step, context=ACME)
    with pytest.raises(InvalidInput, match="has defined no steps"):
        await stepwell.perform_step(shop, "missing", context=ACME)
    shop.step(name="known")(lambda ctx: None)
    with pytest.raises(InvalidInput, match=r"unknown step of shop.*known"):
        await stepwell.perform_step(shop, "missing", context=ACME)
    assert await stepwell.drain(scheduled=True) == Drained()
