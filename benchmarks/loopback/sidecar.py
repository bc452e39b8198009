"""A server in a child process. It prints its port, and ends when its input closes."""

import asyncio
import sys
from asyncio.subprocess import PIPE, Process
from dataclasses import dataclass
from typing import Self


@dataclass
class Sidecar:
    process: Process
    port: int

    @classmethod
    async def start(cls, name: str, *arguments: object) -> Self:
        command = [sys.executable, "-m", f"benchmarks.loopback.{name}", *map(str, arguments)]
        process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
        if not (port := await process.stdout.readline()):
            raise RuntimeError(f"{name} did not start: the trial's log says why")
        return cls(process, int(port))

    async def ask(self) -> int:
        """How many requests it has seen."""
        self.process.stdin.write(b"\n")
        return int(await self.process.stdout.readline())
