-- The jobs that an operator was told a bulk change would reach, each as it stood then. A row holds
-- as many as one commit changes. Unlogged, since a preview that a crash loses is just taken again.
create unlogged table previews (
    id         uuid not null,
    first_job  bigint not null,
    created_at timestamptz not null default now(),
    change     text not null,
    job_ids    bigint[] not null,
    states     text[] not null,
    attempts   integer[] not null,
    primary key (id, first_job)
);

-- Dashboard sessions that were signed out, until their cookies expire.
create table ended_sessions (
    id         text primary key,
    expires_at timestamptz not null
);

insert into churning_tables (name) values ('previews'), ('ended_sessions');

alter table previews set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);

alter table ended_sessions set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
