-- Workflows, their jobs, and the dependencies between those jobs.

create table workflows (
    id          bigint primary key,  -- from job_ids, since it has a countdown as jobs do
    created_at  timestamptz not null default clock_timestamp(),
    finished_at timestamptz,
    expires_at  timestamptz,
    pruned_to   bigint not null default 0,
    ending      text not null default 'completed',  -- the worst among its jobs so far
    name        text not null
);
create index workflows_expiry on workflows (expires_at) where expires_at is not null;

create table workflow_jobs (
    workflow_id bigint not null,
    job_id      bigint not null,
    callback    boolean not null,
    name        text,
    primary key (workflow_id, job_id)
);
create unique index workflow_jobs_names on workflow_jobs (workflow_id, name) where name is not null;

-- join_ids, from the other side.
create table dependencies (
    waiter bigint not null,
    job_id bigint not null,
    primary key (waiter, job_id)
);

-- A workflow's ended jobs never expire by themselves: they are pruned with it.
create table finished_jobs_held partition of finished_jobs
    for values from ('infinity') to (maxvalue);
alter table finished_jobs_held replica identity full;

insert into churning_tables (name)
values ('workflows'), ('workflow_jobs'), ('dependencies'), ('finished_jobs_held');

alter table workflows set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);

alter table workflow_jobs set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);

alter table dependencies set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);

alter table finished_jobs_held set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
