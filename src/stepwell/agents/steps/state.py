"""One step's place in its run, and the move that it commits with its outcome."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from opentelemetry.trace import get_current_span

from stepwell.agents.budgets.time_limit import TimeLimit
from stepwell.agents.endings import Reason
from stepwell.agents.events.drafts import Draft
from stepwell.agents.models import Message, Reply, Request, Usage
from stepwell.agents.runs import run_spans, store
from stepwell.agents.runs.cache import RunState
from stepwell.agents.runs.prompt_snapshot import Setup
from stepwell.agents.steps.model_caller import ModelCaller
from stepwell.queue import json_text
from stepwell.queue.jobs import job_error
from stepwell.queue.jobs.new_job import NewJob
from stepwell.runtime.job import Job
from stepwell.telemetry import propagation

if TYPE_CHECKING:
    from stepwell.agents.steps.workers import Crew


class Place(NamedTuple):
    """All that a step's job carries, beside a step's own arguments."""

    run: str
    at: int | None = None
    """The transcript's length as the step begins; None for the root job, which reads it."""
    turns: int = 0
    steps: int = 0
    call: int | None = None
    """Which of the last reply's tool calls this is."""


class Stage:
    def __init__(
        self, crew: "Crew", job: Job, state: RunState, place: Place, setup: Setup, step_id: int
    ) -> None:
        self.crew = crew
        self.job = job
        self.state = state
        self.setup = setup
        self.at = state.first_position + 1 if place.at is None else place.at
        self.turns = place.turns
        self.steps = place.steps
        self.call = place.call
        self.appended: list[Message] = []
        self.model_caller = ModelCaller()
        self.steered = False
        """Whether a new message waits for this run to give way."""
        self.has_waited = False
        """Whether an earlier attempt at this call asked for an approval or began a child run."""
        self.time_limit: TimeLimit | None = None
        self._drafted = False
        self._encoded: list[str] = []
        self._usage: Usage | None = None
        self._step_id = step_id
        self._trace = propagation.to_text(get_current_span()) if state.trace else None

    def messages(self) -> list[Message]:
        return self.state.transcript.messages[: self.at] + self.appended

    def append(self, message: Message) -> None:
        what = f"a {message.role} message"
        self._encoded.append(json_text.encode_quickly(message.to_json(), what))
        self.appended.append(message)

    async def ask_model(
        self, messages: Sequence[Message], request: Request, *, live: bool = False
    ) -> Reply:
        """With `live`, readers see the text as it streams, unless answers are checked first."""
        asking = self.model_caller.ask(self, self.crew.for_model(messages), request, is_turn=live)
        if live and self.crew.answer_check(self.setup) is None:
            draft = Draft(self.crew.app.database, self.job, self.state.id, self.at)
            reply = await draft.show(asking)
            # An attempt that was killed may have left its own.
            self._drafted = draft.written or self.job.attempt > 1
        else:
            reply = await asking
        return reply

    def count(self, usage: Usage) -> None:
        self._usage = usage if self._usage is None else self._usage + usage

    def go_to(self, step: NewJob, *, withhold: bool = False) -> None:
        """Commit what was appended, and then run `step`."""
        length = self.at + len(self.appended)
        self._move(length, [self._placed(step, length)], {"withheld": True} if withhold else {})

    def go_to_calls(self, tools: Sequence[NewJob]) -> None:
        """Commit the reply that was appended, and then run a job for each of its calls."""
        length = self.at + len(self.appended)
        jobs = [self._placed(tool, length, call) for call, tool in enumerate(tools)]
        self._move(length + len(tools), jobs, {})

    def answer_call(self, text: str, *, is_error: bool = False) -> None:
        """Commit this call's result. The last one to do so starts the next turn."""
        assert self.call is not None
        calls = self.state.transcript.messages[self.at - 1].tool_calls
        self.append(Message.tool(calls[self.call], text, is_error=is_error))
        length = self.at + len(calls)
        self._move(length, [self._placed(self.crew.turn.new(), length)], {})

    def finish(self, output: Any, release: int | None = None) -> None:
        """End the run with `output`, and show readers the withheld answer at `release`."""
        ending = {"state": "completed", "output": json_text.encode(output, "the run's output")}
        self._end(ending if release is None else {**ending, "release": release})

    def fail(self, reason: Reason, detail: str) -> None:
        state = "cancelled" if reason == "cancelled" else "failed"
        detail = json_text.clean(detail, job_error.MAX_MESSAGE_LENGTH)
        self._end({"state": state, "reason": reason, "detail": detail})

    def give_way(self) -> None:
        """End the run, for the next one to answer its message too."""
        self._end({"state": "continued"})

    def hand_to(self, crew: "Crew") -> None:
        """Let another agent take the next turn, and the conversation's later messages."""
        root, turn = crew.root_job(self.state.id), crew.turn.new()
        successor = {"agent": crew.name, "root": root.spec, "turn": turn.spec}
        move = {"hand_to": successor, "locks": self.state.conversation_id}
        self._move(self.at, [self._placed(turn, self.at)], move)

    def _end(self, ending: dict[str, Any]) -> None:
        if self.state.is_child and self.crew.app.settings.notify:
            ending["notify"] = True
        move = {"ending": ending, "locks": self.state.conversation_id}
        self._move(self.at + len(self.appended), [], move)

    def _placed(self, job: NewJob, at: int, call: int | None = None) -> Mapping[str, Any]:
        place = f'"run":{self.state.encoded_id},"at":{at},"turns":{self.turns}'
        if self.steps:
            place += f',"steps":{self.steps}'
        if call is not None:
            place += f',"call":{call}'
        elif job.spec["args"] != "{}":
            place += f',"input":{job.spec["args"]}'
        own = {"args": f"{{{place}}}", "parent_id": self.job.id}
        placed = NewJob({**job.spec, **self.state.options, **own})
        spec = self.crew.app.enqueuer.hooks.prepared([placed])[0].spec
        if self._trace is None:
            return spec
        # So that even a rescuer that lacks this agent keeps its span in the run's trace.
        return {**spec, "trace": self._trace, "continue_trace": True}

    def _move(self, length: int, next_jobs: list[Mapping[str, Any]], move: dict[str, Any]) -> None:
        at = self.at + (self.call or 0)
        move.update(
            run=self.state.id,
            conversation=self.state.conversation_id,
            step=self._step_id,
            at=at,
            messages=self._encoded,
            length=length,
            turns=self.turns,
            next=next_jobs,
        )
        if (usage := self._usage) is not None:
            move["usage"] = store.usage_row(usage)
        if self._drafted:
            move["drafted"] = True
        if self.state.setup is None:
            move.update(setup_hash=self.setup.hash, setup=self.setup.body)
        added = dict(enumerate(self.appended, at))
        # No method of the stage, which would then live until the commit, and slow the collector.
        on_commit = partial(_committed, self.crew, self.state, self.setup, added)
        self.job.attach("advance_runs", move, on_commit)


def _committed(
    crew: "Crew",
    state: RunState,
    setup: Setup,
    added: Mapping[int, Message],
    ended: Mapping[str, Any] | None,
) -> None:
    if ended is None:
        state.setup = setup
        crew.runs.add_messages(state, added)
    else:
        crew.runs.drop(state)
        crew.app.database.nudge(store.ended, state.id)
        run_spans.close(crew.name, state, store.Summary.read(ended))
