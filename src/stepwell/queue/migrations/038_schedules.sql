-- Schedules that are set at run time. They are cron entries that have a stored job. An entry in
-- code has none, and its other new columns only describe it.

alter table cron_entries
    add column job       jsonb,  -- as insert_jobs reads it, without its arguments
    add column args      text,   -- JSON, kept exactly as it was written
    add column worker    text,
    add column queue     text,
    add column partition text,
    add column missed    text,
    add column backfill  integer,
    add column tolerance float8,
    add column paused    boolean not null default false,
    add column last_job  bigint,
    add column timed_at  timestamptz,  -- what the clock showed when next_at or retry_at was set
    add column error     text,         -- why the tick at next_at has not fired
    add column failures  integer not null default 0,
    add column failed_on bigint[] not null default '{}',  -- the nodes that wait for retry_at
    add column retry_at  timestamptz,
    -- No node can declare an entry over a schedule, whatever its release.
    add constraint name_is_taken_by_a_schedule check (job is null or node is null);

create index cron_entries_due on cron_entries (next_at, last_at nulls first)
    where job is not null and not paused;
create index cron_entries_timed on cron_entries (timed_at) where job is not null and not paused;

-- For listings, which go by bytes so that a prefix is a range.
create index cron_entries_listed on cron_entries (name collate "C");
create index cron_entries_in_code on cron_entries (name collate "C") where job is null;
create index cron_entries_paused on cron_entries (name collate "C") where paused;
create index cron_entries_failing on cron_entries (name collate "C") where error is not null;

insert into churning_tables (name) values ('cron_entries');

-- The table is not new, so its owner may have tuned it, or have chosen another profile for all.
do $$
begin
    if (select reloptions is null from pg_class where oid = 'cron_entries'::regclass) and (
        select 'autovacuum_vacuum_threshold=100' = any(reloptions) from pg_class
        where oid = 'live_jobs'::regclass
    ) then
        alter table cron_entries set (
            autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
            autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
            autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
            vacuum_truncate = false, toast.vacuum_truncate = false
        );
    end if;
end
$$;
