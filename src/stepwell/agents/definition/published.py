"""What nodes publish of an agent, so that SQL can start its runs (`sql/sending.sql`)."""

import json
from typing import Any

from stepwell.agents.definition.agent_definition import AgentDefinition

_NO_RUN_YET = ""


def published(agent: AgentDefinition) -> dict[str, Any]:
    """Return a new run's root job and default accounts, into which SQL puts the run's id.

    Only an agent that takes a context has a `context_shape`.
    """
    config = agent.config
    details: dict[str, Any] = {"root": agent.root_job(_NO_RUN_YET).spec}
    if accounts := config.budget_for(_NO_RUN_YET, None):
        details["accounts"] = json.loads(accounts)
    if config.context_type is not None:
        details["context_shape"] = config.contexts.shape()
    return details
