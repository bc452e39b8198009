-- The gate: a queue's limits as one claim sees them, from opening it to closing it.
--
-- Claims never count the executing jobs. Instead each node holds a share: the jobs that it reports
-- running, by partition, plus the jobs that it has just claimed. A node gives slots back by
-- reporting fewer jobs, and loses its share when its registration ends. A share that has not
-- changed is not written.
--
-- A node refills the slots that it frees, so under a global limit a node with different workers (a
-- rival) could wait for ever. A node that is shut out in this way records when it began to wait,
-- and rivals that began to wait later leave a slot for it.

create or replace function running_in(p_shares jsonb) returns jsonb
language plpgsql immutable
as $$
begin
    return (
        select coalesce(jsonb_object_agg(key, jobs), '{}')
        from (
            select running.key, sum(running.value::integer) as jobs
            from jsonb_each(p_shares) share, jsonb_each(share.value -> 'running') running
            group by running.key
        ) totals
    );
end
$$;

-- Returns the partitions that are at their limit, plus '' if the whole queue is at its limit.
create or replace function saturated(p_gate gate, p_shares jsonb, p_reserved integer default 0)
returns text[]
language plpgsql immutable
as $$
begin
    return (
        select coalesce(array_agg(key) filter (
                   where key <> '' and value::integer >= p_gate.partition_limit
               ), '{}') || case
                   when coalesce(sum(value::integer), 0) + p_reserved >= p_gate.global_limit
                   then '{""}'::text[]
               end
        from jsonb_each(running_in(p_shares))
    );
end
$$;

-- Locks the queue if it has limits, and returns its gate. Returns null if the lock times out, if
-- the limits need the node's share and p_share is null, or if p_share comes from an earlier epoch
-- or from a node that is no longer registered.
create or replace function open_gate(
    p_queue text, p_limits jsonb, p_free integer, p_claimant claimant, p_share jsonb
)
returns gate
language plpgsql
as $$
declare
    gate gate := jsonb_populate_record(null::gate, coalesce(p_limits, '{}'));
    node text := p_claimant.node;
begin
    if p_limits is not null and not lock_queue(p_queue) then
        return null;
    end if;
    gate.queue := p_queue;
    gate.moment := to_micros(clock_timestamp());
    gate.slots := p_free;
    gate.spent := 0;

    if p_limits ?| '{global_limit,partition_limit}' then
        gate.shares := coalesce(read_tally('shares ' || p_queue), '{}');
        if p_share is null then
            return null;
        elsif gate.shares ? node then
            if gate.shares -> node -> 'epoch' > p_share -> 'epoch' then
                return null;
            end if;
        elsif not exists (select from nodes where id = p_claimant.node) then
            return null;
        end if;
        gate.others := running_in(gate.shares - node);
        gate.own := p_share -> 'running';
        gate.workers := hashtext(
            array(select unnest(p_claimant.workers || p_claimant.prefixes) order by 1)::text
        );
        select count(*) > 0, count(*) filter (
            where (value ->> 'waits_since')::bigint
                < coalesce((gate.shares -> node ->> 'waits_since')::bigint, gate.moment)
        )
        into gate.has_rivals, gate.reserved
        from jsonb_each(gate.shares - node)
        where gate.global_limit is not null and (value -> 'workers')::integer <> gate.workers;
        gate.slots := least(p_free, gate.global_limit - gate.reserved - (
            select coalesce(sum(value::integer), 0)
            from (select * from jsonb_each(gate.others) union all select * from jsonb_each(gate.own)) _
        ));
    end if;
    if p_limits ? 'rate' then
        gate.unspent := unspent(slices(rate_tally(p_queue), gate.rate, gate.moment), gate.rate);
    end if;
    return gate;
end
$$;

-- Admits as many of one partition's candidates as the limits allow, in order. After the first
-- candidate, the partition may use only its part of the queue's rate, which p_peers partitions
-- share. If the next candidate is not due yet or must wait for its partition's rate, `until` is the
-- time when that wait ends.
create or replace function admit(
    inout gate gate, p_partition text, p_candidates candidate[], p_most integer, p_peers integer,
    out passed integer, out until bigint
)
language plpgsql
as $$
declare
    tally text := rate_tally(gate.queue, p_partition);
    own_rate rate;
    own_unspent bigint;
    next candidate;
    weight bigint := 0;
begin
    if p_partition <> '' then
        own_rate := gate.partition_rate;
        p_most := least(
            p_most,
            gate.partition_limit - coalesce((gate.others -> p_partition)::integer, 0)
                                 - coalesce((gate.own -> p_partition)::integer, 0)
        );
    end if;
    if own_rate.amount is not null and p_candidates <> '{}' then
        own_unspent := unspent(slices(tally, own_rate, gate.moment), own_rate);
    end if;

    passed := 0;
    foreach next in array p_candidates loop
        exit when passed >= p_most or next.at > gate.moment;
        exit when least(next.weight, own_rate.amount) > own_unspent - weight;
        exit when passed > 0 and weight + next.weight > gate.unspent / p_peers;
        if least(next.weight, (gate.rate).amount) > gate.unspent - weight then
            gate.unmet := next.weight;
            exit;
        end if;
        passed := passed + 1;
        weight := weight + next.weight;
    end loop;

    if passed > 0 then
        gate.slots := gate.slots - passed;
        gate.unspent := gate.unspent - weight;
        gate.spent := gate.spent + weight;
        gate.own := gate.own || jsonb_build_object(
            p_partition, coalesce((gate.own -> p_partition)::integer, 0) + passed
        );
        if own_unspent is not null then
            perform charge(tally, own_rate, weight, gate.moment);
        end if;
    end if;

    next := p_candidates[passed + 1];
    if next.at > gate.moment then
        until := next.at;
    elsif least(next.weight, own_rate.amount) > own_unspent - weight then
        until := room_at(tally, own_rate, next.weight, gate.moment);
    end if;
end
$$;

-- Charges the admitted jobs to the queue's rate, and stores the node's share. Returns the saturated
-- partitions, and the time until which the queue's rate holds jobs back.
create or replace function close_gate(
    p_gate gate, p_node bigint, p_share jsonb, p_served boolean, p_notify boolean,
    out saturated text[], out until bigint
)
language plpgsql
as $$
declare
    tally text := rate_tally(p_gate.queue);
    shares jsonb := p_gate.shares;
    waited_since bigint := shares -> p_node::text ->> 'waits_since';
    waits_since bigint := case when p_gate.is_shut_out then
        least(case when not p_served then waited_since end, p_gate.moment)
    end;
begin
    if p_gate.unspent is not null and p_gate.spent > 0 then
        perform charge(tally, p_gate.rate, p_gate.spent, p_gate.moment);
    end if;
    if p_gate.unmet is not null then
        until := room_at(tally, p_gate.rate, p_gate.unmet, p_gate.moment);
    end if;
    if shares is null then
        return;
    end if;

    if p_gate.partition_limit is null then
        select jsonb_build_object('', coalesce(sum(value::integer), 0)) into p_gate.own
        from jsonb_each(p_gate.own);
    end if;
    shares := shares || jsonb_build_object(p_node, p_share || jsonb_build_object(
        'running', p_gate.own, 'notify', p_notify, 'workers', p_gate.workers,
        'waits_since', waits_since
    ));
    saturated := saturated(p_gate, shares, p_gate.reserved);
    if shares <> p_gate.shares then
        perform write_tally('shares ' || p_gate.queue, shares, 'infinity');
        if p_notify and (
            not saturated(p_gate, p_gate.shares) <@ saturated(p_gate, shares)
            or waited_since <> coalesce(waits_since, 0)
        ) then
            perform pg_notify(channel(), 'queue ' || p_gate.queue);
        end if;
    end if;
end
$$;
