"""A unique key is the same whoever enqueues the job, and under whichever of its worker's names."""

import asyncio
import json
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from pydantic import BaseModel, Field

from stepwell import Job, NewJob, Unique
from stepwell.queue.encryption.keyring import new_key
from tests.support.waiting import until
from tests.support.workers import declare, publish

SECRETS = {"encryption_keys": [new_key()], "unique_secret": new_key()}


class Line(BaseModel):
    price: float
    note: str | None = Field(default=None, alias="Note")
    labels: list[str] = Field(default_factory=list)
    parts: list["Line"] = []


@pytest.mark.parametrize(
    ("kind", "value", "written"),
    [
        (float, 5, "5"),
        (float, 5.5, "5.500"),
        (float, 1e20, "100000000000000000000"),
        (int | None, 7, '"7"'),
        (int, 7, "7.0"),
        (Decimal, Decimal("5.5"), "5.5"),
        (UUID, UUID(int=255), '"00000000-0000-0000-0000-0000000000FF"'),
        (datetime, datetime(2030, 1, 2, 3, 4, 5, 600000, UTC), '"2030-01-02T03:04:05.6+00:00"'),
        (UUID, UUID(int=255), '"000000000000000000000000000000ff"'),
        (time, time(1, 2, 3, 500000), '"01:02:03.5"'),
        (timedelta, timedelta(hours=1), '"01:00:00"'),
        (timedelta, timedelta(days=2, minutes=3, seconds=1.5), '"2 days 00:03:01.5"'),
        (timedelta, timedelta(days=1), "86400"),
        (timedelta, timedelta(0), "0"),
        (list[Line], [Line(price=2)], '[{"price": 2}]'),
        (dict[str, float], {"a": 1}, '{"a": 1}'),
        (str, "\0\ud800é", '"\\u0000\\ud800é"'),
    ],
)
def test_arguments_give_one_key_however_they_are_written(app, make_app, sql, kind, value, written):
    @app.worker(unique=True)
    async def work(job: Job, value: kind, level: int = Field(default=3)): ...

    publish(app)
    first, args = work.enqueue_sync(value).id, f'{{"value": {written}}}'
    assert sql.value("select enqueue('work', %s::json)", args) == first
    assert make_app().enqueue_sync(NewJob.named("work", json.loads(args))).id == first


def test_a_program_that_has_an_encrypted_worker_makes_its_key_by_name_too(make_app):
    app = make_app(**SECRETS)

    @app.worker(unique=True, encrypted=True)
    async def work(job: Job, line: Line): ...

    first = work.enqueue_sync(Line(price=2)).id
    publish(app)
    assert app.enqueue_sync(NewJob.named("work", {"line": {"price": 2}})).id == first
    elsewhere = make_app(**SECRETS)
    assert elsewhere.enqueue_sync(NewJob.named("work", {"line": Line(price=2)})).id == first


@pytest.mark.parametrize("rule", [Unique(), Unique(args=["lang", "rate"])])
def test_a_default_that_is_passed_gives_the_same_key(app, make_app, sql, rule):
    @app.worker(unique=rule)
    async def work(job: Job, n: int, lang: str = "s3cret", rate: float = 1e-7, on: bool = True): ...

    publish(app)
    first, args = work.enqueue_sync(7).id, {"n": 7, "lang": "s3cret", "rate": 1e-7, "on": True}
    assert work.enqueue_sync(**args).id == first
    assert make_app().enqueue_sync(NewJob.named("work", args)).id == first
    assert sql.value("select enqueue('work', %s::json)", json.dumps(args)) == first
    assert not work.enqueue_sync(7, lang="fr").duplicate
    assert "s3cret" not in sql.value("select definition::text from published_workers")


@pytest.mark.parametrize("encrypted", [False, True])
def test_a_job_that_was_keyed_with_a_default_is_still_found(make_app, encrypted):
    async def work(job: Job, lang: str = "en"): ...

    before = declare(make_app(**SECRETS), "work", unique=True, encrypted=encrypted)
    after = make_app(**SECRETS).worker(unique=True, encrypted=encrypted)(work)
    assert before.enqueue_sync(lang="en").id == after.enqueue_sync(lang="en").id


@pytest.mark.parametrize("encrypted", [False, True])
@pytest.mark.parametrize("rule", [{"args": ["doc"]}, {"key": "doc:7"}])
def test_a_debounce_finds_the_job_under_the_former_name(make_app, sql, encrypted, rule):
    options = {"unique": Unique(**rule, on_conflict="debounce"), "encrypted": encrypted}
    first = declare(make_app(**SECRETS), "old", **options).enqueue_sync(doc=7, n=1).id
    renamed = declare(app := make_app(**SECRETS), "new", aliases=["older", "old"], **options)

    def stored():
        [job] = app.jobs.list_sync()
        return job.id, app.encryption.decrypt(job).args["n"]

    renamed.enqueue_sync(doc=7, n=2)
    assert stored() == (first, 2)
    publish(app)
    make_app(**SECRETS).enqueue_sync(NewJob.named("new", {"doc": 7, "n": 3}))
    assert stored() == (first, 3)
    assert sql.column("select job_id from unique_keys") == [first]


@pytest.mark.parametrize(("old", "new"), [("old", "new"), ("old.*", "new.*")])
def test_all_names_share_a_key_once_the_rename_is_published(app, make_app, sql, old, new):
    declare(app, new, aliases=[old], unique=True)
    publish(app)
    old, new = (name.replace("*", "x") for name in (old, new))
    first = sql.value("select enqueue(%s)", new)
    assert sql.value("select enqueue(%s)", old) == first
    assert declare(make_app(), old, unique=True).enqueue_sync().id == first
    refs = make_app().enqueue_many_sync([NewJob.named(name, {"n": 1}) for name in (old, new)])
    assert [ref.duplicate for ref in refs] == [False, True]
    assert sql.value("select enqueue(%s)", new + "y") not in (first, refs[0].id)


async def test_it_waits_for_an_open_transaction_with_the_former_name(app, make_app, sql):
    renamed = declare(app, "new", aliases=["old"], unique=True)
    with sql.connect() as conn:
        first = app.enqueue_sync(declare(make_app(), "old", unique=True).new(), conn=conn)
        second = asyncio.create_task(renamed.enqueue())
        await until(lambda: sql("select from pg_locks where not granted"))
    assert (await second).id == first.id
