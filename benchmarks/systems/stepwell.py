"""stepwell, through its public API, with default settings but for the queue's limit."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

from benchmarks.rig import Rig
from benchmarks.systems.script import QUESTION, Script
from stepwell import App, Job, Next, Queue, Rate, Retention
from stepwell.agents import Agent, Event, Message, OpenAIChat, Reply, Run, ToolCall
from stepwell.testing import ScriptedModel

LIMIT = 500
TENANTS = 10
# The rates never bind, but every claim is checked against them and charged.
AMPLE = Rate(10**9, per=60)
LIMITED = Queue(LIMIT, global_limit=400, partition_limit=50, rate=AMPLE, partition_rate=AMPLE)


class Node:
    def __init__(self, rig: Rig, app: App) -> None:
        self._rig = rig
        self._app = app

    async def prepare(self) -> None:
        await self._app.migrate()
        await self._rig.contexts.enter_async_context(self._app)

    async def work(self) -> None:
        await self._rig.contexts.enter_async_context(self._app.running())

    async def is_pending(self) -> bool:
        return await self._rig.observer.value("select exists (select from stepwell.live_jobs)")


class Jobs(Node):
    def __init__(
        self,
        rig: Rig,
        one_at_a_time: bool = False,
        keep: float | None = None,
        limited: bool = False,
    ) -> None:
        options = {} if keep is None else {"retention": Retention(completed=keep)}
        super().__init__(
            rig, App(rig.url, queues={"default": LIMITED if limited else LIMIT}, **options)
        )
        self._limited = limited
        # As from another process: the node hears of this app's jobs only by NOTIFY.
        self._client = App(rig.url) if one_at_a_time else self._app

        @self._app.worker
        async def hop(job: Job, hops: int) -> Next | None:
            rig.tally.mark()
            return Next(hop.new(hops=hops - 1)) if hops else None

        self._hop = hop

    async def prepare(self) -> None:
        await super().prepare()
        if self._client is not self._app:
            await self._rig.contexts.enter_async_context(self._client)

    async def enqueue(self, hops: int) -> None:
        await self._client.enqueue(self._hop.new(hops=hops))

    async def insert(self, count: int) -> None:
        jobs = [self._hop.new(hops=0) for _ in range(count)]
        if self._limited:
            jobs = [job.options(partition=str(n % TENANTS)) for n, job in enumerate(jobs)]
        await self._app.enqueue_many(jobs)

    async def count_done(self) -> int:
        return await self._app.jobs.count(state="completed")


class Agents(Node):
    def __init__(
        self, rig: Rig, script: Script, limit: int = LIMIT, model_url: str | None = None
    ) -> None:
        super().__init__(rig, App(rig.url, queues={"agents": limit}))
        self._conversations: list[str] = []

        def reply(messages: list[Message]) -> Reply:
            turn = script.turn(messages)
            calls = [ToolCall(call["name"], call["arguments"]) for call in turn["calls"]]
            return Reply(text=turn["text"], tool_calls=calls)

        model = OpenAIChat("slow", base_url=model_url) if model_url else ScriptedModel(reply)
        self._agent = Agent(self._app, "support", model=model)

        @self._agent.tool
        async def lookup(order: int) -> str:
            """Find an order."""
            return script.step()

    async def start(self, conversation: str) -> None:
        self._conversations.append(conversation)
        await self._agent.start(QUESTION, conversation_id=conversation)

    async def count_done(self) -> int:
        return sum([len(await self._agent.messages(each)) - 1 for each in self._conversations])


def streaming_model(url: str) -> OpenAIChat:
    return OpenAIChat("streaming", base_url=url, stream=True)


class Streams(Node):
    def __init__(self, rig: Rig, model_url: str) -> None:
        super().__init__(rig, App(rig.url, queues={"agents": LIMIT}))
        Agent(self._app, "writer", model=streaming_model(model_url))


class Follower:
    def __init__(self, url: str, model_url: str) -> None:
        self._app = App(url)
        self._agent = Agent(self._app, "writer", model=streaming_model(model_url))
        # No node works this queue, so these runs stay live and say nothing.
        self._silent = Agent(
            self._app, "silent", model=streaming_model(model_url), queue="unworked"
        )
        self._silent_runs: list[Run] = []
        self._idle_readers: list[asyncio.Future[Event]] = []

    async def prepare(self, contexts: AsyncExitStack) -> None:
        await contexts.enter_async_context(self._app)

    async def follow(self, question: str) -> AsyncIterator[str]:
        run = await self._agent.start(question)
        async for event in run.events():
            if event.type == "text":
                yield event.text
            elif event.type == "run_ended" and event.state != "completed":
                raise RuntimeError(f"a run ended as {event.state}: {event.text}")

    async def start_silent_runs(self, count: int) -> None:
        starts = (self._silent.start(QUESTION) for _ in range(count))
        self._silent_runs = await asyncio.gather(*starts)

    async def follow_silent_runs(self) -> None:
        """Returns once each reader has had its run's question, which is all that there is."""
        readers = [run.events() for run in self._silent_runs]
        await asyncio.gather(*map(anext, readers))
        self._idle_readers = [asyncio.ensure_future(anext(each)) for each in readers]

    def count_idle_readers(self) -> int:
        return sum(not reader.done() for reader in self._idle_readers)
