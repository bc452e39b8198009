"""Starts the conversations, kills a worker in the middle of them, and gathers what happened."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from stepwell.agents import Agent, Run, RunFailed
from stepwell.cli.demo import shop
from stepwell.cli.demo.evidence import Evidence, Refunds, Rescue
from stepwell.cli.demo.workers import WorkerProcess
from stepwell.errors import StepwellError
from stepwell.queue.db.connection import Connection
from stepwell.telemetry import names
from stepwell.testing.collector import Collector

_PATIENCE = 300


@dataclass(frozen=True)
class Kill:
    worker: WorkerProcess
    calls_held: int
    at: datetime


@dataclass(frozen=True)
class AnsweredQuestion:
    question: str
    run_id: str
    answer: str | RunFailed
    tool_results: int


@dataclass(frozen=True)
class CrashReport:
    answers: list[AnsweredQuestion]
    rescues: list[Rescue]
    refunds: Refunds


class Crash:
    """Stages the crash. Call its three public methods in order."""

    def __init__(
        self,
        agent: Agent[None],
        conn: Connection,
        workers: Sequence[WorkerProcess],
        collector: Collector,
    ) -> None:
        self._agent = agent
        self._conn = conn
        self._evidence = Evidence(conn)
        self._alive = list(workers)
        self._collector = collector
        self._runs: dict[str, Run] = {}

    async def start_conversations(self) -> None:
        await self._conn.execute(shop.TABLE)
        await self._conn.execute("select pg_advisory_lock(%s)", [shop.GATE])
        await self._until(self._workers_are_up, "the workers to start")
        for question in shop.QUESTIONS:
            self._runs[question] = await self._agent.start(question)

    async def kill_a_worker(self) -> Kill | None:
        """Kills the worker that holds the most tool calls. Returns None if there are no calls."""
        await self._until(self._runs_are_at_gate, "the model to call a tool")
        await self._until(self._spans_have_arrived, "the workers' spans")
        nodes = await self._evidence.nodes_at_gate()
        victim = max(self._alive, key=lambda worker: sum(map(worker.is_node, nodes)))
        kill = None
        if held := sum(map(victim.is_node, nodes)):
            self._alive.remove(victim)
            victim.process.kill()
            victim.process.wait()
            kill = Kill(victim, held, await self._evidence.now())
        await self._conn.execute("select pg_advisory_unlock(%s)", [shop.GATE])
        return kill

    async def await_recovery(self) -> CrashReport:
        await self._until(self._runs_have_ended, "the runs to end")
        answers = [await self._answer_to(question, run) for question, run in self._runs.items()]
        rescues, refunds = await self._evidence.rescues(), await self._evidence.refunds()
        for worker in self._alive:  # Terminating a worker makes it flush its spans.
            worker.process.terminate()
            await asyncio.to_thread(worker.process.wait, 30)
        return CrashReport(answers, rescues, refunds)

    async def _answer_to(self, question: str, run: Run) -> AnsweredQuestion:
        answer: str | RunFailed
        try:
            answer = str((await run.result(timeout=0)).output)
        except RunFailed as failure:
            answer = failure
        messages = await self._agent.messages(run.conversation_id)
        results = sum(message.role == "tool" and not message.is_error for message in messages)
        return AnsweredQuestion(question, run.id, answer, results)

    async def _workers_are_up(self) -> bool:
        return len(await self._evidence.nodes()) >= len(self._alive)

    async def _runs_are_at_gate(self) -> bool:
        return len(await self._evidence.nodes_at_gate()) >= len(await self._evidence.open_runs())

    async def _spans_have_arrived(self) -> bool:
        attempts = [span for span in self._collector.spans if names.OUTCOME in span.attributes]
        arrived = {span.attributes[names.MESSAGE_ID] for span in attempts}
        # A real model can end a run before the kill, and the victim may hold that run's span.
        exported = sum(span.name.startswith("invoke_agent") for span in self._collector.spans)
        if exported < len(self._runs) - len(await self._evidence.open_runs()):
            return False
        return arrived.issuperset(map(str, await self._evidence.completed_jobs()))

    async def _runs_have_ended(self) -> bool:
        return not await self._evidence.open_runs()

    async def _until(self, condition: Callable[[], Awaitable[bool]], what: str) -> None:
        try:
            async with asyncio.timeout(_PATIENCE):
                while not await condition():
                    for worker in self._alive:
                        worker.require_alive()
                    await asyncio.sleep(0.05)
        except TimeoutError:
            raise StepwellError(f"gave up after waiting {_PATIENCE} s for {what}") from None
