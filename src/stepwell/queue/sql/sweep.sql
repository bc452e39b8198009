-- Sweeping: finding claimable jobs without locking them, and so also those that a claim has skipped.

-- Returns the first two claimable jobs of each stretch, which is [queue, partition, priority, ranges].
create or replace function sweep_ranges(p_stretches jsonb, p_claimant jsonb)
returns table (stretch_index bigint, is_first boolean, at bigint, job_id bigint)
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    claimant claimant := jsonb_populate_record(null::claimant, p_claimant);
begin
    return query
    select stretch.ordinality - 1, job.ordinality = 1, job.at, job.id
    from jsonb_array_elements(p_stretches) with ordinality stretch,
         unnest(candidates(
             value ->> 0, value ->> 1, (value ->> 2)::smallint, value -> 3, claimant, 2
         )) with ordinality job;
end
$$;

-- Returns the first job of each lane, starting at partition p_from. Each lane costs one descent of
-- the index.
create or replace function sweep_lanes(p_queue text, p_from text, p_claimant jsonb, p_limit integer)
returns table (lane_partition text, level integer, at bigint, job_id bigint)
language plpgsql
set enable_sort = off
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    claimant claimant := jsonb_populate_record(null::claimant, p_claimant);
begin
    lane_partition := p_from;
    level := -1;
    for i in 1..p_limit loop
        select partition, priority, to_micros(run_at), id into lane_partition, level, at, job_id
        from live_jobs
        where token is null and waiting_for = 0 and rescues < 2 and queue = p_queue
          and (partition, priority) >= (lane_partition, (level + 1)::smallint)
          and knows(claimant, worker) and (unresolved is null or runs_unresolved(claimant))
        order by partition, priority, run_at, id
        limit 1;
        exit when not found;
        return next;
    end loop;
end
$$;

-- Calls sweep_lanes for each queue in turn, until it has p_limit lanes. p_from is for the first queue.
create or replace function sweep_queues(p_queues text[], p_from text, p_claimant jsonb, p_limit integer)
returns table (lane_queue text, lane_partition text, level integer, at bigint, job_id bigint)
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    swept text;
    lanes integer;
begin
    foreach swept in array p_queues loop
        return query select swept, * from sweep_lanes(swept, p_from, p_claimant, p_limit);
        get diagnostics lanes = row_count;
        p_limit := p_limit - lanes;
        p_from := '';
        exit when p_limit = 0;
    end loop;
end
$$;

-- For each priority, returns the first claimable job behind the cursor. Only released nodes call it.
create or replace function sweep(p_queue text, p_cursors jsonb, p_claimant jsonb)
returns table (level integer, at bigint, job_id bigint)
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
set enable_sort = off
as $$
declare
    claimant claimant := jsonb_populate_record(null::claimant, p_claimant);
begin
    return query
    select (cursor ->> 0)::integer, to_micros(missed.run_at), missed.id
    from jsonb_array_elements(p_cursors) cursor, lateral (
        select run_at, id from live_jobs
        where token is null and waiting_for = 0 and rescues < 2
          and queue = p_queue and partition = ''
          and priority = (cursor ->> 0)::smallint
          and (run_at, id) < (from_micros((cursor -> 1)::bigint), (cursor -> 2)::bigint)
          and knows(claimant, worker) and (unresolved is null or runs_unresolved(claimant))
        order by run_at, id
        limit 1
    ) missed;
end
$$;
