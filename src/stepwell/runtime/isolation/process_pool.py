"""A node's runners: one for each isolated job that is running, and idle ones for reuse."""

import asyncio
import os
from collections import deque
from collections.abc import Collection
from contextvars import Context

from stepwell.errors import ConfigError, ProcessDied
from stepwell.runtime.concurrency.tasks import wait_for_tasks
from stepwell.runtime.isolation import logs, overrides, program
from stepwell.runtime.isolation.messages import Ready, Setup
from stepwell.runtime.isolation.process import Process
from stepwell.runtime.isolation.program import AppParts, Program
from stepwell.runtime.resources.opening import LONGEST_CLOSE
from stepwell.runtime.resources.source import Override
from stepwell.telemetry import providers

_IDLE_SECONDS = 60
_SECONDS_TO_START = 300


class ProcessPool:
    def __init__(self, app: AppParts, node_name: str) -> None:
        self._app = app
        self._node_name = node_name
        self._program: Program | None = None
        self._all: dict[Process, dict[str, Override]] = {}
        """Each runner, with the overrides that it was given."""
        self._idle: dict[Process, asyncio.TimerHandle] = {}
        self._waiting: deque[asyncio.Future[Process]] = deque()
        self._starting: set[asyncio.Task[Process]] = set()

    def pids(self) -> list[int]:
        return [process.pid for process in self._all if process.pid is not None]

    async def check(self, queues: Collection[str]) -> None:
        """Start one runner if these queues need any, so that a node that cannot is refused."""
        if program.is_importing:
            raise ConfigError(
                'it starts a node when it is imported: put that under if __name__ == "__main__"'
            )
        if any(worker.isolated and worker.queue in queues for worker in self._app.registry):
            self.give_back(await self.take())

    async def take(self) -> Process:
        """Return the first runner that is free or new. Raises `ConfigError` if none can start."""
        turn: asyncio.Future[Process] = asyncio.Future()
        self._waiting.append(turn)
        self._supply()
        try:
            return await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and turn.exception() is None:
                self.give_back(turn.result())
            raise

    def give_back(self, process: Process) -> None:
        timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._dismiss_spare, process)
        self._idle[process] = timer
        self._supply()

    async def end_all(self) -> None:
        """End every runner, and wait until all are gone. The pool can be used again."""
        while self._waiting:
            self._waiting.pop().cancel()
        for start in self._starting:
            start.cancel()
        await wait_for_tasks(self._starting)
        for process in self._all:
            if timer := self._idle.pop(process, None):
                timer.cancel()
                self._dismiss(process)
            elif not process.is_dismissed:
                process.kill()
        await wait_for_tasks([process.life for process in self._all])

    def _supply(self) -> None:
        waiting = self._waiting = deque(turn for turn in self._waiting if not turn.done())
        while waiting and self._idle:
            process, timer = self._idle.popitem()
            timer.cancel()
            if not process.is_usable:
                process.kill()
            elif self._all.get(process) != overrides.in_force(self._app.resources):
                self._dismiss(process)
            else:
                waiting.popleft().set_result(process)
        # Starting is all CPU work, so more at once would only delay the first.
        while len(self._starting) < min(len(waiting), os.cpu_count() or 1):
            start = asyncio.create_task(self._start(), context=Context())
            start.add_done_callback(self._on_started)
            self._starting.add(start)

    def _on_started(self, start: asyncio.Task[Process]) -> None:
        self._starting.remove(start)
        if start.cancelled():
            return
        if (error := start.exception()) is None:
            self.give_back(start.result())
            return
        if turn := next((turn for turn in self._waiting if not turn.done()), None):
            turn.set_exception(error)
        self._supply()

    def _dismiss_spare(self, process: Process) -> None:
        if len(self._idle) > 1:  # The last one stays, so that the next job starts at once.
            del self._idle[process]
            self._dismiss(process)

    def _dismiss(self, process: Process) -> None:
        process.dismiss(len(self._app.resources.sources) * LONGEST_CLOSE)

    async def _start(self) -> Process:
        overridden = overrides.in_force(self._app.resources)
        setup = self._setup(overridden)
        try:
            process = await Process.start(setup)
        except OSError as error:
            raise ConfigError(f"cannot start a process for an isolated job: {error}") from None
        self._all[process] = overridden
        process.life.add_done_callback(lambda _: self._all.pop(process))
        try:
            await _wait_until_ready(process, setup.program.workers)
        except BaseException:
            process.kill()
            raise
        return process

    def _setup(self, overridden: dict[str, Override]) -> Setup:
        self._program = self._program or program.describe(self._app)
        database, keyring = self._app.database, self._app.enqueuer.keyring
        return Setup(
            self._program,
            self._node_name,
            database.address.resolve(),
            database.settings.listen_url,
            database.schema.name,
            {"_keys": keyring._keys, "_unique_secret": keyring._unique_secret},
            logs.levels(),
            providers.enabled(),
            overrides.copy(overridden),
        )


async def _wait_until_ready(process: Process, workers: list[str]) -> None:
    try:
        async with asyncio.timeout(_SECONDS_TO_START):
            ready = await process.receive()
    except TimeoutError:
        problem = (
            f"a child process was still importing or opening resources after {_SECONDS_TO_START} s"
        )
        raise program.refusal(workers, problem) from None
    except ProcessDied as error:
        raise program.refusal(
            workers, f"while it imported the app or opened its resources, {error}"
        ) from None
    assert isinstance(ready, Ready)
    if ready.refusal is not None:
        raise ConfigError(ready.refusal)
