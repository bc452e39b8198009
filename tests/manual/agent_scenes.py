"""What the pages on agents take for granted, and what their samples must do."""

import re
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from types import SimpleNamespace
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from stepwell import App, Job
from stepwell.agents import (
    Agent,
    Attachment,
    Conversations,
    Message,
    ModelError,
    Price,
    Reply,
    RunFailed,
    ToolCall,
)
from tests.manual.reader import obey
from tests.support.waiting import until


def add_agent(page, name, **options):
    page.given(**{name: Agent(page.app, name, model="openai:NAME", **options)})


async def start(page, text):
    """A run of `support`, whose ids the page then has."""
    await page.serve()
    run = await page.support.start(text)
    page.given(run=run, run_id=run.id, conversation_id=run.conversation_id)
    return run


async def agents(page):
    @dataclass
    class Tenant:
        id: int
        plan: str = "pro"

    async def search(query):
        return "Delivery takes three days."

    page.given(Tenant, search, tenant=Tenant(1))
    page.sql("create table refunds (tenant int, order_id text, cents int)")
    await page.read(stop_at="Steps")
    await page.answer_to(page.support, 'call refund {"order": "7", "cents": 5}', context=Tenant(1))
    assert page.sql("table refunds") == [(1, "7", 5)]
    for plan, told in [("pro", "on its way"), ("free", "no tool 'export_orders'")]:
        asked = "call export_orders {}"
        assert told in await page.answer_to(page.support, asked, context=Tenant(1, plan))
    await page.answer_to(page.concierge, "Hello", context=Tenant(1))
    assert "three days" in str(page.server.requests[-1])

    page.sql("create table usage_log (tenant int, run text, state text, tokens int)")
    await page.read()
    assert "can't help" in await page.answer_to(page.support, "ABUSE", context=Tenant(1))
    assert "three days" in await page.answer_to(page.support, "OK", context=Tenant(1))
    logged = "select from usage_log where tenant = 1 and state = 'completed' and tokens > 0"
    await until(lambda: len(page.sql(logged)) >= 2)


async def guards(page):
    add_agent(page, "support")
    page.given(Tenant=None)
    answers = ["OK", "I guarantee it.", "Probably."]
    page.script = lambda messages: answers.pop(0) if answers else "ABUSE"
    await page.read()
    assert await page.answer_to(page.support, "Will it come?") == "Probably."
    assert await page.answer_to(page.support, "Your opening hours?") == "Our hours are 9 to 5."
    assert "can't help" in await page.answer_to(page.support, "Something rude")


async def pydantic_ai_models(page):
    def script(messages):
        if page.server.requests[-1]["model"] == "busy-model":
            raise ModelError("overloaded", retryable=True)
        return "Hello."

    printed = []
    page.script = script
    page.given(print=printed.append)
    await page.read()
    assert printed == ["model-name"]
    assert [body["temperature"] for body in page.server.requests] == [0.2, 0.2]


async def models(page):
    def script(messages):
        body, last = page.server.requests[-1], messages[-1]
        if body["model"] == "busy-model":
            raise ModelError("overloaded", retryable=True)
        if "response_format" in body:
            return '{"celsius": 21}'
        if "tools" in body and last.role == "user":
            return Reply(tool_calls=[ToolCall("get_weather", {"city": "Paris"})])
        return last.attachments[0].content.decode() if last.attachments else last.text

    printed = []
    page.script = script
    page.given(print=lambda value: printed.append(str(value)))
    Path("invoice.pdf").write_text("%PDF 12 euros")
    await page.read()
    assert printed == [
        "Sunny",
        "%PDF 12 euros",
        "celsius=21",
        "model-name",
        "Hello! there! ",
        "You said: hi",
    ]


async def budgets(page):
    prices = {"NAME": Price(input=1, output=1)}
    add_agent(page, "researcher", instructions="x" * 2000, prices=prices)
    await page.read(stop_at="Prices")
    first, resumed = (await Conversations(page.app).get(page.run.conversation_id)).runs
    assert (first.reason, resumed.id) == ("budget", page.run.id)
    assert (await page.run.result(timeout=30)).output == "Why do kettles whistle?"

    page.given(app=App(), model="openai:small")
    await page.read()


async def usage(page):
    add_agent(page, "support", prices={"NAME": Price(input=1, output=1)})
    await page.answer_to(page.support, "Hello", partition="acme")
    page.given(first=date(2020, 1, 1))
    await page.read()
    assert page.row.calls == 1
    assert page.cap.spent == page.row.dollars > 0


async def typed_output(page):
    page.script = lambda messages: '{"team": "billing", "urgency": 3}'
    page.given(BaseModel, Field, Literal=Literal)
    await page.read()
    assert page.ticket == page.Ticket(team="billing", urgency=3)


async def long_conversations(page):
    await page.read()
    assert await page.answer_to(page.reader, "Hello") == "Hello"


async def mcp(page):
    """Nothing connects before a run needs the tools. The page's example has one."""
    add_agent(page, "support")

    @dataclass
    class Tenant:
        id: int

    class Vault:
        async def token_for(self, tenant_id):
            return f"token-{tenant_id}"

    url = "http://127.0.0.1/never-called"
    page.given(Tenant, TICKETS_URL=url, CRM_URL=url, token="secret", vault=Vault())
    await page.read()
    assert await page.headers_for(Tenant(7)) == {"Authorization": "Bearer token-7"}


async def toolsets(page):
    from pydantic_ai import FunctionToolset, RunContext

    @dataclass
    class Tenant:
        id: int

    class Warehouse:
        async def reports_of(self, tenant_id):
            return [SimpleNamespace(name="sales", description="", schema={"type": "object"})]

        async def run_report(self, tenant_id, name, arguments):
            return f"{name} of {tenant_id}"

    def account(ctx: RunContext[str]) -> str:
        return ctx.deps

    add_agent(page, "support", context=Tenant)
    crm_tools = FunctionToolset([account])
    page.given(Tenant, warehouse=Warehouse(), crm_tools=crm_tools, Crm="account {}".format)
    page.sql("create table refunds (tenant int, cents int)")
    await page.read()
    support, tenant = page.support, Tenant(7)
    assert await page.answer_to(support, "call sales {}", context=tenant) == "sales of 7"
    assert await page.answer_to(support, "call account {}", context=tenant) == "account 7"
    run = await support.start('call refund {"cents": 5}', context=tenant)
    (approval,) = await until(support.approvals)
    await support.approve(approval.id)
    assert (await run.result(timeout=30)).output == "refunded"
    assert page.sql("select * from refunds") == [(7, 5)]


async def loops(page):
    await page.read()
    await page.serve()
    run = await page.porter.start("call unlock {}")
    (approval,) = await until(page.porter.approvals)
    await page.porter.approve(approval.id)
    assert (approval.approver, (await run.result(timeout=30)).output) == (
        "user",
        "The door is open.",
    )
    assert await page.answer_to(page.porter, "call rob {}") == "There is no such tool."


async def pydantic_ai(page):
    page.sql("create table refunds (tenant int, cents int)")
    await page.read()
    tenant = page.Tenant(7)
    link = await page.answer_to(page.support, 'call track {"order": "A-1"}', context=tenant)
    assert link == "https://shop.example/7/orders/A-1"
    run = await page.cashier.start('call refund {"cents": 5}', context=tenant)
    (approval,) = await until(page.cashier.approvals)
    await page.cashier.approve(approval.id)
    assert (approval.approver, (await run.result(timeout=30)).output) == ("user", "refunded")
    assert page.sql("select * from refunds") == [(7, 5)]


async def conversations(page):
    add_agent(page, "support")
    await start(page, "Hello")
    await page.read()
    assert page.each.title == "Hello"


async def events(page):
    add_agent(page, "support")
    await start(page, "Hello")
    page.given(cursor=None)
    await page.read(stop_at="End users")
    assert page.event.output == "Hello"

    await page.read(stop_at="Files")
    assert (page.event.state, page.event.output) == ("completed", None)
    await start(page, Message.user("Hi", [Attachment.from_bytes(b"notes", "text/plain")]))
    await page.read()
    assert page.content == b"notes"
    assert "on its way" in await page.answer_to(page.support, 'call track {"order": "7"}')
    run = await start(page, 'call import_orders {"count": 2}')
    emitted = [event.data async for event in run.events() if event.type == "data"]
    assert emitted == [{"progress": 0}, {"progress": 0.5}]


async def approvals(page):
    add_agent(page, "support")
    await page.read(stop_at="Deciding")
    run = await start(page, 'call refund {"order": "7", "cents": 9000}')
    await until(page.support.approvals)
    await page.read(stop_at="Waiting for an outside answer")
    await run.result(timeout=30)

    await page.read()
    run = await start(page, "call ask_warehouse {}")
    await page.app.signals.send(f"stock:{run.id}", "None are left.")
    assert (await run.result(timeout=30)).output == "None are left."


async def runs_as_jobs(page):
    @page.app.worker
    async def render(job: Job, path: str) -> str:
        return f"{path}.pdf"

    page.given(render=render)
    add_agent(page, "research")
    add_agent(page, "lead")
    await page.read()
    assert page.job.result == "Why do kettles whistle?"
    assert await page.answer_to(page.lead, "One\nTwo") == ["One", "Two", "a.pdf"]


async def composition(page):
    for name in ("triage", "researcher", "billing", "support"):
        add_agent(page, name)
    await page.read(stop_at="Forking")

    await (await start(page, "One")).result(timeout=30)
    await (await page.support.send(page.conversation_id, "Two")).result(timeout=30)
    await page.read(stop_at="Resuming a failed run")
    assert (await page.run.result(timeout=30)).output == "Try it another way."

    def refuse(messages):
        raise ModelError("no credit", retryable=False)

    page.script = refuse
    page.given(failed=await start(page, "Three"))
    with pytest.raises(RunFailed):
        await page.failed.result(timeout=30)
    page.script = obey
    await page.read()
    assert (await page.run.result(timeout=30)).output == "Three"


async def trials(page):
    add_agent(page, "support")
    page.support.tool(name="look_up")(lambda order: "shipped")
    page.given(date, re, look_up=lambda order: "shipped")
    run = await start(page, "Where is order 7?")
    await run.result(30)
    await page.read(stop_at="Comparing answers")
    assert (page.report.turns, page.report.same) == (1, 1)

    page.script = lambda messages: "Order 8 has shipped."
    await page.read()
    assert page.report.differences == {"answer": 1}
    assert page.turn.messages[0].text == "Where is order 7?"
