-- Claims that nodes hold: finding them, and what an attempt reads and saves under its claim.

-- Returns the claims whose node is not registered. It reads the index only between the ids of the
-- registered nodes, and so none of the dead rows that those nodes have left.
create or replace function orphans(p_limit integer) returns table (job_token bigint, claim json)
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return query
    select orphan.*
    from (
        select id as low, lead(id) over (order by id nulls first) as high
        from (select id from nodes union all select null) ids
    ) gap, lateral (
        select token, describe_claim(job) from live_jobs job
        where node > coalesce(low, -9223372036854775807) and node < coalesce(high, 9223372036854775807)
        limit p_limit
    ) orphan
    limit p_limit;
end
$$;

create or replace function claims_of(p_node bigint) returns table (job_id bigint, job_token bigint)
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return query select id, token from live_jobs where node = p_node;
end
$$;

create or replace function tokens_of(p_ids bigint[]) returns table (job_id bigint, job_token bigint)
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return query select id, token from live_jobs where id = any(p_ids);
end
$$;

-- Returns the values that describe_claim leaves out, or no row if the claim no longer holds.
create or replace function bulky_values(p_id bigint, p_token bigint)
returns table (args text, checkpoint text)
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return query
    select job.args::text, job.checkpoint::text from live_jobs job
    where id = p_id and token = p_token;
end
$$;

-- Counts the errors of the given types that the job has recorded under its current attempt number.
create or replace function count_errors(p_id bigint, p_types text[]) returns bigint
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return (
        select count(*) from live_jobs job, jsonb_array_elements(job.errors) error
        where id = p_id and (error -> 'attempt')::integer = job.attempt
          and error ->> 'type' = any(p_types)
    );
end
$$;

-- Saves the checkpoint or the progress, whichever is given. Returns false if the claim no longer
-- holds. Nothing that an attempt calls may lock its job FOR UPDATE: see finish_in_transaction.
create or replace function save_on_job(
    p_id bigint, p_token bigint, p_checkpoint json default null, p_progress json default null
) returns boolean
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    update live_jobs
    set checkpoint = coalesce(p_checkpoint, checkpoint), progress = coalesce(p_progress, progress)
    where id = p_id and token = p_token;
    return found;
end
$$;

-- Replaces the job's meta, under the same rules as save_on_job.
create or replace function save_meta(p_id bigint, p_token bigint, p_meta json) returns boolean
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    update live_jobs set meta = p_meta where id = p_id and token = p_token;
    return found;
end
$$;
