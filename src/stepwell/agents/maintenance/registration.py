"""Giving an app the services and jobs that look after one agent's runs."""

from functools import partial

from stepwell.agents.definition.agent_definition import AgentDefinition
from stepwell.agents.ledger.retention import LedgerPruner
from stepwell.agents.maintenance.changes import ChangePruner
from stepwell.agents.maintenance.clock import RunRetimer
from stepwell.agents.maintenance.old_conversations import mark_old_conversations
from stepwell.agents.maintenance.old_jobs import link_old_jobs
from stepwell.agents.maintenance.removed_end_step import RemovedEndStep
from stepwell.agents.maintenance.retention import schedule_pruning
from stepwell.agents.maintenance.span_export import export_run_spans
from stepwell.agents.maintenance.waits import register_end_waits
from stepwell.runtime.app import App, core_of
from stepwell.runtime.concurrency.service import Service
from stepwell.runtime.maintenance.clock_watch import ClockWatch


def register_maintenance(
    app: App, agent: AgentDefinition, queue: str, retention: float | None, check_runs: Service
) -> None:
    core, name = core_of(app), agent.name
    register_end_waits(app, name, queue)
    clock = ClockWatch()
    if retention is not None:
        schedule_pruning(app, name, queue, retention, clock)
    core.services[f"the retiming of {name}'s runs"] = RunRetimer(core.database, clock).retime
    core.services[f"the check of {name}'s runs"] = check_runs
    core.services[f"the check of {name}'s end step"] = RemovedEndStep(core.database, agent).check
    core.services["the linking of old jobs"] = partial(link_old_jobs, core.database)
    core.services["the pruning of the ledger"] = LedgerPruner(core.database, clock).prune
    core.services["the pruning of changes"] = ChangePruner(core.database).prune
    core.services["the marking of conversations"] = partial(mark_old_conversations, core.database)
    export_run_spans(core)
