-- What a `then` job reads about the jobs that it waited for. See sql/join_results.sql.

alter table live_jobs add column join_size integer;  -- for a `then` job, how many jobs were given
alter table finished_jobs add column join_size integer;

-- Nothing was kept for the `then` jobs that wait already. With a size, they can be told so.
update live_jobs set join_size = waiting_for
where waiting_for > 0 and workflow_id is null and sequence is null;

alter type ending
    add attribute worker text, add attribute subject text, add attribute result_error jsonb,
    add attribute join_size integer;

create table join_results (
    id      bigint primary key,  -- the id that the job was given, which is also its place in order
    waiter  bigint not null,
    job_id  bigint not null,     -- for a duplicate, the job that holds the key
    worker  text not null,
    state   text,                -- null until the job has ended
    subject text collate "C",    -- whose result this is
    result  json,
    error   jsonb                -- why a job that completed has no result
);
create index join_results_waiter on join_results (waiter, id);
create index join_results_job on join_results (job_id);
create index join_results_subject on join_results (subject) where subject is not null;

-- The `then` jobs that have ended, and when to look whether they have left history.
create table ended_joins (
    waiter     bigint primary key,
    timed_at   timestamptz not null default clock_timestamp(),
    expires_at timestamptz not null
);
create index ended_joins_expiry on ended_joins (expires_at);

-- An erased job stays in its workflow, with none of its values. See sql/subjects.sql.
alter table workflow_jobs add column erased boolean not null default false;

insert into churning_tables (name) values ('join_results'), ('ended_joins');

alter table join_results set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);

alter table ended_joins set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
