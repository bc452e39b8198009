"""The app that the crash tests' nodes run. Its model is the test's scripted server."""

import asyncio
import os
import signal

import psycopg
from psycopg.sql import SQL, Identifier

from stepwell import App, Next
from stepwell.agents import Agent, Context, Finish, Message, OpenAIChat, Request

GATE = "hashtext(current_schema())"
TABLES = "create table refunds (run text, n int, pid int); create table crash_points (name text)"


def define(app, model_url):
    class Model(OpenAIChat):
        async def complete(self, messages, request=None):
            turn = f"turn {1 + sum(message.role == 'assistant' for message in messages)}"
            is_turn = bool(request.tools)
            if is_turn:
                await may_crash(messages[0].text, f"before {turn}")
            reply = await super().complete(messages, request)
            if is_turn:
                await may_crash(messages[0].text, f"after {turn}")
            return reply

    async def connect():
        conn = await psycopg.AsyncConnection.connect(app.url, autocommit=True)
        await conn.execute(
            SQL("set search_path to {}").format(Identifier(app._core.database.schema.name))
        )
        return conn

    async def may_crash(prompt, point):
        """A run whose prompt names a point kills its node there, once."""
        if prompt == point:
            async with await connect() as conn:
                if (
                    await conn.execute("delete from crash_points where name = %s", [point])
                ).rowcount:
                    os.kill(os.getpid(), signal.SIGKILL)

    async def at(ctx, point):
        await may_crash((await ctx.messages())[0].text, point)

    async def pass_gate():
        async with await connect() as conn:
            await conn.execute(f"select pg_advisory_xact_lock_shared({GATE})")

    plain = Agent(app, "plain", model=Model("scripted", base_url=model_url))
    checked = Agent(app, "checked", model=Model("scripted", base_url=model_url))

    @checked.tool
    @plain.tool(queue=os.environ.get("TOOL_QUEUE", "agents"))
    async def refund(ctx: Context, n: int, gated: bool = False) -> str:
        await at(ctx, "before tool")
        conn = await ctx.transaction()
        table = Identifier(app._core.database.schema.name, "refunds")
        insert = SQL("insert into {} values (%s, %s, %s)").format(table)
        await conn.execute(insert, [ctx.run_id, n, os.getpid()])
        if gated:
            await pass_gate()
        await at(ctx, "after tool")
        return f"refund {n}"

    @plain.tool(max_attempts=1)
    async def look(n: int, fail: bool = False) -> str:
        await pass_gate()
        if fail:
            raise ValueError("no such shelf")
        return f"look {n}"

    @plain.tool(max_attempts=1, timeout=0.2)
    async def dawdle() -> None:
        await asyncio.Event().wait()

    @plain.tool
    async def hang() -> None:
        await asyncio.Event().wait()

    @checked.step(on="message")
    async def guard(ctx: Context) -> Next:
        await at(ctx, "before guard")
        verdict = await ctx.complete(await ctx.messages(), Request("Say OK."))
        await at(ctx, "after guard")
        return Next(retrieve.new(verdict.text))

    @checked.step
    async def retrieve(ctx: Context, verdict: str) -> Next:
        await at(ctx, "before retrieval")
        ctx.append(Message.note(f"the guard said {verdict}"))
        await at(ctx, "after retrieval")
        return Next(checked.turn.new())

    @checked.step(on="answer")
    async def check(ctx: Context) -> Finish:
        await at(ctx, "before check")
        await ctx.complete((await ctx.messages())[:1], Request("Say OK."))
        await at(ctx, "after check")
        return Finish()

    return plain, checked


app = App(lease=4, poll=0.25, queues={"agents": int(os.environ.get("LIMIT", "100"))})
if "MODEL_URL" in os.environ:
    define(app, os.environ["MODEL_URL"])
