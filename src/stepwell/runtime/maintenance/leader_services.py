"""The upkeep that only the leader does."""

from functools import partial

from stepwell.runtime.concurrency.service import Step
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.execution.executor import Executor
from stepwell.runtime.maintenance import cron
from stepwell.runtime.maintenance.leader import Leader
from stepwell.runtime.maintenance.limit_pruner import LimitPruner
from stepwell.runtime.maintenance.pruner import Pruner
from stepwell.runtime.maintenance.rescuer import Rescuer
from stepwell.runtime.maintenance.vacuumer import Vacuumer
from stepwell.runtime.metrics.gauge_reader import GaugeReader
from stepwell.runtime.node.config import Plan


def duties(
    node_id: int, plan: Plan, conninfo: str, pool: Runner, executor: Executor, leader: Leader
) -> dict[str, Step]:
    """By the name that the log gives each."""
    settings, schema = plan.settings, plan.database.schema

    def reports_gauges() -> bool:
        return leader.leading and not executor.draining

    return {
        "the rescuer": Rescuer(node_id, settings, pool, plan.registry, executor).rescue,
        "the pruner": Pruner(pool).prune,
        "the pruning of limits": LimitPruner(pool, settings).prune,
        "the pruning of cron entries": partial(cron.forget_abandoned, pool),
        "the vacuumer": Vacuumer(pool, conninfo, schema).tend,
        "the gauges": GaugeReader(pool, schema, settings.deadline, reports_gauges).read,
        "the storage sample": partial(executor.chart_recorder.sample, schema),
    }
