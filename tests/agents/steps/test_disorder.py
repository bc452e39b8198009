"""Whatever users, operators, tools and the provider do, and in whatever order."""

import asyncio
import random
from collections import Counter
from contextlib import suppress
from functools import partial

import pytest

from stepwell import InvalidInput
from stepwell.agents import (
    Agent,
    Context,
    ConversationBusy,
    Conversations,
    ModelError,
    Reply,
    RunFailed,
    ToolCall,
    ToolError,
)
from stepwell.testing import ScriptedServer
from tests.agents.models.canned import FORMATS, REASONING
from tests.agents.screen import Screen, as_shown
from tests.agents.scripts import assert_each_call_has_one_result
from tests.support.waiting import until

CONVERSATIONS = ["a", "b", "c"]
ACTIONS = 25


def model_of(kind, server):
    settings = {"api_key": "k", "stream": True, "max_tokens": 2000, **REASONING[kind]}
    return FORMATS[kind]("scripted", base_url=server.base_url, **settings)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("how", ["cancel", "interrupt"])
async def test_text_that_was_cut_off_is_kept_and_marked(app, kind, how):
    async def script(messages):
        yield "Once upon " if len(messages) == 1 else "Very well."
        if len(messages) == 1:
            await asyncio.Event().wait()

    with ScriptedServer(script) as server:
        agent = Agent(app, "shop", model=model_of(kind, server))
        async with app.running():
            run = await agent.start("A story", conversation_id="c")
            screen = await Screen().follow(run.events, lambda s: s.draft == "Once upon ")
            if how == "cancel":
                await run.cancel()
            await (await agent.send("c", "Stop", if_busy="interrupt")).result(timeout=30)
            await screen.follow(run.events)

    assert server.refusals == []
    assert "Once upon" in str(server.requests[-1])
    assert screen.messages[-1] == ("assistant", "Once upon ")
    assert [(each.text, each.partial) for each in await agent.messages("c")][1:] == [
        ("Once upon ", True),
        ("Stop", False),
        ("Very well.", False),
    ]


@pytest.mark.parametrize("kind", FORMATS)
async def test_signed_reasoning_does_not_trip_a_hand_off(app, kind):
    def script(messages, request):
        if messages[-1].role == "user":
            return Reply("Over.", [ToolCall(request.tools[0].name, {})])
        return request.instructions

    with ScriptedServer(script) as server:
        a, b = (Agent(app, name, model=model_of(kind, server), instructions=name) for name in "ab")
        a.hand_off_to(b)
        b.hand_off_to(a)
        async with app.running():
            for taker in "bab":
                run = await a.start("Someone else, please.", conversation_id="c")
                assert (await run.result(timeout=30)).output == taker
    assert server.refusals == []


class Disorder:
    """The seed fixes each user's choices. How they fall among the steps is left to chance."""

    def __init__(self, seed, sql):
        self.seed, self.sql = seed, sql
        self.dice = random.Random(seed)
        self.runs, self.approved = [], set()

    async def script(self, messages, request):
        yield "Well, "
        await asyncio.sleep(self.dice.choice([0, 0, 0, 0.08]))
        luck, names = self.dice.random(), [tool.name for tool in request.tools]
        if luck < 0.05:
            raise ModelError("refused", status=400)
        if luck < 0.1:
            raise ModelError("slow down", status=429, retryable=True, retry_after=0.01)
        count = (
            self.dice.randint(1, 3) if luck < (0.8 if messages[-1].role == "user" else 0.3) else 0
        )
        chosen = self.dice.choices([*names, "pay", "unknown"], k=count)
        calls = [ToolCall(name, {"request": "do"} if name == "helper" else {}) for name in chosen]
        yield Reply("so.", calls)

    def define(self, app, model):
        front, back, helper = (Agent(app, n, model=model) for n in ("front", "back", "helper"))

        async def pay(ctx: Context) -> str:
            insert = f"insert into {self.sql.schema}.payments values (%s)"
            await (await ctx.transaction()).execute(insert, [ctx.idempotency_key])
            return f"paid {ctx.idempotency_key}"

        async def work() -> str:
            await asyncio.sleep(self.dice.choice([0, 0.05]))
            if self.dice.random() < 0.3:
                raise self.dice.choice([ToolError, ValueError])("broken")
            return "worked"

        for agent in (front, back, helper):
            agent.tool(pay, approval=True, approval_timeout=1)
            agent.tool(work, max_attempts=1)
        front.delegate_to(helper)
        front.hand_off_to(back)
        back.hand_off_to(front)
        return front

    async def use(self, agent, conversation):
        dice, runs = random.Random(f"{self.seed} {conversation}"), []
        for n in range(ACTIONS):
            await asyncio.sleep(dice.choice([0, 0.02, 0.1, 0.2]))
            action = dice.choice(["send"] * 3 + ["decide"] * 5 + ["cancel", "resume", "cancel job"])
            if_busy, luck = dice.choice(["queue", "steer", "interrupt", "reject"]), dice.random()
            if action == "send" or not runs:
                with suppress(ConversationBusy):
                    runs.append(await agent.send(conversation, f"m{n}", if_busy=if_busy))
            elif action == "decide":
                await self.decide(agent, conversation, approve=luck < 0.8)
            elif action == "cancel":
                await runs[-1].cancel()
            elif action == "resume":
                with suppress(InvalidInput, ConversationBusy):
                    runs.append(await agent.resume(runs[-1].id))
            elif jobs := self.sql.column(
                "select id from live_jobs where worker not like '%%ended'"
            ):
                await agent.app.jobs.cancel(jobs[int(luck * len(jobs))])
        self.runs += runs

    async def decide(self, agent, conversation, *, approve):
        for approval in await agent.approvals(conversation):
            if not approve:
                await agent.deny(approval.id)
            elif await agent.approve(approval.id) == "applied":
                self.approved.add(approval.id)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "kind"), list(enumerate(FORMATS)))
async def test_transcripts_stay_valid_and_readers_agree(make_app, sql, seed, kind):
    sql("create table payments (approval text)")
    disorder, deadlocks = Disorder(seed, sql), "select sum(deadlocks) from pg_stat_database"
    deadlocks_before = sql.value(deadlocks)
    with ScriptedServer(disorder.script) as server:
        one, two = (disorder.define(make_app(), model_of(kind, server)) for _ in "12")
        async with one.app.running(), two.app.running(), asyncio.TaskGroup() as group:
            screens, readers = {}, []
            for name in CONVERSATIONS:
                await one.start("hello", conversation_id=name)
                screens[name] = Screen()
                reading = screens[name].follow(partial(two.events, name), reconnecting=name == "a")
                readers.append(group.create_task(reading))
            await asyncio.gather(*(disorder.use(one, name) for name in CONVERSATIONS))
            for run in disorder.runs:
                with suppress(RunFailed):
                    await run.result(timeout=60)
            await until(lambda: not sql("select from live_jobs"))
            ended = "select count(*) from runs where conversation_id = %s"
            for (name, screen), reader in zip(screens.items(), readers, strict=True):
                count = sql.value(ended, name)
                await until(lambda s=screen, n=count: s.types.count("run_ended") == n)
                reader.cancel()

    assert server.refusals == []
    assert sql.value(deadlocks) == deadlocks_before
    assert sql("select id from runs where finished_at is null") == []
    assert sql("select detail from runs where detail like 'one of its jobs%%'") == []
    assert sql("select id from approvals where decided_as is null") == []
    assert sql("select * from drafts") == []

    conversations, receipts = Conversations(one.app), []
    for listed in await conversations.list(limit=1000):
        whole = await conversations.get(listed.id)
        assert [entry.position for entry in whole.entries] == list(range(len(whole.entries)))
        assert_each_call_has_one_result(whole.messages)
        receipts += [each.text[5:] for each in whole.messages if each.text.startswith("paid ")]
        asked = Counter(each.text for each in whole.messages if each.role == "user")
        assert set(asked.values()) == {1}
        if screen := screens.get(listed.id):
            assert screen.messages == as_shown(whole.messages)
            for kind in ("approval_requested", "approval_decided"):
                told = [event.approval.id for event in screen.events if event.type == kind]
                assert sorted(told) == sorted(each.id for each in whole.approvals)
    # A payment was made exactly when the transcript says so, and never without its approval.
    assert sorted(sql.column("select approval from payments")) == sorted(receipts)
    assert set(receipts) <= disorder.approved
