-- What clients do to schedules. cron.sql fires them.
--
-- Each change locks one row, and so holds up only that schedule while its transaction is open. Both
-- ways the JSON is UTF-8 bytes, because the caller's connection may have any encoding.

create or replace function describe_schedule(p_entry cron_entries, p_with_args boolean) returns json
language plpgsql stable
as $$
begin
    return json_build_object(
        'name', p_entry.name, 'expression', p_entry.expression, 'zone', p_entry.zone,
        'in_code', p_entry.job is null, 'paused', p_entry.paused, 'worker', p_entry.worker,
        'queue', p_entry.queue, 'partition', p_entry.partition,
        'args', case when p_with_args then p_entry.args end, 'missed', p_entry.missed,
        'backfill', p_entry.backfill, 'tolerance', p_entry.tolerance,
        'next_at', case when not p_entry.paused then p_entry.next_at end,
        'last_at', p_entry.last_at, 'last_job_id', p_entry.last_job, 'error', p_entry.error,
        'overdue', p_entry.next_at < clock_timestamp() - interval '1 minute'
            and (p_entry.job is null or not p_entry.paused)
    );
end
$$;

-- Returns the clock, and the schedule if there is one.
create or replace function read_schedule(p_name bytea, p_with_args boolean) returns bytea
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return convert_to(json_build_object('now', clock_timestamp(), 'schedule', (
        select describe_schedule(entry, p_with_args) from cron_entries entry
        where name = convert_from(p_name, 'UTF8')
    ))::text, 'UTF8');
end
$$;

-- Creates or replaces a schedule. Returns null if an entry in code has the name.
--
-- The stored next time is kept if the schedule is the same or that tick is already due, so no tick
-- is lost. `last_at` is always kept, so none is repeated.
create or replace function set_schedule(p_entry bytea) returns bytea
language plpgsql
set search_path from current
as $$
declare
    described json;
begin
    insert into cron_entries as entry (
        name, expression, zone, next_at, timed_at, job, args, worker, queue, partition, missed,
        backfill, tolerance
    )
    select name, expression, zone, next_at, timed_at, job, args, worker, queue, partition, missed,
           backfill, tolerance
    from jsonb_populate_record(null::cron_entries, convert_from(p_entry, 'UTF8')::jsonb)
    on conflict (name) do update
    set expression = excluded.expression, zone = excluded.zone, job = excluded.job,
        args = excluded.args, worker = excluded.worker, queue = excluded.queue,
        partition = excluded.partition, missed = excluded.missed, backfill = excluded.backfill,
        tolerance = excluded.tolerance, timed_at = greatest(entry.timed_at, excluded.timed_at),
        next_at = case when (entry.expression, entry.zone) = (excluded.expression, excluded.zone)
                         or entry.next_at <= excluded.timed_at
                       then entry.next_at else excluded.next_at end,
        unfired = case when (entry.expression, entry.zone) = (excluded.expression, excluded.zone)
                       then entry.unfired else '{}' end,
        error = null, failures = 0, failed_on = '{}', retry_at = null
    where entry.job is not null
    returning describe_schedule(entry, true) into described;
    return convert_to(described::text, 'UTF8');
end
$$;

create or replace function pause_schedule(p_name bytea) returns bytea
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    update cron_entries
    set paused = true, unfired = '{}', error = null, failures = 0, failed_on = '{}', retry_at = null
    where name = convert_from(p_name, 'UTF8') and not paused;
    return read_schedule(p_name, true);
end
$$;

-- The caller has worked out the next time, so nothing changes if the schedule is no longer the one
-- that it read.
create or replace function resume_schedule(p_entry bytea) returns bytea
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    given cron_entries :=
        jsonb_populate_record(null::cron_entries, convert_from(p_entry, 'UTF8')::jsonb);
begin
    update cron_entries set paused = false, next_at = given.next_at, timed_at = given.timed_at
    where (name, expression, zone) = (given.name, given.expression, given.zone) and paused;
    return read_schedule(convert_to(given.name, 'UTF8'), true);
end
$$;

-- Returns whether there was such a schedule, or null for an entry in code that a node still moves on.
create or replace function delete_schedule(p_name bytea) returns boolean
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    wanted text := convert_from(p_name, 'UTF8');
begin
    -- The new time takes the row past the trigger keep_overdue_schedule.
    update cron_entries set next_at = now()
    where name = wanted and (job is not null or next_at < clock_timestamp() - interval '1 minute');
    if found then
        delete from cron_entries where name = wanted;
        return true;
    end if;
    return case when not exists (select from cron_entries where name = wanted and job is null)
                then false end;
end
$$;
