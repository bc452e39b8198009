"""The spans of the time in which a job waited."""

import asyncio

import pytest

from stepwell import Job, Next, Signal, Snooze, Workflow
from stepwell.telemetry.waits import DatabaseClock, nanoseconds
from tests.support.waiting import until

PAUSE = 0.1


@pytest.fixture
def app(make_app):
    return make_app(poll=0.1, grace=0, lease=2)


@pytest.fixture
def idle(app):
    return app.worker(name="idle", trace="continue")(lambda job: None)


def waits(spans):
    """Any job can wait for a slot on a busy machine, so those waits are left out."""
    return [span for span in spans.named("wait") if span.name != "wait slot"]


def seconds(span):
    return (span.end_time - span.start_time) / 1e9


async def has_waited(sql, worker):
    since = "coalesce(wait_began_at, created_at) < clock_timestamp() - interval '0.1 s'"
    query = f"select id from live_jobs where worker = %s and token is null and {since}"
    await until(lambda: sql(query, worker))


async def test_each_wait_of_a_job_says_what_it_was_for(app, sql, spans):
    calls = []

    @app.worker(trace="continue", partition="acme", backoff=lambda *_: PAUSE)
    async def work(job: Job):
        calls.append(job.attempt)
        if len(calls) == 1:
            raise ValueError
        if len(calls) == 2:
            return Snooze(PAUSE)
        answer = await job.signal("paid", timeout=600)
        return None if isinstance(answer, Signal) else answer

    await app.enqueue(work.new().options(delay=PAUSE))
    async with app.running():
        await until(lambda: sql.value("select awaiting from live_jobs"))
        await has_waited(sql, "work")
        await app.signals.send("paid")
        await until(lambda: len(spans.named("process")) == 4)

    delay, retry, snooze, signal = found = waits(spans)
    assert [s.name for s in found] == ["wait delay", "wait retry", "wait snooze", "wait signal"]
    assert [seconds(s) for s in (delay, retry, snooze)] == pytest.approx([PAUSE] * 3, abs=0.001)
    assert PAUSE <= seconds(signal) < 600
    (send,) = spans.named("send")
    for wait, attempt in zip(found, spans.named("process work"), strict=True):
        assert wait.end_time <= attempt.start_time
        assert wait.parent.span_id == attempt.parent.span_id == send.context.span_id
        assert {span.attributes["stepwell.partition"] for span in (wait, attempt, send)} == {"acme"}


async def test_only_a_job_in_a_larger_trace_shows_its_wait_for_a_slot(app, idle, sql, spans):
    continued = await idle.enqueue()
    await app.enqueue(idle.new().options(trace="link"))
    an_hour_ago = "now() - interval '1 hour'"
    sql(f"update live_jobs set run_at = {an_hour_ago}, created_at = {an_hour_ago}")
    async with app.running():
        await until(lambda: len(spans.named("process")) == 2)

    (wait,) = spans.named("wait")
    assert (wait.name, wait.attributes["messaging.message.id"]) == ("wait slot", str(continued.id))
    assert seconds(wait) >= 3600


@pytest.mark.parametrize("reason", ["children", "upstream", "sequence"])
async def test_a_job_that_waits_for_other_jobs(app, idle, sql, spans, reason):
    gate = asyncio.Event()

    @app.worker
    async def slow(job: Job):
        await gate.wait()

    if reason == "children":
        await app.worker(name="fan")(lambda job: Next(slow.new(), then=idle.new())).enqueue()
    elif reason == "upstream":
        flow = Workflow("pair")
        flow.add("first", slow.new())
        flow.add("second", idle.new(), after="first")
        await app.workflows.enqueue(flow)
    else:
        await app.enqueue_many([each.new().options(sequence="s") for each in (slow, idle)])
    async with app.running():
        await has_waited(sql, "idle")
        gate.set()
        await until(lambda: spans.named("process idle"))

    (wait,) = waits(spans)
    assert (wait.name, wait.attributes["messaging.stepwell.worker"]) == (f"wait {reason}", "idle")
    assert seconds(wait) >= PAUSE


async def test_a_lost_attempt_and_the_wait_for_its_rescue_leave_no_gap(app, idle, sql, spans):
    await idle.enqueue()
    claim = "node = 1, token = 1, attempt = 1, started_at = now() - interval '60 s'"
    sql(f"update live_jobs set {claim}")
    async with app.running():
        await until(lambda: len(spans.named("process")) == 2)

    lost, _ = sorted(spans.named("process"), key=lambda span: span.start_time)
    (wait,) = waits(spans)
    assert (wait.name, wait.start_time, seconds(wait)) == ("wait rescue", lost.end_time, 2)
    assert seconds(lost) >= 58


async def test_a_span_has_the_name_of_the_worker_that_matched(app, sql, spans):
    app.worker(name="report.*")(lambda job: None)
    sql("select enqueue('report.4711')")
    async with app.running():
        (span,) = await until(lambda: spans.named("process"))

    assert span.name == "process report.*"
    assert span.attributes["messaging.stepwell.worker"] == "report.4711"


@pytest.mark.parametrize(("lag", "shift"), [(0.01, 0), (30, 30), (-30, -30)])
def test_times_are_moved_only_if_the_clocks_differ(lag, shift):
    claimed = "2026-01-01T12:00:00.5+01:00"
    clock = DatabaseClock(claimed, nanoseconds(claimed) + int(lag * 1e9))
    assert clock(claimed) == nanoseconds(claimed) + shift * 10**9
