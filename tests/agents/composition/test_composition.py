import asyncio
from dataclasses import dataclass

import pytest

from stepwell import ConfigError, InvalidInput, Next, NotFound
from stepwell.agents import (
    Agent,
    Budget,
    Context,
    Conversations,
    Fail,
    Message,
    ModelError,
    Reply,
    RunFailed,
    ToolCall,
)
from stepwell.agents.client.submission import MAX_DEPTH
from stepwell.testing import ScriptedModel
from tests.agents.scripts import (
    assert_each_call_has_one_result,
    calling,
    echo,
    open_approvals,
    outline,
)
from tests.support.waiting import until


@dataclass
class Tenant:
    name: str


def agent_of(app, name, script, **options):
    return Agent(app, name, model=ScriptedModel(script), **options)


def team(app, child_script, requests=("a",), **options):
    calls = [("helper", {"request": request}) for request in requests]
    lead = agent_of(app, "lead", calling(*calls), **options)
    helper = agent_of(app, "helper", child_script, **options)
    lead.delegate_to(helper)
    return lead, helper


async def children_of(app, run):
    return [Conversations(app).run(child) for child in (await run.info()).children]


async def test_children_need_no_slot_of_their_parents_and_count_towards_it(make_app, sql):
    app = make_app(queues={"agents": 1})
    lead, helper = team(app, calling(("whose", {})), "abc", context=Tenant)

    @helper.tool
    async def whose(ctx: Context[Tenant]) -> str:
        return f"{ctx.context.name} {(await ctx.messages())[0].text}"

    async with app.running():
        run = await lead.start("go", context=Tenant("acme"), partition="acme", budget=Budget())
        result = await run.result(timeout=30)

    assert result.output == "acme a | acme b | acme c"
    assert set(sql.column("select partition from jobs")) == {"acme"}
    spent = await run.spent()
    assert (spent.turns, spent.tokens) == (8, result.usage.total_tokens)
    child, *_ = await children_of(app, run)
    assert (await child.info()).parent_run_id == run.id
    with pytest.raises(InvalidInput, match="is a sub-agent's"):
        await helper.send(child.conversation_id, "hi")


async def test_a_child_is_in_its_parents_trace(app, spans):
    lead, _ = team(app, echo)
    async with app.running():
        await (await lead.start("go")).result(timeout=30)

    (root,), (child,) = spans.named("invoke_agent lead"), spans.named("invoke_agent helper")
    known = {span.context.span_id for span in spans.named()}
    assert child.parent.span_id in known
    traces = {span.context.trace_id for span in [child, *spans.named("chat")]}
    assert traces == {root.context.trace_id}


async def test_children_spend_their_parents_budget(app):
    lead, _ = team(app, echo, "abc")
    async with app.running():
        run = await lead.start("go", budget=Budget(turns=3))
        with pytest.raises(RunFailed, match="budget"):
            await run.result(timeout=30)
    states = [(await child.info()).state for child in await children_of(app, run)]
    assert sorted(states) == ["completed", "completed", "failed"]


async def test_the_parent_is_told_of_a_childs_failure(app):
    def broken(messages):
        raise ModelError("no such model", status=404)

    lead, _ = team(app, broken)
    async with app.running():
        output = (await (await lead.start("go")).result(timeout=30)).output
    assert output.startswith("Error: helper failed (model)")


@pytest.mark.parametrize("how", ["cancel", "interrupt", "delete", "cancel the call"])
async def test_descendants_end_with_their_parent(app, sql, how):
    lead, helper = team(app, calling(("junior", {"request": "b"})))
    junior, hanging = agent_of(app, "junior", calling(("hang", {}))), asyncio.Event()
    helper.delegate_to(junior)

    @junior.tool
    async def hang() -> None:
        if not hanging.is_set():
            hanging.set()
            await asyncio.Event().wait()

    async with app.running():
        run = await lead.start("go", conversation_id="c")
        await until(hanging.is_set)
        first_three = sql.column("select id from runs order by number")
        if how == "cancel":
            await run.cancel()
        elif how == "interrupt":
            await lead.send("c", "stop", if_busy="interrupt")
        elif how == "delete":
            await Conversations(app).delete("c")
        else:
            await app.jobs.cancel(sql.value("select id from jobs where worker like 'lead.tool%%'"))
        await until(lambda: not sql("select from live_jobs"))

    states = sql.column("select state from runs where id = any(%s)", first_three[1:])
    assert states == ([] if how == "delete" else ["cancelled"] * 2)


@pytest.mark.parametrize(("how", "told"), [("cancel", "(cancelled)"), ("delete", "was deleted")])
async def test_the_parent_outlives_its_child(app, sql, how, told):
    lead, helper = team(app, calling(("pay", {})))
    helper.tool(name="pay", approval=True)(lambda: "paid")
    async with app.running():
        run = await lead.start("go")
        await open_approvals(lead, 1)
        (child,) = await children_of(app, run)
        await getattr(Conversations(app), how)(child.conversation_id)
        assert told in (await run.result(timeout=30)).output
    assert await lead.approvals() == []


async def test_a_message_to_the_parent_supersedes_a_childs_approval(app):
    lead, helper = team(app, calling(("pay", {})))
    helper.tool(name="pay", approval=True)(lambda: "paid")
    async with app.running():
        run = await lead.start("go")
        (approval,) = await open_approvals(lead, 1, run.conversation_id)
        assert (approval.agent, approval.run_id) == ("helper", run.id)
        await lead.send(run.conversation_id, "don't")
        assert await lead.approve(approval.id) == "superseded"
        await open_approvals(lead, 1)
    assert "sent a new message" in (await lead.messages(run.conversation_id))[2].text


def delegating_once(messages):
    if len(messages) == 1:
        return Reply(tool_calls=[ToolCall("helper", {"request": "a"})])
    return echo(messages)


@pytest.mark.parametrize("depth", [1, 2])
async def test_a_child_whose_approval_is_superseded_does_not_ask_again(app, sql, depth):
    def insist(messages):
        return Reply(tool_calls=[ToolCall("look" if len(messages) == 1 else "pay", {"order": 7})])

    lead = above = agent_of(app, "lead", delegating_once)
    if depth == 2:
        lead.delegate_to(above := agent_of(app, "middle", delegating_once), name="helper")
    above.delegate_to(helper := agent_of(app, "helper", insist, max_turns=5))
    helper.tool(name="look")(lambda order: "shipped")
    helper.tool(name="pay", approval=True)(lambda order: "paid")
    async with app.running():
        run = await lead.start("go", conversation_id="c")
        await open_approvals(lead, 1)
        await lead.send("c", "don't")
        assert (await run.result(timeout=30)).output == "You said: don't"

    assert sql.column("select state from approvals") == ["superseded"]
    children = sql(
        "select state, turns from runs where parent_run is not null order by number desc"
    )
    assert children == [("cancelled", 2), ("cancelled", 1)][:depth]
    told = (await lead.messages("c"))[2].text
    assert "(cancelled): the user sent a new message" in told
    assert 'look {"order":7}: shipped' in told
    assert 'pay {"order":7}: Not run' in told


@pytest.mark.parametrize("withdrawn", [False, True])
async def test_a_child_that_begins_after_a_steering_message_takes_no_turn(app, withdrawn):
    lead, reached, gate = agent_of(app, "lead", delegating_once), asyncio.Event(), asyncio.Event()

    async def hold():
        reached.set()
        await gate.wait()
        return False

    lead.delegate_to(agent_of(app, "helper", echo), approval=hold)
    async with app.running():
        run = await lead.start("go", conversation_id="c")
        await until(reached.is_set)
        steering = await lead.send("c", "don't", if_busy="steer")
        if withdrawn:
            await steering.cancel()
        gate.set()
        output = (await run.result(timeout=30)).output
    (child,) = await children_of(app, run)
    expected = (
        ("You said: You said: a", "completed") if withdrawn else ("You said: don't", "cancelled")
    )
    assert (output, (await child.info()).state) == expected


@pytest.mark.parametrize("what", ["run", "job"])
async def test_a_child_that_is_cut_short_still_counts_towards_its_parent(app, sql, what):
    lead, helper = team(app, calling(("pay", {})), prices={})
    helper.tool(name="pay", approval=True)(lambda: "paid")
    async with app.running():
        run = await lead.start("go")
        await open_approvals(lead, 1)
        if what == "job":
            await app.jobs.cancel(sql.value("select max(parent_job) from runs"))
            await run.result(timeout=30)
        await run.cancel()
    assert (await run.info()).usage.total_tokens == (await run.spent()).tokens


async def test_an_agent_that_delegates_for_ever_is_stopped(app, sql):
    agent = agent_of(app, "loop", calling(("loop", {"request": "again"})))
    agent.delegate_to(agent)
    async with app.running():
        assert "at most 8 deep" in (await (await agent.start("go")).result(timeout=30)).output
    assert sql.value("select count(*) from runs") == 1 + MAX_DEPTH


def test_partners_must_fit(app, make_app):
    agent = agent_of(app, "a", echo)
    with pytest.raises(ConfigError, match="its own app"):
        agent.delegate_to(agent_of(make_app(), "b", echo))
    with pytest.raises(ConfigError, match="context"):
        agent.delegate_to(agent_of(app, "c", echo, context=Tenant))
    with pytest.raises(ConfigError, match="same output"):
        agent.hand_off_to(agent_of(app, "d", echo, output=Tenant))
    with pytest.raises(ConfigError, match="to itself"):
        agent.hand_off_to(agent)


def desk(app, name, **options):
    """Calls the tools that a message names, unless another agent has; otherwise says who it is."""

    def script(messages, request):
        if messages[-1].role == "user" and messages[-1].text != "who":
            return Reply(tool_calls=[ToolCall(tool, {}) for tool in messages[-1].text.split()])
        return f"{request.instructions} {[tool.name for tool in request.tools]}"

    return agent_of(app, name, script, instructions=f"I am {name}", **options)


async def test_a_hand_off_lasts_until_the_conversation_is_handed_back(app, sql):
    triage, billing = desk(app, "triage", context=Tenant), desk(app, "billing", queue="money")
    triage.hand_off_to(billing)
    guarded = []

    @billing.step(on="message")
    async def guard(ctx: Context) -> Next:
        guarded.append((await ctx.messages())[-1].text)
        return Next(billing.turn.new())

    async with app.running():
        run = await triage.start("transfer_to_billing", context=Tenant("acme"), conversation_id="c")
        assert (await run.result(timeout=30)).output == "I am billing []"
        for agent in (triage, billing):
            assert (await (await agent.send("c", "who")).result(30)).output == "I am billing []"

    assert guarded == ["who", "who"]
    assert sql.column("select distinct queue from jobs where worker like 'billing%%'") == ["money"]
    assert (await Conversations(app).get("c")).handed_to == "billing"


async def test_one_call_hands_off_once_whatever_the_tools_are_named(app):
    a, b = desk(app, "a"), desk(app, "b")
    a.hand_off_to(b, name="transfer")
    b.hand_off_to(a, name="transfer")
    async with app.running():
        for expected in "bab":
            run = await a.start("transfer transfer", conversation_id="c")
            assert (await run.result(timeout=30)).output == f"I am {expected} ['transfer']"


async def test_a_denied_hand_off_does_not_happen(app):
    a = desk(app, "a")
    a.hand_off_to(desk(app, "b"), approval=True)
    async with app.running():
        run = await a.start("transfer_to_b")
        await a.deny((await open_approvals(a, 1))[0].id)
        assert (await run.result(timeout=30)).output.startswith("I am a")


async def test_a_fork_from_any_message_can_go_on(app):
    agent = agent_of(app, "shop", calling(("look", {}), ("look", {})), context=Tenant)

    @agent.tool
    async def look(ctx: Context[Tenant]) -> str:
        return ctx.context.name

    async with app.running():
        run = await agent.start("one", context=Tenant("acme"), conversation_id="c")
        await run.result(timeout=30)
        original = await agent.messages("c")
        for at, length in enumerate([1, 4, 4, 4, 5]):
            copy = await agent.fork("c", at=at)
            assert await agent.messages(copy) == original[:length]
            assert (await (await agent.send(copy, "two")).result(30)).output == "acme | acme"
            assert_each_call_has_one_result(await agent.messages(copy))

    assert await agent.messages("c") == original
    with pytest.raises(InvalidInput, match="at"):
        await agent.fork("c", at=5)
    with pytest.raises(InvalidInput, match="already a conversation"):
        await agent.fork("c", new_id="c")
    with pytest.raises(NotFound):
        await agent.fork("nope")


async def test_a_fork_cannot_end_among_open_calls(app):
    agent = agent_of(app, "shop", calling(("pay", {})))
    agent.tool(name="pay", approval=True)(lambda: "paid")
    async with app.running():
        run = await agent.start("go")
        await open_approvals(agent, 1)
    with pytest.raises(InvalidInput, match="still open"):
        await agent.fork(run.conversation_id)


async def test_a_resumed_run_repeats_nothing_that_was_committed(app):
    outage, paid = [ModelError("no credit", status=402)], []

    def script(messages):
        if messages[-1].role == "tool" and outage:
            raise outage.pop()
        return calling(("pay", {}))(messages)

    agent = agent_of(app, "shop", script)
    agent.tool(name="pay")(lambda: paid.append(1) or "paid")
    async with app.running():
        failed = await agent.start("go", conversation_id="c")
        with pytest.raises(RunFailed, match="no credit"):
            await failed.result(timeout=30)
        resumed = await agent.resume(failed.id)
        assert await agent.resume(failed.id) == resumed
        assert (await resumed.result(timeout=30)).output == "paid"

    assert paid == [1]
    roles = [role for role, _ in outline(await agent.messages("c"))]
    assert roles == ["user", "assistant", "tool", "assistant"]
    with pytest.raises(InvalidInput, match="is completed"):
        await agent.resume(resumed.id)


@pytest.mark.parametrize("said", [[], [Message.note("Abuse.")], [Message.assistant("No.")]])
async def test_resuming_does_not_get_a_message_past_its_guard(app, said):
    agent = agent_of(app, "shop", echo)

    @agent.step(on="message")
    async def guard(ctx: Context) -> Next | Fail:
        if (await ctx.messages())[-1].text != "abuse":
            return Next(agent.turn.new())
        for message in said:
            ctx.append(message)
        return Fail("refused")

    async with app.running():
        first = await agent.start("abuse")
        with pytest.raises(RunFailed, match="refused"):
            await first.result(timeout=30)
        with pytest.raises(RunFailed, match="refused"):
            await (await agent.resume(first.id)).result(timeout=30)


async def test_a_run_that_gave_way_resumes_as_the_one_that_took_over(app):
    outage = [ModelError("no credit", status=402)]

    def script(messages):
        if outage:
            raise outage.pop()
        return echo(messages)

    agent = agent_of(app, "shop", script)
    first = await agent.start("one")
    second = await agent.send(first.conversation_id, "two", if_busy="steer")
    with pytest.raises(InvalidInput, match="has not ended"):
        await agent.resume(first.id)
    async with app.running():
        with pytest.raises(RunFailed, match="no credit"):
            await first.result(timeout=30)
        resumed = await agent.resume(first.id)
        assert await agent.resume(second.id) == resumed
        assert (await resumed.result(timeout=30)).output == "You said: two"


async def test_only_a_conversations_last_run_resumes(app):
    agent = agent_of(app, "shop", echo)
    first = await agent.start("one")
    await first.cancel()
    await (await agent.send(first.conversation_id, "two")).cancel()
    with pytest.raises(InvalidInput, match="has gone on since"):
        await agent.resume(first.id)
