-- Claims scan forward from a cursor, and a transaction may commit jobs behind it. So whatever
-- makes jobs claimable says where they are, and nodes read that in order of commit.

create table wakeups (
    xid      xid8 not null default pg_current_xact_id(),
    first_at timestamptz not null,
    first_id bigint not null,
    last_at  timestamptz not null,
    last_id  bigint not null,
    priority smallint not null,
    queue    text not null,
    partition text not null default ''
);
create index wakeups_xid on wakeups (xid);

-- A logical publication of all tables refuses deletes from a table with no identity.
alter table wakeups replica identity full;

create type place as (queue text, priority smallint, run_at timestamptz, id bigint, partition text);
