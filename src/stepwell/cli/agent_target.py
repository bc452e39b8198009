"""Getting the agent that a command's MODULE:AGENT names ready to run."""

from typing import TYPE_CHECKING, Any

from stepwell.cli.database import DatabaseFlags, require_database
from stepwell.cli.loading import importing, load
from stepwell.cli.logs import set_up_brief_logs
from stepwell.runtime.app import core_of

if TYPE_CHECKING:
    from stepwell.agents import Agent


def load_agent(target: str, flags: DatabaseFlags) -> "Agent[Any]":
    from stepwell.agents import Agent  # Imported late, so that other commands start sooner.

    flags.announce()
    agent: Agent[Any] = load(target, Agent)
    app = flags.apply(agent.app)
    with importing(f"the imports= of {target}"):
        core_of(app).load_imports()
    require_database(app)
    set_up_brief_logs()
    return agent
