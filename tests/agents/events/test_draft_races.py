"""A draft never outlives its run, however its writes fall beside the run's other changes."""

import asyncio
import json

import pytest

from tests.agents.events.speaker import Speaker, showing
from tests.agents.screen import Screen
from tests.support.waiting import until

# Unlike `run.cancel()`, this leaves the job running, as it does until the cancel reaches its node.
CANCEL = "select cancel_run(%s, 'enough', false)"


@pytest.fixture
async def write(app, sql):
    """The fields of a write by a turn that is waiting for its model."""
    speaker = Speaker(app)
    async with app.running():
        run = await speaker.agent.start("hi", conversation_id="c")
        [(job, attempt)] = await until(
            lambda: sql("select id, attempt from jobs where state = 'executing'")
        )
        yield {"conversation": "c", "run": run.id, "job": job, "attempt": attempt, "at": 1}
        speaker.say(None)


def store(conn, write, text, start=0):
    block = {"stream": 7, "start": start, "stop": start + len(text), "escaped": text}
    return conn.execute("select write_drafts(%s)", [json.dumps([write | block])]).fetchone()[0]


def is_blocked(sql, conn):
    return sql.value("select pg_blocking_pids(%s) <> '{}'", conn.info.backend_pid)


@pytest.mark.parametrize("earlier", ["", "We"])
async def test_a_write_during_a_cancel_leaves_no_draft(sql, write, earlier):
    with sql.connect(autocommit=True) as writer, sql.connect() as canceller:
        if earlier:
            store(writer, write, earlier)
        canceller.execute(CANCEL, [write["run"]])
        writing = asyncio.create_task(asyncio.to_thread(store, writer, write, "Well, "))
        await until(lambda: writing.done() or is_blocked(sql, writer))
        canceller.commit()
        await writing
    assert sql("select from drafts") == []


@pytest.mark.parametrize("earlier", ["", "We"])
async def test_a_cancel_during_a_write_keeps_its_text_in_the_transcript(sql, write, earlier):
    with sql.connect() as writer, sql.connect(autocommit=True) as canceller:
        if earlier:
            store(writer, write, earlier)
            writer.commit()
        store(writer, write, "ll, " if earlier else "Well, ", start=len(earlier))
        cancelling = asyncio.create_task(
            asyncio.to_thread(canceller.execute, CANCEL, [write["run"]])
        )
        await until(lambda: cancelling.done() or is_blocked(sql, canceller))
        writer.commit()
        await cancelling
    assert sql("select from drafts") == []
    assert sql.column("select body ->> 'text' from messages order by position") == ["hi", "Well, "]


async def test_a_locked_run_stalls_no_other_stream_and_its_own_text_follows(app, sql):
    locked, free = Speaker(app, "locked"), Speaker(app, "free")
    async with app.running():
        held, other = await locked.agent.start("hi"), await free.agent.start("hi")
        await until(lambda: sql.states() == {"executing": 2})
        with sql.connect() as conn:
            conn.execute("select from runs where id = %s for no key update", [held.id])
            locked.say("a" * 600)
            screen = Screen()
            for said in ("b", "bb"):  # The second write comes after the locked run's first.
                free.say("b")
                await screen.follow(other.events, showing(said))
        await Screen().follow(held.events, showing("a" * 600))
        locked.say(None)
        free.say(None)


async def test_an_open_cancel_stalls_no_write_to_its_block(sql, write):
    with sql.connect(autocommit=True) as writer, sql.connect() as canceller:
        store(writer, write, "We")
        canceller.execute(CANCEL, [write["run"]])
        writer.execute("set lock_timeout = '5s'")
        assert store(writer, write, "Well, ") == [7]
        canceller.rollback()
        assert store(writer, write, "Well, ") == []
    assert sql.column("select escaped from drafts") == ["Well, "]
