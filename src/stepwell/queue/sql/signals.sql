-- Signals. A job that waits for a signal is parked: it is snoozed until its timeout, and sending
-- the signal makes it due.
--
-- A sender and a job that is being parked both write the signal's row. So whichever comes second
-- sees the other's write or, at a stricter isolation level, fails to serialize.

-- Makes the jobs in p_ids due if they are parked on one of p_names. It never waits for an executing
-- job, so a sender may hold locks that a finish needs.
create or replace function unpark(p_ids bigint[], p_names text[], p_notify boolean) returns void
language plpgsql
as $$
declare
    parked bigint[] := array(
        select id from live_jobs
        where id = any(p_ids) and token is null and awaiting = any(p_names)
        order by id
        for update
    );
    places place[];
begin
    with woken as (
        update live_jobs
        set awaiting = null, run_at = least(run_at, clock_timestamp()), timed_at = clock_timestamp()
        where id = any(parked)
        returning queue, priority, run_at, id, partition
    )
    select array_agg((queue, priority, run_at, id, partition)::place) into places from woken;

    if places is not null then
        perform wake(places, p_notify);
    end if;
end
$$;

-- Parks jobs that have just been snoozed to wait for a signal. If the signal was sent in the
-- meantime, the jobs become due at once.
create or replace function park(p_ids bigint[], p_notify boolean) returns void
language plpgsql
as $$
declare
    names text[] := array(select distinct awaiting from live_jobs where id = any(p_ids));
begin
    insert into waits (job_id, name, deadline)
    select id, awaiting, run_at from live_jobs where id = any(p_ids)
    on conflict do nothing;

    insert into signals as held (name, expires_at)
    select awaiting, max(run_at) from live_jobs where id = any(p_ids) group by 1 order by 1
    on conflict (name) do update set expires_at = greatest(held.expires_at, excluded.expires_at)
    where held.sent_at is null;

    names := array(select name from signals where name = any(names) and sent_at is not null);
    if names <> '{}' then
        perform unpark(p_ids, names, p_notify);
    end if;
end
$$;

-- Tells a running job whether a signal is 'sent', 'pending' or 'timed out'. Returns no row if the
-- claim no longer holds.
create or replace function ask_signal(
    p_id bigint, p_token bigint, p_name text, p_timeout double precision
)
returns table (answer text, payload text, seconds_left double precision)
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    moment timestamptz := clock_timestamp();
    asked waits;
    asker text;
begin
    select subject into asker from live_jobs where id = p_id and token = p_token for no key update;
    if not found then
        return;
    end if;

    select * into asked from waits where job_id = p_id and name = p_name;
    if not found then
        insert into waits (job_id, name, deadline)
        values (p_id, p_name, moment + make_interval(secs => p_timeout))
        returning * into asked;
        update live_jobs set has_waits = true where id = p_id and not has_waits;
        insert into subject_signals (subject, name) select asker, p_name where asker is not null
        on conflict do nothing;
    end if;

    select 'sent', signal.payload::text into answer, payload from signals signal
    where name = p_name and sent_at is not null and not asked.timed_out;

    if not found and (asked.timed_out or asked.deadline <= moment) then
        answer := 'timed out';
        update waits set timed_out = true where job_id = p_id and name = p_name and not timed_out;
    elsif not found then
        answer := 'pending';
        seconds_left := extract(epoch from asked.deadline - moment);
    end if;
    return next;
end
$$;

-- Sends a signal from a client, SQL or a trigger. payload is json, jsonb or a literal. Returns
-- false, and changes nothing, if the signal has already been sent.
create or replace function send_signal(
    name text, payload anycompatible default null::text, keep interval default '7 days',
    notify boolean default true
) returns boolean
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
#variable_conflict use_variable
declare
    problem text := case
        when (length(name) between 1 and 512 and name !~ '[[:cntrl:]]') is not true
            then 'a signal''s name must be 1 to 512 printable characters'
        when octet_length(payload::text) > 16777216
            then 'payload is past the limit of 16,777,216 bytes'
        when (keep between '0' and '100 years') is not true then 'keep must be from 0 to 100 years'
    end;
begin
    if problem is not null then
        raise invalid_parameter_value using message = 'stepwell: ' || problem;
    end if;

    insert into signals as held (name, sent_at, expires_at, payload)
    values (name, clock_timestamp(), clock_timestamp() + keep, payload::text::json)
    on conflict on constraint signals_pkey do update
    set sent_at = excluded.sent_at, expires_at = excluded.expires_at, payload = excluded.payload
    where held.sent_at is null;
    if not found then
        return false;
    end if;

    perform unpark(array(select job_id from waits where waits.name = name), array[name], notify);
    return true;
end
$$;

-- The entry point for the Python client. The name and the payload are UTF-8 bytes, because the
-- caller's connection may have any encoding.
create or replace function send_encoded_signal(
    p_name bytea, p_payload bytea, p_keep double precision, p_notify boolean
) returns boolean
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return send_signal(
        convert_from(p_name, 'UTF8'), convert_from(p_payload, 'UTF8'),
        make_interval(secs => p_keep), p_notify
    );
end
$$;

-- Deletes expired signals. A signal that a live job has asked for is kept, and checked again an
-- hour later.
create or replace function prune_signals(p_limit integer) returns integer
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    expired text[] := array(
        select name from signals where expires_at < now() limit p_limit for update skip locked
    );
begin
    with gone as (
        delete from signals
        where name = any(expired)
          and (select true from waits where name = signals.name limit 1) is null
        returning name
    )
    delete from subject_signals where name = any(array(select name from gone));
    update signals set expires_at = now() + interval '1 hour' where name = any(expired);
    return cardinality(expired);
end
$$;
