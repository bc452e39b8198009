-- Conversations, their runs and their transcripts.
--
-- A run begins and ends under its conversation's row lock, and moves on under its own. Locks are
-- taken in the order jobs, conversations, runs, and several of a kind by id.

create table conversations (
    id         text primary key,
    agent      text not null,
    context    json,
    active_run text,
    created_at timestamptz not null default now(),
    options    jsonb,  -- laid over each of its jobs
    handed_to  jsonb   -- after a hand-off: the agent that has it now, and its first jobs
);
create index conversations_by_age on conversations (created_at);

-- A run's id starts with its conversation's.
create table runs (
    id                 text primary key,
    conversation_id    text not null,
    number             bigint generated always as identity,
    state              text not null default 'queued',  -- then running, and how it ended
    prompt             json,      -- while queued: its message and its root job
    root_job           jsonb,
    first_position     integer,
    waiters            bigint[],  -- its jobs that have asked for an approval or begun a child run
    steers             boolean,   -- the runs before it are to give way
    steered            boolean,   -- a later run steers it, or a run above it
    continued_by       text,      -- the run that it gave way to
    resumed            boolean,   -- it has no message of its own, and answers the one before it
    parent_run         text,      -- for a sub-agent: the run and the tool call that wait for it
    parent_job         bigint,
    setup              text,
    trace              text,
    budget             json,      -- the limits of the accounts that its model calls are charged to
    -- The columns that every step updates are adjacent, which keeps WAL records small.
    moved_at           timestamptz,
    length             integer,   -- of the transcript, once each open tool call has its result
    awaiting           bigint[],  -- the only jobs whose outcome may move the run on
    turns              integer not null default 0,
    -- Tokens: input, output, cache read, cache write, reasoning, unlisted. Then how many calls
    -- reported none.
    usage              bigint[] not null default '{0,0,0,0,0,0,0}',
    output             json,
    reason             text,
    detail             text,
    created_at         timestamptz not null default now(),
    started_at         timestamptz,
    finished_at        timestamptz
);
create index runs_of_conversation on runs (conversation_id, number);
create index runs_running on runs (number) where state = 'running';
create index runs_of_parent on runs (parent_run) where parent_run is not null;

-- A reply with tool calls reserves the positions after it, one for each result, in call order.
create table messages (
    position        integer not null,
    withheld        boolean not null default false,  -- hidden from readers, not from the model
    created_at      timestamptz not null default now(),
    conversation_id text not null,
    run_id          text not null,
    body            json not null,
    primary key (conversation_id, position)
);

-- Prompt snapshots: the instructions and tool schemas that runs began with, each stored once.
create table setups (
    hash    text primary key,
    body    json not null,
    used_at timestamptz not null default now()  -- when a run last began with it, to within an hour
);
create index setups_by_use on setups (used_at);
