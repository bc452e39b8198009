"""The faults. Each is a method that returns once it has been mended."""

import asyncio
import logging
import signal
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from random import Random

from faultrun.rig import spells
from faultrun.rig.postgres import PAUSE
from faultrun.rig.proxy import KEEPALIVE
from faultrun.rig.whole import Rig
from faultrun.sizes import LEASE
from faultrun.workload.app import app
from stepwell.agents import ModelError
from stepwell.runtime.app import core_of

logger = logging.getLogger("faultrun")

ON_A_PROCESS = ("kill", "freeze")
ON_A_LINK = ("silence", "black_hole", "dropped_connections", "lost_replies")
SPELLS = ("read_only_spell", "blocked_server")
ON_THE_PROVIDER = ("provider_errors", "cut_streams")

_PROVIDER_ERRORS = (
    {"status": 429, "retry_after": 0.3},
    {"status": 500},
    {"status": 503, "retry_after": 0.5},
    {"status": 529},
)
# A hostage that its node has had time to hear of, and a slow job that a fault would outlast.
_HOLDS = """
select bool_or(worker = 'hostage' and started_at < now() - interval '0.2 s'),
       bool_or(worker = 'slow' and started_at > now() - interval '1 s')
from live_jobs where node = %s
"""
_RESCUED = """
select where not exists (select from nodes where id = %s)
         and not exists (select from live_jobs where node = %s)
"""


@dataclass
class Record:
    """Times are the monotonic clock's."""

    kind: str
    node: int | None
    began: float = 0
    calm_from: float = 0
    """When it no longer stood in the way of a rescue."""
    rescued: float | None = None
    recovered: bool = False
    """For a spell, whether every node took a new job in time afterwards."""
    sessions: dict[str, int] = field(default_factory=dict)
    """For a blocked server, the most sessions that each node had on it."""

    def __str__(self) -> str:
        return self.kind.replace("_", " ") + ("" if self.node is None else f" of node {self.node}")


class Fault:
    def __init__(
        self, rig: Rig, record: Record, random: Random, hold: Callable[[float], Awaitable[None]]
    ) -> None:
        self._rig = rig
        self._record = record
        self._random = random
        self._hold = hold
        self._host = rig.hosts[record.node or 0]

    async def strike(self) -> None:
        if self._record.kind in ON_A_LINK:
            await self._host.proxy.in_use()
        self._record.began = time.monotonic()
        logger.info("%s begins", self._record)
        await getattr(self, self._record.kind)()
        logger.info("%s is over", self._record)

    async def kill(self) -> None:
        registration = await self._signal(signal.SIGKILL)
        await asyncio.gather(self._host.start(), self._await_rescue(registration))

    async def freeze(self) -> None:
        await self._await_rescue(await self._signal(signal.SIGSTOP))
        await asyncio.sleep(self._random.uniform(0, 0.3))
        self._host.signal(signal.SIGCONT)

    async def rolling_restart(self) -> None:
        for host in self._rig.hosts:
            await host.replace_gracefully()
        self._calm()

    async def crash(self) -> None:
        primary = self._rig.postgres.primary
        await asyncio.to_thread(primary.crash)
        await asyncio.sleep(self._random.choice([0, 0, 1.2 * LEASE]))
        await asyncio.to_thread(primary.start)
        await self._rig.postgres.until("select from pg_stat_replication where sync_state = 'sync'")
        self._calm()

    async def promotion(self) -> None:
        await self._rig.postgres.lose_primary()
        await asyncio.sleep(self._random.uniform(0, 0.5))  # Meanwhile nodes meet a standby.
        await self._rig.postgres.promote()
        self._calm()
        await self._rig.postgres.add_standby()

    async def read_only_spell(self) -> None:
        proxies = [self._rig.client_proxy, *(host.proxy for host in self._rig.hosts)]
        await spells.refuse_writes(self._rig.postgres, proxies, 3 * LEASE)
        self._calm()

    async def blocked_server(self) -> None:
        seconds = 2.5 * core_of(app).database.settings.deadline
        self._record.sessions = await spells.hold_locks(self._rig.postgres, seconds)
        self._calm()

    async def dropped_connections(self) -> None:
        for _ in range(3):
            self._host.proxy.drop()
            self._rig.client_proxy.drop()
            await asyncio.sleep(self._random.uniform(0.05, 0.4))
        self._calm()

    async def lost_replies(self) -> None:
        for _ in range(3):
            proxies = (self._host.proxy, self._rig.client_proxy)
            await asyncio.gather(*(proxy.lose_replies(0.15) for proxy in proxies))
            await asyncio.sleep(self._random.uniform(0.05, 0.4))
        self._calm()

    async def silence(self) -> None:
        await self._host.proxy.stall(self._random.uniform(0.3, 3) * LEASE)
        self._calm()

    async def black_hole(self) -> None:
        self._host.proxy.black_hole()
        self._calm(KEEPALIVE)

    async def provider_errors(self) -> None:
        errors = []

        def failure() -> ModelError | None:
            if self._random.random() < 0.7:
                return None
            errors.append(
                ModelError("a fault", retryable=True, **self._random.choice(_PROVIDER_ERRORS))
            )
            return errors[-1]

        self._rig.provider.failure = failure
        await _until_many(errors)
        self._rig.provider.failure = lambda: None

    async def cut_streams(self) -> None:
        cuts = []

        def cut_at(length: int) -> int | None:
            if self._random.random() < 0.7:
                return None
            cuts.append(self._random.randint(1, length))
            return cuts[-1]

        await self._rig.provider.proxy.cut_replies(cut_at, _until_many(cuts))

    async def long_transaction(self) -> None:
        await self._hold(1.5 * LEASE)

    async def _signal(self, number: signal.Signals) -> int:
        logger.info("%s waits until the node holds a hostage", self._record)
        deadline = time.monotonic() + LEASE
        while True:
            registration = await self._host.registration()
            ((hostage, slow),) = await self._rig.postgres.ask(_HOLDS, registration)
            if hostage and (slow or time.monotonic() > deadline):
                break
            await asyncio.sleep(PAUSE)
        self._host.signal(number)
        logger.info("sent %s to process %d", number.name, self._host.process.pid)
        self._record.began = time.monotonic()
        self._calm()
        return registration

    async def _await_rescue(self, registration: int) -> None:
        await self._rig.postgres.until(_RESCUED, registration, registration)
        self._record.rescued = time.monotonic()
        logger.info("the jobs of node %d are back in line", self._record.node)

    def _calm(self, after: float = 0) -> None:
        self._record.calm_from = time.monotonic() + after


async def _until_many(struck: list[object]) -> None:
    """The wave's work may run out before that, but a fault must strike at least once."""
    deadline = time.monotonic() + 2 * LEASE
    while len(struck) < (15 if time.monotonic() < deadline else 1):
        await asyncio.sleep(PAUSE)
