-- Where jobs are stored. Finishing a job moves its row from live_jobs to finished_jobs.

create sequence job_ids as bigint;

-- Users' values are json, not jsonb, which refuses NUL and lone surrogates. The engine never
-- looks inside them.
create table live_jobs (
    id             bigint primary key,
    run_at         timestamptz not null,
    created_at     timestamptz not null,
    started_at     timestamptz,
    due_at         timestamptz,                  -- the cron tick that it is for
    node           bigint,
    token          bigint,                       -- set exactly while the job is claimed
    parent_id      bigint,
    workflow_id    bigint,
    timeout        double precision,
    weight         integer not null default 1,   -- what it takes from a rate limit
    attempt        integer not null default 0,
    failures       integer not null default 0,   -- failed attempts; rescues do not count
    max_attempts   integer not null,
    waiting_for    integer not null default 0,   -- how many jobs it began to wait for; 0 once free
    priority       smallint not null,
    rescues        smallint not null default 0,  -- in a row; two make the job a suspect
    retrying       boolean not null default false,
    continue_trace boolean not null default false,
    has_waits      boolean not null default false,  -- whether it has asked for a signal
    needs_success  boolean not null default false,  -- cancel it if one that it waits for fails
    halts          boolean not null default false,  -- halt its sequence if it is discarded
    queue          text not null,
    worker         text not null,
    args           json not null,
    partition      text collate "C" not null default '',  -- whose share of the limits it uses
    awaiting       text,                         -- the signal that would end its snooze
    sequence       text,
    join_ids       bigint[],                     -- the jobs that wait for this one to end
    trace          text,
    follow_up      jsonb,
    uniqueness     jsonb,
    tags           text[],
    meta           json,
    errors         jsonb,
    enqueued_once  jsonb,
    checkpoint     json,
    progress       json
);

create index live_jobs_suspects on live_jobs (queue, run_at)
    where token is null and rescues >= 2;
create index live_jobs_claimed on live_jobs (node)
    where node is not null;

-- A column that is added to live_jobs is added here too, and end_jobs copies it.
create table finished_jobs (
    expires_at  timestamptz not null,
    finished_at timestamptz not null,
    state       text not null,
    result      json,
    like live_jobs including defaults
) partition by range (expires_at);

create index on finished_jobs (id);

-- Takes whatever no other partition does, so that a finish cannot fail.
create table finished_jobs_default partition of finished_jobs default;
create index finished_jobs_default_expiry on finished_jobs_default (expires_at);

-- A logical publication refuses deletes from a table with no identity.
alter table finished_jobs_default replica identity full;

create table retention (
    scope text primary key,  -- a state, or for one queue alone, a state, a space and the queue
    keep  interval not null
);
insert into retention
values ('completed', '1 hour'), ('cancelled', '7 days'), ('discarded', '7 days');

-- What operators have set. A queue with no row runs as its nodes are configured.
create table queues (
    name       text primary key,
    paused     boolean not null default false,
    node_limit integer
);
