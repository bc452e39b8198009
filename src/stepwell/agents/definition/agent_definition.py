"""What an agent consists of, and the job to enqueue for each of its steps."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

from stepwell.agents.context_window.hand_off import receipt
from stepwell.agents.definition.config import AgentConfig
from stepwell.agents.definition.model_override import ModelOverride
from stepwell.agents.models import Message, ToolSpec
from stepwell.agents.runs.prompt_snapshot import PromptSnapshot, take_snapshot
from stepwell.queue import json_text
from stepwell.queue.jobs.new_job import NewJob


class BuiltInJobs(NamedTuple):
    """A job, with no arguments yet, for each worker that every agent has."""

    start: NewJob
    turn: NewJob
    compact: NewJob
    unknown_tool: NewJob
    missing_step: NewJob
    """The job for a tool or a step that only other nodes have, during a deploy."""


class OfferedTool(NamedTuple):
    describe: Callable[[], ToolSpec]
    """Called lazily, since a tool's annotations may name classes that are defined later."""
    job: NewJob


class OfferedToolset(NamedTuple):
    prefix: str
    describe: Callable[[], Awaitable[list[ToolSpec]]]
    instructions: Callable[[], str | None]
    job: NewJob


class AgentDefinition:
    def __init__(self, config: AgentConfig, jobs: BuiltInJobs, override: ModelOverride) -> None:
        self.name = config.name
        self.config = config
        self.jobs = jobs
        self.override = override
        self.message_step: NewJob | None = None
        self.answer_step: NewJob | None = None
        self.end_worker = f"{self.name}.on_end"
        """The end step's worker, if there is one. SQL finds it by this name."""
        self.may_take_over = False
        """Whether any agent can hand a conversation to this one."""
        self.recipients: dict[str, AgentDefinition] = {}
        """The agents that this one may hand a conversation to, by the hand-off tool's name."""
        self._tools: dict[str, OfferedTool] = {}
        self._toolsets: list[OfferedToolset] = []
        self._last_snapshot: PromptSnapshot | None = None

    def add_tool(self, name: str, tool: OfferedTool) -> None:
        self._tools[name] = tool
        self._last_snapshot = None

    def add_toolset(self, toolset: OfferedToolset) -> None:
        self._toolsets.append(toolset)

    def set_answer_step(self, job: NewJob) -> None:
        self.answer_step = job
        self._last_snapshot = None

    def add_recipient(self, tool_name: str, recipient: "AgentDefinition") -> None:
        """Let a call of this tool hand the conversation to `recipient`."""
        self.recipients[tool_name] = recipient
        recipient.may_take_over = True

    def check(self) -> None:
        """Raise if a tool cannot be described to a model."""
        self._snapshot(None, [])

    async def fresh_snapshot(self, context: str) -> PromptSnapshot:
        """The instructions and tools for a run that begins now, given its context as JSON."""
        instructions = self.config.instructions_for(context)
        listed = [
            (spec, toolset.job.queue)
            for toolset in self._toolsets
            for spec in await toolset.describe()
            if spec.name not in self._tools
        ]
        if listed:
            texts = [instructions, *(toolset.instructions() for toolset in self._toolsets)]
            return self._snapshot("\n\n".join(filter(None, texts)) or None, listed)
        last = self._last_snapshot
        if last is None or last.request.instructions != instructions:
            last = self._last_snapshot = self._snapshot(instructions, [])
        return last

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
        if tool := self._tools.get(tool_name):
            return tool.job
        worker = f"{self.name}.tool.{tool_name}"
        for toolset in self._toolsets:
            if tool_name.startswith(toolset.prefix):
                return NewJob({**toolset.job.spec, "worker": worker})
        return self.job_elsewhere(worker, snapshot.tool_queues[tool_name])

    def answer_check(self, snapshot: PromptSnapshot) -> NewJob | None:
        """The job that checks an answer, even if only the run's prompt snapshot names the step."""
        if self.answer_step is None and snapshot.answer_step is not None:
            return self.job_elsewhere(*snapshot.answer_step)
        return self.answer_step

    def job_elsewhere(self, worker: str, queue: str) -> NewJob:
        """A job for a tool or a step that this node lacks."""
        return NewJob({**self.jobs.missing_step.spec, "worker": worker, "queue": queue})

    def chosen_recipient(self, messages: Sequence[Message]) -> "AgentDefinition | None":
        """The first agent that the last reply's tool calls handed the conversation to."""
        results = list(takewhile(lambda each: each.role == "tool", reversed(messages)))
        for result in reversed(results):
            recipient = self.recipients.get(result.tool_name or "")
            if recipient is not None and result.text == receipt(self.name, recipient.name):
                return recipient
        return None

    def is_turn(self, worker: str) -> bool:
        starts_with_a_turn = worker == self.jobs.start.worker and self.message_step is None
        return worker == self.jobs.turn.worker or starts_with_a_turn

    def is_step(self, job: NewJob) -> bool:
        """Whether a step may pass the run on to this job.

        A unique job is refused, because it would never run if it were a duplicate.
        """
        ours = job.worker == self.jobs.turn.worker or job.worker.startswith(f"{self.name}.step.")
        follow_up = self.jobs.turn.spec["follow_up"]["worker"]
        followed = job.spec.get("follow_up", {}).get("worker") == follow_up
        return ours and followed and "unique" not in job.spec

    def _snapshot(
        self, instructions: str | None, listed: list[tuple[ToolSpec, str]]
    ) -> PromptSnapshot:
        own = [(tool.describe(), tool.job.queue) for tool in self._tools.values()]
        check = self.answer_step
        answer_step = None if check is None else (check.worker, check.queue)
        return take_snapshot(instructions, own + listed, answer_step)
