-- Cron. An entry's stored next_at is what makes each tick fire once, whoever sees it, however the
-- clock moves, and whether or not its job is still in history.

create table cron_entries (
    name       text primary key,
    expression text not null,
    zone       text not null,
    next_at    timestamptz not null,
    last_at    timestamptz,
    node       bigint  -- whose schedule this is
);
