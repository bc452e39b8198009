create type exchange_request as (
    taker taker, queues text[], room jsonb, slots jsonb, claims jsonb, snapshot pg_snapshot,
    xid xid8, horizon double precision, notify boolean, job jsonb
);

-- The previous exchange saw its own entries, though its snapshot does not say so.
create function unread(request exchange_request) returns setof wakeups
language sql stable
begin atomic
    select * from wakeups_since(request.snapshot)
    where queue = any(request.queues) and xid is distinct from request.xid;
end;

-- A node's whole round trip: finish a group or insert a job of its app's, read the wake-ups, and
-- claim for the free slots. In that order, so that the claims see every job that the wake-ups
-- speak of.
create function exchange(p_request jsonb, p_outcomes jsonb, p_attached jsonb) returns json
language plpgsql
set lock_timeout = '50ms'
as $$
declare
    request exchange_request := jsonb_populate_record(null::exchange_request, p_request);
    controlled queues[] := array(select queues from queues where name = any(request.queues));
    controls jsonb;
    paused text[] := '{}';
    gated text[] := '{}';
    shrunk text[] := '{}';
    finished json;
    entries wakeups[];
    woken json;
    snapshot pg_snapshot;
    want record;
    free integer;
    suspect json;
    has_suspect boolean := false;
    round json;
    rounds json[];
    claims json[];
begin
    -- Aggregates are costly to start, and as a rule there is nothing to sum up, here or below.
    if cardinality(controlled) > 0 then
        select jsonb_object_agg(name, jsonb_build_array(queue.paused, node_limit, limits)),
               coalesce(array_agg(name) filter (where queue.paused), '{}'),
               coalesce(array_agg(name) filter (where queue.paused or limits is not null), '{}'),
               coalesce(array_agg(name) filter (
                   where node_limit < (request.slots -> name)::integer
               ), '{}')
        into controls, paused, gated, shrunk
        from unnest(controlled) queue, limits_of(queue) limits;
        -- The node counted its room before it heard of these.
        request.room := request.room - gated - shrunk;
    end if;

    if p_outcomes <> '{}' then
        finished := finish(p_outcomes, request.notify, p_attached, request.taker, request.room);
    elsif request.job is not null then
        -- It must not start ahead of jobs that the node has yet to hear of.
        if exists (select from unread(request)) then
            request.room := null;
        end if;
        finished := to_json(insert_jobs(
            jsonb_build_array(request.job), request.notify, request.taker, request.room
        ));
    end if;

    select pg_current_snapshot(), array(select unread from unread(request)) into snapshot, entries;
    if cardinality(entries) > 0 then
        woken := array_to_json(array(
            select json_build_array(queue, priority, to_micros(min(first_at)), min(first_id),
                                    to_micros(max(last_at)), max(last_id), partition)
            from unnest(entries)
            group by queue, partition, priority, date_trunc('second', first_at)
        ));
    end if;

    for i in 0..jsonb_array_length(request.claims) - 1 loop
        select * into want from jsonb_to_record(request.claims -> i)
            as (queue text, free integer, busy integer, ranges jsonb, suspects boolean,
                staging boolean, lanes jsonb, share jsonb);
        -- A node that has not heard of the limits yet asks again, in turns.
        continue when want.lanes is null and want.queue = any(gated);
        -- The node may not have heard of a stored limit yet.
        free := least(want.free, (controls -> want.queue ->> 1)::integer - want.busy) - (
            select count(*) from json_array_elements(finished -> 'claimed') job
            where job ->> 1 = want.queue
        );
        if want.lanes is not null then
            round := claim_in_turns(
                want.queue, case when want.queue = any(paused) then 0 else free end, want.lanes,
                want.share, want.suspects and not has_suspect,
                nullif(controls -> want.queue -> 2, 'null'), request.taker, request.notify
            );
            has_suspect := has_suspect or (round ->> 'suspect' = 'taken') is true;
            rounds := rounds || json_build_array(want.queue, round);
            continue;
        end if;
        if want.suspects and not has_suspect and free > 0 then
            suspect := claim_suspect(want.queue, request.taker);
            has_suspect := suspect is not null;
            free := free - has_suspect::integer;
        end if;
        claims := claims || json_build_array(want.queue, case when free > 0 then
            claim(want.queue, free, want.ranges, request.taker,
                  case when want.staging then request.horizon end)
        end);
    end loop;

    return json_build_object(
        'finished', finished, 'woken', woken, 'claims', claims, 'suspect', suspect,
        'rounds', rounds, 'controls', controls, 'snapshot', snapshot::text,
        'xid', pg_current_xact_id_if_assigned()::text
    );
end
$$;

call pin_plans('exchange');
