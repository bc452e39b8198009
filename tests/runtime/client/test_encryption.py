"""Nothing that an encrypted job is given or produces is readable in a row, a log or a span."""

import hashlib
import logging
from datetime import UTC, datetime

import pytest
from pydantic_core import PydanticSerializationError

from stepwell import (
    App,
    Cancel,
    ConfigError,
    Ended,
    InvalidInput,
    Job,
    KeyUse,
    MissingKey,
    NewJob,
    Next,
    Unique,
)
from stepwell.queue.encryption import envelope, rotation
from stepwell.queue.encryption.keyring import new_key
from stepwell.queue.lifecycle import enqueue
from tests.runtime.client.secrets_kept import (
    CARD,
    NEW,
    NEW_ID,
    OLD,
    OLD_ID,
    SECRET,
    TELLTALE,
    echoing,
    everything_stored,
)
from tests.support.waiting import until


@pytest.fixture
def app(make_app):
    return make_app(encryption_keys=[OLD], unique_secret=SECRET)


async def test_every_way_to_enqueue_stores_only_ciphertext(app, sql, spans, caplog):
    caplog.set_level(logging.DEBUG, "stepwell")
    echo, seen = echoing(app), []
    new = echo.new(CARD)

    @app.around_enqueue
    def middleware(jobs):
        seen.extend(job.args.get("card") for job in jobs if job.worker == "echo")
        yield [job.options(tags=["seen"]) for job in jobs]

    @app.worker
    async def plain(job: Job):
        await job.enqueue_once(new)
        return Next(new, then=new)

    app.cron("0 0 1 1 *", new)
    await echo.enqueue(CARD)
    await app.enqueue_many([new, plain.new(), new.options(unique=True)])
    app.enqueue_sync(new)
    with sql.connect() as conn:
        app.enqueue_sync(new, conn=conn)
    assert TELLTALE not in everything_stored(sql)

    async with app.running():
        await until(lambda: sql("update cron_entries set next_at = '2020-01-01' returning 1"))
        await until(lambda: sql.states() == {"completed": 10})

    jobs = await app.jobs.list(worker="echo")
    assert seen == [CARD] * len(jobs)
    for job in jobs:
        assert envelope.is_encrypted(job.args)
        assert envelope.is_encrypted(job.result)
        readable = app.encryption.decrypt(job)
        assert (readable.args, readable.result) == ({"card": CARD}, CARD)
    traced = "".join(span.to_json() for span in spans.named())
    assert TELLTALE not in everything_stored(sql) + caplog.text + traced
    # A path that forgets to encrypt stores nothing.
    with pytest.raises(PydanticSerializationError):
        enqueue.insert([new.spec], notify=False)


async def test_errors_checkpoints_and_follow_ups_are_hidden_too(app, sql, caplog):
    told = {}

    @app.worker(encrypted=True)
    async def cleared(job: Job, ended: Ended):
        told["cleared"] = ended.args, ended.error.message

    @app.worker
    async def uncleared(job: Job, ended: Ended):
        told["uncleared"] = envelope.is_encrypted(ended.args), ended.error.message

    def backoff(attempt, error):
        raise ValueError(error)

    @app.worker(encrypted=True, max_attempts=2, backoff=backoff, follow_up=cleared)
    async def fails(job: Job, card: str):
        if job.checkpoint is None:
            await job.save_checkpoint(job.args)
        raise ValueError(f"{job.attempt}: {job.checkpoint['card']}")

    @app.worker(encrypted=True, follow_up=uncleared)
    def cancels(job: Job, card: str):
        return Cancel(card)

    @app.worker(encrypted=True, max_attempts=1)
    async def strict(job: Job, cards: dict[str, int]): ...

    failing = await fails.enqueue(CARD)
    await cancels.enqueue(CARD)
    invalid = await app.enqueue(strict.new_encoded(f'{{"cards": {{"{CARD}": "x"}}}}'))
    async with app.running():
        await until(lambda: sql.states().get("retryable") and app.jobs.retry(failing.id))
        await until(lambda: sql.states() == {"completed": 2, "cancelled": 1, "discarded": 2})

    assert TELLTALE not in everything_stored(sql) + caplog.text
    assert told == {"cleared": ({"card": CARD}, f"2: {CARD}"), "uncleared": (True, "(encrypted)")}
    stored = await app.jobs.get(failing.id)
    assert str(stored.errors[0]) == "ValueError: (encrypted)"
    first, second = app.encryption.decrypt(stored).errors
    assert (first.message, second.message) == (f"1: {CARD}", f"2: {CARD}")
    assert "in fails" in second.traceback
    assert CARD in app.encryption.decrypt(await app.jobs.get(invalid.id)).errors[0].message


async def test_unique_keys_cannot_be_guessed_and_outlive_a_rotation(app, make_app, sql):
    rotated = make_app(encryption_keys=[NEW, OLD], unique_secret=SECRET)
    before, after = echoing(app), echoing(rotated)
    debounce = Unique(args=["card"], on_conflict="debounce")

    async def is_duplicate(worker, unique, *args, **kwargs):
        return (await app.enqueue(worker.new(*args, **kwargs).options(unique=unique))).duplicate

    assert not await is_duplicate(before, True, card=CARD, n=1)
    assert await is_duplicate(after, True, n=1, card=CARD)
    assert not await is_duplicate(after, True, CARD, 2)
    assert not await is_duplicate(before, CARD, "a")
    assert await is_duplicate(after, CARD, "b")
    assert not await is_duplicate(before, debounce, CARD, 3)
    assert await is_duplicate(after, debounce, CARD, 4)
    [newest] = await app.jobs.list(limit=1)
    assert rotated.encryption.decrypt(newest).args == {"card": CARD, "n": 4}

    stored = everything_stored(sql)
    assert TELLTALE not in stored
    assert hashlib.sha256(f"key {CARD}".encode()).hexdigest() not in stored
    # Whoever has the keys but not the secret cannot make the same hash.
    other = echoing(make_app(encryption_keys=[OLD], unique_secret=new_key()))
    assert not await is_duplicate(other, True, CARD, 1)
    with pytest.raises(MissingKey, match="STEPWELL_UNIQUE_SECRET"):
        await is_duplicate(echoing(make_app(encryption_keys=[OLD])), True, CARD)


@pytest.mark.parametrize("keys", [[], [NEW]], ids=["none", "another"])
async def test_a_node_without_the_key_spends_no_attempt(app, make_app, sql, caplog, keys):
    ref = await app.enqueue(echoing(app).new(CARD).options(max_attempts=1))
    lacking = make_app(encryption_keys=keys)
    echoing(lacking)
    async with lacking.running():
        await until(lambda: sql.states() == {"scheduled": 1})

    info = await app.jobs.get(ref.id)
    assert (info.attempt, info.errors[0].type) == (0, "MissingKey")
    assert f"key {OLD_ID} is needed" in info.errors[0].message
    assert info.errors[0].message in caplog.text
    with pytest.raises(MissingKey, match=OLD_ID):
        lacking.encryption.decrypt(info)
    with pytest.raises(InvalidInput, match=r"app\.jobs\.get"):
        app.encryption.decrypt(ref)

    await app.jobs.retry(ref.id)
    async with app.running():
        done = app.encryption.decrypt(await app.jobs.wait(ref.id, 30))
    assert (done.attempt, done.result) == (1, CARD)


async def test_plain_and_encrypted_jobs_mix_while_a_worker_changes_over(app, make_app, sql):
    echo, odd = echoing(app), "\0\ud800" + "x" * 100_000
    keyless = make_app(encryption_keys=[])
    with pytest.raises(MissingKey, match="no key to encrypt with"):
        await echoing(keyless).enqueue(CARD)
    plain = await make_app().worker(name="echo")(echo.function).enqueue("plain")
    async with keyless.running():  # It could run the job, but not keep its result.
        await until(lambda: sql.states() == {"scheduled": 1})
    await app.jobs.retry(plain.id)
    async with app.running():
        info = await app.jobs.wait(plain.id, 30)
    assert (info.args, envelope.is_encrypted(info.result)) == ({"card": "plain"}, True)

    reverted = make_app(encryption_keys=[OLD])
    reverted.worker(name="echo", max_attempts=1)(echo.function)
    large = await echo.enqueue(odd)
    damaged = await app.enqueue(
        NewJob.named("echo", {"$encrypted": info.result["$encrypted"][:-9]}, max_attempts=1)
    )
    async with reverted.running():
        info = await app.jobs.wait(large.id, 30)
        assert "altered or damaged" in (await app.jobs.wait(damaged.id, 30)).errors[0].message
    assert envelope.is_encrypted(info.result)
    assert app.encryption.decrypt(info).result == odd


async def test_an_encrypted_checkpoint_is_opened_after_its_worker_turns_plain(app, make_app, sql):
    async def resumes(job: Job):
        if job.checkpoint is None:
            await job.save_checkpoint(CARD)
            raise ValueError
        return job.checkpoint

    reverted = make_app(encryption_keys=[OLD])
    app.worker(encrypted=True)(resumes)
    ref = await reverted.worker(max_attempts=1)(resumes).enqueue()
    for each in (app, reverted):
        await app.jobs.retry(ref.id)
        async with each.running():
            info = await app.jobs.wait(ref.id, 30)
    assert envelope.is_encrypted(info.result)
    assert app.encryption.decrypt(info).result == CARD


async def test_reencrypting_frees_the_old_key(app, make_app, sql, monkeypatch):
    monkeypatch.setattr(rotation, "_PAGE", 3)
    later = datetime(2999, 1, 1, tzinfo=UTC)

    def define(app):
        @app.worker(encrypted=True, at=later)
        async def cleared(job: Job, ended: Ended):
            return [ended.args, ended.error.message]

        @app.worker(encrypted=True, max_attempts=1, follow_up=cleared)
        async def resumes(job: Job, card: str):
            if job.checkpoint is None:
                await job.save_checkpoint(card)
                raise ValueError(card)
            return job.checkpoint

        return echoing(app), resumes

    echo, resumes = define(app)
    waiting = echo.new(CARD).options(at=later)
    refs = await app.enqueue_many([resumes.new(CARD), *[echo.new(CARD), waiting] * 3])
    await app.enqueue(NewJob.named("plain", {"text": "\0"}))
    async with app.running():
        await until(lambda: sql.value("select count(*) from finished_jobs") == 4)

    rotated, final = make_app(encryption_keys=[NEW, OLD]), make_app(encryption_keys=[NEW])
    assert await final.encryption.reencrypt() == 0
    assert await final.encryption.usage() == [
        KeyUse(NEW_ID, 1, 0, 0, 0),
        KeyUse(OLD_ID, None, 4, 4, 0),
    ]
    with sql.connect() as conn:
        conn.execute("select from live_jobs where id = %s for update", [refs[2].id])
        assert await rotated.encryption.reencrypt() == 7
    assert rotated.encryption.usage_sync()[1] == KeyUse(OLD_ID, 2, 1, 0, 0)
    assert rotated.encryption.reencrypt_sync() == 1
    assert await rotated.encryption.usage() == [
        KeyUse(NEW_ID, 1, 4, 4, 0),
        KeyUse(OLD_ID, 2, 0, 0, 0),
    ]

    define(final)
    await final.jobs.retry_many(state=["scheduled", "discarded"])
    async with final.running():
        await until(lambda: sql.states() == {"completed": 8, "available": 1})
    results = [final.encryption.decrypt(job).result for job in await final.jobs.list()]
    assert results == [[{"card": CARD}, CARD], None, *[CARD] * 7]


async def test_a_job_that_changed_since_it_was_read_is_not_overwritten(app, sql):
    ref = await echoing(app).enqueue(CARD)
    [before] = (await app._core.database.run(rotation.read("live_jobs", [ref.id]))).values()
    sql("update live_jobs set checkpoint = '1'")
    rewrite = rotation.Rewrite(ref.id, before, ["{}", None, None])
    assert await app._core.database.run(rotation.replace("live_jobs", [rewrite])) == 0


async def test_wrong_settings_are_refused_without_being_shown(monkeypatch):
    with pytest.raises(ConfigError, match="must be a list of keys"):
        App(encryption_keys=OLD)
    monkeypatch.setenv("STEPWELL_ENCRYPTION_KEYS", f"{NEW}, hunter2")
    with pytest.raises(MissingKey, match=r"^key 2 in .* is not 32 bytes") as refusal:
        await App().running().__aenter__()
    assert "hunter2" not in str(refusal.value)
    with pytest.raises(ConfigError, match="would store an encrypted argument in plain text"):
        App().worker(encrypted=True, partition_by="card")(lambda job, card: None)


@pytest.mark.parametrize(("keys", "lacking"), [([], "no key"), ([OLD], "STEPWELL_UNIQUE_SECRET")])
async def test_a_node_that_could_not_fire_a_cron_entry_does_not_start(make_app, sql, keys, lacking):
    app = make_app(encryption_keys=keys)
    app.cron("* * * * *", echoing(app).new(CARD).options(unique="card"))

    with pytest.raises(MissingKey, match=lacking):
        async with app.running():
            pass
    assert sql("select from nodes") == []
