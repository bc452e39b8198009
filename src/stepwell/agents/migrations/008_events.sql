-- The text of a reply that is still streaming. The reply's commit deletes it.

-- Unlogged, since the stored reply makes up for whatever a crash loses.
create unlogged table drafts (
    conversation_id text not null,
    start           integer not null,  -- where this block begins and ends, in characters
    stop            integer not null,
    position        integer not null,  -- of the message that it is to become
    stream          bigint not null,   -- a retry has another
    escaped         text not null,     -- a JSON string less its quotes, so blocks can be joined
    primary key (conversation_id, start)
) with (fillfactor = 50);

insert into churning_tables (name) values ('drafts');

alter table drafts set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
