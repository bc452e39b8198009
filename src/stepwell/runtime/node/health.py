"""A node's health checks, which need neither its event loop nor the database."""

import time
from collections import Counter
from dataclasses import dataclass

from stepwell.runtime.dispatch.producers import Producers
from stepwell.runtime.execution.executor import Executor
from stepwell.runtime.node.heartbeat import Heartbeat
from stepwell.runtime.settings import NodeSettings


@dataclass(frozen=True)
class Health:
    """The result of `node.health()`. Both mappings go from a check's name to a message.

    Attributes:
        problems: What keeps the node from taking jobs: `running`, `lease`, `exchange`,
            `draining`, `resources` or `slots`.
        warnings: What slows the node down, or holds up some of its jobs: `listener`, `slots`,
            `transactions` or `progress`.
    """

    node: str
    problems: dict[str, str]
    warnings: dict[str, str]

    @property
    def ok(self) -> bool:
        """Whether the node has no problems. Warnings do not count."""
        return not self.problems


def examine(
    settings: NodeSettings,
    heartbeat: Heartbeat,
    producers: Producers,
    executor: Executor,
    exchanged_at: float,
    deafness: str | None,
    stalls: list[str],
) -> Health:
    health = Health(executor.name, {}, {})
    if not heartbeat.has_lease():
        health.problems["lease"] = f"the lease has not been renewed for over {settings.lease:g} s"
    # Even an idle node exchanges at each poll, if it serves any queue.
    silence = time.monotonic() - exchanged_at
    if producers and silence > settings.poll + settings.lease:
        cause = ": the event loop is blocked" if heartbeat.stalled_for > silence / 4 else ""
        health.problems["exchange"] = f"no exchange with the database for {silence:.0f} s{cause}"
    if executor.draining:
        health.problems["draining"] = "the node is stopping, and takes no more jobs"
    if deafness is not None:
        health.warnings["listener"] = deafness
    if stall := executor.transactions.stall:
        health.warnings["transactions"] = stall
    if stalls:
        health.warnings["progress"] = "; ".join(stalls)
    _examine_slots(producers, executor, health)
    return health


def _examine_slots(producers: Producers, executor: Executor, health: Health) -> None:
    attempts = executor.in_slots.copy()  # The node's thread may be changing the set.
    stuck = Counter(each.claim.queue for each in attempts if each._stuck and not each.task.done())
    if stuck:
        limits = {queue: producers[queue].limit for queue in stuck}
        counts = ", ".join(f"{stuck[queue]} of {limits[queue]} in {queue}" for queue in stuck)
        is_full = any(stuck[queue] >= limits[queue] for queue in stuck)
        findings = health.problems if is_full else health.warnings
        findings["slots"] = f"jobs that were told to stop run on, and hold slots: {counts}"
