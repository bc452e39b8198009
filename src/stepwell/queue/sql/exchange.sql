-- The exchange: the one round trip on a node's hot path.

-- Finishes a group of outcomes, reads the new wake-ups, and claims jobs for the free slots. It
-- works in that order so that the claims see every job that those wake-ups announce.
create or replace function exchange(p_request jsonb, p_outcomes jsonb, p_attached jsonb)
returns json
language plpgsql
set lock_timeout = '50ms'
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    request exchange_request := jsonb_populate_record(null::exchange_request, p_request);
    -- The keys of the request and of the reply are those that released nodes send and read.
    claimant claimant := request.taker;
    free_slots jsonb := request.room;
    controlled queues[] := array(select queues from queues where name = any(request.queues));
    controls jsonb;
    paused text[] := '{}';
    gated text[] := '{}';
    shrunk text[] := '{}';
    finished json;
    entries wakeup[];
    woken json;
    snapshot pg_snapshot;
    wanted record;
    free integer;
    suspect json;
    has_suspect boolean := false;
    fair_result json;
    rounds json[];
    claims json[];
begin
    -- Aggregates are costly to start and usually have no input, so this one and the one below run
    -- only if there are rows.
    if cardinality(controlled) > 0 then
        select jsonb_object_agg(name, jsonb_build_array(queue.paused, node_limit, limits)),
               coalesce(array_agg(name) filter (where queue.paused), '{}'),
               coalesce(array_agg(name) filter (where queue.paused or limits is not null), '{}'),
               coalesce(array_agg(name) filter (
                   where node_limit < (request.slots -> name)::integer
               ), '{}')
        into controls, paused, gated, shrunk
        from unnest(controlled) queue, limits_of(queue) limits;
        -- The node counted its free slots before it knew of these controls.
        free_slots := free_slots - gated - shrunk;
    end if;

    if p_outcomes <> '{}' then
        finished := finish(p_outcomes, request.notify, p_attached, claimant, free_slots);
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
        select * into wanted from jsonb_to_record(request.claims -> i)
            as (queue text, free integer, busy integer, ranges jsonb, suspects boolean,
                staging boolean, horizon double precision, lanes jsonb, share jsonb);
        -- Skip a plain claim on a paused or limited queue. The node learns of the controls from the
        -- reply, and asks again with a fair claim.
        continue when wanted.lanes is null and wanted.queue = any(gated);
        -- The node may not know yet of a node_limit that an operator has set.
        free := least(wanted.free, (controls -> wanted.queue ->> 1)::integer - wanted.busy) - (
            select count(*) from json_array_elements(finished -> 'claimed') job
            where job ->> 1 = wanted.queue
        );
        if wanted.lanes is not null then
            fair_result := claim_fairly(
                wanted.queue, case when wanted.queue = any(paused) then 0 else free end, wanted.lanes,
                wanted.share, wanted.suspects and not has_suspect,
                nullif(controls -> wanted.queue -> 2, 'null'), claimant, request.notify
            );
            has_suspect := has_suspect or (fair_result ->> 'suspect' = 'taken') is true;
            rounds := rounds || json_build_array(wanted.queue, fair_result);
            continue;
        end if;
        if wanted.suspects and not has_suspect and free > 0 then
            suspect := claim_suspect(wanted.queue, claimant);
            has_suspect := suspect is not null;
            free := free - has_suspect::integer;
        end if;
        claims := claims || json_build_array(wanted.queue, case when free > 0 then
            claim(wanted.queue, free, wanted.ranges, claimant,
                  case when wanted.staging then coalesce(wanted.horizon, request.horizon) end)
        end);
    end loop;

    return json_build_object(
        'finished', finished, 'woken', woken, 'claims', claims, 'suspect', suspect,
        'rounds', rounds, 'controls', controls, 'snapshot', snapshot::text,
        'xid', pg_current_xact_id_if_assigned()::text, 'now', to_micros(clock_timestamp())
    );
end
$$;
