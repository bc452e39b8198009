"""The spans and metrics of a job's life."""

import asyncio

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.trace import SpanKind, StatusCode

from stepwell import App, Cancel, Job, Next, SchemaError, Snooze
from tests.support.waiting import until

OUTCOME = "messaging.stepwell.outcome"


@pytest.fixture
def app(make_app):
    return make_app(poll=0.1, grace=0, lease=2)


@pytest.fixture
def greet(app):
    @app.worker(queue="mail")
    async def greet(job: Job):
        pass

    return greet


async def processed(app, spans, count=1):
    async with app.running():
        await until(lambda: len(spans.named("process")) >= count)
    return spans.named("process")


def linked(span):
    return [link.context.span_id for link in span.links]


async def test_an_attempt_starts_a_trace_that_links_to_its_enqueue(app, greet, spans):
    with trace.get_tracer("test").start_as_current_span("request") as request:
        ref = await greet.enqueue()
        (process,) = await processed(app, spans)

    (send,) = spans.named("send")
    assert (send.name, send.kind) == ("send mail", SpanKind.PRODUCER)
    assert (process.name, process.kind) == ("process greet", SpanKind.CONSUMER)
    assert send.parent == request.get_span_context()
    assert process.parent is None
    assert linked(process) == [send.context.span_id]
    for span, operation in ((send, "send"), (process, "process")):
        assert span.attributes["messaging.system"] == "stepwell"
        assert span.attributes["messaging.operation.name"] == operation
        assert span.attributes["messaging.destination.name"] == "mail"
        assert span.attributes["messaging.message.id"] == str(ref.id)
        assert span.attributes["messaging.stepwell.worker"] == "greet"
    assert process.attributes["messaging.stepwell.attempt"] == 1
    assert process.attributes["messaging.stepwell.wait"] > 0
    assert len(spans.named()) == 3  # Idle services emit nothing.


async def test_a_batch_has_one_span(app, greet, spans):
    await app.enqueue_many([greet.new()] * 3)

    attempts = await processed(app, spans, 3)

    (send,) = spans.named("send")
    assert send.attributes["messaging.batch.message_count"] == 3
    assert [linked(span) for span in attempts] == [[send.context.span_id]] * 3


@pytest.mark.parametrize("mode", ["link", "continue"])
async def test_a_successor_stays_in_the_trace_only_on_request(app, greet, spans, mode):
    @app.worker
    async def first(job: Job):
        return Next(greet.new().options(trace=mode))

    await app.enqueue(first.new().options(trace="continue"))
    parent, child = await processed(app, spans, 2)

    assert parent.parent.span_id == spans.named("send")[0].context.span_id
    assert linked(child) == [parent.context.span_id]
    assert (child.context.trace_id == parent.context.trace_id) == (mode == "continue")


async def test_a_workers_own_spans_are_children_of_its_attempt(app, spans):
    @app.worker
    async def in_task(job: Job):
        trace.get_tracer("test").start_span(f"own {job.id}").end()

    @app.worker
    def in_thread(job: Job):
        trace.get_tracer("test").start_span(f"own {job.id}").end()

    await app.enqueue_many([in_task.new(), in_thread.new()])

    for attempt in await processed(app, spans, 2):
        (own,) = spans.named(f"own {attempt.attributes['messaging.message.id']}")
        assert own.parent == attempt.context


async def test_a_worker_can_choose_its_attempts_parent(app, greet, spans):
    async def choose(job, arguments):
        return f"00-{7:032x}-{8:016x}-01"

    greet.trace_parent = choose
    await greet.enqueue()

    (process,) = await processed(app, spans)

    assert (process.context.trace_id, process.parent.span_id) == (7, 8)


async def test_a_malformed_stored_context_is_ignored(app, greet, spans, sql):
    sql("select enqueue('greet', queue => 'mail', trace => 'continue', traceparent => 'x y z')")

    (process,) = await processed(app, spans)

    assert (process.parent, linked(process)) == (None, [])
    assert process.attributes[OUTCOME] == "completed"


def fail():
    raise ValueError("a secret")


@pytest.mark.parametrize(
    ("outcome", "ending", "attempts", "error"),
    [
        ("completed", lambda: None, 1, None),
        ("snoozed", lambda: Snooze(60), 1, None),
        ("cancelled", Cancel, 1, None),
        ("retry", fail, 2, "ValueError"),
        ("discarded", fail, 1, "ValueError"),
    ],
)
async def test_each_outcome_is_on_the_span_and_counted(
    app, spans, metrics, outcome, ending, attempts, error
):
    @app.worker(max_attempts=attempts, backoff=lambda *_: 60)
    async def work(job: Job):
        return ending()

    await work.enqueue()
    (process,) = await processed(app, spans)

    assert process.attributes[OUTCOME] == outcome
    assert process.attributes.get("error.type") == error
    assert process.status.status_code == (StatusCode.ERROR if error else StatusCode.UNSET)
    assert "secret" not in process.to_json()
    (counted,) = metrics.points("stepwell.job.outcomes")
    assert (counted.attributes[OUTCOME], counted.value) == (outcome, 1)
    (timed,) = metrics.points("messaging.process.duration")
    assert (timed.attributes.get("error.type"), timed.count) == (error, 1)


async def test_a_rescue_stands_in_for_the_span_that_died_with_its_node(app, greet, spans, sql):
    await app.enqueue(greet.new().options(trace="continue"))
    sql("update live_jobs set node = 1, token = 1, attempt = 1, started_at = now()")

    attempts = await processed(app, spans, 2)

    by_number = {span.attributes["messaging.stepwell.attempt"]: span for span in attempts}
    assert [by_number[n].attributes[OUTCOME] for n in (1, 2)] == ["rescued", "completed"]
    assert by_number[1].status.status_code == StatusCode.ERROR
    assert {span.parent.span_id for span in attempts} == {spans.named("send")[0].context.span_id}
    assert spans.named("rescue")[0].attributes["stepwell.rescue.jobs"] == 1


async def test_an_interrupted_attempt_says_whether_its_claim_still_held(app, spans):
    started = []

    @app.worker
    async def hangs(job: Job):
        started.append(job.id)
        await asyncio.Event().wait()

    async with app.running():
        await app.enqueue_many([hangs.new()] * 2)
        await until(lambda: len(started) == 2)
        await app.jobs.cancel(started[0])
        await until(lambda: spans.named("process"))

    assert [span.attributes[OUTCOME] for span in spans.named("process")] == ["lost", "released"]


async def test_metrics_need_no_tracer_and_carry_no_ids(app, greet, metrics, sql):
    await app.enqueue_many([greet.new()] * 3)
    async with app.running():
        await until(lambda: sql.states() == {"completed": 3})

    for name in ("messaging.client.sent.messages", "messaging.client.consumed.messages"):
        (point,) = metrics.points(name)
        assert (point.value, point.attributes["messaging.destination.name"]) == (3, "mail")
    assert [point.count for point in metrics.points("messaging.client.operation.duration")] == [1]
    assert [point.count for point in metrics.points("stepwell.job.wait.duration")] == [3]


async def test_a_failed_enqueue_is_marked(url, greet, spans, metrics):
    with pytest.raises(SchemaError):
        await App(url, schema="never_migrated").enqueue(greet.new())

    (send,) = spans.named("send")
    (sent,) = metrics.points("messaging.client.sent.messages")
    assert send.status.status_code == StatusCode.ERROR
    assert send.attributes["error.type"] == sent.attributes["error.type"] == "SchemaError"


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
async def test_a_span_processor_that_raises_harms_no_job(make_app, spans, sql, hook):
    app = make_app(queues={"default": 5})
    await app.enqueue_many([app.worker(name="work")(lambda job: None).new()] * 20)
    broken = type("Broken", (SpanProcessor,), {hook: lambda *_, **__: fail()})
    trace.get_tracer_provider().add_span_processor(broken())

    async with app.running():
        await until(lambda: sql.states() == {"completed": 20})

    assert sql("select distinct attempt from jobs") == [(1,)]
