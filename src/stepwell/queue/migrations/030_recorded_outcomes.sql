-- Outcomes that jobs have committed in their own transactions, and that have yet to be applied. See
-- sql/recorded_outcomes.sql.

create table recorded_outcomes (
    job_id   bigint primary key,
    outcomes jsonb not null,  -- as finish takes them
    attached jsonb,           -- the attachment, unless it has been called
    replies  jsonb,           -- what a called attachment returned
    jobs     jsonb
);

insert into churning_tables (name) values ('recorded_outcomes');

alter table recorded_outcomes set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
