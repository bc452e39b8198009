-- What runs with a budget have spent. See sql/budgets.sql.

create table accounts (
    run_id  text primary key references runs on delete cascade,
    tokens  bigint not null default 0,
    dollars numeric default 0,  -- null once a call had no known price
    turns   integer not null default 0
) with (fillfactor = 70);

-- Charges that may still be corrected. They are in the accounts already, so one that is never
-- settled stays spent.
create table reservations (
    top_run text not null references accounts on delete cascade,
    id      uuid not null,
    job_id  bigint not null,
    made_at timestamptz not null default clock_timestamp(),
    tokens  bigint not null,
    dollars numeric,
    runs    text[] not null,
    primary key (top_run, id)
);

insert into churning_tables (name) values ('accounts'), ('reservations');

alter table accounts set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);

alter table reservations set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
