"""`agent.new(...)` is a job like any other, which ends as its run does."""

import asyncio
from datetime import datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel

from stepwell import Batch, Ended, InvalidInput, Job, NewJob, Next, Unique, Workflow
from stepwell.agents import (
    Agent,
    Attachment,
    Budget,
    Context,
    Conversations,
    Message,
    ModelError,
    RunFailed,
)
from stepwell.testing import ScriptedModel
from tests.agents.scripts import calling, echo, open_approvals
from tests.support.draining import drain
from tests.support.dump import tables_holding
from tests.support.waiting import until

slow = pytest.mark.slow


def echoing(app, **options):
    return Agent(app, "echo", model=ScriptedModel(echo), **options)


def asking(app):
    """An agent whose runs wait for an approval, unless they are told to hurry."""
    script = calling(("pay", {}))
    model = ScriptedModel(lambda sent: "done" if sent[-1].text == "hurry" else script(sent))
    agent = Agent(app, "clerk", model=model)

    @agent.tool(approval=True)
    async def pay() -> str:
        return "paid"

    return agent


async def begun(agent, job):
    """Enqueue the job, and return its id and its run once both are waiting."""
    before = len(await agent.approvals())
    job_id = (await agent.app.enqueue(job)).id
    await open_approvals(agent, before + 1)

    async def parked():
        info = await agent.app.jobs.get(job_id)
        return info.state == "waiting" and info

    return job_id, agent.run((await until(parked)).run_id)


async def approve_all(agent):
    for approval in await agent.approvals():
        await agent.approve(approval.id)


async def test_each_enqueue_is_a_new_conversation_whose_output_is_the_result(app, sql):
    agent = echoing(app)
    async with app.running():
        refs = await app.enqueue_many([agent.new("hi", partition="acme")] * 2)
        jobs = [await app.jobs.wait(ref.id, timeout=30) for ref in refs]

    assert [(job.state, job.result) for job in jobs] == [("completed", "You said: hi")] * 2
    runs = [agent.run(job.run_id) for job in jobs]
    assert runs[0].conversation_id != runs[1].conversation_id
    assert sql.column("select partition from jobs") == ["acme"] * 4


async def test_a_waiting_job_holds_no_slot(make_app):
    agent = asking(app := make_app(queues={"agents": 1}))
    async with app.running():
        ids = [(await begun(agent, agent.new(text)))[0] for text in "abc"]
        await approve_all(agent)
        assert [(await app.jobs.wait(each, timeout=30)).result for each in ids] == ["paid"] * 3


class Visit(BaseModel):
    at: datetime
    price: Decimal


@slow
async def test_the_message_context_and_budget_arrive_whole(app):
    agent, seen = Agent(app, "a", model=ScriptedModel(calling(("look", {}))), context=Visit), []
    visit = Visit(at=datetime(2026, 3, 1, tzinfo=ZoneInfo("Europe/Paris")), price=Decimal("1.10"))
    message = Message.user("a\0b", [Attachment.from_bytes(b"x,y", "text/csv", name="a.csv")])

    @agent.tool
    async def look(ctx: Context[Visit]) -> str:
        seen.extend([ctx.context, (await ctx.messages())[0]])
        return "seen"

    budget = Budget(turns=1, time=timedelta(hours=1))
    ref = await app.enqueue(agent.new(message, context=visit, budget=budget))
    await drain(app, raise_errors=False)

    assert seen == [visit, message]
    assert seen[0].at.tzinfo == visit.at.tzinfo
    job = await app.jobs.get(ref.id)
    assert (job.state, job.errors[-1].type) == ("discarded", "RunFailed")
    assert "budget" in job.errors[-1].message


async def test_a_wrong_context_is_refused_before_any_run(app):
    agent = echoing(app, context=int)
    with pytest.raises(InvalidInput, match="wrong context"):
        agent.new("hi", context="seven")
    by_name = NewJob.named("echo.run", {"text": "hi", "context": "seven"})
    refs = await app.enqueue_many([agent.new("hi"), by_name])
    await drain(app, raise_errors=False)

    for ref in refs:
        job = await app.jobs.get(ref.id)
        assert (job.state, job.attempt, job.run_id) == ("discarded", 1, None)
        assert "echo: wrong context" in job.errors[0].message
    assert await Conversations(app).list() == []


@slow
async def test_its_priority_is_that_of_the_runs_steps(app):
    agent = Agent(app, "a", model=ScriptedModel(calling(("unknown", {}))))
    await app.enqueue(agent.new("hi", partition="acme").options(priority=1))
    await drain(app)
    jobs = await app.jobs.list()
    assert [job.priority for job in jobs] == [1] * 4

    conversation = agent.run(jobs[0].run_id).conversation_id
    await agent.start("again", conversation_id=conversation, partition="acme")


@slow
async def test_no_conversation_exists_until_a_delay_has_passed(app):
    ref = await app.enqueue(echoing(app).new("hi").options(delay=60))
    await drain(app)
    assert await Conversations(app).list() == []
    await drain(app, scheduled=True)
    assert (await app.jobs.get(ref.id)).result == "You said: hi"


@slow
async def test_each_tick_of_a_schedule_is_a_conversation(app, sql):
    app.cron("* * * * * *", echoing(app).new("digest"))
    async with app.running():
        await until(lambda: sql.value("select count(*) > 1 from jobs where result is not null"))
    jobs = await app.jobs.list(worker="echo.run", state="completed")
    assert {job.result for job in jobs} == {"You said: digest"}
    assert len({job.run_id.partition(".")[0] for job in jobs}) == len(jobs) > 1


async def test_it_is_good_in_next_in_a_workflow_and_in_a_batch(app):
    agent, read = echoing(app), []

    @app.worker
    async def gather(job: Job) -> None:
        read.append([each.result for each in await job.upstream()])

    @app.worker
    async def split(job: Job) -> Next:
        return Next(agent.new("a"), agent.new("b"), then=gather.new())

    flow = Workflow("w")
    flow.add("draft", agent.new("c"))
    flow.add("gather", gather.new(), after="draft")
    await split.enqueue()
    await app.workflows.enqueue(flow)
    await app.workflows.enqueue(Batch([agent.new("d")], on_success=gather.new()))
    await drain(app)

    assert sorted(read) == [["You said: a", "You said: b"], ["You said: c"], ["You said: d"]]


@slow
async def test_a_sequence_waits_for_the_whole_run(app):
    agent = asking(app)
    async with app.running():
        first, _ = await begun(agent, agent.new("a").options(sequence="s"))
        second = await app.enqueue(agent.new("hurry").options(sequence="s"))
        waiting = await app.jobs.get(second.id)
        assert (waiting.state, waiting.run_id) == ("waiting", None)
        await approve_all(agent)
        after = await app.jobs.wait(second.id, timeout=30)
    assert after.started_at > (await app.jobs.get(first)).finished_at


@pytest.mark.parametrize(
    ("rule", "is_duplicate"),
    [
        pytest.param(Unique("k"), True, marks=slow),
        pytest.param(Unique("k", states=["available", "waiting"]), False, marks=slow),
        (Unique("k", on_conflict="debounce"), False),
        pytest.param(Unique("k", on_conflict="throttle"), False, marks=slow),
    ],
)
async def test_once_its_run_has_begun_it_counts_as_executing(app, rule, is_duplicate):
    agent = asking(app)
    async with app.running():
        first, _ = await begun(agent, agent.new("a").options(unique=rule))
        second = await app.enqueue(agent.new("hurry").options(unique=rule))
        assert second.duplicate is is_duplicate
        assert (await app.jobs.get(first)).args == {"text": "a"}


async def test_two_tenants_never_share_a_job_for_its_arguments(app):
    agent = echoing(app)
    jobs = [agent.new("same", partition=tenant).options(unique=True) for tenant in "aba"]
    assert [ref.duplicate for ref in await app.enqueue_many(jobs)] == [False, False, True]


@slow
async def test_it_completes_in_the_commit_that_ends_its_run(make_app):
    agent = asking(app := make_app(queues={"starts": 1}))
    ref = await app.enqueue(agent.new("a").options(queue="starts"))
    await drain(app, queues=["starts", "agents"])
    await approve_all(agent)
    await drain(app, queues=["agents"])
    assert (await app.jobs.get(ref.id)).result == "paid"


def failing_once(app):
    """An agent whose second turn fails until `mended` is set. It lists its tool's calls."""
    mended, calls, script = asyncio.Event(), [], calling(("pay", {}))

    def model(sent):
        if sent[-1].role == "tool" and not mended.is_set():
            raise ModelError("no credit")
        return script(sent)

    agent = Agent(app, "a", model=ScriptedModel(model))

    @agent.tool
    async def pay() -> str:
        calls.append("pay")
        return "paid"

    return agent, mended, calls


@pytest.mark.parametrize("by_hand", [False, pytest.param(True, marks=slow)])
async def test_a_failed_run_discards_it_and_a_retry_resumes_that_run(app, by_hand):
    agent, mended, calls = failing_once(app)
    ref = await app.enqueue(agent.new("pay"))
    run_ids = []
    for _ in range(2):
        await drain(app, raise_errors=False)
        job = await app.jobs.get(ref.id)
        assert job.state == "discarded"
        assert "no credit" in job.errors[-1].message
        run_ids.append(job.run_id)
        await app.jobs.retry(ref.id)

    mended.set()
    if by_hand:
        await agent.resume(job.run_id)
    await drain(app)
    job = await app.jobs.get(ref.id)
    assert (job.state, job.result, calls) == ("completed", "paid", ["pay"])
    assert len({*run_ids, job.run_id}) == 3
    assert len(await Conversations(app).list()) == 1


@slow
async def test_a_retry_does_not_renew_a_budget_but_follows_a_run_that_was_given_one(app):
    agent, mended, _ = failing_once(app)
    mended.set()
    ref = await app.enqueue(agent.new("pay", budget=Budget(turns=1)))
    for _ in range(2):
        await drain(app, raise_errors=False)
        job = await app.jobs.get(ref.id)
        await app.jobs.retry(ref.id)
    assert "pass budget=" in job.errors[-1].message

    await agent.resume(job.run_id, budget=Budget(turns=1))
    await drain(app)
    assert (await app.jobs.get(ref.id)).result == "paid"


@slow
async def test_a_completed_job_that_is_retried_is_a_new_conversation(app):
    ref = await app.enqueue(echoing(app).new("hi"))
    await drain(app)
    await app.jobs.retry(ref.id)
    await drain(app)
    assert (await app.jobs.get(ref.id)).state == "completed"
    assert len(await Conversations(app).list()) == 2


@pytest.mark.parametrize("how", ["job", "run", pytest.param("workflow", marks=slow)])
async def test_cancelling_either_cancels_the_other_with_no_node(app, how):
    agent, flow = asking(app), Workflow("w")
    flow.add("a", agent.new("a"))
    workflow = await app.workflows.enqueue(flow)
    await drain(app)
    (job,) = await app.jobs.list(worker="clerk.run")
    run = agent.run(job.run_id)

    match how:
        case "job":
            await app.jobs.cancel(job.id)
        case "workflow":
            await app.workflows.cancel(workflow.id)
        case "run":
            await run.cancel()

    assert (await run.info()).state == "cancelled"
    assert await app.jobs.list(worker="clerk.run", state=["waiting", "available"]) == []
    assert await agent.approvals() == []


@slow
async def test_a_cancelled_job_keeps_its_own_follow_up_and_can_be_retried(app):
    agent, told = asking(app), []

    @app.worker
    async def tell(job: Job, ended: Ended) -> None:
        told.append(ended.state)

    ref = await app.enqueue(agent.new("a").options(follow_up=tell))
    await drain(app)
    await app.jobs.cancel(ref.id)
    await drain(app)
    assert told == ["cancelled"]

    await app.jobs.retry(ref.id)
    await drain(app)
    assert (await app.jobs.get(ref.id)).state == "completed"


@slow
async def test_its_timeout_limits_the_run(app):
    agent = asking(app)
    async with app.running():
        ref = await app.enqueue(agent.new("a").options(timeout=2))
        job = await app.jobs.wait(ref.id, timeout=60)
        assert job.state == "discarded"
        assert "timed out after 2 s" in job.errors[-1].message
        with pytest.raises(RunFailed, match="cancelled"):
            await agent.run(job.run_id).result(0)


@slow
@pytest.mark.parametrize("cancel", [False, True])
async def test_it_goes_with_a_run_that_gives_way(app, cancel):
    agent = asking(app)
    ref = await app.enqueue(agent.new("a"))
    await drain(app)
    first = agent.run((await app.jobs.get(ref.id)).run_id)
    second = await agent.send(first.conversation_id, "b", if_busy="steer")
    await drain(app)
    assert (await first.info()).state == "continued"
    assert (await app.jobs.get(ref.id)).state == "waiting"

    if cancel:
        await app.jobs.cancel(ref.id)
        assert (await second.info()).state == "cancelled"
    else:
        await approve_all(agent)
        await drain(app)
        assert (await app.jobs.get(ref.id)).result == "paid"


@pytest.mark.parametrize("has_ended", [pytest.param(False, marks=slow), True])
async def test_deleting_the_conversation_erases_the_jobs_text(app, sql, has_ended):
    agent = asking(app)

    @app.worker
    async def later(job: Job) -> list[str]:
        return [each.state for each in await job.upstream()]

    flow = Workflow("w")
    flow.add("a", agent.new("JaneDoe"))
    flow.add("later", later.new().options(delay=3600), after="a", if_failed="run")
    workflow = await app.workflows.enqueue(flow)
    await drain(app)
    if has_ended:
        await approve_all(agent)
        await drain(app)
    (job,) = await app.jobs.list(worker="clerk.run")
    conversation = agent.run(job.run_id).conversation_id

    await Conversations(app).delete(conversation)
    assert not tables_holding(sql, "JaneDoe")
    await drain(app, scheduled=7200)
    assert (await app.workflows.get(workflow.id)).finished_at is not None


@slow
@pytest.mark.timeout(600)
async def test_ten_thousand_runs_start_in_one_call(app, sql):
    agent = echoing(app)
    batch = Batch([agent.new(str(n)) for n in range(10_000)])
    async with app.running():
        ref = await app.workflows.enqueue(batch)
        assert (await app.workflows.wait(ref.id, timeout=500)).state == "completed"

    assert sql.value("select count(*) from conversations") == 10_000
    answered = "select count(*) from jobs where result #>> '{}' = 'You said: ' || (args ->> 'text')"
    assert sql.value(answered) == 10_000
