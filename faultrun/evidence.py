"""All that the checker looks at: what the client did, the provider's log, and the database."""

import json
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from faultrun.faults import Record
from faultrun.rig.provider import Exchange
from faultrun.rig.whole import Rig
from faultrun.sizes import Size
from faultrun.workload.journal import Journal
from faultrun.workload.prompts import Prompt
from stepwell.agents import Message


class JobRow(NamedTuple):
    id: int
    worker: str
    state: str
    token: int | None
    started_at: datetime | None
    finished_at: datetime | None
    due_at: datetime | None
    args: dict[str, Any]
    result: Any
    last_error: str | None
    queue: str
    partition: str
    weight: int
    node: int | None
    subject: str | None
    features: list[str]


class Effect(NamedTuple):
    key: str
    job_id: int
    token: int
    began: float | None
    ended: float
    level: str | None
    """The isolation level, if the write was in the job's own transaction."""
    note: Any
    """What a step was given to read. It is None for the writes of jobs and tools."""
    writer: str | None
    """The ORM and the driver, if the write went through one."""


class RunRow(NamedTuple):
    id: str
    conversation: str
    state: str
    detail: str | None
    output: Any
    usage: list[int]
    parent: str | None
    job_id: int | None
    started_at: datetime | None
    finished_at: datetime | None
    refused: bool
    """Whether later runs are not shown its message."""
    messages: list[Message]
    unkept: list[tuple[int, int]]
    """The input and output tokens of each call that it shows, and has no reply of."""


class Entry(NamedTuple):
    partition: str | None
    owner: str | None
    input: int
    output: int
    is_bound: bool


class ReturnedClaim(NamedTuple):
    job_id: int
    node: int | None
    reason: str | None
    node_registered: bool
    by_its_node: bool


class Registration(NamedTuple):
    id: int
    ended_by_another: bool
    lease_left: float | None
    ended_at: float | None


@dataclass(frozen=True)
class Evidence:
    size: Size
    journal: Journal
    faults: list[Record]
    mishaps: list[str]
    """What the run itself saw go wrong."""
    exchanges: list[Exchange]
    refusals: list[str]
    batches: set[int]
    jobs: list[JobRow]
    jobs_by_key: dict[str, list[JobRow]]
    effects: dict[str, list[Effect]]
    runs: dict[str, list[RunRow]]
    """By the name that its prompts give a conversation, in order."""
    approvals: dict[str, list[str]]
    """The states of each call's approvals, by its key."""
    entries: list[Entry]
    """The ledger."""
    returned_claims: list[ReturnedClaim]
    registrations: list[Registration]
    leftovers: dict[str, int]
    """How many rows there are of each kind that only unfinished work has."""


_FEATURES = """array_remove(array[
    case when workflow_id is not null then 'workflow' when join_ids is not null then 'join' end,
    case when sequence is not null then 'sequence' end,
    case when worker = 'listening' then 'signal' end,
    case when checkpoint is not null then 'checkpoint' end,
    case when progress is not null then 'progress' end
], null)"""
_JOBS = f"""
select id, worker, state, token, started_at, finished_at, due_at, args, result,
       errors -> -1 ->> 'message', queue, partition, weight, node, subject, {_FEATURES}
from finished_jobs
union all
select id, worker, state_of(job), token, started_at, null, due_at, args, null,
       errors -> -1 ->> 'message', queue, partition, weight, node, subject, {_FEATURES}
from live_jobs job
"""
_LEFTOVERS = (
    "countdowns",
    "turns",
    "sequences",
    "waits",
    "drafts",
    "join_results where state is null",
    "workflows where finished_at is null",
    "conversations where active_run is not null",
)
_RUNS = """
select run.id, conversation_id, state, detail, output, usage, parent_run, job_id, started_at,
       finished_at, (first_position = any(refused)) is true
from runs run join conversations on conversations.id = conversation_id
order by number
"""
_MESSAGES = "select run_id, body::text from messages order by conversation_id, position"
_UNKEPT = "select run_id, usage[1], usage[2] from model_calls"
_ENTRIES = "select partition, owner, input_tokens, output_tokens, is_bound from model_usage"
_REGISTRATIONS = """
select id, ended_by <> 'stepwell node ' || id, date_part('epoch', lease_left),
       date_part('epoch', ended_at)
from faults.registrations
"""


async def gather(
    rig: Rig, size: Size, journal: Journal, faults: list[Record], overrun: str | None
) -> Evidence:
    for host in rig.hosts:
        host.note_exit()
        await host.close()  # So that the queries below agree.
    ask = rig.postgres.ask
    jobs = [JobRow(*row) for row in await ask(_JOBS)]
    jobs_by_key, effects, messages, unkept, runs, approvals = (defaultdict(list) for _ in range(6))
    for job in jobs:
        if (key := _key_of(job)) is not None:
            jobs_by_key[key].append(job)
    for row in await ask("table faults.effects"):
        effects[row[0]].append(Effect(*row))
    for run_id, body in await ask(_MESSAGES):
        messages[run_id].append(Message.from_json(json.loads(body)))
    for run_id, tokens_in, tokens_out in await ask(_UNKEPT):
        unkept[run_id].append((tokens_in, tokens_out))
    names: dict[str, str] = {}
    for run_id, *row in await ask(_RUNS):
        run = RunRow(run_id, *row, messages[run_id], unkept[run_id])
        if run.conversation not in names:
            names[run.conversation] = Prompt.read(run.messages[0].text).conversation
        runs[names[run.conversation]].append(run)
    for key, state in await ask("select arguments ->> 'key', state from approvals"):
        approvals[key].append(state)
    exits = [mishap for host in rig.hosts for mishap in host.unasked_exits]
    return Evidence(
        size=size,
        journal=journal,
        faults=faults,
        mishaps=exits + ([overrun] if overrun else []),
        exchanges=rig.provider.log,
        refusals=rig.provider.refusals,
        batches={number for (number,) in await ask("select number from faults.batches")},
        jobs=jobs,
        jobs_by_key=dict(jobs_by_key),
        effects=dict(effects),
        runs=dict(runs),
        approvals=dict(approvals),
        entries=[Entry(*row) for row in await ask(_ENTRIES)],
        returned_claims=[ReturnedClaim(*row) for row in await ask("table faults.returned_claims")],
        leftovers={rows: len(await ask(f"select from {rows}")) for rows in _LEFTOVERS},
        registrations=[Registration(*row) for row in await ask(_REGISTRATIONS)],
    )


def _key_of(job: JobRow) -> str | None:
    if job.worker == "mourn":
        return f"{job.args['ended']['args']['key']}/follow-up"
    if job.worker.endswith(".run"):
        return Prompt.read(job.args["text"]).conversation
    return job.args.get("key")
