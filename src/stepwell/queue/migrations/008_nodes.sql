-- Nodes, their leases, and the leader.

-- An id is random, and new for each registration: a node that lost its lease starts afresh.
create table nodes (
    id           bigint primary key,
    name         text not null,
    queues       jsonb not null,
    limits       jsonb not null default '{}',  -- those that it declares, by queue
    workers      text[] not null,
    lease        interval not null,
    started_at   timestamptz not null default now(),
    expires_at   timestamptz not null,
    steady_since timestamptz not null default '-infinity'  -- when its heartbeat last resumed
);

create table leader (
    only_row   boolean primary key default true check (only_row),
    node       bigint not null,
    expires_at timestamptz not null
);
