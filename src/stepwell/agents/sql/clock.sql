-- Recovering once a clock that was ahead has been corrected, as the queue's clock.sql does for jobs.

-- Counts the time limits of runs and the expiry of approvals from now, if they began in the future.
create or replace function retime_runs() returns void
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    moment timestamptz := clock_timestamp();
begin
    update runs set started_at = least(started_at, moment), moved_at = least(moved_at, moment)
    where id = any(array(
        select id from runs
        where state = 'running' and greatest(started_at, moved_at) > clock_timestamp()
        for no key update skip locked
    ));
    update approvals set expires_at = retimed(expires_at, created_at, moment), created_at = moment
    where id = any(array(
        select id from approvals where state = 'pending' and created_at > clock_timestamp()
        for update skip locked
    ));
end
$$;
