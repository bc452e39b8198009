"""A run's steps add up to its cost, whatever became of its calls."""

import asyncio
import random
from collections import Counter
from decimal import Decimal
from types import SimpleNamespace

import pytest

from stepwell import Next
from stepwell.agents import (
    Agent,
    Compaction,
    Context,
    Conversations,
    Fallback,
    Message,
    ModelError,
    Price,
    Reply,
    ToolCall,
    Usage,
)
from stepwell.agents.budgets.accounts import Accounts
from stepwell.agents.steps import turn, workers
from stepwell.runtime.shares import rounded_parts
from stepwell.testing import ScriptedModel
from tests.support.waiting import until

PRICES = {"first": Price(input=3.3, output=15.7), "second": Price(input=0.11, output=0.43)}


def total(steps):
    return sum(step.dollars or 0 for step in steps)


class Mix:
    """An agent that calls itself, and whose calls meet every fate. It keeps its own bill."""

    def __init__(self, app, seed, monkeypatch):
        self.dice, self.fates, self.reported = random.Random(seed), Counter(), Decimal()
        self.dying = set()
        monkeypatch.setattr(workers, "backoff", lambda *_: 0)
        self._lose_things(monkeypatch)
        model = Fallback(self._model("first"), self._model("second"))
        compaction = Compaction(above=700, keep=10, model=self._model("second"))
        self.agent = agent = Agent(
            app, "mix", model=model, prices=PRICES, compaction=compaction, max_turns=4
        )
        helper = Agent(app, "helper", model=self._model("second"), prices=PRICES)
        agent.delegate_to(helper, name="ask")

        @agent.step(on="message")
        async def plan(ctx: Context):
            depth = int((await ctx.messages())[-1].text[0])
            children = [
                agent.new(f"{depth - 1}") for _ in range(self.dice.randint(1, 2) * (depth > 0))
            ]
            return Next(*children, then=agent.turn.new()) if children else Next(agent.turn.new())

        @agent.tool
        async def look(ctx: Context) -> str:
            return (await ctx.complete([Message.user("hi")])).text * 200

    def _lose_things(self, monkeypatch):
        """Leaves the database as a node does that dies during a call, or just after one."""
        settle, act_on = Accounts.settle, turn._act_on

        async def settle_unless_dying(accounts, *args, **options):
            if asyncio.current_task() in self.dying:
                self.dying.remove(asyncio.current_task())
            else:
                await settle(accounts, *args, **options)

        def act_or_die(step, reply):
            if self.dice.random() < 0.2:
                self.fates["unused"] += 1
                raise RuntimeError("the reply was never committed")
            act_on(step, reply)

        monkeypatch.setattr(Accounts, "settle", settle_unless_dying)
        monkeypatch.setattr(turn, "_act_on", act_or_die)

    def _model(self, name):
        async def complete(messages, request):
            fate = self.dice.choices(["failed", "lost", "free", "silent", "ok"], [2, 1, 1, 1, 8])[0]
            self.fates[fate] += 1
            if fate == "lost":
                self.dying.add(asyncio.current_task())
            if fate in ("failed", "lost", "free"):
                raise ModelError(fate, retryable=True, status=503 if fate == "free" else 500)
            is_first = request.tools and not any(each.role == "tool" for each in messages)
            calls = [ToolCall("look", {}), ToolCall("ask", {"request": "0"})] if is_first else []
            if fate == "silent":
                return Reply("ok", calls, Usage(reported=False))
            usage, price = Usage(self.dice.randint(1, 999), self.dice.randint(1, 49)), PRICES[name]
            self.reported += usage.input_tokens * Decimal(str(price.input)) / 10**6
            self.reported += usage.output_tokens * Decimal(str(price.output)) / 10**6
            return Reply("ok", calls, usage)

        return SimpleNamespace(name=name, complete=complete)  # A script's reply always has usage.


async def family(app, run_id):
    info = await Conversations(app).run(run_id).info()
    return [info, *[each for child in info.children for each in await family(app, child)]]


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
async def test_the_steps_of_any_mix_add_up_at_every_moment(app, sql, seed, monkeypatch):
    mix = Mix(app, seed, monkeypatch)

    async def has_ended():
        for info in (runs := await family(app, run.id)):
            assert total(info.steps) == info.dollars
            assert "remainder" not in {step.kind for step in info.steps}
        return runs[0].finished_at and runs

    async with app.running():
        run = await mix.agent.start("2")
        await until(has_ended)
    runs = await has_ended()

    calls = [step for info in runs for step in info.steps if step.kind != "child"]
    states = Counter(step.state for step in calls)
    assert [states[fate] for fate in ("failed", "lost", "unused")] == [
        mix.fates[fate] for fate in ("failed", "lost", "unused")
    ]
    estimates = [step for step in calls if step.is_estimate]
    assert len(estimates) == sum(mix.fates[fate] for fate in ("failed", "lost", "silent"))
    assert total(calls) - total(estimates) == mix.reported > 0
    assert total(calls) == runs[0].dollars == sql.value("select sum(dollars) from model_usage")

    by_id = {info.id: info for info in runs}
    for info in runs:
        children = [step for step in info.steps if step.kind == "child"]
        assert [(s.state, s.dollars, s.is_estimate) for s in children] == [
            (by_id[s.child].state, by_id[s.child].dollars, by_id[s.child].is_estimate)
            for s in children
        ]
        shown = rounded_parts([step.dollars for step in info.steps], 4)
        assert sum(filter(None, shown)) == round(info.dollars, 4)


@pytest.fixture
def lead(app):
    def script(messages, request):
        calls = [ToolCall("ask", {"request": name}) for name in "ab"]
        return Reply("ok", calls if request.tools and len(messages) == 1 else [], Usage(1000, 0))

    prices, model = {"scripted": Price(input=1, output=1)}, ScriptedModel(script)
    lead = Agent(app, "lead", model=model, prices=prices)
    lead.delegate_to(Agent(app, "helper", model=model, prices=prices), name="ask")
    return lead


async def test_each_child_follows_its_call_and_its_cost_outlives_it(app, lead):
    async with app.running():
        await (run := await lead.start("go")).result(timeout=30)
    steps = (await run.info()).steps
    assert [step.name for step in steps] == ["turn", "ask", "helper", "ask", "helper", "turn"]
    children = [Conversations(app).run(steps[at].child).conversation_id for at in (2, 4)]
    assert [(await Conversations(app).get(id)).messages[0].text for id in children] == ["a", "b"]

    await Conversations(app).delete(children[0])
    info = await run.info()
    assert [(s.state, s.dollars) for s in info.steps if s.kind in ("child", "remainder")] == [
        ("completed", Decimal("0.001")),
        ("deleted", Decimal("0.001")),
    ]
    assert total(info.steps) == info.dollars == Decimal("0.004")


async def test_what_an_earlier_release_left_unrecorded_is_a_remainder(app, sql, lead):
    async with app.running():
        await (run := await lead.start("go")).result(timeout=30)
    sql("delete from charges")
    sql("update messages set body = (body::jsonb #- '{marks,call}')::json")
    sql("update runs set parent_position = null")
    sql("update accounts set dollars = dollars + 0.5 where run_id = %s", run.id)
    assert [(step.kind, step.dollars) for step in (await run.info()).steps] == [
        ("turn", Decimal("0.001")),
        *[("tool", None)] * 2,
        *[("child", Decimal("0.001"))] * 2,
        ("turn", Decimal("0.001")),
        ("remainder", Decimal("0.5")),
    ]
