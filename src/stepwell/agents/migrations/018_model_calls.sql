-- The model calls of a run, apart from the turns whose replies are in `messages`.
-- See sql/model_calls.sql.

create table model_calls (
    run_id      text not null references runs on delete cascade,
    attempt_id  uuid not null,     -- the attempt that made the call
    number      integer not null,  -- in the order in which that attempt began its calls
    position    integer not null,  -- where its step's first message goes, or its tool's result
    failed      boolean not null,
    started_at  timestamptz not null,
    finished_at timestamptz not null,
    step        text not null,     -- the name of the step or the tool
    model       text not null,
    usage       bigint[] not null, -- as in `runs`
    dollars     numeric,           -- null unless the run is counted and the model has a price
    primary key (run_id, attempt_id, number)
);

alter type run_transition add attribute calls jsonb;

insert into churning_tables (name) values ('model_calls');

alter table model_calls set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);

-- What each settled request has added to a chain of accounts. See sql/charges.sql.
create table charges (
    id         uuid not null,
    job_id     bigint not null,
    made_at    timestamptz not null,
    settled_at timestamptz not null default clock_timestamp(),
    top_run    text not null references accounts on delete cascade,
    run_id     text not null,   -- the last of `runs`, whose step made the request
    runs       text[] not null,
    tokens     bigint not null,
    dollars    numeric,
    call       jsonb not null,
    primary key (top_run, run_id, id)
);

alter table reservations add column call jsonb;

-- How many of the account's requests count at a bound, in place of their reported usage.
alter table accounts add column estimates integer not null default 0;

update accounts set estimates = open.calls
from (select run, count(*) as calls from reservations, unnest(runs) run group by run) open
where run_id = open.run;

-- For a sub-agent: the position of the result of the call that began it.
alter table runs add column parent_position integer;

insert into churning_tables (name) values ('charges');

alter table charges set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
