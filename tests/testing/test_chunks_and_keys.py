from dataclasses import dataclass

import pytest

from stepwell import Cancel, InvalidInput, Job, MissingKey


@dataclass
class Item:
    n: int
    text: str = ""


async def test_drain_and_perform_run_chunks_without_waiting(stepwell, app):
    calls = []

    @app.chunk_worker(Item, size=20, wait=3600, encrypted=True)
    async def halve(jobs):
        calls.append(len(jobs))
        return [job.item.n // 2 if job.item.n >= 0 else ValueError("negative") for job in jobs]

    # Large arguments are fetched apart, so that job joins late.
    await app.enqueue_many([*map(halve.new, range(24)), halve.new(24, "x" * 100_000)])
    await stepwell.assert_enqueued(halve, args={"n": 3, "text": ""})
    drained = await stepwell.drain()
    assert [each.value for each in drained.attempts] == [n // 2 for n in range(25)]
    assert await stepwell.perform(halve.new(8)) == 4
    good, bad = await stepwell.perform_chunk([halve.new(2), halve.new(-1)])
    assert (good, repr(bad)) == (1, "ValueError('negative')")
    assert calls == [20, 5, 1, 2]

    await app.enqueue_many([halve.new(2), halve.new(-1)])
    with pytest.raises(ValueError, match="negative"):
        await stepwell.drain()
    with pytest.raises(InvalidInput, match="all of one chunk worker"):
        await stepwell.perform_chunk([])
    with pytest.raises(InvalidInput, match="from 1 to 20, not 21"):
        await stepwell.perform_chunk([halve.new(1)] * 21)


def test_a_test_needs_no_key_and_sees_plain_values(stepwell, app):
    @app.worker(encrypted=True, unique=True)
    def charge(job: Job, card: str):
        return card.upper()

    @app.chunk_worker(Item, size=2)
    def refuse(jobs):
        return Cancel("no")

    ref = charge.enqueue_sync("a visa")
    assert "a visa" not in str(app.jobs.get_sync(ref.id).args)
    stepwell.assert_enqueued_sync(charge, args={"card": "a visa"})
    with pytest.raises(AssertionError, match="'card': 'a visa'"):
        stepwell.assert_not_enqueued_sync(charge, args={"card": "a visa"})
    stepwell.drain_sync()
    assert stepwell.assert_enqueued_sync(charge, state="completed").result == "A VISA"
    assert stepwell.perform_chunk_sync([refuse.new(1)]) == [Cancel("no")]

    stepwell.__exit__(None, None, None)
    with pytest.raises(MissingKey):
        app._core.keyring.current()
