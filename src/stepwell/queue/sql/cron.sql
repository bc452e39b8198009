-- Firing a tick of a cron entry.

-- Enqueues the jobs only if the entry is still as the caller read it. The ticks that it passes over
-- are noted in `unfired`: if the clock has only jumped over them, they are still to come.
create or replace function fire_cron(
    p_read jsonb, p_last_at timestamptz, p_next_at timestamptz, p_jobs jsonb, p_notify boolean
) returns bigint[]
language plpgsql
set lock_timeout = '500ms'
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    read cron_entries := jsonb_populate_record(null::cron_entries, p_read);
    passed_over tstzrange := tstzrange(read.next_at, coalesce(
        (p_jobs -> 0 ->> 'due_at')::timestamptz, p_last_at + interval '1 microsecond'
    ));
begin
    update cron_entries
    set next_at = p_next_at, last_at = greatest(last_at, p_last_at),
        unfired = case when read.next_at <= last_at
            then unfired - multirange(tstzrange(read.next_at, p_next_at))
            else multirange(passed_over) + tstzmultirange(variadic array(
                select span from unnest(unfired) span
                where upper(span) > p_last_at - interval '1 hour'
            ))
        end
    where (name, expression, zone, next_at) = (read.name, read.expression, read.zone, read.next_at);
    return case when found then (insert_jobs(p_jobs, p_notify)).ids end;
end
$$;
