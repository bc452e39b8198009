-- What keeps a call's cost the same however many calls, children, approvals and runs there are.

-- The jobs that a run awaits, if they are too many for runs.awaiting. See sql/awaiting.sql.
create table awaited_calls (
    run_id text not null,
    job_id bigint not null,
    primary key (run_id, job_id)
);

alter table runs
    add column calls_left      integer,  -- how many rows it has in awaited_calls, or null for none
    add column usage_passed_on boolean;  -- its call was withdrawn, and its parent has its usage

drop index runs_of_parent;
create index runs_of_parent on runs (parent_run, parent_job) where parent_run is not null;
create index runs_steering on runs (conversation_id, number) where steers and state = 'queued';

create index approvals_of_job on approvals (job_id);
create index approvals_open on approvals (conversation_id, asked_as) where decided_as is null;
create index approvals_by_change on approvals (run_id, greatest(asked_as, decided_as));

insert into churning_tables (name) values ('awaited_calls');

alter table awaited_calls set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
