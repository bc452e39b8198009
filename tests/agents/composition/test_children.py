"""A step that fans out to runs and plain jobs, which are then its run's children."""

import asyncio
from datetime import UTC, datetime

import pytest

from stepwell import Job, NewJob, Next, Snooze, Wait
from stepwell.agents import (
    Agent,
    Budget,
    Context,
    Conversations,
    Finish,
    Message,
    ModelError,
    RunFailed,
)
from stepwell.testing import ScriptedModel
from tests.agents.scripts import assert_each_call_has_one_result, calling, echo
from tests.support.draining import drain
from tests.support.dump import tables_holding
from tests.support.waiting import until

slow = pytest.mark.slow


class Team:
    """A lead whose message "fan" fans out to `self.children`, and whose model answers any other."""

    def __init__(self, app, **options):
        self.app, self.children, self.merged = app, [], []
        self.lead = Agent(app, "lead", model=ScriptedModel(echo, max_tokens=50), **options)
        self.child = Agent(app, "child", model=ScriptedModel(self.script, max_tokens=50), **options)

        @self.child.tool(approval=True)
        async def pay() -> str:
            return "paid"

        @self.child.tool
        async def who(ctx: Context) -> str:
            return f"{ctx.context} in {ctx.job.partition}"

        @app.worker
        async def double(job: Job, n: int | str) -> int | str:
            return n * 2

        @self.lead.step(on="message")
        async def plan(ctx: Context) -> Next:
            if (await ctx.messages())[-1].text != "fan":
                return Next(self.lead.turn.new())
            return Next(*self.children, then=self.then)

        @self.lead.step
        async def merge(ctx: Context) -> Finish:
            self.merged.append(found := [[e.state, e.result] for e in await ctx.upstream()])
            return Finish(found, keep=True)

        self.double, self.merge, self.then = double, merge, merge.new()

    def script(self, sent):
        if sent[0].text == "fail":
            raise ModelError("refused")
        return calling((sent[0].text, {}))(sent) if sent[0].text in ("pay", "who") else echo(sent)

    async def start(self, *children, **options):
        self.children = children
        run = await self.lead.start("fan", **options)
        await drain(self.app, raise_errors=False)
        return run

    async def child_states(self, run):
        return [(await self.child.run(each).info()).state for each in (await run.info()).children]


@pytest.fixture
def team(app):
    return Team(app)


async def live_jobs(app):
    return await app.jobs.list(state=["waiting", "scheduled", "available", "retryable"])


async def test_then_reads_every_child_in_order_and_the_usage_adds_up(team):
    run = await team.start(
        team.child.new("a"),
        team.double.new(2),
        team.child.new("fail"),
        NewJob.named("double", {"n": 4}),
        team.child.new("a"),
    )
    result = await run.result(0)

    said = ["completed", "You said: a"]
    assert result.output == [said, ["completed", 4], ["discarded", None], ["completed", 8], said]
    children = [await team.child.run(each).info() for each in (await run.info()).children]
    assert len(children) == 3
    assert result.usage.input_tokens == sum(each.usage.input_tokens for each in children) > 0


@slow
async def test_no_children_is_an_empty_list(team):
    assert (await (await team.start()).result(0)).output == []


@slow
async def test_a_second_round_reads_only_its_own_children(app):
    lead = Agent(app, "lead", model=ScriptedModel(echo))
    child = Agent(app, "child", model=ScriptedModel(echo))

    @lead.step(on="message")
    async def again(ctx: Context, rounds: int = 0) -> Next | Finish:
        if rounds == 3:
            return Finish([each.text for each in await ctx.messages()][1:])
        for each in await ctx.upstream():
            ctx.append(Message.note(each.result))
        return Next(child.new(str(rounds)), then=again.new(rounds + 1))

    run = await lead.start("go")
    await drain(app)
    result = await run.result(0)
    assert result.output == ["You said: 0", "You said: 1"]
    children = [await child.run(each).info() for each in (await run.info()).children]
    assert result.usage.input_tokens == sum(each.usage.input_tokens for each in children)


@slow
async def test_results_outlast_every_retention(app, sql):
    team = Team(app, retention=0.001)
    sql("update retention set keep = '0'")
    team.then = team.merge.new().options(delay=3600)
    await team.start(team.child.new("a"), team.double.new(1))
    await app.enqueue_many([NewJob.named("child.prune"), NewJob.named("lead.prune")])
    await drain(app, scheduled=7200)
    assert team.merged == [[["completed", "You said: a"], ["completed", 2]]]


@slow
async def test_an_agents_retention_spares_a_result_that_a_plain_job_has_yet_to_read(app):
    child, read = Agent(app, "child", model=ScriptedModel(echo), retention=0.001), []

    @app.worker
    async def gather(job: Job) -> None:
        read.extend(each.result for each in await job.upstream())

    @app.worker
    async def split(job: Job) -> Next:
        return Next(child.new("a"), then=gather.new().options(delay=3600))

    await split.enqueue()
    for scheduled in (False, False, 7200, False):
        await drain(app, scheduled=scheduled)
        await app.enqueue(NewJob.named("child.prune"))
    assert read == ["You said: a"]
    assert await Conversations(app).list() == []


async def test_a_child_has_its_parents_context_and_partition_unless_given_its_own(app):
    team = Team(app, context=str)
    own = team.child.new("who", context="bob", partition="b")
    run = await team.start(team.child.new("who"), own, context="ann", partition="a")
    assert [result for _, result in (await run.result(0)).output] == ["ann in a", "bob in b"]


async def test_children_share_the_parents_budget(team):
    run = await team.start(
        *[team.child.new("a", budget=Budget(turns=9))] * 5, budget=Budget(turns=3)
    )
    states = sorted(state for state, _ in (await run.result(0)).output)
    assert states == ["completed"] * 3 + ["discarded"] * 2
    assert (await run.spent()).turns == 3


@slow
async def test_children_under_one_budget_call_their_models_at_once(app):
    together = asyncio.Barrier(10)

    async def meet(sent):
        await together.wait()
        return "met"

    team = Team(app)
    team.children = [Agent(app, "wide", model=ScriptedModel(meet)).new("a")] * 10
    async with app.running():
        run = await team.lead.start("fan", budget=Budget(tokens=200_000))
        assert (await run.result(60)).output == [["completed", "met"]] * 10


async def test_a_childs_approval_is_asked_at_the_top(team):
    run = await team.start(team.child.new("pay"))
    (approval,) = await team.lead.approvals(run.conversation_id)
    await team.lead.approve(approval.id)
    await drain(team.app)
    assert (await run.result(0)).output == [["completed", "paid"]]


@slow
@pytest.mark.parametrize("on", ["message", "answer"])
async def test_readers_learn_of_a_childs_approval_at_once_and_in_one_order(team, on):
    agent = Agent(team.app, "a", model=ScriptedModel(echo))

    @agent.step(on=on)
    async def plan(ctx: Context, again: bool = False) -> Next | Finish:
        if again:
            return Finish() if on == "answer" else Finish("done")
        ctx.append(Message.note("asking"))
        return Next(team.child.new("pay"), then=plan.new(again=True))

    async with team.app.running():
        run, live = await agent.start("go"), []
        async for event in run.events():
            live.append(event.type)
            if event.type == "approval_requested":
                await agent.approve(event.approval.id)
        replayed = [event.type async for event in run.events()]

    asked = ["message", "approval_requested", "approval_decided"]
    assert live == replayed == [*asked, "text", "message", "run_ended"]


@slow
@pytest.mark.parametrize("late", ["children", "then"])
async def test_a_budgets_time_ends_the_wait(team, late):
    team.children = [team.double.new(1)]
    if late == "children":
        team.children = [*stuck_children(team), team.double.new(1).options(queue="unserved")]
    else:
        team.then = team.then.options(at=datetime(2999, 1, 1, tzinfo=UTC))
    async with team.app.running(queues=["agents", "default"]):
        run = await team.lead.start("fan", budget=Budget(time=2))
        with pytest.raises(RunFailed, match="time is up"):
            await run.result(30)
    assert team.merged == []


@slow
@pytest.mark.parametrize("cancel", [False, True])
async def test_no_job_stays_behind_to_watch_a_budgets_time(team, cancel):
    child = team.child.new("pay" if cancel else "a")
    run = await team.start(child, budget=Budget(time=3600))
    await run.cancel()
    await drain(team.app)
    assert (await run.info()).state == ("cancelled" if cancel else "completed")
    assert await live_jobs(team.app) == []


def stuck_children(team, text="x"):
    """A run that waits, a run that has not begun, and a plain job that has not."""
    late = (team.child.new(text), team.double.new(text))
    return team.child.new("pay"), *(job.options(delay=3600) for job in late)


@pytest.mark.parametrize("how", ["run", pytest.param("then", marks=slow), "interrupt"])
async def test_children_are_cancelled_with_their_parent(team, how):
    run = await team.start(*stuck_children(team))
    match how:
        case "run":
            await run.cancel()
        case "then":
            await team.app.jobs.cancel_many(worker="lead.step.merge")
        case "interrupt":
            await team.lead.send(run.conversation_id, "stop", if_busy="interrupt")
    await drain(team.app)

    info = await run.info()
    assert (info.state, await team.child_states(run)) == ("cancelled", ["cancelled"])
    assert info.usage == (await team.child.run(info.children[0]).info()).usage
    assert (await live_jobs(team.app), team.merged) == ([], [])


@slow
async def test_a_cancel_interrupts_a_plain_child(team):
    began, stopped = asyncio.Event(), asyncio.Event()

    @team.app.worker
    async def hang(job: Job) -> None:
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    team.children = [hang.new()]
    async with team.app.running():
        run = await team.lead.start("fan")
        await began.wait()
        await run.cancel()
        await until(stopped.is_set)


@slow
async def test_the_parent_goes_on_without_a_child_that_was_cancelled_or_deleted(team):
    run = await team.start(*[team.child.new("pay")] * 2)
    first, second = (team.child.run(each) for each in (await run.info()).children)
    await first.cancel()
    await Conversations(team.app).delete(second.conversation_id)
    await drain(team.app)
    assert (await run.result(0)).output == [["cancelled", None]] * 2


@slow
@pytest.mark.parametrize("has_begun", [True, False])
async def test_a_child_that_is_retried_later_does_not_escape_its_parent(team, has_begun):
    child = team.child.new("pay").options(delay=0 if has_begun else 3600)
    await team.start(child, team.double.new(1).options(delay=3600))
    (job,) = await team.app.jobs.list(worker="child.run")
    await team.app.jobs.cancel(job.id)
    await team.app.jobs.retry(job.id)
    await drain(team.app)

    job = await team.app.jobs.get(job.id)
    assert job.state == "cancelled"
    assert "its parent run no longer waits" in job.errors[-1].message


@pytest.mark.parametrize("has_ended", [False, pytest.param(True, marks=slow)])
async def test_children_are_deleted_with_their_parent(team, sql, has_ended):
    done = (team.child.new("JaneDoe"), team.double.new("JaneDoe"))
    run = await team.start(*done, *(() if has_ended else stuck_children(team, "JaneDoe")))
    assert tables_holding(sql, "JaneDoe")
    await Conversations(team.app).delete(run.conversation_id)
    assert not tables_holding(sql, "JaneDoe")
    assert (await team.app.jobs.list(), await Conversations(team.app).list()) == ([], [])


@slow
async def test_runs_that_fan_out_to_themselves_stop_at_a_depth(app):
    agent = Agent(app, "a", model=ScriptedModel(echo))

    @agent.step(on="message")
    async def plan(ctx: Context) -> Next:
        return Next(agent.new("again"), then=merge.new())

    @agent.step
    async def merge(ctx: Context) -> Finish:
        return Finish(((await ctx.upstream())[0].result or 0) + 1)

    run = await agent.start("go")
    await drain(app, raise_errors=False)
    assert (await run.result(0)).output == 9
    (refused,) = await app.jobs.list(state="discarded")
    assert "at most 8 deep" in refused.errors[0].message


@pytest.mark.parametrize(
    ("mistake", "told"),
    [
        ("no then", "then="),
        ("unique", "double is unique"),
        pytest.param("unique by name", "once is unique", marks=slow),
        pytest.param("a step", "lead.step.merge is a step", marks=slow),
        pytest.param("plain then", "then= takes a step of lead, not double", marks=slow),
    ],
)
async def test_a_wrong_fan_out_fails_the_run_and_starts_nothing(team, mistake, told):
    @team.app.worker(unique=True)
    async def once(job: Job) -> None: ...

    team.then = {"no then": None, "plain then": team.double.new(1)}.get(mistake, team.then)
    wrong = {
        "unique": [team.double.new(1).options(unique=True)],
        "unique by name": [NewJob.named("once")],
        "a step": [team.merge.new()],
    }
    run = await team.start(team.child.new("a"), *wrong.get(mistake, []))
    with pytest.raises(RunFailed, match=told):
        await run.result(0)
    assert await team.app.jobs.list(worker="child.run") == []


class TestSteering:
    async def test_it_reaches_a_run_that_waits_for_children(self, team):
        run = await team.start(*stuck_children(team))
        await team.lead.send(run.conversation_id, "stop", if_busy="steer")
        await drain(team.app, scheduled=30)

        assert (await run.result(0)).output == "You said: stop"
        info = await run.info()
        assert (info.state, await team.child_states(run)) == ("continued", ["cancelled"])
        assert info.usage.input_tokens > 0
        assert (await live_jobs(team.app), team.merged) == ([], [])

    @slow
    async def test_a_child_that_is_executing_finishes_and_its_result_is_used(self, team):
        began, go_on = asyncio.Event(), asyncio.Event()

        @team.app.worker
        async def work(job: Job) -> str:
            began.set()
            await go_on.wait()
            return "done"

        async def looked_after_the_grace():
            jobs = await team.app.jobs.list(worker="lead.end_waits")
            return any((job.run_at - job.created_at).total_seconds() > 4 for job in jobs)

        team.children = [work.new()]
        async with team.app.running():
            run = await team.lead.start("fan")
            await began.wait()
            later = await team.lead.send(run.conversation_id, "stop", if_busy="steer")
            await until(looked_after_the_grace)
            go_on.set()
            assert (await run.result(30)).output == [["completed", "done"]]
            assert (await later.result(30)).output == "You said: stop"

    @slow
    @pytest.mark.parametrize("sleep", ["snooze", "signal", "delay", "polling"])
    @pytest.mark.parametrize("is_asleep", [True, False])
    async def test_it_reaches_a_step_that_sleeps(self, app, sleep, is_asleep):
        agent = Agent(app, "a", model=ScriptedModel(echo))
        began, go_on = asyncio.Event(), asyncio.Event()

        @agent.step(on="answer")
        async def nap(ctx: Context) -> Next | Snooze | Finish:
            if (await ctx.messages())[-1].text == "You said: wake up":
                return Finish()
            began.set()
            await go_on.wait()
            if sleep == "signal":
                return await ctx.signal("never", timeout=3600)
            if sleep == "delay":
                return Next(agent.turn.new().options(delay=3600))
            return Snooze(3600 if sleep == "snooze" else 0.2)

        async with app.running():
            run = await agent.start("sleep")
            await began.wait()
            if is_asleep:
                go_on.set()
                await until(lambda: app.jobs.list(state=["scheduled", "waiting"]))
            await agent.send(run.conversation_id, "wake up", if_busy="steer")
            go_on.set()
            assert (await run.result(30)).output == "You said: wake up"
            assert (await run.info()).state == "continued"

    @slow
    async def test_it_reaches_a_sub_agents_tool_that_waits_for_a_signal(self, app):
        script = calling(("child", {"request": "x"}))
        model = ScriptedModel(lambda sent: "ok" if sent[-1].text == "stop" else script(sent))
        parent = Agent(app, "parent", model=model)
        child = Agent(app, "child", model=ScriptedModel(calling(("wait", {}))))
        parent.delegate_to(child)

        @child.tool
        async def wait(ctx: Context) -> Wait:
            return await ctx.signal("never", timeout=3600)

        run = await parent.start("go")
        await drain(app)
        await parent.send(run.conversation_id, "stop", if_busy="steer")
        await drain(app, scheduled=30)

        assert (await run.result(0)).output == "ok"
        told = await child.messages(child.run((await run.info()).children[0]).conversation_id)
        assert_each_call_has_one_result(told)
        assert "the user sent a new message" in told[-1].text

    @slow
    @pytest.mark.parametrize(("sleep", "seen"), [(1, ["a", "b"]), (3600, ["b"])])
    async def test_a_short_sleep_is_waited_out_and_a_guard_is_never_skipped(self, app, sleep, seen):
        model = ScriptedModel(lambda sent: " ".join(each.text for each in sent))
        agent = Agent(app, "a", model=model)

        @agent.step(on="message")
        async def pause(ctx: Context) -> Next:
            is_first = (await ctx.messages())[-1].text == "a"
            return Next(guard.new().options(delay=sleep if is_first else 0))

        @agent.step
        async def guard(ctx: Context) -> Next:
            return Next(agent.turn.new())

        run = await agent.start("a")
        await drain(app)
        await agent.send(run.conversation_id, "b", if_busy="steer")
        await drain(app, scheduled=30)
        assert (await run.result(0)).output.split() == seen

    @slow
    @pytest.mark.parametrize(("keeps", "seen"), [(True, ["a", "b"]), (False, ["b"])])
    async def test_a_message_that_was_kept_is_seen_with_the_new_one(self, team, keeps, seen):
        model = ScriptedModel(lambda sent: " ".join(each.text for each in sent))
        agent = Agent(team.app, "a", model=model)

        @agent.step(on="message")
        async def guard(ctx: Context) -> Next:
            if (await ctx.messages())[-1].text == "b":
                return Next(agent.turn.new())
            if keeps:
                ctx.keep()
            return Next(plan.new())

        @agent.step
        async def plan(ctx: Context) -> Next:
            return Next(team.child.new("pay"), then=plan.new())

        run = await agent.start("a")
        await drain(team.app)
        await agent.send(run.conversation_id, "b", if_busy="steer")
        await drain(team.app, scheduled=30)
        assert (await run.result(0)).output.split() == seen

    @slow
    async def test_a_message_that_was_queued_before_an_approval_reaches_them_too(self, team):
        team.children = stuck_children(team)
        run = await team.lead.start("fan")
        await team.lead.send(run.conversation_id, "stop")
        await drain(team.app, scheduled=30)
        assert (await run.result(0)).output == "You said: stop"

    @slow
    async def test_a_message_that_only_queues_ends_no_wait(self, team):
        run = await team.start(team.double.new(1).options(delay=600))
        await team.lead.send(run.conversation_id, "next")
        await drain(team.app, scheduled=True)
        assert (await run.result(0)).output == [["completed", 2]]
