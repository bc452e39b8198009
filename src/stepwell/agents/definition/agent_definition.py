"""What an agent consists of, and the job to enqueue for each of its steps."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import takewhile
from typing import NamedTuple

from stepwell.agents import ids
from stepwell.agents.context_window.hand_off import receipt
from stepwell.agents.definition.config import AgentConfig
from stepwell.agents.definition.listing import ListingContext
from stepwell.agents.definition.loop_parts import LoopParts, unknown_calls
from stepwell.agents.definition.model_override import ModelOverride
from stepwell.agents.definition.offers import OfferedTool, Offers
from stepwell.agents.models import Message
from stepwell.agents.runs.prompt_snapshot import PromptSnapshot, SnapshotTool, take_snapshot
from stepwell.queue import json_text
from stepwell.queue.jobs.new_job import NewJob

_SNAPSHOTS_KEPT = 32


class BuiltInJobs(NamedTuple):
    """A job, with no arguments yet, for each worker that every agent has."""

    start: NewJob
    turn: NewJob
    compact: NewJob
    next_calls: NewJob
    unknown_tool: NewJob
    missing_step: NewJob
    """The job for a tool or a step that only other nodes have, during a deploy."""


class AgentDefinition:
    def __init__(self, config: AgentConfig, jobs: BuiltInJobs, override: ModelOverride) -> None:
        self.name = config.name
        self.config = config
        self.jobs = jobs
        self.override = override
        self.loop: LoopParts | None = None
        self.message_step: NewJob | None = None
        self.answer_step: NewJob | None = None
        self.end_worker = f"{self.name}.on_end"
        """The end step's worker, if there is one. SQL finds it by this name."""
        self.may_take_over = False
        """Whether any agent can hand a conversation to this one."""
        self.recipients: dict[str, AgentDefinition] = {}
        """The agents that this one may hand a conversation to, by the hand-off tool's name."""
        self.offers = Offers(self.name)
        self._kept_snapshot = lru_cache(_SNAPSHOTS_KEPT)(self._snapshot)

    def add_tool(self, name: str, tool: OfferedTool) -> None:
        self.offers.add_tool(name, tool)
        self._kept_snapshot.cache_clear()

    def set_answer_step(self, job: NewJob) -> None:
        self.answer_step = job
        self._kept_snapshot.cache_clear()

    def add_recipient(self, tool_name: str, recipient: "AgentDefinition") -> None:
        """Let a call of this tool hand the conversation to `recipient`."""
        self.recipients[tool_name] = recipient
        recipient.may_take_over = True

    def shows(self, tool_name: str, snapshot: PromptSnapshot) -> bool:
        """Whether end users may see the arguments and results of this tool's calls."""
        return self.offers.exposure_of(tool_name, snapshot).show

    def check(self) -> None:
        """Raise if a tool cannot be described to a model."""
        self._snapshot(None, frozenset())

    async def fresh_snapshot(
        self,
        context: str,
        run_id: str,
        owner: str | None = None,
        partition: str | None = None,
        read_messages: Callable[[], list[Message]] = list,
    ) -> PromptSnapshot:
        """The instructions and tools for a run that begins now, given its context as JSON."""
        instructions = await self.config.instructions_for(context)
        read_context = partial(self.config.read_context, context)
        conversation = ids.conversation_of(run_id)
        offer = await self.offers.for_run(
            ListingContext(read_context, run_id, conversation, owner, partition, read_messages)
        )
        if not (offer.listed or any(offer.instructions)):
            return self._kept_snapshot(instructions, offer.hidden)
        joined = "\n\n".join(filter(None, [instructions, *offer.instructions]))
        return self._snapshot(joined or None, offer.hidden, offer.listed)

    async def allows(self, tool_name: str, context: str) -> bool:
        """Whether the tool's `when=`, if it has one, holds now, going by its name alone."""
        when = self.offers.exposure_of(tool_name, take_snapshot(None)).when
        return when is None or await when.ask(partial(self.config.read_context, context))

    def root_job(self, run_id: str) -> NewJob:
        """The first job of a run.

        The job's worker has the same name whichever step comes first, so that a deploy may add or
        remove the message step.
        """
        args: dict[str, object] = {"run": run_id}
        if (first := self.message_step) is not None:
            args["input"] = {"step": first.worker, "queue": first.queue}
        spec = (first or self.jobs.turn).spec
        return NewJob({**spec, "worker": self.jobs.start.worker, "args": json_text.dumps(args)})

    def tool_job(self, tool_name: str, snapshot: PromptSnapshot) -> NewJob:
        if tool_name not in snapshot.tool_queues:
            return self.jobs.unknown_tool
        listed_by = snapshot.toolsets.get(tool_name)
        if listed_by is None and (tool := self.offers.tools.get(tool_name)):
            return tool.job
        worker = self.offers.worker_of(tool_name, listed_by)
        if toolset := self.offers.toolset_of(tool_name, snapshot):
            return NewJob({**toolset.job.spec, "worker": worker})
        return self.job_elsewhere(worker, snapshot.tool_queues[tool_name])

    def call_job(self, reply: Message, index: int, snapshot: PromptSnapshot) -> NewJob:
        """The job that answers one of a reply's calls."""
        name = reply.tool_calls[index].name
        if index in unknown_calls(reply):
            return self.jobs.unknown_tool
        if self.loop is not None and self.loop.answers(name, snapshot.tool_queues):
            return self.loop.job(name, is_taken=self.offers.is_taken(name))
        return self.tool_job(name, snapshot)

    def runs_alone(self, tool_name: str, snapshot: PromptSnapshot) -> bool:
        """Whether a call of this tool must not overlap with the other calls of its reply."""
        return tool_name in snapshot.sequential

    def answer_check(self, snapshot: PromptSnapshot) -> NewJob | None:
        """The job that checks an answer, even if only the run's prompt snapshot names the step."""
        if self.answer_step is None and snapshot.answer_step is not None:
            return self.job_elsewhere(*snapshot.answer_step)
        return self.answer_step

    def job_elsewhere(self, worker: str, queue: str) -> NewJob:
        """A job for a tool or a step that this node lacks."""
        return NewJob({**self.jobs.missing_step.spec, "worker": worker, "queue": queue})

    async def next_agent(
        self, messages: Sequence[Message], context: str
    ) -> "AgentDefinition | None":
        """The first agent that the last reply's tool calls handed the conversation to.

        A receipt may be from an earlier run, as after a resume, so `when=` is asked again.
        """
        results = list(takewhile(lambda each: each.role == "tool", reversed(messages)))
        for result in reversed(results):
            name = result.tool_name or ""
            recipient = self.recipients.get(name)
            handed = recipient is not None and result.text == receipt(self.name, recipient.name)
            if handed and await self.allows(name, context):
                return recipient
        return None

    def is_turn(self, worker: str) -> bool:
        starts_with_a_turn = worker == self.jobs.start.worker and self.message_step is None
        return worker == self.jobs.turn.worker or starts_with_a_turn

    def is_users_step(self, worker: str) -> bool:
        starts_with_a_step = worker == self.jobs.start.worker and self.message_step is not None
        return starts_with_a_step or worker.startswith(f"{self.name}.step.")

    def is_step(self, job: NewJob) -> bool:
        """Whether a step may pass the run on to this job.

        A unique job is refused, because it would never run if it were a duplicate.
        """
        ours = job.worker == self.jobs.turn.worker or job.worker.startswith(f"{self.name}.step.")
        follow_up = self.jobs.turn.spec["follow_up"]["worker"]
        followed = job.spec.get("follow_up", {}).get("worker") == follow_up
        return ours and followed and "unique" not in job.spec

    def _snapshot(
        self,
        instructions: str | None,
        hidden: frozenset[str],
        listed: Sequence[SnapshotTool] = (),
    ) -> PromptSnapshot:
        own = [
            SnapshotTool(tool.describe(), tool.job.queue, sequential=tool.sequential)
            for name, tool in self.offers.tools.items()
            if name not in hidden
        ]
        check = self.answer_step
        answer_step = None if check is None else (check.worker, check.queue)
        return take_snapshot(instructions, [*own, *listed], answer_step)
