-- Firing a tick of a cron entry.

-- Enqueues the jobs only if the entry is still as the caller read it.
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
begin
    update cron_entries set next_at = p_next_at, last_at = p_last_at
    where (name, expression, zone, next_at) = (read.name, read.expression, read.zone, read.next_at);
    return case when found then (insert_jobs(p_jobs, p_notify)).ids end;
end
$$;
