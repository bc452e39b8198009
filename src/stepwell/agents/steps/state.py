"""One attempt at a step: its model calls, and the transition that it commits."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

from opentelemetry.trace import get_current_span

from stepwell.agents.budgets.meter import Meter
from stepwell.agents.budgets.time_limit import TimeLimit
from stepwell.agents.definition.agent_definition import AgentDefinition
from stepwell.agents.endings import Reason
from stepwell.agents.errors import WaitForCap
from stepwell.agents.events.emitter import Emitter
from stepwell.agents.models import Attachment, Message, Model, Reply, Request, ToolCall
from stepwell.agents.models.sizes import encode_message
from stepwell.agents.runs.cache import RunState
from stepwell.agents.runs.prompt_snapshot import PromptSnapshot
from stepwell.agents.steps.alone import Performed
from stepwell.agents.steps.asking.input_recorder import InputRecorder
from stepwell.agents.steps.asking.model_caller import ModelCaller
from stepwell.agents.steps.asking.usage_log import UsageLog
from stepwell.agents.steps.place import StepArgs, StepPlace
from stepwell.agents.steps.services import StepServices, after_commit
from stepwell.queue import json_text
from stepwell.queue.jobs import job_error
from stepwell.queue.jobs.job_error import JobError
from stepwell.queue.jobs.new_job import NewJob
from stepwell.queue.jobs.values import notes
from stepwell.queue.lifecycle.enqueue import spec_of
from stepwell.runtime.execution.outcomes import WaitFor
from stepwell.runtime.job import Job
from stepwell.telemetry import propagation


class StepState(StepPlace):
    """What a step's body works with.

    The body ends by calling `go_to`, `fan_out`, `go_to_calls`, `answer_call`, `leave_calls`,
    `complete_run`, `fail`, `give_way` or `hand_to`. Each attaches a transition to the job's
    outcome, and the SQL function `advance_runs` applies it in the commit of that outcome.
    """

    def __init__(
        self,
        agent: AgentDefinition,
        services: StepServices,
        job: Job,
        run: RunState,
        args: StepArgs,
        snapshot: PromptSnapshot | None,
        awaited_id: int,
    ) -> None:
        """`awaited_id` is the job that the run awaits. A follow-up gives the failed step's id."""
        super().__init__(agent, run, args, snapshot)
        self.database = services.database
        self.job = job
        self.performed: Performed | None = None
        """What the job returns if it completes. Only a step that is `alone` sets this."""
        self.steered = False
        """Whether a new message waits for this run to give way."""
        self.has_waited = False
        """Whether this job has asked for an approval, or has waited for children."""
        self.answering: ToolCall | None = None
        """The call that this step answers, with any changes that an approver made."""
        self.approved = False
        self.guarded: bool | None = None
        """Set to whether the run's message has yet to pass its steps, when that becomes known."""
        self.time_limit: TimeLimit | None = None
        self.uncapped_until = 0.0
        """Until this moment, on the monotonic clock, a turn need not look for its tenant's cap."""
        self.cap_wait: WaitFor | None = None
        """Once a call has to wait for a cap, this is the outcome, whatever the step then does."""
        position = self.at + (self.call or 0)
        self.usage = UsageLog(self.database, services.backlog, job, agent, run.id, position)
        self.emitter: Emitter | None = None
        """Made with the first `Context`, so that a turn has none."""
        self.input: InputRecorder | None = None
        """What this step's turn has sent last."""
        self._services = services
        self._awaited_id = awaited_id
        self._drafted = False
        self._encoded: list[str] = []
        self._trace = propagation.to_text(get_current_span()) if run.trace else None

    def append(self, message: Message) -> None:
        self._encoded.append(encode_message(message, f"a {message.role} message"))
        self.appended.append(message)

    def take_back(self, kept: int) -> None:
        """Drop all but the first `kept` of the appended messages."""
        del self._encoded[kept:], self.appended[kept:]

    async def ask_model(
        self,
        messages: Sequence[Message],
        request: Request,
        *,
        model: Model | None = None,
        is_turn: bool = False,
        streams: bool = True,
    ) -> Reply:
        """Call the model. A turn's text streams to readers, unless the agent checks its answers."""
        caller = self._model_caller
        try:
            if not is_turn:
                return await caller.ask(messages, request, model, None)
            self.input = InputRecorder(self, messages, request)
            turn = self.input.record
            if not streams or self.answer_check() is not None:
                return await caller.ask(messages, request, model, turn)
            # A loop's turn may ask again, and a call that fails leaves its draft too.
            drafted, self._drafted = self._drafted, True
            reply, is_stored = await caller.ask_with_draft(messages, request, model, turn, self.at)
            self._drafted = drafted or is_stored
        except WaitForCap as held:
            self._wait_for_cap(held)
            raise
        return reply

    @asynccontextmanager
    async def meter_for_direct_call(self) -> AsyncIterator[Meter]:
        """The meter of a `model.complete` that the user's code calls by itself."""
        try:
            async with self._model_caller.meter_for_direct_call() as meter:
                yield meter
        except WaitForCap as held:
            self._wait_for_cap(held)
            raise

    @property
    def reply_marks(self) -> dict[str, Any]:
        """What to store with the model's last reply, such as its cost, or with its failure."""
        return self._model_caller.marks

    def go_to(self, job: NewJob, *, withhold: bool = False) -> None:
        """Commit what was appended, and then run `job`. Readers do not see what is withheld."""
        length = self.at + len(self.appended)
        extra = {"withheld": True} if withhold else {}
        self._attach(length, [self._next_job(job, length)], extra)

    def fan_out(self, children: Sequence[NewJob], then: NewJob) -> None:
        """Commit what was appended, and run `then` once all the children have ended."""
        length = self.at + len(self.appended)
        prepared = self._services.middleware.prepared(list(children))
        specs = [spec_of(child, self._trace, self.job.id) for child in prepared]
        self._attach(length, [self._next_job(then, length)], {"children": specs} if specs else {})

    def go_to_calls(self, calls: Sequence[int], batch: int | None) -> None:
        """Commit what was appended, and then run a job for each of these calls of the reply."""
        at, reply = self.at + len(self.appended), self.last_reply
        jobs = [
            self._next_job(self.agent.call_job(reply, call, self.snapshot), at, call, batch)
            for call in calls
        ]
        self._attach(at + len(reply.tool_calls), jobs, {})

    def leave_calls(self, error: JobError | BaseException | None = None) -> None:
        """Commit what was appended. The last job of a batch to do so starts what comes next."""
        length = self.at + len(self.tool_calls())
        if self.call is None or self.batch is None:
            then = self._next_job(self.agent.jobs.turn, length)
        else:
            then = self._next_job(self.agent.jobs.next_calls, self.at, batch=self.batch + 1)
        self._attach(length, [then], self._stored(error))

    def answer_call(
        self,
        text: str,
        *,
        is_error: bool = False,
        attachments: Sequence[Attachment] = (),
        error: JobError | BaseException | None = None,
        marks: Mapping[str, Any] | None = None,
    ) -> None:
        """Commit this call's result. `error` is stored for the operator alone."""
        assert self.call is not None
        call = self.tool_calls()[self.call]
        result = Message.tool(call, text, is_error=is_error, attachments=attachments)
        self.append(replace(result, marks=marks) if marks else result)
        self.leave_calls(error)

    def complete_run(self, output: Any, release: int | None = None) -> None:
        """End the run with `output`, and show readers the withheld answer at `release`."""
        ending = {"state": "completed", "output": json_text.encode(output, "the run's output")}
        self._end(ending if release is None else {**ending, "release": release})

    def fail(
        self,
        reason: Reason,
        detail: str,
        error: JobError | Exception | None = None,
        *,
        withhold: bool = False,
    ) -> None:
        """End the run. If `detail` quotes an `error`, readers are not shown it."""
        state = "cancelled" if reason == "cancelled" else "failed"
        detail = json_text.clean(detail, job_error.MAX_MESSAGE_LENGTH)
        ending = {"state": state, "reason": reason, "detail": detail, **self._stored(error)}
        self._end(ending, withhold=withhold)

    def give_way(self) -> None:
        """End the run for a new message. Unless it is a child, the next run answers for it."""
        if self.run.is_child:
            self.fail("cancelled", "the user sent a new message before it had an answer")
        else:
            self._end({"state": "continued"})

    def hand_to(self, recipient: AgentDefinition) -> None:
        """Let another agent take the next turn, and the conversation's later messages."""
        root, turn = recipient.root_job(self.run.id), recipient.jobs.turn
        handed_to = {"agent": recipient.name, "root": root.spec, "turn": turn.spec}
        # The next turn must not be born claimed, so that it reads the run: the recipient may have a
        # stale cached copy from an earlier hand-off.
        next_job = {**self._next_job(turn, self.at), "must_queue": True}
        self._attach(self.at, [next_job], {"hand_to": handed_to, "locks": self.run.conversation_id})

    @cached_property
    def _model_caller(self) -> ModelCaller:
        database, rates = self.database, self._services.rates
        return ModelCaller(
            self.agent,
            self.run,
            self.job,
            database,
            rates,
            self.time_limit,
            self.usage,
            self.uncapped_until,
        )

    def _wait_for_cap(self, held: WaitForCap) -> None:
        self.cap_wait = WaitFor(held.seconds, signal=held.signal, what="cap")

    def _stored(self, error: JobError | BaseException | None) -> dict[str, Any]:
        if isinstance(error, BaseException):
            error = JobError(self.job.attempt, datetime.now(UTC), **job_error.describe(error))
        return {} if error is None else {"error": json_text.dumps(asdict(error))}

    def _end(self, ending: dict[str, Any], *, withhold: bool = False) -> None:
        if self.database.notify:
            ending["notify"] = True
        extra = {"ending": ending, "locks": self.run.conversation_id, "withheld": withhold}
        self._attach(self.at + len(self.appended), [], extra)

    def _next_job(
        self, job: NewJob, at: int, call: int | None = None, batch: int | None = None
    ) -> Mapping[str, Any]:
        """The job with its `StepArgs`, as the database's `insert_jobs` reads it."""
        args: dict[str, Any] = {"run": self.run.id, "at": at, "turns": self.turns}
        if self.steps:
            args["steps"] = self.steps
        if batch is not None:
            args["batch"] = batch
        if call is not None:
            args["call"] = call
        elif job.spec["args"] != "{}":
            args["input"] = notes.parsed(job.spec["args"])
        own = {
            "args": json_text.encode_quickly(args, "a step's arguments"),
            "parent_id": self.job.id,
        }
        placed = NewJob({**job.spec, **self.run.options, **own})
        if self.time_limit is not None:
            placed = self.time_limit.hasten(placed)
        spec = self._services.middleware.prepared([placed])[0].spec
        if self._trace is None:
            return spec
        # With these fields, even a node that rescues the job and lacks this agent keeps the job's
        # span in the run's trace.
        return {**spec, "trace": self._trace, "continue_trace": True}

    def _attach(
        self, length: int, next_jobs: list[Mapping[str, Any]], transition: dict[str, Any]
    ) -> None:
        """Complete the transition and attach it. The comment on `advance_runs` lists its fields."""
        at = self.at + (self.call or 0)
        transition.update(
            run=self.run.id,
            conversation=self.run.conversation_id,
            step=self._awaited_id,
            at=at,
            messages=self._encoded,
            length=length,
            turns=self.turns,
            next=next_jobs,
        )
        transition.update(self.usage.for_commit(has_messages=bool(self.appended)))
        if self.guarded is not None:
            transition["guarded"] = self.guarded
        if not self.run.has_cap and (tenant := self.run.partition) is not None:
            transition["uncapped"] = tenant
        if self._drafted:
            transition["drafted"] = True
        if (snapshot := self._snapshot_to_keep) is not None and self.run.snapshot is None:
            transition.update(setup_hash=snapshot.hash, setup=snapshot.body)
        if self.input is not None:
            transition.update(self.input.for_commit())
        added = dict(enumerate(self.appended, at))
        withheld = transition.get("withheld", False)
        # A bound method would keep this object alive until the commit, and slow the collector.
        on_commit = partial(
            after_commit, self.agent.name, self._services, self.run, snapshot, added, withheld
        )
        self.job.attach("advance_runs", transition, on_commit)
