"""What the end step works with: a run that has ended, whose transcript is read only on demand."""

from collections.abc import Sequence
from typing import Any, NoReturn

from stepwell.agents import ids
from stepwell.agents.definition.agent_definition import AgentDefinition
from stepwell.agents.errors import StepMisuse
from stepwell.agents.models import Message, Reply
from stepwell.agents.runs import store
from stepwell.agents.runs.cache import RunState
from stepwell.agents.runs.pages import read_into
from stepwell.agents.runs.prompt_snapshot import take_snapshot
from stepwell.agents.steps.context import Context
from stepwell.agents.steps.place import StepArgs
from stepwell.agents.steps.services import StepServices
from stepwell.agents.steps.state import StepState
from stepwell.errors import ClaimLost
from stepwell.runtime.connections.database import Database
from stepwell.runtime.job import Job


class EndedRun(RunState):
    """A run as it ended. It is no part of the node's cache, which may hold later messages."""

    def __init__(self, run_id: str, stored: store.StoredRun) -> None:
        super().__init__(run_id)
        self.length = stored.length or 0
        """The transcript's length at the run's end. It is 0 for a run that never began."""
        self.first_position = stored.first_position or 0
        self.context, self.budget = stored.context, stored.budget
        self.options, self.owner = stored.options, stored.owner
        self.refused, self.unchecked = stored.refused, stored.unchecked
        self._number = stored.number

    @property
    def asked_at(self) -> int:
        return super().asked_at if self.length else 0

    async def read_transcript(self, database: Database) -> None:
        async with self.loading:
            if not await read_into(self.transcript, database, self.id, self._number, self.length):
                raise ClaimLost(f"conversation {self.conversation_id!r} was deleted")


class EndState(StepState):
    run: EndedRun

    def __init__(
        self, agent: AgentDefinition, services: StepServices, job: Job, run: EndedRun
    ) -> None:
        args = StepArgs(run.id, run.length)
        super().__init__(agent, services, job, run, args, take_snapshot(None), job.id)

    async def ask_model(self, messages: Sequence[Message], *args: Any, **kwargs: Any) -> Reply:
        if any(each.attachments for each in messages):
            # The transcript tells which attachments a provider has refused.
            await self.run.read_transcript(self.database)
        return await super().ask_model(messages, *args, **kwargs)

    def attach_usage(self) -> None:
        """Have the job's commit store the calls that could not be stored at once, if any."""
        if left := self.usage.for_commit():
            self.job.attach("count_end_steps", {"run": self.run.id, **left})


class EndContext(Context[Any]):
    _step: EndState

    @property
    def idempotency_key(self) -> str:
        return ids.digest(self.run_id, "end")

    async def messages(self) -> list[Message]:
        step = self._step
        await step.run.read_transcript(step.database)
        return list(step.view().messages) if step.run.length else []

    def messages_sync(self) -> list[Message]:
        return self.job.block_on(self.messages())

    def emit(self, value: object) -> NoReturn:
        raise StepMisuse('a step with on="end" cannot emit, since its run has ended')

    def append(self, message: Message) -> NoReturn:
        raise StepMisuse(
            'a step with on="end" cannot append, since its run has ended: to add to the '
            "conversation, use send()"
        )
