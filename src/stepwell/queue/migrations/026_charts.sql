-- What the dashboard's charts are drawn from. History cannot say it: it may be kept for no time at
-- all, has no row for a retry, and has no index by time.

-- Attempts that ended in the `width` seconds from `at`. Each node adds its own every few seconds.
create table activity (
    at           timestamptz not null,
    waited       double precision not null,
    longest_wait double precision not null,
    attempts     bigint not null,
    completed    bigint not null,
    retried      bigint not null,
    discarded    bigint not null,
    width        integer not null,
    queue        text not null,
    primary key (width, at, queue)
);

-- For each table, its bytes, its indexes' bytes and its dead rows. The leader adds a row a minute.
create table storage_samples (
    at     timestamptz primary key,
    tables jsonb not null
);

insert into churning_tables (name) values ('activity'), ('storage_samples');

alter table activity set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);

alter table storage_samples set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
