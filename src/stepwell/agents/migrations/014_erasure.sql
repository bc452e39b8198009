-- Links from a conversation to all that is stored for it, so that it can be erased.

-- The prompt snapshots that each conversation has used. See sql/setups.sql.
create table setup_uses (
    number          bigint generated always as identity,
    conversation_id text not null,
    hash            text not null,
    primary key (conversation_id, hash)
);
create index setup_uses_of_setup on setup_uses (hash, number);

insert into setup_uses (conversation_id, hash)
select distinct conversation_id, setup from runs where setup in (select hash from setups);

-- No run reads these: their conversations were deleted, or handed to another agent.
delete from setups where not exists (select from setup_uses where hash = setups.hash);
drop index setups_by_use;

-- It has a row until the jobs from before this migration have subjects. See sql/old_jobs.sql.
create table unlinked_history (
    only_row boolean primary key default true check (only_row),
    up_to    bigint not null  -- the highest id that is yet to be looked at
);
insert into unlinked_history (up_to)
select (select coalesce(max(id), 0) from finished_jobs) where exists (select from runs);

insert into churning_tables (name) values ('setup_uses');

alter table setup_uses set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
