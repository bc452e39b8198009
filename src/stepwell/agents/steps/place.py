"""Where a step stands in its run, and what it sees from there."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from stepwell.agents.definition.agent_definition import AgentDefinition
from stepwell.agents.models import Message, Request, ToolCall
from stepwell.agents.runs.cache import RunState
from stepwell.agents.runs.prompt_snapshot import PromptSnapshot, take_snapshot
from stepwell.agents.visibility.messages import ModelView, Sight, for_model, sight_of
from stepwell.queue.jobs.new_job import NewJob


class StepArgs(NamedTuple):
    """The arguments of every step's job, apart from the input of a user's step."""

    run: str
    at: int | None = None
    """The transcript's length as the step begins. The root job has None, and loads the value."""
    turns: int = 0
    steps: int = 0
    call: int | None = None
    """Which of the last reply's tool calls this step answers."""
    alone: bool = False
    """Whether a test performs this step by itself, and wants its function's own value or error."""
    batch: int | None = None
    """If the last reply's calls run in batches: this call's batch, or the next one to start."""


class StepPlace:
    """The part of a `StepState` that needs neither a job nor the database."""

    trial_of: str | None = None

    def __init__(
        self, agent: AgentDefinition, run: RunState, args: StepArgs, snapshot: PromptSnapshot | None
    ) -> None:
        self.agent = agent
        self.config = agent.config
        self.run = run
        self.snapshot = snapshot or take_snapshot(None)
        self.at = run.first_position + 1 if args.at is None else args.at
        self.turns = args.turns
        self.steps = args.steps
        self.call = args.call
        self.batch = args.batch
        self.alone = args.alone
        self.appended: list[Message] = []
        self._snapshot_to_keep = snapshot

    @property
    def has_snapshot(self) -> bool:
        return self._snapshot_to_keep is not None

    def use_snapshot(self, snapshot: PromptSnapshot) -> None:
        """The transition stores it, unless the run has one by then."""
        self.snapshot = self._snapshot_to_keep = snapshot

    def messages(self) -> list[Message]:
        """The stored transcript up to this step, and then what the step has appended."""
        return self.run.transcript.messages[: self.at] + self.appended

    def view(
        self, *, as_later_run: bool = False, withheld: Collection[int] | None = None
    ) -> ModelView:
        """The part of `messages()` that this step and its model may see."""
        withheld = self.run.transcript.withheld if withheld is None else withheld
        messages = self.messages()
        return for_model(messages, withheld, *self.sight(messages, as_later_run=as_later_run))

    def sight(self, messages: list[Message], *, as_later_run: bool = False) -> Sight:
        return sight_of(
            self.run,
            messages,
            has_guard=self.agent.message_step is not None,
            may_take_over=self.agent.may_take_over,
            as_later_run=as_later_run,
        )

    @property
    def turn_request(self) -> Request:
        """The run's prompt snapshot, with today's output schema, since today's type validates."""
        request, output = self.snapshot.request, self.config.output
        return request if output is None else replace(request, output_schema=output.schema)

    @property
    def is_between_batches(self) -> bool:
        """Such a step must not end the run, since some calls have no result yet."""
        return self.batch is not None and self.call is None

    @property
    def last_reply(self) -> Message:
        """The reply whose calls this step starts or answers."""
        if self.call is None and self.appended:
            return self.appended[-1]
        return self.run.transcript.messages[self.at - 1]

    def tool_calls(self) -> Sequence[ToolCall]:
        return self.last_reply.tool_calls

    def answer_check(self) -> NewJob | None:
        """The job of the step that checks this run's answers, if there is one."""
        return self.agent.answer_check(self.snapshot)
