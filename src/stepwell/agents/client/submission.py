"""Submitting a message to the database as a new run."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import Enum
from typing import Any, Literal, NamedTuple, Self, get_args

import psycopg

from stepwell.agents import ids
from stepwell.agents.budgets.budget import Budget
from stepwell.agents.client.repeats import Earlier, earlier, fingerprint
from stepwell.agents.definition.agent_definition import AgentDefinition
from stepwell.agents.errors import ConversationBusy, ToolError
from stepwell.agents.models import Message
from stepwell.agents.models.sizes import encode_message
from stepwell.agents.run import Run, run_handle
from stepwell.agents.runs import store
from stepwell.errors import ClaimLost, InvalidInput, NotFound
from stepwell.queue import checks, json_text
from stepwell.queue.jobs.new_job import NewJob, apply_options
from stepwell.runtime.client.enqueuer import Enqueuer
from stepwell.runtime.connections.caller import AsyncConn, SyncConn
from stepwell.runtime.connections.database import Database
from stepwell.runtime.job import Job

IfBusy = Literal["queue", "steer", "interrupt", "reject"]
"""What `send` does with a message if the conversation has an active run."""

Trace = Literal["link", "continue"]
"""Whether a run begins a trace with a link to its caller, or stays in the caller's trace."""

MAX_DEPTH = 8
"""How deep sub-agents may nest. Each has its own `max_turns`, so no other limit ends a cycle."""

_LARGEST_SHARED = 2**16
_TO_COMPARE = ("key taken", "other context")


class Unchanged(Enum):
    """The default of `context=` in `send`, where None may be a context."""

    UNCHANGED = "unchanged"


UNCHANGED = Unchanged.UNCHANGED


class Sender(NamedTuple):
    """The collaborators that are needed to send a message to one agent."""

    agent: AgentDefinition
    database: Database
    enqueuer: Enqueuer


class Parent(NamedTuple):
    """A run that has children, and the job in which it waits for them."""

    run: str
    job: int
    context: str
    budget: str | None
    position: int | None = None
    """If that job is a tool call, the position of its result."""


class Submission:
    """A request for a new run, validated before the caller's transaction is touched."""

    def __init__(
        self,
        sender: Sender,
        conversation_id: object,
        message: str | Message,
        key: str | None,
        budget: Budget | None = None,
    ) -> None:
        conversation = ids.conversation_id(conversation_id)
        agent, self._database, self._enqueuer = sender
        self._agent, self._key, self._budget = agent, key, budget
        self._parent_span: str | None = None
        self._under_shared_id: Callable[[], Submission] | None = None
        message = from_user(message)
        self._run = run_handle(
            self._database, ids.new_run_id(conversation, key), agent.config.read_output
        )
        self.run_id = self._run.id
        self._root = agent.root_job(self._run.id)
        self._request: dict[str, Any] = {
            "agent": agent.name,
            "conversation": conversation,
            "run": self._run.id,
            "prompt": _encoded(message),
        }
        if accounts := agent.config.budget_for(self._run.id, budget):
            self._request["budget"] = accounts
        if key is not None:
            self._request["fingerprint"] = fingerprint(message, budget)

    def opening(self, context: object, partition: str | None, owner: str | None) -> Self:
        """Create the conversation if need be."""
        self._request["context"] = self._agent.config.contexts.write(context)
        if partition is not None:
            self._request["options"] = apply_options({}, {"partition": partition})
        return self.owned_by(owner)

    def bringing(self, context: object) -> Self:
        """Give this run and later ones a new context, unless it is `UNCHANGED`."""
        if context is not UNCHANGED:
            written = self._agent.config.contexts.write(context)
            # An agent that takes none must not wipe the context of the agent that handed over.
            if self._agent.config.context_type is not None:
                self._request["new_context"] = written
        return self

    def owned_by(self, owner: str | None) -> Self:
        """With None, the conversation of a child has its parent's owner."""
        if owner is not None:
            self._request["owner"] = ids.owner(owner)
        return self

    def unless_begun_as(self, shared_id: str, instead: Callable[[], "Submission"]) -> Self:
        """Submit `instead()` if an earlier release began this tenant's key under `shared_id`."""
        self._request["shared_id"], self._under_shared_id = shared_id, instead
        return self

    def traced(self, trace: Trace) -> Self:
        if trace != "link":
            self._root = self._root.options(trace=trace)
        return self

    def if_busy(self, choice: IfBusy) -> Self:
        if checks.one_of("value of if_busy", choice, get_args(IfBusy)) != "queue":
            self._request["if_busy"] = choice
        return self

    def opening_as(self, context: str, options: Mapping[str, Any]) -> Self:
        """Create the conversation from a stored context, with options for all its jobs."""
        self._request["context"] = "null" if self._agent.config.context_type is None else context
        if options:
            self._request["options"] = options
        return self

    def under(self, parent: Parent) -> Self:
        """Make the run a child, which shares its parent's budget and trace."""
        self._request.update(parent_run=parent.run, parent_job=parent.job, max_depth=MAX_DEPTH)
        self._request["parent_position"] = parent.position
        self._request.pop("fingerprint", None)  # A call's key is its own, so no request repeats it.
        if accounts := self._agent.config.budget_for(self._run.id, self._budget, parent.budget):
            self._request["budget"] = accounts
        return self.traced("continue")

    def for_job(self, job: Job) -> Self:
        """Link the run to the job that stands for it, provided that the job's claim holds."""
        self._request["job"] = {"id": job.id, "token": job._claim.token}
        if job._claim.continue_trace:
            return self.traced("continue").within(job.traceparent)
        return self.traced("link")

    def within(self, span: str | None) -> Self:
        """Put the run's span under this span, if there is one, instead of the brief `send` span."""
        self._parent_span = span
        return self

    def beginning_with(self, job: NewJob) -> Self:
        """Make this the run's first job, in place of the agent's root job."""
        self._root = job
        return self

    def resuming(self, run_id: str, prompt: Message | None, *, at_turn: bool) -> Self:
        """Make the run answer the transcript that a failed run left, with no new user message."""
        self._request.update(resumes=run_id, if_busy="reject")
        del self._request["fingerprint"]  # A run resumes once, whatever the budget that is left.
        if at_turn:
            args = json_text.dumps({"run": self._run.id})
            self._root = NewJob({**self._agent.jobs.turn.spec, "args": args, "at_turn": True})
        if prompt is None:
            del self._request["prompt"]
        else:
            self._request["prompt"] = _encoded(prompt)
        return self

    async def submit(self, conn: AsyncConn | None, *, wait: bool = True) -> Run[Any]:
        """Store the run. With `wait=False`, another transaction's lock raises LockNotAvailable."""
        with self._sending(hint=conn is None) as request:
            while (admission := await self._offer(request, conn, wait)) in _TO_COMPARE:
                if self._is_repeat(request, await self._database.run(earlier(request), conn)):
                    break
            else:
                self._conclude(admission)
        if admission == "shared id" and self._under_shared_id:
            return await self._under_shared_id().submit(conn, wait=wait)
        return self._run

    def submit_sync(self, conn: SyncConn | None) -> Run[Any]:
        run = self._database.run_sync
        with self._sending(hint=conn is None) as request:
            while (admission := run(store.submit([request], wait=True), conn)[0]) in _TO_COMPARE:
                if self._is_repeat(request, run(earlier(request), conn)):
                    break
            else:
                self._conclude(admission)
        if admission == "shared id" and self._under_shared_id:
            return self._under_shared_id().submit_sync(conn)
        return self._run

    async def _offer(
        self, request: Mapping[str, Any], conn: AsyncConn | None, wait: bool
    ) -> store.Admission:
        size = sum(len(request.get(part, "")) for part in ("prompt", "context", "new_context"))
        if conn is None and size <= _LARGEST_SHARED:
            # If the batch fails, each caller retries alone, so only the faulty request fails.
            with suppress(psycopg.Error):
                return await self._database.load_batched(store.submit, request)
        return (await self._database.run(store.submit([request], wait=wait), conn))[0]

    def _is_repeat(self, request: dict[str, Any], stored: Earlier | None) -> bool:
        """Raise if the request conflicts with `stored`. If it is new, ready it to go again."""
        if stored is None:
            return False
        part = stored.difference(request, self._agent.config.contexts)
        if part is None:
            request["context_hash"] = stored.context_hash
            return stored.run is not None
        if stored.run is None:
            raise self._exists_with(f"other {part}")
        raise InvalidInput(
            f"key {self._key!r} was first used with another {part}: give each request its own key"
        )

    def _exists_with(self, other: str) -> InvalidInput:
        return InvalidInput(
            f"conversation {self._run.conversation_id!r} exists, with an{other}: use send()"
        )

    @contextmanager
    def _sending(self, *, hint: bool) -> Iterator[dict[str, Any]]:
        placed = self._root.options(**self._request.get("options", {}))
        with self._enqueuer.sending([placed], hint=hint) as send:
            (root,) = send.specs
            if self._parent_span is not None:
                root = {**root, "trace": self._parent_span}
            yield {**self._request, "root": root, "notify": self._database.notify}

    def _conclude(self, admission: store.Admission) -> None:
        """Take note of a run that was accepted, or raise the error for one that was refused."""
        conversation = f"conversation {self._run.conversation_id!r}"
        match admission:
            case "accepted":
                self._database.uncommitted.add_run(self._run.id, self._run.conversation_id)
            case "missing":
                raise NotFound(f"there is no {conversation}: begin one with start()")
            case "other agent":
                raise InvalidInput(
                    f"{conversation} belongs to another agent than {self._agent.name}"
                )
            case "other partition" | "other owner":
                raise self._exists_with(admission)
            case "sub-agent":
                raise InvalidInput(f"{conversation} is a sub-agent's: write to its parent's")
            case "busy":
                raise ConversationBusy(f"{conversation} has a run that has not ended")
            case "outdated":
                raise InvalidInput(f"{conversation} has gone on since: only its last run resumes")
            case "too deep":
                raise ToolError(f"sub-agents go at most {MAX_DEPTH} deep: do this task yourself")
            case "orphan":
                raise ClaimLost("the job or the run that asked for this run no longer awaits it")


def from_user(message: str | Message) -> Message:
    if not isinstance(message, Message):
        return Message.user(message)
    if message.role != "user" or message.tool_calls:
        raise InvalidInput(f"a run begins with Message.user(...), not with role {message.role!r}")
    return message


def _encoded(message: Message) -> str:
    return encode_message(message, "the message")
