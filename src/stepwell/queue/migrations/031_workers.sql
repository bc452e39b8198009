-- The workers that nodes have published, and the jobs that came before their worker. See
-- sql/workers.sql and sql/unresolved.sql.

-- Set while a job has yet to take its worker's options. It holds what the job's call gave.
alter table live_jobs add column unresolved jsonb;
alter table finished_jobs add column unresolved jsonb;

create index live_jobs_unresolved on live_jobs (worker, id) where unresolved is not null;

-- A node draws a generation when it starts, and keeps it when it registers again. Unlike the clock,
-- a sequence never steps back.
create sequence generations as bigint;

-- Null for a node of a release that publishes no workers.
alter table nodes add column generation bigint;
-- A guest runs one worker whose code need not be deployed, and has no say in its queue's limits.
alter table nodes add column is_guest boolean not null default false;

-- A row for each of a worker's names. Rows outlive their node.
create table published_workers (
    generation   bigint not null,
    published_at timestamptz not null,
    name         text primary key,
    definition   jsonb not null  -- a Definition, of jobs/definition.py
);
create index published_workers_prefixes on published_workers (name) where right(name, 1) = '*';
create index published_workers_renamed on published_workers (name) where definition ? 'names';
