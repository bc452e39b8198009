-- Signals, and the jobs that wait for them. See sql/signals.sql.

create table signals (
    name       text primary key,
    sent_at    timestamptz,  -- null while it is only waited for
    expires_at timestamptz not null,
    payload    json
);
create index signals_expiry on signals (expires_at);

-- The signals that live jobs have asked for. It gives each attempt the same answer.
create table waits (
    job_id    bigint not null,
    deadline  timestamptz not null,
    timed_out boolean not null default false,
    name      text not null,
    primary key (job_id, name)
);
create index waits_name on waits (name);

insert into churning_tables (name) values ('signals'), ('waits');

alter table signals set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);

alter table waits set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
