-- Ticking: how nodes find the cron entries that are due, and fire them.
--
-- A node reads rows, works out their ticks, and writes back each row whose version (its xmin) is
-- still the one that it read. The jobs are inserted in that same commit, so a tick has one job
-- whatever races it. A row that another transaction has locked is passed over, and stays due.

-- Names up to twice p_limit stored jobs' entries that have fallen due since p_since. They come from
-- both ends in turn, so a crowd delays neither what falls due after it nor what has waited longest.
-- Among entries with the same tick, one that ticks often is at the newest end.
create or replace function due_cron_entries(
    p_now timestamptz, p_since timestamptz, p_node bigint, p_limit integer
) returns text[]
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    newest text[] := array(
        select name from cron_entries
        where job is not null and not paused and next_at between p_since and p_now
          and (retry_at > p_now and p_node = any(failed_on)) is not true
        order by next_at desc, last_at desc nulls last
        limit p_limit for no key update skip locked
    );
    oldest text[];
begin
    if cardinality(newest) < p_limit then
        return newest;
    end if;
    oldest := array(
        select name from cron_entries
        where job is not null and not paused and next_at between p_since and p_now
          and (retry_at > p_now and p_node = any(failed_on)) is not true and name <> all(newest)
        order by next_at, last_at nulls first
        limit p_limit for no key update skip locked
    );
    return array(
        select name from unnest(newest, oldest) pair (new, old), unnest(array[new, old]) name
        where name is not null
    );
end
$$;

create or replace function cron_row(p_entry cron_entries, p_version xid, p_with_job boolean)
returns json
language plpgsql stable
as $$
begin
    return json_build_object(
        'name', p_entry.name, 'version', p_version, 'expression', p_entry.expression,
        'zone', p_entry.zone, 'next_at', p_entry.next_at, 'last_at', p_entry.last_at,
        'unfired', case when not isempty(p_entry.unfired) then (
            select json_agg(array[lower(span), upper(span)]) from unnest(p_entry.unfired) span
        ) end,
        'paused', p_entry.paused, 'in_code', p_entry.job is null, 'worker', p_entry.worker,
        'queue', p_entry.queue, 'partition', p_entry.partition, 'missed', p_entry.missed,
        'backfill', p_entry.backfill, 'tolerance', p_entry.tolerance,
        'node_is_registered', case when p_entry.node is null then false
                                   else exists (select from nodes where id = p_entry.node) end,
        'job', case when p_with_job then p_entry.job end,
        'args', case when p_with_job then p_entry.args end
    );
end
$$;

-- Reads the rows of p_named, those of p_due until their arguments pass p_bytes, and some that were
-- timed by a clock that was ahead. It is stable, so it sees no row that was written after p_now.
create or replace function read_cron_entries(
    p_now timestamptz, p_named text[], p_due text[], p_limit integer, p_bytes integer
) returns text
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    fitting text[] := array(
        select name from (
            select name, sum(size) over (order by position) - size as bytes_before
            from unnest(p_due) with ordinality due (name, position), lateral (
                select coalesce(octet_length(args), 0) as size from cron_entries
                where name = due.name offset 0
            ) entry
        ) sized where bytes_before < p_bytes
    );
begin
    return json_build_object(
        'now', p_now,
        'named', array(
            select cron_row(entry, xmin, false) from cron_entries entry where name = any(p_named)
        ),
        'due', array(
            select (select cron_row(entry, xmin, true) from cron_entries entry where name = wanted)
            from unnest(fitting) wanted
        ),
        'has_more', cardinality(p_due) > least(p_limit, cardinality(fitting)),
        'ahead', array(
            select cron_row(entry, xmin, false) from cron_entries entry
            where job is not null and not paused and timed_at > p_now
            order by timed_at desc limit p_limit
        ),
        'soonest', (
            select min(next_at) from cron_entries
            where job is not null and not paused and next_at > p_now
        )
    );
end
$$;

-- Locks the rows that still have the version that p_changes gives, and returns their names.
create or replace function lock_cron_entries(p_changes jsonb) returns text[]
language plpgsql
as $$
begin
    return array(
        select entry.name
        from jsonb_to_recordset(p_changes) as change (name text, version xid), lateral (
            select name from cron_entries where name = change.name and xmin = change.version
            for no key update skip locked
        ) entry
    );
end
$$;

-- Moves entries on to their next ticks, and enqueues their jobs. Each of p_jobs has its entry's name
-- in `entry`. The ticks that an entry passes over are noted in `unfired`: if the clock has only
-- jumped over them, they are still to come. A paused entry in code moves on too, with no job, so
-- that it is overdue only if no node declares it.
--
-- The lock timeout is for a unique key or a sequence that an open transaction holds.
create or replace function fire_cron_entries(
    p_now timestamptz, p_ticks jsonb, p_jobs jsonb, p_notify boolean,
    out names text[], out ids bigint[]
)
language plpgsql
set lock_timeout = '50ms'
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    firing jsonb;
    last_jobs jsonb;
begin
    names := lock_cron_entries(p_ticks);
    firing := (
        select jsonb_object_agg(name, true) from cron_entries where name = any(names) and not paused
    );
    p_jobs := (
        select jsonb_agg(job) from jsonb_array_elements(p_jobs) job where firing ? (job ->> 'entry')
    );
    if p_jobs is not null then
        ids := (insert_jobs(p_jobs, p_notify)).ids;
        last_jobs := (
            select jsonb_object_agg(job ->> 'entry', ids[position])
            from jsonb_array_elements(p_jobs) with ordinality given (job, position)
        );
    end if;

    p_ticks := (select jsonb_object_agg(each ->> 'name', each) from jsonb_array_elements(p_ticks) each);
    update cron_entries entry
    set (next_at, last_at, unfired) = (
            select given.next_at,
                   case when paused then entry.last_at else greatest(entry.last_at, given.last_at) end,
                   case when paused then unfired
                        when entry.next_at <= entry.last_at
                        then unfired - multirange(tstzrange(entry.next_at, given.next_at))
                        else multirange(tstzrange(entry.next_at, coalesce(
                            given.first_at, given.last_at + interval '1 microsecond'
                        ))) + tstzmultirange(variadic array(
                            select span from unnest(unfired) span
                            where upper(span) > given.last_at - interval '1 hour'
                        ))
                   end
            from jsonb_to_record(p_ticks -> entry.name)
                as given (first_at timestamptz, last_at timestamptz, next_at timestamptz)
        ),
        last_job = coalesce((last_jobs -> name)::bigint, last_job), timed_at = p_now,
        error = null, failures = 0, failed_on = '{}', retry_at = null
    where name = any(names);
end
$$;

-- Records why entries have not fired. This node tries a stored job again after a pause that doubles
-- up to about a minute. Any other node, which may have the zone or the key, tries it at once.
create or replace function fail_cron_entries(p_now timestamptz, p_failures jsonb, p_node bigint)
returns void
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    names text[] := lock_cron_entries(p_failures);
    errors jsonb := (
        select jsonb_object_agg(name, error)
        from jsonb_to_recordset(p_failures) as (name text, error text)
    );
begin
    update cron_entries
    set error = errors ->> name, timed_at = p_now,
        failures = least(failures + (retry_at > p_now is not true)::integer, 6),
        failed_on = case when retry_at > p_now then array_remove(failed_on, p_node) end || p_node,
        retry_at = case when retry_at > p_now then retry_at
                        else p_now + 2 ^ failures * interval '1 second' end
    where name = any(names);
end
$$;

-- Stores entries as they should be after a step back of the clock, and returns how many.
create or replace function rewind_cron_entries(p_now timestamptz, p_rewinds jsonb) returns integer
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    names text[] := lock_cron_entries(p_rewinds);
    rewinds jsonb := (
        select jsonb_object_agg(each ->> 'name', each) from jsonb_array_elements(p_rewinds) each
    );
begin
    update cron_entries
    set (next_at, last_at, unfired) = (
            select next_at, last_at, case when keeps_spans then unfired else '{}' end
            from jsonb_to_record(rewinds -> name)
                as given (next_at timestamptz, last_at timestamptz, keeps_spans boolean)
        ),
        timed_at = p_now, retry_at = null
    where name = any(names);
    return cardinality(names);
end
$$;

-- Stores an entry in code. Its next time is kept unless its schedule has changed, so that a deploy
-- misses no tick, and so is its pause.
create or replace function declare_cron_entry(p_entry jsonb) returns void
language plpgsql
set lock_timeout = '50ms'
set search_path from current
as $$
begin
    insert into cron_entries as entry (
        name, expression, zone, next_at, node, worker, queue, partition, missed, backfill, tolerance
    )
    select name, expression, zone, next_at, node, worker, queue, partition, missed, backfill, tolerance
    from jsonb_populate_record(null::cron_entries, p_entry)
    on conflict (name) do update
    set expression = excluded.expression, zone = excluded.zone, node = excluded.node,
        worker = excluded.worker, queue = excluded.queue, partition = excluded.partition,
        missed = excluded.missed, backfill = excluded.backfill, tolerance = excluded.tolerance,
        next_at = case when (entry.expression, entry.zone) = (excluded.expression, excluded.zone)
                       then entry.next_at else excluded.next_at end,
        unfired = case when (entry.expression, entry.zone) = (excluded.expression, excluded.zone)
                       then entry.unfired else '{}' end
    where entry.job is null;
end
$$;

-- How a node of the previous release fires an entry, during a rolling deploy. It knows nothing of
-- pauses or stored jobs, and asks again at once unless the entry moves on or this raises.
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
    version xid;
    has_job boolean;
begin
    select xmin, job is not null into version, has_job from cron_entries
    where (name, expression, zone, next_at) = (read.name, read.expression, read.zone, read.next_at)
    for no key update;
    if not found then
        return null;
    elsif has_job then
        raise invalid_parameter_value using message = format(
            'stepwell: "%s" is a schedule that was set at run time', read.name
        );
    end if;
    return (fire_cron_entries(
        clock_timestamp(),
        jsonb_build_array(jsonb_build_object(
            'name', read.name, 'version', version::text, 'first_at', p_jobs -> 0 -> 'due_at',
            'last_at', p_last_at, 'next_at', p_next_at
        )),
        (select jsonb_agg(job || jsonb_build_object('entry', read.name))
         from jsonb_array_elements(p_jobs) job),
        p_notify
    )).ids;
end
$$;

-- A leader of the previous release deletes every row that is 30 days overdue, as a paused schedule
-- may well be. This keeps those that have a stored job.
create or replace function keep_overdue_schedule() returns trigger
language plpgsql
as $$
begin
    return case when old.next_at >= now() - interval '30 days' then old end;
end
$$;

create or replace trigger keep_overdue_schedule before delete on cron_entries
for each row when (old.job is not null) execute function keep_overdue_schedule();
