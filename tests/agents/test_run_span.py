"""`invoke_agent`: exported once, when the run has ended, under the ids that it began with."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import trace
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.trace import sampling
from opentelemetry.trace import StatusCode

from stepwell.agents import (
    Agent,
    Context,
    Conversations,
    Fail,
    Finish,
    Price,
    Reply,
    ToolCall,
    Usage,
)
from stepwell.telemetry import deferred, propagation
from stepwell.testing import Sandbox, ScriptedModel
from tests.agents.scripts import calling, echo
from tests.support.dump import tables_holding
from tests.support.waiting import until

slow = pytest.mark.slow
DURATION = "gen_ai.invoke_agent.duration"


class Shop:
    """An agent whose tool waits at a gate. It calls the tool for the message "wait"."""

    def __init__(self, app, name="shop", calls=1, **options):
        def script(messages):
            wanted = [ToolCall("wait", {})] * calls if messages[-1].text == "wait" else []
            return Reply("ok", wanted, Usage(100, 10))

        self.agent = Agent(app, name, model=ScriptedModel(script, max_tokens=50), **options)
        self.reached, self.gate = asyncio.Event(), asyncio.Event()

        @self.agent.tool
        async def wait() -> None:
            self.reached.set()
            await self.gate.wait()

    async def waiting(self, **options):
        run = await self.agent.start("wait", **options)
        await until(self.reached.is_set)
        return run


def by_run(spans):
    roots = spans.named("invoke_agent")
    found = {span.attributes["stepwell.run.id"]: span for span in roots}
    assert len(found) == len(roots)
    return found


def ending(span):
    given = span.attributes
    return given["stepwell.run.state"], span.status.status_code, given.get("error.type")


def durations(metrics):
    return {point.attributes.get("error.type"): point.count for point in metrics.points(DURATION)}


def assert_no_orphan(spans):
    known = {span.context.span_id for span in spans.named()}
    assert [s.name for s in spans.named() if s.parent and s.parent.span_id not in known] == []


def assert_holds_its_steps(root, spans):
    steps = [s for s in spans.named() if s.context.trace_id == root.context.trace_id]
    assert len(steps) > 2
    assert (root.start_time, root.end_time) == (
        min(span.start_time for span in steps),
        max(span.end_time for span in steps),
    )


async def idle(sql):
    await until(lambda: sql.value("select count(*) from live_jobs") == 0)


CANCELLED = ("cancelled", StatusCode.ERROR, "cancelled")
COMPLETED = ("completed", StatusCode.UNSET, None)


@pytest.mark.parametrize(
    "skew", [0, pytest.param(-3600, marks=slow), pytest.param(3600, marks=slow)]
)
async def test_it_has_the_runs_times_totals_and_cost(app, sql, spans, metrics, monkeypatch, skew):
    true_time = time.time_ns
    for module in (time, sdk):
        monkeypatch.setattr(module, "time_ns", lambda: true_time() + skew * 10**9)
    shop = Shop(app, prices={"scripted": Price(input=2, output=10)})
    before = time.time_ns()
    async with app.running():
        run = await shop.waiting(partition="acme")
        assert spans.named("invoke_agent") == []
        shop.gate.set()
        await run.result(timeout=30)

    (root,) = spans.named("invoke_agent")
    seconds = sql.value("select date_part('epoch', finished_at - started_at) from runs")
    assert dict(root.attributes) == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "shop",
        "gen_ai.conversation.id": run.conversation_id,
        "stepwell.partition": "acme",
        "stepwell.run.id": run.id,
        "stepwell.run.state": "completed",
        "stepwell.run.duration": pytest.approx(seconds),
        "stepwell.run.turns": 2,
        "stepwell.run.input_tokens": 200,
        "stepwell.run.output_tokens": 20,
        "stepwell.run.cost": pytest.approx(0.0006),
    }
    assert ending(root) == COMPLETED
    assert before < root.start_time + seconds * 1e9 - 1000 <= root.end_time < time.time_ns()
    assert_holds_its_steps(root, spans)
    assert_no_orphan(spans)
    assert [(p.count, p.sum) for p in metrics.points(DURATION)] == [(1, pytest.approx(seconds))]
    assert sql("select from ended_spans") == []


@pytest.mark.parametrize(
    "level",
    [None, pytest.param("read committed", marks=slow), pytest.param("serializable", marks=slow)],
)
async def test_a_failed_run_is_red_whatever_commits_its_end(app, spans, metrics, level):
    agent = Agent(app, "shop", model=ScriptedModel(echo))

    @agent.step(on="message")
    async def guard(ctx: Context) -> Fail:
        if level:
            await (await ctx.transaction()).execute(f"set transaction isolation level {level}")
        return Fail("private")

    async with app.running():
        await agent.start("hi")
        await until(lambda: spans.named("invoke_agent"))

    (root,) = spans.named("invoke_agent")
    assert ending(root) == ("failed", StatusCode.ERROR, "step")
    assert "stepwell.run.cost" not in root.attributes
    assert "private" not in root.to_json()
    assert durations(metrics) == {"step": 1}


@slow
async def test_a_cancel_from_sql_exports_it_once_among_nodes(make_app, sql, spans, metrics):
    one, two = (Shop(make_app(), calls=40) for _ in "12")
    two.reached = one.reached
    async with one.agent.app.running(), two.agent.app.running():
        run = await one.waiting()
        sql("select cancel_jobs(job_ids, true) from cancel_run(%s, '', true)", run.id)
        await idle(sql)
        for job_id in sql.column("select id from jobs where worker = 'shop.ended'"):
            await one.agent.app.jobs.retry(job_id)
        await idle(sql)

    assert [ending(span) for span in spans.named("invoke_agent")] == [CANCELLED]
    assert durations(metrics) == {"cancelled": 1}
    assert_no_orphan(spans)


async def test_a_run_that_is_cancelled_before_its_first_step_has_it(app, sql, spans, metrics):
    run = await Shop(app).agent.start("hi")
    await run.cancel()
    async with app.running():
        await idle(sql)
    assert ending(by_run(spans)[run.id]) == CANCELLED
    assert durations(metrics) == {"cancelled": 1}


@slow
async def test_a_stranded_run_has_it(make_app, sql, spans, metrics):
    shop = Shop(app := make_app(lease=2))
    async with app.running():
        run = await shop.waiting()
        sql("delete from live_jobs")
        await until(lambda: spans.named("invoke_agent"))
    assert ending(by_run(spans)[run.id]) == CANCELLED
    assert durations(metrics) == {"cancelled": 1}


async def test_runs_that_queue_steer_or_never_begin_each_have_it(app, sql, spans, metrics):
    shop = Shop(app)
    async with app.running():
        first = await shop.waiting()
        dropped = await shop.agent.send(first.conversation_id, "no")
        await dropped.cancel()
        last = await shop.agent.send(first.conversation_id, "hi", if_busy="steer")
        sent = time.time_ns()
        await until(lambda: time.time_ns() > sent + 50_000_000)  # A shorter wait has no span.
        shop.gate.set()
        await last.result(timeout=30)

    roots = by_run(spans)
    assert {run: ending(span) for run, span in roots.items()} == {
        first.id: ("continued", StatusCode.UNSET, None),
        dropped.id: CANCELLED,
        last.id: COMPLETED,
    }
    (queued,) = [
        span
        for span in spans.named("wait conversation")
        if span.parent.span_id == roots[last.id].context.span_id
    ]
    assert roots[last.id].start_time == queued.start_time < sent < queued.end_time
    assert all(len(span.links) == 1 for span in roots.values())
    assert_holds_its_steps(roots[last.id], spans)
    assert durations(metrics) == {None: 2}


@slow
async def test_a_cancelled_child_is_under_its_parent(app, sql, spans):
    helper = Shop(app, "helper")
    lead = Agent(app, "lead", model=ScriptedModel(calling(("helper", {"request": "wait"}))))
    lead.delegate_to(helper.agent, name="helper")
    async with app.running():
        run = await lead.start("go")
        await until(helper.reached.is_set)
        await lead.send(run.conversation_id, "stop", if_busy="interrupt")
        await until(lambda: spans.named("invoke_agent helper"))
        await Conversations(app).cancel(run.conversation_id)
        await idle(sql)

    root, child = by_run(spans)[run.id], spans.named("invoke_agent helper")[0]
    assert (ending(root), ending(child)) == (CANCELLED, CANCELLED)
    assert child.context.trace_id == root.context.trace_id
    assert root.attributes["stepwell.run.input_tokens"] >= 100
    assert_no_orphan(spans)


@slow
async def test_a_hand_off_keeps_the_name_that_the_run_began_with(app, spans, metrics):
    front = Agent(app, "front", model=ScriptedModel(calling(("transfer_to_back", {}))))
    front.hand_off_to(Agent(app, "back", model=ScriptedModel(echo)))
    async with app.running():
        await (await front.start("hi")).result(timeout=30)

    (root,) = spans.named("invoke_agent")
    assert (root.name, root.attributes["stepwell.run.handed_to"]) == ("invoke_agent front", "back")
    assert [p.attributes["gen_ai.agent.name"] for p in metrics.points(DURATION)] == ["back"]


async def test_a_deleted_conversation_leaves_a_root_that_does_not_name_it(make_app, sql, spans):
    shop = Shop(app := make_app(grace=0))
    async with app.running():
        await shop.waiting(conversation_id="JaneDoe", partition="acme")
    await Conversations(app).delete("JaneDoe")
    assert len(sql("select from ended_spans")) == 1
    assert tables_holding(sql, "JaneDoe") == set()
    assert "ended_spans" not in tables_holding(sql, "acme")
    async with app.running():
        pass

    (root,) = spans.named("invoke_agent")
    assert ending(root) == CANCELLED
    assert "JaneDoe" not in root.to_json()
    assert "acme" not in root.to_json()
    assert [span.parent.span_id for span in spans.named("process shop.start")] == [
        root.context.span_id
    ]


@slow
async def test_a_run_whose_span_an_earlier_release_exported_gets_no_other(app, sql, spans, metrics):
    run = await Shop(app).agent.start("hi")
    sql("update runs set trace = %s", f"00-{7:032x}-{9:016x}-01")
    async with app.running():
        await run.result(timeout=30)
    assert spans.named("invoke_agent") == []
    assert [span.parent.span_id for span in spans.named("process")] == [9]
    assert durations(metrics) == {None: 1}


@slow
async def test_without_a_tracer_nothing_is_stored_and_the_metric_is_recorded(app, sql, metrics):
    shop = Shop(app)
    async with app.running():
        first = await shop.waiting()
        await (await shop.agent.send(first.conversation_id, "no")).cancel()
        await shop.agent.send(first.conversation_id, "hi", if_busy="interrupt")
        await idle(sql)
    assert durations(metrics) == {None: 1, "cancelled": 1}
    assert sql("select from ended_spans union all select from runs where span is not null") == []


async def test_a_run_can_continue_its_callers_trace(app, spans):
    agent = Shop(app).agent
    with trace.get_tracer("test").start_as_current_span("request") as request:
        run = await agent.start("hi", trace="continue")
    async with app.running():
        await run.result(timeout=30)

    (send,), (root,) = spans.named("send"), spans.named("invoke_agent")
    assert (root.parent.span_id, root.links) == (send.context.span_id, ())
    assert root.context.trace_id == request.get_span_context().trace_id
    assert_no_orphan(spans)


class EveryOther(sampling.Sampler):
    asked = 0

    def should_sample(self, parent_context, trace_id, name, kind, attributes, links, **_):
        if not name.startswith("invoke_agent"):
            return sampling.SamplingResult(sampling.Decision.DROP)
        self.asked += 1
        decision = sampling.Decision.RECORD_AND_SAMPLE if self.asked % 2 else sampling.Decision.DROP
        state = trace.TraceState([("rate", "2")])
        return sampling.SamplingResult(decision, {**attributes, "sample.rate": 2}, state)

    def get_description(self):
        return "every other"


async def test_the_sampler_is_asked_once_at_the_start(app, spans, metrics):
    trace.get_tracer_provider().sampler = sampling.ParentBased(sampler := EveryOther())
    agent = Shop(app).agent
    async with app.running():
        runs = []
        for _ in range(3):
            runs.append(await agent.start("hi"))
            await runs[-1].result(timeout=30)

    roots = by_run(spans)
    assert (sampler.asked, set(roots)) == (3, {runs[0].id, runs[2].id})
    assert {
        (s.attributes["sample.rate"], s.context.trace_state["rate"]) for s in roots.values()
    } == {(2, "2")}
    assert len(spans.named("chat")) == 2
    assert_no_orphan(spans)
    assert durations(metrics) == {None: 3}


class ForeignTracer(trace.Tracer):
    """Offers only the API, as another vendor's tracer does."""

    def __init__(self, inner):
        self._inner = inner

    def start_span(self, *args, **kwargs):
        return self._inner.start_span(*args, **kwargs)

    def start_as_current_span(self, *args, **kwargs):
        return self._inner.start_as_current_span(*args, **kwargs)


@slow
async def test_another_provider_gets_one_tree_with_the_true_span_in_it(app, spans, monkeypatch):
    provider = trace.get_tracer_provider()
    foreign = ForeignTracer(provider.get_tracer("foreign"))
    monkeypatch.setattr(provider, "get_tracer", lambda *_: foreign)
    agent = Agent(app, "shop", model=ScriptedModel(echo))

    @agent.step(on="message")
    async def guard(ctx: Context) -> Finish:
        return Finish("no")

    async with app.running():
        await (await agent.start("hi")).result(timeout=30)

    (top,), (run,), (step,) = map(spans.named, ["start_run shop", "invoke_agent", "process"])
    assert (top.parent, len(top.links), ending(run)) == (None, 1, COMPLETED)
    assert run.parent.span_id == step.parent.span_id == top.context.span_id
    assert run.start_time < step.start_time < step.end_time < run.end_time


def test_threads_that_share_a_tracer_each_get_their_own_ids(spans):
    tracer = trace.get_tracer("shared")

    def work(n):
        outline = deferred.Outline(f"deferred {n}", {}, None, continues=False)
        reserved = deferred.reserve(tracer, outline)
        tracer.start_span(f"plain {n}").end()
        span = deferred.start(tracer, outline, reserved, time.time_ns())
        span.end()
        return propagation.to_text(span) == reserved.trace

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(200)))
    assert len({span.context.trace_id for span in spans.named()}) == len(spans.named()) == 400


@slow
async def test_a_drain_exports_it(app, url, schema, spans):
    agent = Shop(app).agent
    with Sandbox(app, url, schema) as sandbox:
        run = await agent.start("hi")
        await sandbox.drain()
    assert ending(by_run(spans)[run.id]) == COMPLETED
