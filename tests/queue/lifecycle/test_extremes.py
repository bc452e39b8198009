from stepwell import NewJob
from stepwell.queue.admin import job_admin
from tests.support.hand import load


def test_cancelling_ten_thousand_jobs_sends_one_short_notification(sql, hand):
    load(sql, 10_000)
    hand.claim(500)
    with sql.connect(autocommit=True) as listener:
        listener.execute(f"listen {sql.value('select channel()')}")
        assert len(hand.run(job_admin.change("cancel", list(range(1, 10_001)), True))) == 10_000
        sql("select pg_notify(channel(), 'end')")
        heard = [each.payload for each in listener.notifies(timeout=30, stop_after=2)]
    assert heard == ["control", "end"]
    assert sql.states() == {"cancelled": 10_000}


async def test_the_longest_names_with_quotes_in_them_work(app):
    name = "'\"\\ %s {a,b}".ljust(128, "😀")

    @app.worker(name=name, queue=name, tags=[name], unique=name * 32)
    async def odd(job):
        return [job.worker, job.queue, *job.tags]

    async with app.running():
        assert (await app.jobs.wait((await odd.enqueue()).id, 30)).result == [name] * 3


def test_a_batch_too_large_for_one_json_value_keeps_its_order_and_its_keys(app, sql):
    jobs = [NewJob.named("work", {"n": n}) for n in range(5100)]
    jobs[0] = jobs[-1] = jobs[0].options(unique="key")
    refs = app.enqueue_many_sync(jobs)
    stored = dict(sql("select id, (args ->> 'n')::int from jobs"))
    assert [stored[ref.id] for ref in refs] == [*range(5099), 0]
    assert [ref.duplicate for ref in refs] == [False] * 5099 + [True]
