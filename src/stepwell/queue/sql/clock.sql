-- Recovering once a clock that was ahead has been corrected.
--
-- A row that was written in the future was written by the wrong clock. Nothing says when that
-- really was, so its delay or period is counted again from now: it ends a little late, never early.
-- These functions read whole tables, since an index for them would slow every job. They skip locked
-- rows, which a later call finds, and return how many rows they changed.

create or replace function retimed(p_time timestamptz, p_timed_at timestamptz, p_now timestamptz)
returns timestamptz
language sql stable
return case when isfinite(p_time) then least(
    p_time, p_now + make_interval(secs => greatest(date_part('epoch', p_time - p_timed_at), 0))
) else p_time end;

-- A job that was due at once needs no timed_at, which older jobs lack.
create or replace function retime_jobs(p_limit integer, p_notify boolean) returns integer
language plpgsql
set search_path from current
set jit = off
as $$
declare
    moment timestamptz := clock_timestamp();
    ids bigint[] := array(
        select id from live_jobs
        where timed_at > clock_timestamp() or (run_at = created_at and run_at > clock_timestamp())
        limit p_limit for update skip locked
    );
    places place[];
begin
    if ids <> '{}' then
        with moved as (
            update live_jobs
            set run_at = case when run_at = created_at then moment
                              else retimed(run_at, timed_at, moment) end,
                timed_at = moment, created_at = least(created_at, moment)
            where id = any(ids)
            returning queue, priority, run_at, id, partition, token, waiting_for
        )
        select array_agg((queue, priority, run_at, id, partition)::place) into places
        from moved where token is null and waiting_for = 0;
        perform wake(places, p_notify);
    end if;
    return cardinality(ids);
end
$$;

-- A job that is parked until the old deadline is made due, and so asks for the new one. This takes
-- its locks out of order, so it gives way well before a deadlock would be detected.
create or replace function retime_waits(p_limit integer, p_notify boolean) returns integer
language plpgsql
set lock_timeout = '50ms'
set search_path from current
set jit = off
as $$
declare
    moment timestamptz := clock_timestamp();
    ids bigint[];
    names text[];
begin
    with moved as (
        update waits set deadline = retimed(deadline, timed_at, moment), timed_at = moment
        where ctid = any(array(
            select ctid from waits where timed_at > clock_timestamp()
            limit p_limit for update skip locked
        ))
        returning job_id, name
    )
    select array_agg(job_id), array_agg(name) into ids, names from moved;
    if ids is not null then
        perform unpark(ids, names, p_notify);
    end if;
    return coalesce(cardinality(ids), 0);
end
$$;

-- Corrects when unique keys, signals, workflows, joins and history expire, and deletes the charts'
-- points that lie in the future. Bounding history's expiry keeps the scan off the busy partitions.
create or replace function retime_expiries(p_limit integer) returns integer
language plpgsql
set search_path from current
set jit = off
as $$
declare
    moment timestamptz := clock_timestamp();
    kept_until timestamptz := moment + coalesce((select keep from partition_plan), '0');
    timed record;
    moved integer;
    total integer := 0;
begin
    for timed in
        select * from (values
            ('unique_keys', 'key', 'timed_at', moment), ('signals', 'name', 'sent_at', moment),
            ('workflows', 'id', 'finished_at', moment), ('ended_joins', 'waiter', 'timed_at', moment),
            ('finished_jobs', 'id', 'finished_at', kept_until)
        ) tables (name, key, since, after)
    loop
        execute format(
            'update %1$I set expires_at = retimed(expires_at, %3$I, $1), %3$I = $1
             where %2$I = any(array(
                 select %2$I from %1$I where %3$I > clock_timestamp() and expires_at > $2
                 limit $3 for update skip locked
             ))', timed.name, timed.key, timed.since
        ) using moment, timed.after, p_limit - total;
        get diagnostics moved = row_count;
        total := total + moved;
    end loop;
    delete from activity where at > clock_timestamp();
    delete from storage_samples where at > clock_timestamp();
    return total;
end
$$;
