-- Unique keys have a table of their own: a check of live jobs and then of history could miss
-- a job that moves between them.

create table unique_keys (
    key        bytea primary key,
    job_id     bigint not null,
    expires_at timestamptz,
    ended_as   text  -- set if the key outlives its job
);
create index unique_keys_expiry on unique_keys (expires_at) where ended_as is not null;
