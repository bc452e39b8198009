-- Reading jobs' values, so that a large value costs only the statements that need it.

-- Returns about how many bytes it takes to move a job to or from history. It reads no value.
create or replace function stored_size(args json, checkpoint json, errors jsonb) returns integer
language sql stable
return pg_column_size(args) + coalesce(pg_column_size(checkpoint), 0)
    + coalesce(pg_column_size(errors), 0);

-- Returns a value's size as stored if the value is large, and otherwise null. It reads the value
-- only if that is short as stored, but compressed.
create or replace function size_if_large(value anyelement) returns integer
language sql stable
as $$
    select case
        when pg_column_size(value) >= 65536 then pg_column_size(value)
        when pg_column_compression(value) is null then null
        when pg_column_size(value) >= 32768 or octet_length(value::text) >= 65536 then 65536
    end
$$;

-- Returns the error that says why a completed job has no result, if its last attempt left one.
create or replace function result_error(state text, attempt integer, errors jsonb) returns jsonb
language sql immutable
return case
    when state = 'completed' and errors -> -1 ->> 'type' = 'ResultNotStored'
     and errors -> -1 -> 'attempt' = attempt::text::jsonb
    then errors -> -1
end;

-- Returns the ended jobs that p_id waited for, or with p_name the job of that name in its workflow.
create or replace function upstream_jobs(p_id bigint, p_name text, p_after bigint, p_limit integer)
returns table (
    id bigint, name text, worker text, state text, result json, error jsonb,
    finished_at timestamptz
)
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
#variable_conflict use_column
declare
    workflow bigint := (select workflow_id from live_jobs where id = p_id);
    ids bigint[] := case
        when p_name is null then array(
            select job_id from dependencies where waiter = p_id and job_id > p_after
              and (select true from finished_jobs where id = job_id and expires_at = 'infinity')
            order by job_id limit p_limit
        )
        else array(select job_id from workflow_jobs where workflow_id = workflow and name = p_name)
    end;
begin
    return query
    select id, (select name from workflow_jobs where workflow_id = workflow and job_id = job.id),
           worker, state, result, result_error(state, attempt, errors), finished_at
    from finished_jobs job
    where id = any(ids) and expires_at = 'infinity'
    order by id;
end
$$;
