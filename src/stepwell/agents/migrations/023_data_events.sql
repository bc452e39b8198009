-- The values of `ctx.emit`, which streamed text end users may see, and the log of changes that
-- readers follow. See sql/events.sql and sql/changes.sql.

create table emitted (
    run_id   text not null references runs on delete cascade,  -- the top-level run
    number   integer not null,  -- from 1, in the order of the commits
    position integer not null,  -- the transcript's length as the step began
    call     integer,           -- which of the last reply's calls it belongs to
    job_id   bigint not null,   -- with the token, the claim that wrote it
    token    bigint not null,   -- jobs that are claimed together share one
    ordinal  integer not null,  -- among that claim's values, from 1
    value    json not null,
    primary key (run_id, number)
);

insert into churning_tables (name) values ('emitted');

alter table emitted set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);

alter table drafts
    add column for_users boolean,  -- null from a node of an earlier release
    add column notifies  boolean;  -- its writer notifies readers, and so will its deletion

-- Unlogged, since readers notice that rows were lost, and then look at every conversation.
create unlogged table conversation_changes (
    xid       xid8 not null default pg_current_xact_id(),
    number    bigint generated always as identity (cache 1000),
    logged_at timestamptz not null default now(),
    only_text boolean not null default false,  -- only drafts were written
    hashes    integer[],                       -- of the conversations' ids, or null for all of them
    primary key (xid, number)
);

-- Compressing the hashes would take time and save nothing.
alter table conversation_changes alter hashes set storage external;

insert into churning_tables (name) values ('conversation_changes');

alter table conversation_changes set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
