"""The second process of a streaming trial, which starts the runs and follows them.

It takes each order as a line of JSON and answers with one. It ends when its input closes.
"""

import asyncio
import json
import os
import sys
import time
import traceback
from asyncio.subprocess import PIPE, Process
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import uvloop

from benchmarks.chunks import Arrivals, lags, summary
from benchmarks.systems import adapter
from benchmarks.systems.contract import Follower


@dataclass
class Readers:
    """The trial's end of the pipe."""

    process: Process

    @classmethod
    async def start(cls, system: str, url: str, model_url: str) -> Self:
        command = [sys.executable, "-m", "benchmarks.readers", system, url, model_url]
        return cls(await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE))

    async def ask(self, order: str, **options: int) -> Any:
        """Call a method of `Orders` in that process."""
        self.process.stdin.write(json.dumps([order, options]).encode() + b"\n")
        if not (line := await self.process.stdout.readline()):
            raise RuntimeError("the readers' process ended")
        answer = json.loads(line)
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer["value"]


class Orders:
    def __init__(self, follower: Follower) -> None:
        self._follower = follower

    async def follow(self, streams: int, chunks: int) -> dict[str, float]:
        began = time.process_time()
        arrivals = await asyncio.gather(*(self._read(chunks) for _ in range(streams)))
        seconds = time.process_time() - began
        return {"readers_cpu_s": seconds} | summary([lags(each, chunks) for each in arrivals])

    async def start_silent_runs(self, count: int) -> None:
        await self._follower.start_silent_runs(count)

    async def follow_silent_runs(self) -> None:
        await self._follower.follow_silent_runs()

    async def count_idle_readers(self) -> int:
        return self._follower.count_idle_readers()

    async def _read(self, chunks: int) -> Arrivals:
        return [(time.monotonic(), text) async for text in self._follower.follow(str(chunks))]


async def obey(lines: asyncio.Queue[str], system: str, url: str, model_url: str) -> NoReturn:
    try:
        follower = adapter(system, "Follower")(url, model_url)
        await follower.prepare(contexts := AsyncExitStack())
        async with contexts:
            while True:
                order, options = json.loads(await lines.get())
                value = await getattr(Orders(follower), order)(**options)
                print(json.dumps({"value": value}), flush=True)
    except Exception as error:
        traceback.print_exc()
        print(json.dumps({"error": f"in the readers' process: {error!r:.300}"}), flush=True)
        os._exit(1)


async def serve(*arguments: str) -> NoReturn:
    # The input is read during an order too, so that this process never outlives its trial.
    lines: asyncio.Queue[str] = asyncio.Queue()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(obey(lines, *arguments))
        while line := await asyncio.to_thread(sys.stdin.readline):
            lines.put_nowait(line)
        os._exit(0)


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
