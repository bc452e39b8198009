"""Arguments reach workers, chunks and steps as in a direct call, and their jobs can be found."""

from datetime import datetime
from typing import Annotated
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import AfterValidator, BaseModel, Field

from stepwell import InvalidInput, Job, Member, NewJob, Next
from stepwell.agents import Agent, Context, Finish
from stepwell.queue.encryption.keyring import new_key
from stepwell.runtime.app import core_of
from stepwell.testing import ScriptedModel
from stepwell.testing.expectation import Expectation

Cents = Annotated[int, AfterValidator(lambda amount: amount * 100)]
AT = datetime(2030, 7, 1, tzinfo=ZoneInfo("Europe/Paris"))


class Changes(BaseModel):
    nickname: str | None = None
    active: bool = True


class Edit(Changes):
    id: UUID = Field(default_factory=uuid4)


def observed(edit, amount, at):
    return [edit.model_dump(exclude_unset=True), str(edit.id), amount, str(at.tzinfo)]


EDIT = Edit(nickname="kit")
EXPECTED = [{"nickname": "kit"}, str(EDIT.id), 500, "Europe/Paris"]


@pytest.mark.parametrize("encrypted", [False, True])
async def test_in_a_worker_and_after_a_retry_from_history(make_app, encrypted):
    app = make_app(encryption_keys=[new_key()])

    @app.worker(encrypted=encrypted, max_attempts=1)
    async def update(job: Job, edit: Edit, amount: Cents, at: datetime):
        assert job.attempt > 1
        return observed(edit, amount, at)

    async with app.running():
        ref = await update.enqueue(EDIT, 5, AT)
        await app.jobs.wait(ref.id, 30)
        await app.jobs.retry(ref.id)
        info = app.encryption.decrypt(await app.jobs.wait(ref.id, 30))
    assert info.result == EXPECTED
    assert info.args["edit"] == {"nickname": "kit", "id": str(EDIT.id)}


async def test_by_name(app):
    @app.worker
    async def update(job: Job, edit: Edit, amount: Cents, at: datetime):
        return observed(edit, amount, at)

    async with app.running():
        ref = await app.enqueue(NewJob.named("update", {"edit": EDIT, "amount": 5, "at": AT}))
        assert (await app.jobs.wait(ref.id, 30)).result == EXPECTED


async def test_in_a_step(app):
    agent = Agent(app, "editor", model=ScriptedModel(lambda messages: "unused"))

    @agent.step
    async def update(ctx: Context, edit: Edit, amount: Cents, at: datetime):
        return Finish(observed(edit, amount, at))

    @agent.step(on="message")
    async def begin(ctx: Context):
        return Next(update.new(EDIT, 5, AT))

    async with app.running():
        assert (await (await agent.start("hi")).result(30)).output == EXPECTED


async def test_in_a_chunk_whose_item_is_a_model(app):
    class Item(BaseModel):
        edit: Edit
        amount: Cents
        at: datetime
        id: UUID = Field(default_factory=uuid4)

    @app.chunk_worker(Item, size=1, wait=0, unique=True)
    async def update(jobs: list[Member[Item]]):
        return [observed(job.item.edit, job.item.amount, job.item.at) for job in jobs]

    with pytest.raises(InvalidInput, match="amont: Extra inputs"):
        update.new(edit=EDIT, amont=5, at=AT)
    ref, twin = [await update.enqueue(edit=EDIT, amount=5, at=AT) for _ in range(2)]
    async with app.running():
        assert (await app.jobs.wait(ref.id, 30)).result == EXPECTED
    assert twin.duplicate


async def test_equal_values_share_a_key_and_find_their_job(app):
    @app.worker(unique=True)
    async def update(job: Job, changes: Changes): ...

    first = await update.enqueue(Changes(nickname="kit"))
    assert (await update.enqueue(Changes(nickname="kit", active=True))).id == first.id
    whole = {"changes": {"nickname": "kit", "active": True}}
    older = await app.enqueue(NewJob.named("former", whole))

    found = await app.jobs.list(args={"changes": Changes(nickname="kit")})
    assert [info.id for info in found] == [older.id, first.id]
    assert Expectation(core_of(app).registry, update, {"args": whole}).select(found) == found[1:]
