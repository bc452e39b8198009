"""Submitting a message to the database as a new run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple, Self, get_args

import psycopg

from stepwell.agents import ids
from stepwell.agents.budgets.budget import Budget
from stepwell.agents.definition.agent_definition import AgentDefinition
from stepwell.agents.errors import ConversationBusy, ToolError
from stepwell.agents.models import Message
from stepwell.agents.run import Run, run_handle
from stepwell.agents.runs import store
from stepwell.agents.runs.cache import RunState
from stepwell.errors import ClaimLost, InvalidInput, NotFound
from stepwell.queue import checks, json_text
from stepwell.queue.jobs.new_job import NewJob, apply_options
from stepwell.runtime.client.enqueuer import Enqueuer
from stepwell.runtime.connections.caller import AsyncConn, SyncConn
from stepwell.runtime.connections.database import Database

IfBusy = Literal["queue", "steer", "interrupt", "reject"]
"""What `send` does with a message if the conversation has an active run."""

MAX_DEPTH = 8
"""How deep sub-agents may nest. Each has its own `max_turns`, so no other limit ends a cycle."""

_LARGEST_SHARED = 2**16


class Sender(NamedTuple):
    """The collaborators that are needed to send a message to one agent."""

    agent: AgentDefinition
    database: Database
    enqueuer: Enqueuer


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
        self._agent = agent
        self._run = run_handle(
            self._database, ids.new_run_id(conversation, key), agent.config.read_output
        )
        self._root = agent.root_job(self._run.id)
        self._request: dict[str, Any] = {
            "agent": agent.name,
            "conversation": conversation,
            "run": self._run.id,
            "prompt": _encoded(_from_user(message)),
        }
        if accounts := agent.config.budget_for(self._run.id, budget):
            self._request["budget"] = accounts

    def opening(self, context: object, partition: str | None) -> Self:
        """Create the conversation if need be."""
        self._request["context"] = self._agent.config.write_context(context)
        if partition is not None:
            self._request["options"] = apply_options({}, {"partition": partition})
        return self

    def if_busy(self, choice: IfBusy) -> Self:
        if checks.one_of("value of if_busy", choice, get_args(IfBusy)) != "queue":
            self._request["if_busy"] = choice
        return self

    def under(self, parent: RunState, job_id: int) -> Self:
        """Make the run a tool call's child, with the parent's context, partition and budget."""
        config = self._agent.config
        context = "null" if config.context_type is None else parent.context
        self._request.update(context=context, parent_run=parent.id, parent_job=job_id)
        self._request["max_depth"] = MAX_DEPTH
        if parent.options:
            self._request["options"] = parent.options
        if accounts := config.budget_for(self._run.id, None, parents=parent.budget):
            self._request["budget"] = accounts
        self._root = self._root.options(trace="continue")
        return self

    def resuming(self, run_id: str, prompt: Message | None, *, at_turn: bool) -> Self:
        """Make the run answer the transcript that a failed run left, with no new user message."""
        self._request.update(resumes=run_id, if_busy="reject")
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
        database = self._database
        size = len(self._request.get("prompt", "")) + len(self._request.get("context", ""))
        with self._sending(hint=conn is None) as request:
            if conn is None and size <= _LARGEST_SHARED:
                # If the batch fails, each caller retries alone, so only the faulty request fails.
                with suppress(psycopg.Error):
                    return self._admitted(await database.load_batched(store.submit, request))
            return self._admitted(*await database.run(store.submit([request], wait=wait), conn))

    def submit_sync(self, conn: SyncConn | None) -> Run[Any]:
        with self._sending(hint=conn is None) as request:
            statement = store.submit([request], wait=True)
            return self._admitted(*self._database.run_sync(statement, conn))

    @contextmanager
    def _sending(self, *, hint: bool) -> Iterator[Mapping[str, Any]]:
        with self._enqueuer.sending([self._root], hint=hint) as send:
            yield {**self._request, "root": send.specs[0], "notify": self._database.notify}

    def _admitted(self, admission: store.Admission) -> Run[Any]:
        conversation = f"conversation {self._run.conversation_id!r}"
        match admission:
            case "missing":
                raise NotFound(f"there is no {conversation}: begin one with start()")
            case "other agent":
                raise InvalidInput(
                    f"{conversation} belongs to another agent than {self._agent.name}"
                )
            case "other context" | "other partition":
                raise InvalidInput(f"{conversation} exists, with an{admission}: use send()")
            case "sub-agent":
                raise InvalidInput(f"{conversation} is a sub-agent's: write to its parent's")
            case "busy":
                raise ConversationBusy(f"{conversation} has a run that has not ended")
            case "outdated":
                raise InvalidInput(f"{conversation} has gone on since: only its last run resumes")
            case "too deep":
                raise ToolError(f"sub-agents go at most {MAX_DEPTH} deep: do this task yourself")
            case "orphan":
                raise ClaimLost("the run that made this call no longer awaits it")
        return self._run


def _from_user(message: str | Message) -> Message:
    if not isinstance(message, Message):
        return Message.user(message)
    if message.role != "user" or message.tool_calls:
        raise InvalidInput(f"a run begins with Message.user(...), not with role {message.role!r}")
    return message


def _encoded(message: Message) -> str:
    return json_text.encode_quickly(message.to_json(), "the message")
