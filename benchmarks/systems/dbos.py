"""dbos with sync workflows. Its queue has a concurrency of 100 and a poll of 10 ms.

For streams it has async workflows, and a queue with no limit and a poll of 100 ms, because CPU is
counted there and the wait for a start is not.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

from dbos import DBOS, DBOSClient
from sqlalchemy import create_engine

from benchmarks.rig import Rig
from benchmarks.systems.floor import read_reply
from benchmarks.systems.script import QUESTION, Script, opening

CONCURRENCY = 100
POLL = 0.01
STREAMS_POLL = 0.1


class Node:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig

    async def prepare(self) -> None:
        config = {
            "name": "benchmark",
            "application_version": "1",
            "system_database_url": self._rig.url,
            "log_level": "WARNING",
            "enable_otlp": False,
            "auto_upgrade": False,
        }
        DBOS(config=config)
        await asyncio.to_thread(DBOS.launch)

    async def is_pending(self) -> bool:
        return await self._rig.observer.value(
            "select exists"
            " (select from dbos.workflow_status where status in ('ENQUEUED', 'PENDING'))"
        )


class Jobs(Node):
    def __init__(self, rig: Rig, one_at_a_time: bool = False) -> None:
        super().__init__(rig)

        @DBOS.workflow(name="hop")
        def hop(hops: int) -> None:
            rig.tally.mark()
            if hops:
                self._queue.enqueue(hop, hops - 1)

        self._hop = hop

    async def prepare(self) -> None:
        await super().prepare()
        self._engine = create_engine(self._rig.url.replace("://", "+psycopg://", 1))
        self._client = await asyncio.to_thread(DBOSClient, system_database_url=self._rig.url)

    async def work(self) -> None:
        # Nothing is taken from a queue until it is registered.
        self._queue = await asyncio.to_thread(
            DBOS.register_queue, "jobs", worker_concurrency=CONCURRENCY, polling_interval_sec=POLL
        )

    async def enqueue(self, hops: int) -> None:
        await asyncio.to_thread(self._queue.enqueue, self._hop, hops)

    async def insert(self, count: int) -> None:
        await asyncio.to_thread(self._insert, count)

    async def count_done(self) -> int:
        query = "select count(*) from dbos.workflow_status where status = 'SUCCESS'"
        return await self._rig.observer.value(query)

    def _insert(self, count: int) -> None:
        options = {"workflow_name": "hop", "queue_name": "jobs", "app_version": "1"}
        with self._engine.begin() as connection:
            for _ in range(count):
                self._client.enqueue_in_transaction(connection, options, 0)


class Agents(Node):
    def __init__(self, rig: Rig, script: Script) -> None:
        super().__init__(rig)

        @DBOS.step()
        def turn(transcript: list[dict[str, object]]) -> dict[str, object]:
            return script.turn(transcript)

        @DBOS.step()
        def tool() -> dict[str, object]:
            return script.tool()

        @DBOS.workflow()
        def converse(question: str) -> None:
            transcript = [opening(question)]
            while True:
                transcript.append(turn(transcript))
                if not transcript[-1]["calls"]:
                    return
                transcript.append(tool())

        self._converse = converse

    async def work(self) -> None:
        """A workflow that is started directly needs no worker, and skips the queue's poll."""

    async def start(self, conversation: str) -> None:
        await asyncio.to_thread(DBOS.start_workflow, self._converse, QUESTION)

    async def count_done(self) -> int:
        query = "select count(*) from dbos.operation_outputs where error is null"
        return await self._rig.observer.value(query)


class Streams(Node):
    """One async step reads the reply as the floor does, and writes each chunk to a stream."""

    def __init__(self, rig: Rig, model_url: str) -> None:
        super().__init__(rig)

        # From a step, a write is one insert. From a workflow, it would be checkpointed too.
        @DBOS.step()
        async def turn(question: str) -> str:
            pieces = []
            async for text in read_reply(model_url, question):
                pieces.append(text)
                await DBOS.write_stream_async("text", text)
            return "".join(pieces)

        @DBOS.workflow(name="answer")
        async def answer(question: str) -> str:
            reply = await turn(question)
            await DBOS.close_stream_async("text")
            return reply

    async def work(self) -> None:
        await asyncio.to_thread(DBOS.register_queue, "answers", polling_interval_sec=STREAMS_POLL)


class Follower:
    def __init__(self, url: str, model_url: str) -> None:
        self._url = url

    async def prepare(self, contexts: AsyncExitStack) -> None:
        # By default, a client's readers would poll once a second.
        self._client = await asyncio.to_thread(
            DBOSClient, system_database_url=self._url, use_listen_notify=True
        )

    async def follow(self, question: str) -> AsyncIterator[str]:
        options = {"workflow_name": "answer", "queue_name": "answers", "app_version": "1"}
        handle = await self._client.enqueue_async(options, question)
        async for text in self._client.read_stream_async(handle.get_workflow_id(), "text"):
            yield text
