"""How the command shows a result that was not stored, and large values."""

import tracemalloc

import pytest

from stepwell import Job, NewJob


@pytest.mark.slow
async def test_a_result_that_was_not_stored_is_shown_with_its_cause(app, cli, flags):
    @app.worker
    async def measure(job: Job):
        return float("nan")

    async with app.running():
        ref = await measure.enqueue()
        await app.jobs.wait(ref.id, 30)
    assert "result    not stored: " in cli(*flags, "jobs", "show", str(ref.id)).out
    assert "ResultNotStored" in cli(*flags, "jobs").out
    assert '"result_error": {"attempt": 1' in cli(*flags, "jobs", "--json").out


def test_the_table_loads_no_large_arguments_and_json_has_them_all(app, run):
    blob = "ab" * 2**20
    app.enqueue_many_sync([NewJob.named("import", {"blob": blob})] * 4)
    run("jobs --limit 1 --state cancelled")  # What the command imports must not count.
    tracemalloc.start()
    try:
        table = run("jobs").out
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert table.count("(large)") == 4
    assert peak < len(blob)
    assert [job["args"] for job in run.json("jobs")] == [{"blob": blob}] * 4
