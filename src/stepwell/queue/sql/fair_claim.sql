-- The fair claim, for a queue that has limits or partitions.
--
-- A lane is the jobs of one partition and priority. The node knows which lanes have jobs, and
-- where, and sends them in round-robin order. So a claim reads only the first few jobs of a few
-- lanes, however many jobs are held back.

create or replace function candidates(
    p_queue text, p_partition text, p_priority smallint, p_ranges jsonb, p_claimant claimant,
    p_limit integer
) returns candidate[]
language plpgsql
set enable_sort = off
as $$
begin
    return array(
        select found.candidate
        from jsonb_array_elements(p_ranges) range, lateral (
            select (id, to_micros(run_at), weight)::candidate as candidate from live_jobs
            where token is null and waiting_for = 0 and rescues < 2
              and queue = p_queue and partition = p_partition and priority = p_priority
              and (run_at, id) >= (from_micros((range -> 0)::bigint), (range -> 1)::bigint)
              and run_at <= from_micros((range -> 2)::bigint)
              and (run_at < from_micros((range -> 2)::bigint) or id <= (range -> 3)::bigint)
              and knows(p_claimant, worker) and (unresolved is null or runs_unresolved(p_claimant))
            order by run_at, id
            limit p_limit
        ) found
        limit p_limit
    );
end
$$;

create or replace function first_suspect(
    p_queue text, p_claimant claimant, out partition text, out job candidate
)
language plpgsql
set enable_sort = off
as $$
declare
    suspect record;
begin
    select id, weight, live_jobs.partition into suspect from live_jobs
    where token is null and rescues >= 2 and queue = p_queue and knows(p_claimant, worker)
    order by run_at
    limit 1;
    partition := suspect.partition;
    job := (suspect.id, 0, suspect.weight);
end
$$;

-- Claims jobs from the given lanes, within the queue's limits. For each lane that it reached, it
-- reports how many jobs the gate admitted, the position of the next job, and until when that job
-- must wait.
create or replace function claim_fairly(
    p_queue text, p_free integer, p_lanes jsonb, p_share jsonb, p_suspects boolean, p_limits jsonb,
    p_claimant claimant, p_notify boolean
) returns json
language plpgsql
as $$
declare
    gate gate := open_gate(p_queue, p_limits, p_free, p_claimant, p_share);
    suspect record;
    lane record;
    most integer;
    waiting candidate[];
    admitted record;
    next candidate;
    unserved smallint;  -- a priority with jobs left, which lower priorities must not overtake
    ids bigint[] := '{}';
    reports json[];
    closed record;
    suspect_result text;
    jobs json;
begin
    if gate.moment is null then
        return '{"now": 0, "until": 100000}';  -- Try again in a tenth of a second.
    end if;

    if p_suspects and gate.slots > 0 then
        suspect := first_suspect(p_queue, p_claimant);
        if suspect.partition is null then
            suspect_result := 'none';
        else
            admitted := admit(gate, suspect.partition, array[suspect.job], 1, 1);
            gate := admitted.gate;
            if admitted.passed = 1 then
                suspect_result := 'taken';
                ids := array[(suspect.job).id];
            end if;
        end if;
    end if;

    for lane in
        select * from jsonb_to_recordset(p_lanes)
            as (partition text, priority smallint, peers integer, ranges jsonb)
    loop
        exit when gate.unmet is not null or gate.is_shut_out or lane.priority > unserved;
        -- With no slot left, the loop continues only to learn whether this node is shut out.
        exit when gate.slots <= 0 and (gate.has_rivals and cardinality(ids) < p_free) is not true;
        most := ceil(greatest(gate.slots, 0)::float8 / lane.peers);
        waiting := candidates(
            p_queue, lane.partition, lane.priority, lane.ranges, p_claimant, most + 1
        );
        admitted := admit(gate, lane.partition, waiting, most, lane.peers);
        gate := admitted.gate;
        for i in 1..admitted.passed loop
            ids := ids || waiting[i].id;
        end loop;
        next := waiting[admitted.passed + 1];
        if next.id is not null and admitted.passed > 0 and admitted.until is null then
            unserved := lane.priority;
        end if;
        gate.is_shut_out := gate.has_rivals and gate.slots <= 0 and cardinality(ids) < p_free
            and next.id is not null and admitted.until is null;
        reports := reports || json_build_array(admitted.passed, next.at, next.id, admitted.until);
    end loop;

    if ids <> '{}' then
        -- A queue with no limits is not locked, so another node may have claimed these jobs first.
        ids := array(
            select id from live_jobs
            where id = any(ids) and token is null and waiting_for = 0
              and (to_micros(run_at) <= gate.moment or rescues >= 2)
            for update skip locked
        );
        select json_agg(describe_claim(job) order by priority, run_at, id) into jobs
        from take(ids, p_claimant, from_micros(gate.moment)) job;
    end if;

    closed := close_gate(gate, p_claimant.node, p_share, ids <> '{}', p_notify);
    return json_build_object(
        'jobs', jobs, 'now', gate.moment, 'lanes', reports, 'saturated', closed.saturated,
        'until', closed.until, 'suspect', suspect_result
    );
end
$$;
