"""Erasing the subject of a job that other jobs are tied to."""

import pytest

from stepwell import Batch, NewJob, ResultNotStored, Retention, Unique, Workflow
from stepwell.queue.flows import upstream, workflows
from stepwell.queue.storage import prune
from tests.queue.flows.by_hand import change, fork, returned, start, summary, upstream_of
from tests.support.dump import tables_holding
from tests.support.hand import blocked, completed, failed, ids, work

TEXT = "JaneDoe"
ERASE = "select erase_subjects('{jane}', false)"
ERASED = "it was erased"


def personal(**options) -> NewJob:
    return work({"text": TEXT}, tags=[TEXT], meta={"text": TEXT}, **options)


def give_subject(sql):
    """Also leaves the text wherever an attempt can."""
    sql(
        "update live_jobs set subject = 'jane', checkpoint = args, progress = args,"
        " errors = jsonb_build_array(jsonb_build_object("
        "     'type', 'Error', 'message', args, 'attempt', 1, 'at', now())),"
        """ follow_up = '{"worker": "report"}' where strpos(args::text, %s) > 0""",
        TEXT,
    )


def is_needed(sql):
    return sql.value("select subjects_needed('{jane}')")


def erase(sql):
    assert tables_holding(sql, TEXT)
    sql(ERASE)
    assert tables_holding(sql, TEXT) == tables_holding(sql, "jane") == set()
    assert not is_needed(sql)


@pytest.mark.parametrize("keep", [3600, 0])
async def test_a_join_keeps_an_entry_for_each_erased_job(sql, hand, keep):
    hand.run(prune.set_retention(Retention(completed=keep)))
    then = fork(hand, personal(unique=Unique("k", period=60)), personal(), personal(), work())
    give_subject(sql)
    done, bad, _, others = hand.poll()
    assert not is_needed(sql)
    hand.finish(returned(done, TEXT), failed(bad, "discarded"), returned(others, "kept"))
    assert is_needed(sql)
    erase(sql)

    assert ids(hand.poll()) == [then]
    jobs = await upstream_of(hand, then)
    assert summary(jobs) == [ERASED, "discarded", "cancelled", "kept"]
    with pytest.raises(ResultNotStored, match=ERASED):
        _ = jobs[0].result


def test_a_result_is_not_needed_once_then_has_ended(sql, hand):
    fork(hand, personal())
    give_subject(sql)
    hand.finish(returned(*hand.poll(), TEXT))
    hand.finish(completed(*hand.poll()))
    assert not is_needed(sql)
    erase(sql)


async def test_an_erasure_finds_a_result_that_is_being_copied(sql, hand, other):
    hourly = Unique("k", period=3600)
    hand.enqueue(personal(unique=hourly))
    give_subject(sql)
    hand.finish(returned(*hand.poll(), TEXT))
    hand.begin()
    then = fork(hand, work(unique=hourly))
    erasing = await blocked(sql, other, other.conn.execute, ERASE)
    hand.conn.execute("commit")
    await erasing
    assert summary(await upstream_of(hand, then)) == [ERASED]
    assert tables_holding(sql, TEXT) == set()


@pytest.mark.parametrize("kind", ["workflow", "join"])
async def test_a_large_result_that_is_erased_while_it_is_read_is_not_none(sql, hand, kind):
    if kind == "join":
        reader, read = fork(hand, personal()), upstream.in_join
    else:
        reader = start(hand, Batch([personal()], on_end=work())).job_ids[-1]
        read = upstream.in_workflow
    give_subject(sql)
    hand.finish(returned(*hand.poll(), TEXT * 10_000))

    async def run(statement):
        if statement.size:
            erase(sql)
        return hand.run(statement)

    assert summary(await read(run, reader, None)) == [ERASED]


async def test_a_workflow_goes_on_and_counts_its_erased_jobs(sql, hand):
    flow = Workflow("w")
    flow.add("done", personal())
    flow.add("running", personal())
    flow.add("reader", work(), after=["done", "running"], if_failed="run")
    flow.add("dependant", work(), after="running")
    ref = start(hand, flow)
    give_subject(sql)
    done, running = hand.poll()
    hand.finish(returned(done, TEXT))
    assert is_needed(sql)
    erase(sql)

    (reader,) = hand.poll()
    assert summary(await upstream_of(hand, reader.id, upstream.in_workflow)) == [
        ERASED,
        "cancelled",
    ]
    hand.finish(completed(reader))
    assert change(hand, "retry", done.id, running.id) == []
    hand.run(workflows.change("retry", ref.id, False))
    (info,) = hand.run(workflows.get(ref.id))
    assert (info.state, info.counts["completed"], info.counts["cancelled"]) == ("cancelled", 2, 2)

    sql("update workflows set expires_at = '-infinity'")
    hand.run(prune.workflows(9))
    assert sql("select from jobs") == []


@pytest.mark.parametrize("in_workflow", [True, False])
def test_a_sequence_that_an_erased_job_halted_goes_on(sql, hand, in_workflow):
    head = personal(sequence="k", sequence_failure="halt")
    start(hand, Batch([head])) if in_workflow else hand.enqueue(head)
    behind = hand.enqueue(work(sequence="k"))
    give_subject(sql)
    hand.finish(failed(*hand.poll(), "discarded"))
    assert hand.poll() == []
    erase(sql)
    assert ids(hand.poll()) == ids(behind)
