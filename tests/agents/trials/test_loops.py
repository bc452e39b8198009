"""An agent with a loop of its own as a candidate."""

import asyncio
from contextlib import suppress

import pytest

from stepwell import Next
from stepwell.agents import Budget, Finish, Message
from tests.agents.trials.shop import as_stored, define, store_turns
from tests.agents.trials.test_reports import UNCHANGED
from tests.support.dump import tables_holding


class Loop:
    tools = {}  # noqa: RUF012

    def __init__(self, turn):
        self.turn = turn

    async def call(self, call):
        raise AssertionError


async def test_nothing_that_a_loop_does_through_its_context_lasts(app, sql):
    async def meddle(turn):
        assert (turn.trial_of, turn.partition, turn.conversation_id) == ("support", "acme", "a")
        conn = await turn.transaction()
        await conn.execute(f"insert into {sql.schema}.audit values ('meddled')")
        await app.enqueue(bill.new("meddled"), conn=conn)
        turn.emit("meddled")
        turn.append(Message.note("meddled"))
        turn.keep()
        await turn.complete([Message.user("aside")])
        with suppress(BaseException):
            got.append(await turn.ask(turn.transcript[:-1]))
        with suppress(BaseException):
            got.append(await turn.ask(turn.transcript[:-1]))
        turn.call_tools(as_stored([Message.user("meddled")]).message)
        turn.finish("meddled", Message.assistant("meddled"))

    def stored():
        return {table: sql(f"select stored::text from {table} stored") for table in UNCHANGED}

    got, ran = [], []
    sql("create table audit (line text)")
    bill = app.worker(name="bill")(lambda job, why: None)
    candidate = define(app, "candidate", as_stored, ran, loop=Loop(meddle))
    await store_turns(define(app, "support", as_stored), "a", partition="acme")
    before = stored()
    report = await (await candidate.try_on("support")).report(timeout=30)
    assert (report.same, report.problems, report.spent.turns) == (2, {}, 4)
    assert (got, ran, tables_holding(sql, "meddled"), stored()) == ([], [], set(), before)
    ledger = sql("select distinct agent, partition from model_usage order by 1")
    assert ledger == [("candidate.trial", None), ("support", "acme")]


@pytest.mark.parametrize(
    ("act", "reason"),
    [
        (lambda turn: asyncio.sleep(0), "the loop ended the turn without asking a model"),
        (lambda turn: turn.signal("go", timeout=1), "cannot use its job's signal in a trial"),
        (lambda turn: turn.job.enqueue_once(None), "cannot use its job's enqueue_once in a trial"),
    ],
)
async def test_a_turn_that_does_not_ask_says_why(app, act, reason):
    candidate = define(app, "candidate", as_stored, loop=Loop(act))
    await store_turns(define(app, "support", as_stored), "a")
    report = await (await candidate.try_on("support")).report(timeout=30)
    [problem] = report.problems
    assert reason in problem
    assert report.failed == 2


async def test_a_spent_budget_skips_a_turn_whatever_the_loop_makes_of_it(app):
    async def careless(turn):
        with suppress(Exception):
            await turn.ask(turn.transcript)

    candidate = define(app, "candidate", as_stored, loop=Loop(careless))
    await store_turns(define(app, "support", as_stored), "a")
    report = await (await candidate.try_on("support", budget=Budget(turns=1))).report(timeout=30)
    assert (report.same, report.skipped) == (1, 1)


async def test_a_loop_is_not_shown_what_a_guard_refused(app):
    async def note(turn):
        seen.append((turn.start, turn.hidden, [each.text for each in await turn.messages()][:1]))
        await turn.ask(await turn.messages())

    support, seen = define(app, "support", as_stored), []
    candidate = define(app, "candidate", as_stored, loop=Loop(note))

    @support.step(on="message")
    async def guard(ctx):
        if (await ctx.messages())[-1].text == "rude":
            return Finish("No.")
        return Next(support.turn.new())

    async with app.running():
        await (run := await support.start("rude")).result(timeout=30)
        await (await support.send(run.conversation_id, "a")).result(timeout=30)
        assert (await (await candidate.try_on("support")).report(timeout=30)).same == 2
    assert seen == [(2, {0, 1}, ["a"])] * 2
