"""The maintenance that only the leader does."""

import time
from functools import partial

from stepwell.queue import nodes
from stepwell.queue.db.connector import Connector
from stepwell.runtime.concurrency.service import Service
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.execution.executor import Executor
from stepwell.runtime.maintenance import cron
from stepwell.runtime.maintenance.leader import Leader
from stepwell.runtime.maintenance.limit_pruner import LimitPruner
from stepwell.runtime.maintenance.pruner import Pruner
from stepwell.runtime.maintenance.rescuer import Rescuer
from stepwell.runtime.maintenance.retimer import Retimer
from stepwell.runtime.maintenance.vacuumer import Vacuumer
from stepwell.runtime.metrics.gauge_reader import GaugeReader
from stepwell.runtime.node.config import NodeConfig

_SECONDS_TO_SETTLE = 1.0


def leader_services(
    node_id: int,
    config: NodeConfig,
    connector: Connector,
    pool: Runner,
    executor: Executor,
    leader: Leader,
) -> dict[str, Service]:
    """Return the leader's services, under the names that the log gives them."""
    settings, schema = config.settings, config.database.schema

    def reports_gauges() -> bool:
        return leader.leading and not executor.draining

    deleting: dict[str, Service] = {
        "the pruner": Pruner(pool).prune,
        "the pruning of limits": LimitPruner(pool, settings).prune,
        "the pruning of cron entries": partial(cron.forget_abandoned, pool),
        "the storage sample": _once_settled(partial(executor.chart_recorder.sample, schema)),
    }
    return {
        "the rescuer": _rescuer(node_id, config, pool, executor).rescue,
        **{name: leader.clock.unless_suspect(pool, each) for name, each in deleting.items()},
        "the retimer": Retimer(pool, settings, leader.clock).retime,
        "the vacuumer": _once_settled(Vacuumer(pool, connector, schema).tend),
        "the gauges": GaugeReader(pool, schema, settings.deadline, reports_gauges).read,
    }


def rescue_as_guest(node_id: int, config: NodeConfig, pool: Runner, executor: Executor) -> Service:
    """While there is no leader, a guest rescues the jobs of its own worker, and no others."""
    rescuer = _rescuer(node_id, config, pool, executor)

    async def if_leaderless() -> float:
        if await pool.run(nodes.has_leader(config.settings.lease)):
            return config.settings.tick
        return await rescuer.rescue()

    return if_leaderless


def _rescuer(node_id: int, config: NodeConfig, pool: Runner, executor: Executor) -> Rescuer:
    return Rescuer(
        node_id,
        config.settings,
        pool,
        config.registry,
        executor.dead_letters,
        config.name,
        executor.hint,
        only_known=config.is_guest,
    )


def _once_settled(service: Service) -> Service:
    """Put off a service that opens every table, which is slow on a new connection.

    It would compete with the node's first jobs, and a node in a test is gone before it is of use.
    """
    begins_at = time.monotonic() + _SECONDS_TO_SETTLE

    async def if_settled() -> float:
        left = begins_at - time.monotonic()
        return left if left > 0 else await service()

    return if_settled
