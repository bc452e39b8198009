"""The node's hot path: one round trip commits the outcomes that are ready and claims more jobs.

No timer batches the outcomes. Attempts that end during one exchange are committed in the next.
"""

import asyncio
import logging
import secrets
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db.connection import is_transient
from stepwell.queue.lifecycle.exchange import (
    ClaimRequest,
    ExchangeResult,
    FairClaimRequest,
    WakeupCursor,
    encode_served,
    exchange,
)
from stepwell.queue.lifecycle.lanes import NO_PARTITION
from stepwell.queue.storage.prune import WAKEUPS_KEPT
from stepwell.runtime.concurrency.service import Waker
from stepwell.runtime.connections.pool import DedicatedConnection
from stepwell.runtime.dispatch.finish_retrier import LARGE_COMMIT, FinishRetrier, commit_size
from stepwell.runtime.dispatch.producer import Producer
from stepwell.runtime.dispatch.producers import Producers
from stepwell.runtime.execution.attempt import Attempt
from stepwell.runtime.execution.executor import Executor
from stepwell.runtime.registry import Registry
from stepwell.runtime.settings import NodeSettings

logger = logging.getLogger("stepwell")

_SMALL_COMMIT = 4 * 2**10
_GROUP_BYTES = 2**20
_LARGEST_GROUP = 500
_SMALLEST_HALF = 32


class Dispatcher:
    def __init__(
        self,
        node_id: int,
        settings: NodeSettings,
        registry: Registry,
        connection: DedicatedConnection,
        producers: Producers,
        executor: Executor,
        waker: Waker,
        finish_retrier: FinishRetrier,
        has_lease: Callable[[], bool],
        on_recovery: Callable[[], None],
    ) -> None:
        self._node_id = node_id
        self._settings = settings
        self._registry = registry
        self._connection = connection
        self._producers = producers
        self._executor = executor
        self._waker = waker
        self._finish_retrier = finish_retrier
        self._has_lease = has_lease
        self._on_recovery = on_recovery
        self._served = encode_served(producers)
        self._wakeup_cursor = WakeupCursor()
        self._group: list[Attempt] = []
        self._in_doubt = False
        self.exchanged_at = time.monotonic()
        self.under_way = asyncio.Lock()

    def claimant(self, token: int | None = None) -> dict[str, Any]:
        return {
            "node": self._node_id,
            "token": token,
            "workers": self._registry.names,
            "prefixes": self._registry.prefixes,
        }

    async def poll(self) -> float:
        """Read the wake-ups and claim again, which bounds the delay when notifications are lost."""
        self._producers.poll()
        return self._settings.poll

    async def run(self) -> float:
        """Run exchanges. Returns now and then, so that `supervise` resets its backoff."""
        for _ in range(1 if self._in_doubt else 1000):
            await self._until_due()
            async with self.under_way:
                await self._exchange()
            if not self._executor.ready:
                # Let the new jobs start, so that the quickest of them join the next group.
                await asyncio.sleep(0)
        return 0

    async def _until_due(self) -> None:
        while not self._is_due():
            # Renewing a lapsed lease does not wake the dispatcher, so check at each tick.
            await self._waker.wait(None if self._has_lease() else self._settings.tick)

    def _claiming(self) -> bool:
        return self._executor.takes_jobs and self._has_lease()

    def _is_due(self) -> bool:
        if self._executor.ready or self._group:
            return True
        return self._producers.want_exchange(self._claiming())

    async def _exchange(self) -> None:
        self._gather_group()
        horizon = 2 * self._settings.poll
        active = self._producers.begin_exchange(horizon)
        free_slots, requests = self._plan_claims(active)
        began = time.monotonic()
        statement = exchange(
            claimant=self.claimant(secrets.randbits(63)),
            queues=[producer.queue for producer in active],
            served=self._served,
            outcomes=[attempt.outcome for attempt in self._group if attempt.outcome],
            free_slots=free_slots,
            node_limits={queue: self._producers[queue].limit for queue in free_slots},
            requests=requests,
            wakeup_cursor=self._wakeup_cursor,
            horizon=horizon,
            notify=self._settings.notify,
        )
        try:
            reply = await self._connection.run(statement)
        except Exception as error:
            for producer in active:
                producer.expect_jobs(suspects=True)
            self._producers.hint()
            if isinstance(error, DatabaseUnavailable) or not self._group:
                # The group will be sent again. That is safe: if it did commit, its tokens no longer
                # hold.
                self._in_doubt = True
                # Reconnect, since after a failover this server may be a standby that fails every
                # exchange.
                await self._connection.close()
                raise
            if not is_transient(error):
                logger.warning("a group of outcomes was refused, and is tried in parts: %s", error)
            self._finish_retrier.take(self._group)
            self._group = []
            return
        # A full sweep misses no job only if the wake-up cursor is older than the sweep, so the
        # first exchange starts one.
        first = self._wakeup_cursor.snapshot is None
        self._apply_reply(reply, requests)
        if first or self._in_doubt or time.monotonic() - self.exchanged_at > WAKEUPS_KEPT / 2:
            self._in_doubt = False
            if not first:  # Wake-ups may have been missed.
                self._producers.claim_again()
            self._on_recovery()
        self.exchanged_at = began

    def _gather_group(self) -> None:
        ready, held = self._executor.ready, self._executor.held
        # Commit half of the held jobs at a time, so that workers run one half while the database
        # commits the other.
        size = min(max((len(held) + 1) // 2, _SMALLEST_HALF), _LARGEST_GROUP)
        room, passed_over = _GROUP_BYTES, []
        while ready and len(self._group) < size:
            attempt = ready.popleft()
            cost = commit_size(attempt)
            if cost > LARGE_COMMIT or held.get(attempt.claim.id) is not attempt:
                self._finish_retrier.take([attempt])
            elif cost <= _SMALL_COMMIT or cost <= room:
                self._group.append(attempt)
                room -= cost
            else:
                passed_over.append(attempt)  # Small outcomes go ahead, and this one goes next.
                continue
            attempt.release_slot()
        ready.extendleft(reversed(passed_over))

    def _plan_claims(
        self, active: list[Producer]
    ) -> tuple[dict[str, int], list[ClaimRequest | FairClaimRequest]]:
        claiming, may_take_suspect = self._claiming(), self._executor.suspect is None
        free_slots = {
            each.queue: each.slots_for_successors
            for each in active
            if claiming and each.slots_for_successors
        }
        return free_slots, [
            each.claim_request(claiming, may_take_suspect, self._running_in)
            for each in active
            if each.has_request(claiming)
        ]

    def _running_in(self, queue: str) -> Counter[str]:
        claims = (attempt.claim for attempt in self._executor.in_slots)
        return Counter(claim.partition or NO_PARTITION for claim in claims if claim.queue == queue)

    def _apply_reply(
        self, reply: ExchangeResult, requests: list[ClaimRequest | FairClaimRequest]
    ) -> None:
        self._wakeup_cursor = reply.wakeup_cursor
        group, self._group = self._group, []
        self._producers.learn(reply)
        for request in requests:
            # The claim was skipped: the queue is paused, has a new limit, or its slots went to
            # other jobs.
            if isinstance(request, ClaimRequest) and request.queue not in reply.scans:
                self._producers[request.queue].expect_jobs()
        self._executor.take_slots(reply.claims)
        if self._executor.ready and not self._bears_on_next_exchange(reply):
            # The next exchange is due, and the database is idle until it is sent. This callback is
            # ahead of any task that waits for `under_way`, so those find the claims held.
            asyncio.get_running_loop().call_soon(self._hand_over, group, reply)
        else:
            self._hand_over(group, reply)

    def _hand_over(self, group: list[Attempt], reply: ExchangeResult) -> None:
        for attempt in group:
            attempt.settle(reply.finished)
        self._executor.start(reply.claims)

    def _bears_on_next_exchange(self, reply: ExchangeResult) -> bool:
        """Whether the next exchange depends on which jobs were claimed, not only on how many.

        An earlier attempt at one of them must stay out of the next group. If that group had to be
        sent again, the new attempt could join it, and a group has one outcome for each job.
        """
        held = self._executor.held
        return bool(reply.fair_claims) or any(
            claim.is_suspect or claim.id in held for claim in reply.claims
        )
