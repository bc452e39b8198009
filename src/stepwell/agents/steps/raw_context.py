"""Validating a context that came from SQL, before any of the agent's code or its model is called.

A context that does not validate stays raw, so runs fail in the same way until one brings another.
"""

from stepwell.agents.definition.agent_definition import AgentDefinition
from stepwell.agents.runs.cache import RunState
from stepwell.agents.runs.prompt_snapshot import take_snapshot
from stepwell.agents.steps.place import StepArgs
from stepwell.agents.steps.services import StepServices
from stepwell.agents.steps.state import StepState
from stepwell.errors import InvalidInput
from stepwell.queue.db.statement import Statement, scalar
from stepwell.runtime.job import Job


class WrongContext(InvalidInput):
    """The conversation's raw context is not a value of the agent's type."""


async def validate_context(
    agent: AgentDefinition, services: StepServices, run: RunState, run_number: int
) -> None:
    """Store the context as `start` would have, so that its defaults are filled in only once."""
    try:
        validated = agent.config.contexts.write_json(run.context)
    except InvalidInput as error:
        raise WrongContext(str(error)) from None
    except Exception as error:  # pydantic passes on most exceptions of a validator.
        raise WrongContext(f"{agent.name}: validating the context raised {error!r}") from error
    stored = await services.database.run(_store(run.id, run_number, validated))
    run.context = stored or validated  # There is none if the run has just ended.


def fail_for_context(
    agent: AgentDefinition, services: StepServices, job: Job, args: StepArgs, error: WrongContext
) -> None:
    # Not a fresh prompt snapshot, since the instructions may read the context.
    run, snapshot = services.runs.get(args.run), take_snapshot(None)
    StepState(agent, services, job, run, args, snapshot, job.id).fail("context", str(error), error)


def _store(run_id: str, run_number: int, context: str) -> Statement[str | None]:
    return Statement(
        "select {schema}.store_validated_context(%(run)s, %(number)s, %(context)s)",
        {"run": run_id, "number": run_number, "context": context},
        scalar,
    )
